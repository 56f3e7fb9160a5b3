//! The slow-consumer policy's counters: output that a peer has not yet taken.

use std::cell::Cell;

use crate::limits::Limits;
use crate::load::{PENDING_BYTES, PENDING_EVENTS};

/// One stream's pending output. Its producer stops while there is no [`room`](Self::room).
#[derive(Default)]
pub(super) struct Backlog {
    bytes: Cell<usize>,
    events: Cell<usize>,
    taken: Cell<u64>,
    max_bytes: Cell<usize>,
    max_events: Cell<usize>,
}

impl Backlog {
    pub(super) fn new(limits: &Limits) -> Self {
        let backlog = Self::default();
        backlog.limit(limits);
        backlog
    }

    pub(super) fn limit(&self, limits: &Limits) {
        self.max_bytes.set(limits.pending_bytes.min(ENOUGH));
        self.max_events.set(limits.pending_events);
    }

    /// How many more bytes may be produced.
    pub(super) fn room(&self) -> usize {
        if self.events.get() >= self.max_events.get() {
            return 0;
        }
        self.max_bytes.get().saturating_sub(self.bytes.get())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.get() == 0
    }

    /// All that the peer has ever taken. While it grows, the peer is making progress.
    pub(super) fn taken(&self) -> u64 {
        self.taken.get()
    }

    pub(super) fn add_bytes(&self, bytes: usize) {
        self.bytes.update(|pending| pending + bytes);
        PENDING_BYTES.set(PENDING_BYTES.get() + bytes);
    }

    /// Counts events among the pending bytes. They stay counted until all those bytes are taken.
    pub(super) fn add_events(&self, events: usize) {
        if !self.is_empty() {
            self.events.update(|pending| pending + events);
            PENDING_EVENTS.set(PENDING_EVENTS.get() + events);
        }
    }

    pub(super) fn take(&self, bytes: usize) {
        self.bytes.update(|pending| pending - bytes);
        PENDING_BYTES.set(PENDING_BYTES.get() - bytes);
        self.taken.update(|taken| taken + bytes as u64);
        if self.is_empty() {
            PENDING_EVENTS.set(PENDING_EVENTS.get() - self.events.take());
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.take(self.bytes.get());
    }
}

/// A relay can wait, so it gains nothing from holding more than one good write, whatever it may.
pub(super) const ENOUGH: usize = 64 << 10;
