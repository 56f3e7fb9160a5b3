//! The exchanges that wait for export: bounded in number and bytes, and shared fairly among workloads.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use tokio::sync::Notify;

use crate::budget::is_fair;
use crate::session::{Call, Outcome, weight};
use crate::sync::lock;

pub(super) struct Queue {
    state: Mutex<State>,
    /// The least that an exchange is charged, so that one limit bounds both number and bytes.
    slot: usize,
    batch_size: usize,
    changed: Notify,
    pub(super) exported: AtomicU64,
    pub(super) dropped: AtomicU64,
}

/// A copy of a `response` event.
pub(super) struct Ended {
    pub(super) call: Call,
    pub(super) outcome: Outcome,
    pub(super) time: SystemTime,
    bytes: usize,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Ended>,
    charged: usize,
    /// By [`owner`].
    held: HashMap<usize, usize>,
}

impl Queue {
    pub(super) fn new(size: usize, batch_size: usize) -> Self {
        Self {
            state: Mutex::default(),
            slot: ROOM_FOR_ONE / size,
            batch_size,
            changed: Notify::new(),
            exported: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        }
    }

    /// Queues a copy, or counts it as dropped.
    pub(super) fn push(&self, call: &Call, outcome: &Outcome) {
        let bytes = size_of::<Ended>() + weight(call, outcome);
        let charge = bytes.max(self.slot);
        let mut state = self.lock();
        let held = state.held.get(&owner(call)).unwrap_or(&0) + charge;
        let free = ROOM.checked_sub(state.charged + charge);
        if !free.is_some_and(|free| is_fair(held, free)) {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        let was_ripe = self.is_ripe(&state);
        state.held.insert(owner(call), held);
        state.charged += charge;
        state.waiting.push_back(Ended {
            call: call.clone(),
            outcome: outcome.clone(),
            time: SystemTime::now(),
            bytes,
        });
        let is_news = state.waiting.len() == 1 || self.is_ripe(&state) != was_ripe;
        drop(state);
        if is_news {
            self.changed.notify_one();
        }
    }

    /// Resolves once something is waiting.
    pub(super) async fn occupied(&self) {
        while self.len() == 0 {
            self.changed.notified().await;
        }
    }

    /// Resolves once a batch should wait no longer.
    pub(super) async fn ripe(&self) {
        while !self.is_ripe(&self.lock()) {
            self.changed.notified().await;
        }
    }

    /// The oldest batch.
    pub(super) fn take(&self) -> Vec<Ended> {
        let (mut state, mut batch, mut bytes) = (self.lock(), Vec::new(), 0);
        while batch.len() < self.batch_size
            && bytes < BATCH_BYTES
            && let Some(ended) = state.waiting.pop_front()
        {
            let (owner, charge) = (owner(&ended.call), ended.bytes.max(self.slot));
            state.charged -= charge;
            if let Some(held) = state.held.remove(&owner).filter(|held| *held > charge) {
                state.held.insert(owner, held - charge);
            }
            bytes += ended.bytes;
            batch.push(ended);
        }
        batch
    }

    pub(super) fn len(&self) -> usize {
        self.lock().waiting.len()
    }

    fn is_ripe(&self, state: &State) -> bool {
        state.waiting.len() >= self.batch_size || state.charged > ROOM_FOR_ONE / 2
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// The workload, by its address, which stays its own while the queue has a call of it.
fn owner(call: &Call) -> usize {
    Arc::as_ptr(&call.peers.workload).addr()
}

/// A lone workload's fair share of [`ROOM`].
const ROOM_FOR_ONE: usize = ROOM / 8 * 7;
const ROOM: usize = 16 << 20;

/// Well under the 4 MiB that gRPC servers take by default.
const BATCH_BYTES: usize = 1 << 20;
