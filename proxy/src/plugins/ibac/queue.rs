//! Bounds the calls that are at the judge and that wait for it, fairly among workloads.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Semaphore;

use crate::budget::{Exhausted, Lease, Pool, Share};
use crate::sync::lock;

pub(super) struct Queue {
    concurrency: usize,
    calls: Arc<Semaphore>,
    places: Arc<Pool>,
    lanes: Mutex<HashMap<String, Weak<Lane>>>,
}

/// One workload's way to the judge. It exists while the workload has a place.
struct Lane {
    places: Share,
    /// A backlog waits here, and so not in front of other workloads' calls.
    calls: Semaphore,
}

impl Queue {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            calls: Arc::new(Semaphore::new(concurrency)),
            places: Pool::new(PLACES),
            lanes: Mutex::default(),
        }
    }

    /// A place for a question of this many bytes.
    pub(super) fn join(&self, workload: &str, size: usize) -> Result<Place, Exhausted> {
        let lane = self.lane(workload);
        let mut lease = lane.places.lease();
        lease.grow(size.div_ceil(PLACE_SIZE))?;
        Ok(Place {
            lane,
            calls: self.calls.clone(),
            _lease: lease,
        })
    }

    fn lane(&self, workload: &str) -> Arc<Lane> {
        let mut lanes = lock(&self.lanes);
        if let Some(lane) = lanes.get(workload).and_then(Weak::upgrade) {
            return lane;
        }
        let lane = Arc::new(Lane {
            places: Share::of(self.places.clone()),
            calls: Semaphore::new(self.concurrency - self.concurrency / 4),
        });
        lanes.retain(|_, lane| lane.strong_count() > 0);
        lanes.insert(workload.to_owned(), Arc::downgrade(&lane));
        lane
    }
}

pub(super) struct Place {
    lane: Arc<Lane>,
    calls: Arc<Semaphore>,
    _lease: Lease,
}

impl Place {
    /// Makes `call` when its turn comes.
    pub(super) async fn take_turn<T>(self, call: impl Future<Output = T>) -> T {
        // Neither semaphore is ever closed.
        let _permits = (self.lane.calls.acquire().await, self.calls.acquire().await);
        call.await
    }
}

/// Questions take at most 16 MiB together.
const PLACES: usize = 512;
const PLACE_SIZE: usize = 32 << 10;
