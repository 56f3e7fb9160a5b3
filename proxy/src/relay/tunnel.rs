//! Passes bytes, closes and resets between two sockets, untouched.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::unistd::pipe2;
use socket2::SockRef;
use tokio::io::Interest;
use tokio::time::timeout;

use super::backlog::ENOUGH;
use super::link::Legs;
use super::wire::{Ending, Wire};

/// What a tunnel lets through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Passage {
    Everything,
    /// Any further byte resets the connection.
    ClosesOnly,
    /// Closes, until either peer sends a byte. That stays in its wire's input.
    UntilSpoken,
}

/// Why a tunnel is no longer carried.
#[derive(PartialEq, Eq)]
pub(super) enum Carriage {
    Ended,
    Spoken,
}

pub(super) async fn carry(legs: &Legs, passage: Passage) -> Carriage {
    let Legs {
        client,
        upstream,
        link,
    } = legs;
    let mut halves = [
        Half::new(client, upstream, passage),
        Half::new(upstream, client, passage),
    ];
    let mut failures = [pin!(client.failed()), pin!(upstream.failed())];
    let cut = poll_fn(|cx| {
        let progress = [halves[0].poll(cx), halves[1].poll(cx)];
        if progress == [Poll::Ready(Ok(())); 2] {
            return Poll::Ready(None);
        }
        for ((half, progress), failure) in halves.iter().zip(progress).zip(&mut failures) {
            match progress {
                Poll::Ready(Err(cut)) => return Poll::Ready(Some((cut, half.from, half.to))),
                // It is not being read, so a reset shows only as an error on its socket.
                _ if (progress.is_ready() || half.to.is_blocked())
                    && (half.from.is_broken() || failure.as_mut().poll(cx).is_ready()) =>
                {
                    return Poll::Ready(Some((Cut::Reset, half.from, half.to)));
                }
                Poll::Ready(Ok(())) => half.to.send_fin(),
                Poll::Pending => {}
            }
        }
        Poll::Pending
    });
    match cut.await {
        None => {
            client.close();
            upstream.close();
        }
        Some((Cut::Forbidden, ..)) if passage == Passage::UntilSpoken => return Carriage::Spoken,
        Some((Cut::Forbidden, ..)) => link.note("bytes outside HTTP cannot be inspected"),
        Some((Cut::Reset, from, to)) => {
            let from_client = std::ptr::eq(from, client);
            link.note(if from_client {
                "reset by the client"
            } else {
                "reset by upstream"
            });
            // What came before the reset goes before it, if the other peer will take it.
            let half = &mut halves[usize::from(!from_client)];
            let rest = async {
                let _ = poll_fn(|cx| half.poll(cx)).await;
                to.flush_to_peer().await;
            };
            let _ = Box::pin(timeout(link.settings().timeouts.stall, rest)).await;
        }
    }
    Carriage::Ended
}

/// One direction. It copies while traffic is light, and splices while it is heavy.
struct Half<'a> {
    from: &'a Wire,
    to: &'a Wire,
    passage: Passage,
    pipe: Option<Pipe>,
    /// Traffic was heavy when `from` last ran dry, and is likely to be again.
    heavy: bool,
    is_widened: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cut {
    Reset,
    Forbidden,
}

impl<'a> Half<'a> {
    fn new(from: &'a Wire, to: &'a Wire, passage: Passage) -> Self {
        Self {
            from,
            to,
            passage,
            pipe: None,
            heavy: false,
            is_widened: false,
        }
    }

    /// Ready with `Ok` when `from` has sent its FIN and all before it is written, or `to` is gone.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cut>> {
        loop {
            let is_forbidden = match self.passage {
                Passage::Everything => {
                    self.from.hand_over(self.to);
                    false
                }
                Passage::ClosesOnly => !self.from.take(usize::MAX).trim_ascii().is_empty(),
                Passage::UntilSpoken => !self.from.input().is_empty(),
            };
            if is_forbidden {
                return Poll::Ready(Err(Cut::Forbidden));
            }
            ready!(self.to.poll_flush(cx));
            if let Some(pipe) = &mut self.pipe {
                ready!(pipe.poll_drain(cx, self.to));
                self.pipe.take().into_iter().for_each(Pipe::give_back);
            }
            match self.from.ending() {
                Some(Ending::Reset) => return Poll::Ready(Err(Cut::Reset)),
                Some(Ending::Fin) => {
                    self.from.pass_close_notify(self.to);
                    return self.to.poll_flush(cx).map(Ok);
                }
                // The other direction relays what `to` sent before it went, and then its reset.
                None if self.to.is_broken() => return Poll::Pending,
                None => ready!(self.poll_receive(cx)),
            }
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let is_plain = || self.from.tls().is_none() && self.to.tls().is_none();
        if self.heavy && self.passage == Passage::Everything && is_plain() {
            let _ = ready!(self.from.socket().poll_read_ready(cx));
            if let Some(mut pipe) = Pipe::borrow() {
                self.heavy = pipe.fill(self.from).is_none_or(|count| count >= HEAVY);
                self.pipe = Some(pipe);
                return Poll::Ready(());
            }
        }
        self.heavy = ready!(self.from.poll_read(cx, ENOUGH)).is_ok_and(|count| count >= HEAVY);
        if self.heavy && !std::mem::replace(&mut self.is_widened, true) {
            // So that a pipeful goes in one write.
            let _ = SockRef::from(self.to.socket()).set_tcp_notsent_lowat(2 * PIPE_SIZE as u32);
        }
        Poll::Ready(())
    }
}

/// A kernel pipe that `splice` moves pages through. A tunnel has one only while it holds bytes.
struct Pipe {
    output: OwnedFd,
    input: OwnedFd,
    held: usize,
}

thread_local! {
    static SPARE_PIPE: RefCell<Option<Pipe>> = const { RefCell::new(None) };
    static PIPES: Cell<usize> = const { Cell::new(0) };
}

impl Pipe {
    /// `None` if too many are out, or descriptors are short. Copying works as well, only slower.
    fn borrow() -> Option<Self> {
        SPARE_PIPE.take().or_else(|| {
            if PIPES.get() >= MOST_PIPES {
                return None;
            }
            let (output, input) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok()?;
            // The default size works too.
            let _ = fcntl(&input, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
            PIPES.set(PIPES.get() + 1);
            Some(Self {
                output,
                input,
                held: 0,
            })
        })
    }

    fn give_back(self) {
        if self.held == 0 {
            SPARE_PIPE.set(Some(self));
        }
    }

    fn fill(&mut self, from: &Wire) -> Option<usize> {
        let socket = from.socket();
        let read = || {
            splice(
                socket,
                None,
                &self.input,
                None,
                PIPE_SIZE,
                SpliceFFlags::SPLICE_F_NONBLOCK,
            )
        };
        self.held = from.account_read(socket.try_io(Interest::READABLE, || Ok(read()?)))?;
        Some(self.held)
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>, to: &Wire) -> Poll<()> {
        while self.held > 0 && !to.is_broken() {
            let write = |socket: &_| {
                splice(
                    &self.output,
                    None,
                    socket,
                    None,
                    self.held,
                    SpliceFFlags::SPLICE_F_NONBLOCK,
                )
                .map_err(io::Error::from)
            };
            let count = ready!(to.poll_write_with(cx, write));
            to.backlog.add_bytes(count);
            to.backlog.take(count);
            self.held -= count;
        }
        Poll::Ready(())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES.set(PIPES.get() - 1);
    }
}

/// Below this, one read and one write cost less than two splices and the third that finds no more.
const HEAVY: usize = 16 << 10;

const PIPE_SIZE: usize = 256 << 10;

/// For each thread. It bounds the descriptors and the kernel memory that stalled tunnels hold.
const MOST_PIPES: usize = 32;
