//! One leg of a connection: a socket, with what has been read from it and is to be written to it.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::backlog::{Backlog, ENOUGH};
use crate::limits::Limits;

/// A socket that both directions of a connection use through a shared reference.
///
/// Its buffers exist only while they hold something. Unless it is [`close`](Self::close)d, dropping
/// it resets the connection: what is cut short must never look complete.
pub(super) struct Wire {
    socket: TcpStream,
    input: RefCell<BytesMut>,
    /// How much of the input has been passed to the other wire.
    passed: Cell<usize>,
    output: RefCell<BytesMut>,
    pub(super) backlog: Backlog,
    received: Cell<u64>,
    ending: Cell<Option<Ending>>,
    /// Why a write failed. What is queued after that is discarded.
    write_error: Cell<Option<ErrorKind>>,
    /// The last write found the socket full.
    blocked: Cell<bool>,
    fin_sent: Cell<bool>,
    orderly: Cell<bool>,
}

/// How a peer stopped sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Fin,
    /// A reset, or any other failure of the connection.
    Reset,
}

impl Wire {
    pub(super) fn new(socket: std::net::TcpStream, limits: &Limits) -> io::Result<Self> {
        Ok(Self {
            socket: TcpStream::from_std(socket)?,
            input: RefCell::default(),
            passed: Cell::new(0),
            output: RefCell::default(),
            backlog: Backlog::new(limits),
            received: Cell::new(0),
            ending: Cell::new(None),
            write_error: Cell::new(None),
            blocked: Cell::new(false),
            fin_sent: Cell::new(false),
            orderly: Cell::new(false),
        })
    }

    pub(super) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub(super) fn received(&self) -> u64 {
        self.received.get()
    }

    pub(super) fn sent(&self) -> u64 {
        self.backlog.taken()
    }

    /// How the peer stopped sending, once reading has got that far.
    pub(super) fn ending(&self) -> Option<Ending> {
        self.ending.get()
    }

    /// What has been read and not yet taken.
    pub(super) fn input(&self) -> Ref<'_, [u8]> {
        Ref::map(self.input.borrow(), |input| &input[..])
    }

    /// Queues up to `most` bytes of the input on `to`, less any that it has been passed already.
    pub(super) fn pass(&self, to: &Self, most: usize) {
        let input = self.input();
        let (passed, end) = (self.passed.get(), most.min(input.len()));
        if passed < end {
            to.queue(&input[passed..end]);
            self.passed.set(end);
        }
    }

    pub(super) fn passed(&self) -> usize {
        self.passed.get()
    }

    /// Passes on all the input, and takes it.
    pub(super) fn hand_over(&self, to: &Self) {
        let passed = self.passed.get();
        let mut input = self.take(usize::MAX);
        input.advance(passed);
        if input.is_empty() || to.is_broken() || !to.backlog.is_empty() {
            return to.queue(&input);
        }
        // This does not copy bytes that nothing else shares.
        to.backlog.add_bytes(input.len());
        *to.output.borrow_mut() = BytesMut::from(input);
    }

    /// Takes up to `most` bytes of the input.
    pub(super) fn take(&self, most: usize) -> Bytes {
        self.passed.update(|passed| passed.saturating_sub(most));
        let mut input = self.input.borrow_mut();
        if most >= input.len() {
            return std::mem::take(&mut *input).freeze();
        }
        input.split_to(most).freeze()
    }

    /// Adds up to `most` bytes to the input, and says how many. `most` is not zero.
    pub(super) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Result<usize, Ending>> {
        thread_local! {
            static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; ENOUGH]);
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let scratch = &mut scratch[..most.min(ENOUGH)];
            let count = ready!(self.poll_read_into(cx, scratch))?;
            let mut input = self.input.borrow_mut();
            if input.is_empty() {
                *input = BytesMut::from(&scratch[..count]);
            } else {
                input.extend_from_slice(&scratch[..count]);
            }
            Poll::Ready(Ok(count))
        })
    }

    /// Reads past the input, straight into `buffer`, which is not empty.
    pub(super) fn poll_read_into(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Ending>> {
        loop {
            if let Some(ending) = self.ending.get() {
                return Poll::Ready(Err(ending));
            }
            let mut read =
                ready!(self.socket.poll_read_ready(cx)).and(Err(ErrorKind::WouldBlock.into()));
            let _ = self.socket.try_io(Interest::READABLE, || {
                read = (&*SockRef::from(&self.socket)).read(buffer);
                match &read {
                    // A short read has emptied the socket: saying so saves the call that would fail.
                    Ok(count) if *count == buffer.len() => Ok(()),
                    _ => Err(ErrorKind::WouldBlock.into()),
                }
            });
            if let Some(count) = self.account_read(read) {
                return Poll::Ready(Ok(count));
            }
        }
    }

    /// Notes the result of a read, and gives its count if it brought bytes.
    pub(super) fn account_read(&self, read: io::Result<usize>) -> Option<usize> {
        // The kernel reports a reset once. If a write got that report, reading sees a plain end.
        let was_reset = self
            .write_error
            .get()
            .is_some_and(|kind| kind != ErrorKind::BrokenPipe);
        match read {
            Ok(0) if !was_reset => self.ending.set(Some(Ending::Fin)),
            Ok(count @ 1..) => {
                self.received.update(|total| total + count as u64);
                return Some(count);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.ending.set(Some(Ending::Reset)),
        }
        None
    }

    /// Adds to the output. Nothing leaves until it is flushed, so what arrives together leaves so.
    pub(super) fn queue(&self, bytes: &[u8]) {
        if !self.is_broken() {
            self.output.borrow_mut().extend_from_slice(bytes);
            self.backlog.add_bytes(bytes.len());
        }
    }

    /// Writes the output. It is ready when all is written, or the wire [`is_broken`](Self::is_broken).
    pub(super) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.backlog.is_empty() {
            return Poll::Ready(());
        }
        let mut output = self.output.borrow_mut();
        while !output.is_empty() && !self.is_broken() {
            let count =
                ready!(self.poll_write_with(cx, |socket| (&*SockRef::from(socket)).write(&output)));
            self.backlog.take(count);
            output.advance(count);
        }
        *output = BytesMut::new();
        Poll::Ready(())
    }

    /// Runs `write` when the socket has room. The count is zero if that broke the wire.
    pub(super) fn poll_write_with(
        &self,
        cx: &mut Context<'_>,
        write: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<usize> {
        loop {
            // A socket nearly always has room, so the runtime is asked only after it had none.
            let written = if self.blocked.get() {
                ready!(self.socket.poll_write_ready(cx)).and_then(|()| {
                    self.socket
                        .try_io(Interest::WRITABLE, || write(&self.socket))
                })
            } else {
                write(&self.socket)
            };
            let blocked = matches!(&written, Err(error) if error.kind() == ErrorKind::WouldBlock);
            self.blocked.set(blocked);
            match written {
                Ok(count) => return Poll::Ready(count),
                Err(_) if blocked => {}
                Err(error) => {
                    self.write_error.set(Some(error.kind()));
                    return Poll::Ready(0);
                }
            }
        }
    }

    pub(super) async fn flush(&self) {
        poll_fn(|cx| self.poll_flush(cx)).await;
    }

    /// Flushes, and waits until the kernel has sent it all too, since a reset discards the rest.
    pub(super) async fn flush_to_peer(&self) {
        self.flush().await;
        // With this mark, the socket is writable only when nothing is unsent.
        let _ = SockRef::from(&self.socket).set_tcp_notsent_lowat(1);
        let all_sent = || {
            let mut sockets = [PollFd::new(self.socket.as_fd(), PollFlags::POLLOUT)];
            match poll(&mut sockets, PollTimeout::ZERO)? {
                0 => Err(ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            }
        };
        let _ = self.socket.async_io(Interest::WRITABLE, all_sent).await;
    }

    /// Whether a write has failed, so that the peer will get nothing more.
    pub(super) fn is_broken(&self) -> bool {
        self.write_error.get().is_some()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.blocked.get()
    }

    /// Resolves when the connection fails. It needs no read, so it works while reading is paused.
    pub(super) async fn failed(&self) {
        let _ = self.socket.ready(Interest::ERROR).await;
    }

    /// Half-closes. The output has been flushed.
    pub(super) fn send_fin(&self) {
        if !self.fin_sent.replace(true) {
            // It fails only if the peer has reset the connection, which reading reports.
            let _ = SockRef::from(&self.socket).shutdown(Shutdown::Write);
        }
    }

    /// Makes dropping the wire an orderly close.
    pub(super) fn close(&self) {
        self.orderly.set(true);
    }

    /// Probes a silent peer, which keeps address translation alive and notices a peer that is gone.
    pub(super) fn keep_alive(&self) {
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(60));
        let _ = SockRef::from(&self.socket).set_tcp_keepalive(&probes);
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if !self.orderly.get() {
            reset_on_close(&self.socket);
        }
    }
}

pub(super) fn reset_on_close(socket: &impl AsFd) {
    // A socket that refuses this is closed already.
    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
}
