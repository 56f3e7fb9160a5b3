//! What the relay holds at this moment.
//!
//! A connection never leaves its thread, so each thread keeps its own sums, with no atomic and no
//! lock, and is asked for them when somebody wants to know.

use std::cell::Cell;
use std::ops::Add;

/// That of one thread, or the sum of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) connections: usize,
    pub(crate) streams: usize,
    pub(crate) pending_events: usize,
    pub(crate) pending_bytes: usize,
}

impl Load {
    pub(crate) fn of_this_thread(connections: usize) -> Self {
        Self {
            connections,
            streams: STREAMS.get(),
            pending_events: PENDING_EVENTS.get(),
            pending_bytes: PENDING_BYTES.get(),
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            connections: self.connections + other.connections,
            streams: self.streams + other.streams,
            pending_events: self.pending_events + other.pending_events,
            pending_bytes: self.pending_bytes + other.pending_bytes,
        }
    }
}

// Whoever adds to one of these takes as much away again when it is dropped, if not before.
thread_local! {
    pub(crate) static STREAMS: Cell<usize> = const { Cell::new(0) };
    pub(crate) static PENDING_EVENTS: Cell<usize> = const { Cell::new(0) };
    pub(crate) static PENDING_BYTES: Cell<usize> = const { Cell::new(0) };
}
