//! What is captured of a workload, and what has become of its connections.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Carried, Event, Workload};

/// A workload that is attached.
#[derive(Clone)]
pub(crate) struct Captured {
    pub(crate) workload: Arc<Workload>,
    pub(crate) cgroup: PathBuf,
    pub(crate) inbound: BTreeSet<u16>,
}

/// Counts of a workload's `connection` events by outcome, and of its `uncovered` events.
#[derive(Debug, Default)]
pub(crate) struct Coverage {
    pub(crate) parsed: AtomicU64,
    pub(crate) tunnelled: AtomicU64,
    pub(crate) refused: AtomicU64,
    pub(crate) failed: AtomicU64,
    pub(crate) uncovered: AtomicU64,
}

impl Coverage {
    /// Counts `event` for its workload, if it is of a kind that counts.
    pub(crate) fn count(event: Event<'_>) {
        let counter = match event {
            Event::Uncovered(workload, _) => &workload.coverage.uncovered,
            Event::Connection(peers, closed) => match closed.outcome {
                Carried::Http => &peers.workload.coverage.parsed,
                Carried::Tunnel => &peers.workload.coverage.tunnelled,
                Carried::Refused => &peers.workload.coverage.refused,
                Carried::Failed => &peers.workload.coverage.failed,
            },
            _ => return,
        };
        counter.fetch_add(1, Relaxed);
    }

    pub(super) fn has_connections(&self) -> bool {
        let outcomes = [&self.parsed, &self.tunnelled, &self.refused, &self.failed];
        outcomes.iter().any(|count| count.load(Relaxed) > 0)
    }
}
