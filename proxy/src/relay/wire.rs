//! One leg of a connection: a socket, with what has been read from it and is to be written to it.

use std::cell::{Cell, OnceCell, Ref, RefCell};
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
use super::tls::Session;
use crate::limits::Limits;

/// A socket that both directions of a connection use through a shared reference.
///
/// Its buffers exist only while they hold something. Unless it is [`close`](Self::close)d, dropping
/// it resets the connection: what is cut short must never look complete.
pub(super) struct Wire {
    socket: TcpStream,
    /// With this, the input and what is queued are plain text, and the counts are of records.
    tls: OnceCell<Box<RefCell<Session>>>,
    input: RefCell<BytesMut>,
    /// How much of the input has been passed to the other wire.
    passed: Cell<usize>,
    output: RefCell<BytesMut>,
    pub(super) backlog: Backlog,
    received: Cell<u64>,
    ending: Cell<Option<Ending>>,
    /// The peer stopped sending before it was sent a FIN.
    has_left_first: Cell<bool>,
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
            tls: OnceCell::new(),
            input: RefCell::default(),
            passed: Cell::new(0),
            output: RefCell::default(),
            backlog: Backlog::new(limits),
            received: Cell::new(0),
            ending: Cell::new(None),
            has_left_first: Cell::new(false),
            write_error: Cell::new(None),
            blocked: Cell::new(false),
            fin_sent: Cell::new(false),
            orderly: Cell::new(false),
        })
    }

    pub(super) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub(super) fn tls(&self) -> Option<Ref<'_, Session>> {
        self.tls.get().map(|session| session.borrow())
    }

    /// From here the wire speaks TLS, of which the input is the beginning.
    pub(super) fn start_tls(&self, mut session: Session) {
        session.sealed = self.output.borrow().len();
        session.open(&self.take(usize::MAX), &mut self.input.borrow_mut());
        self.tls.get_or_init(|| Box::new(RefCell::new(session)));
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

    /// Like [`pass`](Self::pass), but what `to`'s socket takes at once is neither queued nor copied.
    pub(super) fn send_ahead(&self, to: &Self, most: usize) {
        let input = self.input();
        let unsent = input.get(self.passed.get()..most.min(input.len()));
        if let Some(unsent @ [_, ..]) = unsent
            && to.backlog.is_empty()
            && to.tls.get().is_none()
            && !to.is_broken()
        {
            match (&*SockRef::from(&to.socket)).write(unsent) {
                Ok(count) => {
                    to.backlog.add_bytes(count);
                    to.backlog.take(count);
                    self.passed.update(|passed| passed + count);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => to.write_error.set(Some(error.kind())),
            }
        }
        self.pass(to, most);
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

    /// Adds to the input, and says how much. That is up to `most`, which is not zero, and the rest
    /// of a TLS record.
    pub(super) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Result<usize, Ending>> {
        loop {
            if let count @ 1.. = ready!(self.poll_receive(cx, most))? {
                return Poll::Ready(Ok(count));
            }
        }
    }

    /// Reads the socket once, which under TLS may add nothing to the input.
    pub(super) fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Result<usize, Ending>> {
        if let Some(ending) = self.tls().and_then(|session| session.ending()) {
            self.end(ending);
        }
        thread_local! {
            static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; ENOUGH]);
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let scratch = &mut scratch[..most.min(ENOUGH)];
            let count = ready!(self.poll_read_into(cx, scratch))?;
            let mut input = self.input.borrow_mut();
            let had = input.len();
            match self.tls.get() {
                Some(session) => session.borrow_mut().open(&scratch[..count], &mut input),
                None if had == 0 => *input = BytesMut::from(&scratch[..count]),
                None => input.extend_from_slice(&scratch[..count]),
            }
            Poll::Ready(Ok(input.len() - had))
        })
    }

    /// Reads past the input, straight into `buffer`, which is not empty.
    fn poll_read_into(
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
            Ok(0) if !was_reset => self.end(Ending::Fin),
            Ok(count @ 1..) => {
                self.received.update(|total| total + count as u64);
                return Some(count);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.end(Ending::Reset),
        }
        None
    }

    fn end(&self, ending: Ending) {
        if self.ending.replace(Some(ending)).is_none() {
            self.has_left_first.set(!self.fin_sent.get());
        }
    }

    /// Adds to the output. Nothing leaves until it is flushed, so what arrives together leaves so.
    pub(super) fn queue(&self, bytes: &[u8]) {
        if !self.is_broken() {
            self.output.borrow_mut().extend_from_slice(bytes);
            self.backlog.add_bytes(bytes.len());
        }
    }

    /// Turns what has been queued into TLS records, and queues those that TLS has of its own.
    pub(super) fn seal(&self) {
        let Some(session) = self.tls.get().filter(|_| !self.is_broken()) else {
            return;
        };
        let mut output = self.output.borrow_mut();
        let had = output.len();
        if let Err(error) = session.borrow_mut().seal(&mut output) {
            self.write_error.set(Some(error.kind()));
        }
        self.backlog.add_bytes(output.len().saturating_sub(had));
    }

    /// Writes the output. It is ready when all is written, or the wire [`is_broken`](Self::is_broken).
    pub(super) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.backlog.is_empty() {
            return Poll::Ready(());
        }
        self.seal();
        let mut output = self.output.borrow_mut();
        while !output.is_empty() && !self.is_broken() {
            let count =
                ready!(self.poll_write_with(cx, |socket| (&*SockRef::from(socket)).write(&output)));
            self.backlog.take(count);
            output.advance(count);
            if let Some(session) = self.tls.get() {
                session.borrow_mut().sealed -= count;
            }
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

    /// Under TLS, queues `close_notify` on `to`, unless this peer has closed without one: what may
    /// have been cut short must not look complete.
    pub(super) fn pass_close_notify(&self, to: &Self) {
        let is_whole = self.tls().is_some_and(|session| session.is_closed);
        if let Some(session) = to.tls.get()
            && (is_whole || self.ending().is_none())
            && !to.fin_sent.get()
        {
            to.seal();
            session.borrow_mut().close();
            to.seal();
        }
    }

    pub(super) fn has_left_first(&self) -> bool {
        self.has_left_first.get()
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
