//! The receiving side of one direction of a stream, and what is queued for it in `h2`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use h2::{Reason, SendStream};

use crate::limits::Limits;
use crate::relay::backlog::Backlog;
use crate::relay::exchange::Stop;

pub(super) struct Outlet {
    pub(super) queue: Rc<Queue>,
    /// `None` until the head is sent.
    pub(super) stream: RefCell<Option<SendStream<Chunk>>>,
    /// The code to reset the receiver with, once this direction has failed.
    pub(super) failure: Cell<Option<Reason>>,
}

impl Outlet {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            queue: Rc::new(Queue {
                backlog: Backlog::new(limits),
                is_discarded: Cell::new(false),
                waker: Cell::new(None),
            }),
            stream: RefCell::new(None),
            failure: Cell::new(None),
        }
    }

    /// Notes why this direction failed, as the receiver is to hear it.
    pub(super) fn fail(&self, error: &h2::Error) -> Stop {
        self.failure.set(Some(match error.reason() {
            Some(reason) if error.is_reset() => reason,
            // The peer never took the stream up, so the client may safely send it again.
            Some(Reason::NO_ERROR) if error.is_go_away() && error.is_remote() => {
                Reason::REFUSED_STREAM
            }
            _ => Reason::INTERNAL_ERROR,
        }));
        Stop::Broken
    }

    pub(super) fn reset(&self, reason: Reason) {
        if let Some(stream) = self.stream.borrow_mut().as_mut() {
            stream.send_reset(reason);
        }
    }
}

/// The account of the chunks that `h2` holds.
///
/// `h2` drops chunks while it holds its lock, so nothing here may own a handle of `h2`'s: dropping
/// that would take the lock again.
pub(super) struct Queue {
    pub(super) backlog: Backlog,
    /// A reset has thrown some of the output away.
    is_discarded: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Queue {
    /// Whether all that was written has been sent.
    pub(super) fn is_delivered(&self) -> bool {
        self.backlog.is_empty() && !self.is_discarded.get()
    }

    /// Ready when `h2` has taken all that was written.
    pub(super) fn poll_drained(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.backlog.is_empty() {
            return Poll::Ready(());
        }
        self.waker.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    pub(super) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<usize> {
        match self.backlog.room() {
            0 => self.poll_drained(cx).map(|()| self.backlog.room()),
            room => Poll::Ready(room),
        }
    }

    fn take(&self, bytes: usize) {
        self.backlog.take(bytes);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// Output that counts as pending until `h2` has written it, which it does as the window allows.
pub(super) struct Chunk {
    bytes: Bytes,
    queue: Rc<Queue>,
}

impl Chunk {
    pub(super) fn of(bytes: Bytes, outlet: &Outlet) -> Self {
        let queue = outlet.queue.clone();
        queue.backlog.add_bytes(bytes.len());
        Self { bytes, queue }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.queue.take(count);
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.queue.is_discarded.set(true);
            self.queue.take(self.bytes.len());
        }
    }
}
