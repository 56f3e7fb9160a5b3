//! A wire, as the socket that `h2` expects.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::relay::wire::{Ending, Wire};

pub(super) struct Io<'a> {
    wire: &'a Wire,
    /// Until this is set, reads wait, and the owner reads the wire itself.
    open: Rc<Cell<bool>>,
    /// How much of what `h2` writes first the peer has been sent already.
    skip: usize,
}

impl<'a> Io<'a> {
    pub(super) fn new(wire: &'a Wire) -> Self {
        let io = Self::gated(wire, 0);
        io.open.set(true);
        io
    }

    pub(super) fn gated(wire: &'a Wire, skip: usize) -> Self {
        let open = Rc::default();
        Self { wire, open, skip }
    }

    pub(super) fn gate(&self) -> Rc<Cell<bool>> {
        self.open.clone()
    }
}

impl AsyncRead for Io<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.open.get() {
            return Poll::Pending;
        }
        if self.wire.input().is_empty()
            && ready!(self.wire.poll_read(cx, buffer.remaining().max(1))) == Err(Ending::Reset)
        {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        buffer.put_slice(&self.wire.take(buffer.remaining()));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Io<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.skip > 0 {
            let skipped = self.skip.min(bytes.len());
            self.skip -= skipped;
            return Poll::Ready(Ok(skipped));
        }
        if self.wire.backlog.room() == 0 {
            ready!(self.wire.poll_flush(cx));
        }
        // A failed write is not reported: `h2` would drop what the peer sent before it went.
        self.wire.queue(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    /// `h2` flushes after each frame of a kibibyte. The owner flushes the wire, once a turn.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.wire.is_blocked() {
            true => self.wire.poll_flush(cx).map(Ok),
            false => Poll::Ready(Ok(())),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.wire.poll_flush(cx).map(Ok)
    }
}
