//! Keeps a client that retries from filling the screen with the same advice.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use crate::view::Record;

/// The advice that has been given, and for which workload and host.
#[derive(Default)]
pub(super) struct Repeats {
    /// Hashes, so that an entry's size does not depend on the traffic.
    given: HashSet<u64>,
    hasher: RandomState,
}

impl Repeats {
    /// Takes note of `record`, and says whether it has only advice that was given before.
    pub(super) fn is_repeat(&mut self, record: &Record) -> bool {
        let ("connection", Some(help)) = (record.kind.as_str(), &record.help) else {
            return false;
        };
        let address = record.destination.rsplit_once(':').map(|(ip, _)| ip);
        let host = record.sni.as_deref().ok_or(address);
        let key = (&record.run, &record.workload.id, host, help);
        let (key, given) = (self.hasher.hash_one(key), &mut self.given);
        // Forgetting repeats a line, whereas remembering no more would hide or flood.
        if given.len() == MAX_REMEMBERED && !given.contains(&key) {
            given.clear();
        }
        !given.insert(key)
    }
}

const MAX_REMEMBERED: usize = 4096;
