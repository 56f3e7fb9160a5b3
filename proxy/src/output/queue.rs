//! The lines that wait for the writer: bounded in bytes, and shared fairly among workloads.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::budget::is_fair;
use crate::session::Event;
use crate::sync::lock;

pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    limit: usize,
}

impl Queue {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            limit,
        }
    }

    /// Queues a line, or counts it as dropped.
    pub(super) fn push(&self, number: u64, owner: Owner, line: &[u8]) {
        let mut state = self.lock();
        let free = self.limit.checked_sub(state.batch.lines.len() + line.len());
        let held = state.held_by(owner);
        if free.is_some_and(|free| is_fair(*held + line.len(), free)) {
            *held += line.len();
            state.batch.lines.extend_from_slice(line);
            state.batch.numbers.push(number);
        } else {
            state.lost += 1;
        }
        state.batch.latest = Some(number);
        if std::mem::take(&mut state.writer_sleeps) {
            drop(state);
            self.changed.notify_all();
        }
    }

    /// Counts lines that the writer took and could not write.
    pub(super) fn lose(&self, lines: u64) {
        self.lock().lost += lines;
    }

    /// All the lines that have ever been lost, here or by the writer.
    pub(super) fn lost(&self) -> u64 {
        self.lock().lost
    }

    pub(super) fn ask_to_reopen(&self) {
        self.lock().batch.reopen = true;
        self.changed.notify_all();
    }

    /// Tells the writer to end, and says whether it did in time.
    pub(super) fn close(&self, deadline: Duration) -> bool {
        let mut state = self.lock();
        state.batch.is_last = true;
        self.changed.notify_all();
        let state = self.wait(state, Some(deadline), |state| state.writer_ended);
        state.writer_ended
    }

    /// Waits for work, for at most `patience`, and swaps it for the batch that is done.
    ///
    /// While lines keep coming, the writer wakes by its own timer and no caller pays for a system
    /// call. Once they stop, it sleeps until the next.
    pub(super) fn take(&self, done: &mut Batch, patience: Option<Duration>) {
        done.clear();
        let is_urgent = |state: &State| state.batch.is_last || state.batch.reopen;
        let has_work = |state: &State| is_urgent(state) || state.batch.latest.is_some();
        let mut state = self.wait(self.lock(), Some(LINGER), is_urgent);
        if !has_work(&state) {
            done.shrink();
            state.batch.shrink();
            state.writer_sleeps = true;
            state = self.wait(state, patience, has_work);
            state.writer_sleeps = false;
            state = self.wait(state, Some(LINGER), is_urgent);
        }
        std::mem::swap(&mut state.batch, done);
        state.held.clear();
    }

    pub(super) fn writer_ended(&self) {
        self.lock().writer_ended = true;
        self.changed.notify_all();
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State>,
        limit: Option<Duration>,
        until: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        let waiting = |state: &mut State| !until(state);
        match limit {
            Some(limit) => {
                let woken = self.changed.wait_timeout_while(state, limit, waiting);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
            None => {
                let woken = self.changed.wait_while(state, waiting);
                woken.unwrap_or_else(PoisonError::into_inner)
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

#[derive(Default)]
struct State {
    batch: Batch,
    /// The bytes that each owner has in the batch, sorted by owner.
    held: Vec<(Owner, usize)>,
    lost: u64,
    writer_sleeps: bool,
    writer_ended: bool,
}

impl State {
    fn held_by(&mut self, owner: Owner) -> &mut usize {
        let found = self.held.binary_search_by_key(&owner, |(owner, _)| *owner);
        let index = found.unwrap_or_else(|index| {
            self.held.insert(index, (owner, 0));
            index
        });
        &mut self.held[index].1
    }
}

/// What the writer is to do next.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) lines: Vec<u8>,
    /// Of each line. Those that it skips are of events that there was no room for.
    pub(super) numbers: Vec<u64>,
    /// The number of the last event, whether or not there was room for it.
    pub(super) latest: Option<u64>,
    pub(super) reopen: bool,
    pub(super) is_last: bool,
}

impl Batch {
    fn clear(&mut self) {
        self.lines.clear();
        self.numbers.clear();
        self.latest = None;
        self.reopen = false;
    }

    fn shrink(&mut self) {
        self.lines.shrink_to(KEPT_BYTES);
        self.numbers.shrink_to(KEPT_LINES);
    }
}

/// Whose share of the queue a line takes: a workload's, known by its address, or Weir's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner(usize);

impl Owner {
    pub(super) fn of(event: Event<'_>) -> Self {
        let peers = match event {
            Event::Connection(peers, _) => peers,
            Event::Request(call) | Event::Message(call, _) | Event::Response(call, _) => {
                &call.peers
            }
            Event::SessionRenamed(workload, ..) | Event::SessionEnded(workload, ..) => {
                return Self(std::ptr::from_ref(workload).addr());
            }
            // A workload cannot hide a change in its coverage by flooding its own share.
            Event::Ready
            | Event::Attached(..)
            | Event::Detached(..)
            | Event::Uncovered(..)
            | Event::WorkloadTotals(..)
            | Event::Reload(_)
            | Event::Dropped(_) => return Self(0),
        };
        Self(std::ptr::from_ref(&*peers.workload).addr())
    }
}

/// Too short for a person to notice, and long enough for a write to carry many lines.
const LINGER: Duration = Duration::from_millis(5);
/// What an idle log keeps of the memory that a burst took.
const KEPT_BYTES: usize = 256 << 10;
const KEPT_LINES: usize = 1024;
