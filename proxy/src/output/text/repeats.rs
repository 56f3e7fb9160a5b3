//! Keeps a client that retries from filling the screen with the same advice.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};

use crate::session::Event;

/// The advice that has been given, and for which workload and host.
#[derive(Default)]
pub(super) struct Repeats {
    /// Hashes, so that an entry's size does not depend on the traffic.
    given: Mutex<HashSet<u64>>,
    hasher: RandomState,
}

impl Repeats {
    /// Takes note of `event`, and says whether it has only advice that was given before.
    pub(super) fn is_repeat(&self, event: Event<'_>) -> bool {
        let Event::Connection(peers, closed) = event else {
            return false;
        };
        let Some(help) = &closed.help else {
            return false;
        };
        let host = closed.sni.as_deref().ok_or(peers.destination.ip());
        let key = self.hasher.hash_one((&peers.workload.id, host, help));
        let mut given = self.given.lock().unwrap_or_else(PoisonError::into_inner);
        // Forgetting repeats a line, whereas remembering no more would hide or flood.
        if given.len() == MAX_REMEMBERED && !given.contains(&key) {
            given.clear();
        }
        !given.insert(key)
    }
}

const MAX_REMEMBERED: usize = 4096;
