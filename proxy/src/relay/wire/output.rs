//! Writing a wire, and ending what is written.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::Wire;

impl Wire {
    pub(in crate::relay) fn sent(&self) -> u64 {
        self.backlog.taken()
    }

    /// Adds to the output. Nothing leaves until it is flushed, so what arrives together leaves so.
    pub(in crate::relay) fn queue(&self, bytes: &[u8]) {
        if !self.is_broken() {
            self.output.borrow_mut().extend_from_slice(bytes);
            self.backlog.add_bytes(bytes.len());
        }
    }

    /// Turns what has been queued into TLS records, and queues those that TLS has of its own.
    pub(in crate::relay) fn seal(&self) {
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
    pub(in crate::relay) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<()> {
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
    pub(in crate::relay) fn poll_write_with(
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

    pub(in crate::relay) async fn flush(&self) {
        poll_fn(|cx| self.poll_flush(cx)).await;
    }

    /// Flushes, and waits until the kernel has sent it all too, since a reset discards the rest.
    pub(in crate::relay) async fn flush_to_peer(&self) {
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
    pub(in crate::relay) fn is_broken(&self) -> bool {
        self.write_error.get().is_some()
    }

    pub(in crate::relay) fn is_blocked(&self) -> bool {
        self.blocked.get()
    }

    /// Under TLS, queues `close_notify` on `to`, unless this peer has closed without one: what may
    /// have been cut short must not look complete.
    pub(in crate::relay) fn pass_close_notify(&self, to: &Self) {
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

    /// Half-closes. The output has been flushed.
    pub(in crate::relay) fn send_fin(&self) {
        if !self.fin_sent.replace(true) {
            // It fails only if the peer has reset the connection, which reading reports.
            let _ = SockRef::from(&self.socket).shutdown(Shutdown::Write);
        }
    }
}
