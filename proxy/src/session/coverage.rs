//! What is captured of a workload, and what has become of its connections.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Carried, Closed, Event, Workload};

/// A workload that is attached.
#[derive(Clone)]
pub(crate) struct Captured {
    pub(crate) workload: Arc<Workload>,
    pub(crate) cgroup: PathBuf,
    pub(crate) inbound: BTreeSet<u16>,
}

/// Counts of a workload's connections by outcome, and of its `uncovered` events.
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
        match event {
            Event::Uncovered(workload, _) => {
                workload.coverage.uncovered.fetch_add(1, Relaxed);
            }
            Event::Connection(peers, closed) => peers.workload.coverage.place(closed),
            _ => {}
        }
    }

    /// Counts a connection that is still open by its outcome so far, since it may last for days.
    pub(crate) fn count_open(&self, connection: &mut Closed) {
        self.place(connection);
        connection.counted_as = Some(connection.outcome);
    }

    /// Counts a connection under its outcome, and under no earlier one.
    fn place(&self, connection: &Closed) {
        if connection.counted_as != Some(connection.outcome) {
            self.counter(connection.outcome).fetch_add(1, Relaxed);
            if let Some(earlier) = connection.counted_as {
                self.counter(earlier).fetch_sub(1, Relaxed);
            }
        }
    }

    fn counter(&self, outcome: Carried) -> &AtomicU64 {
        match outcome {
            Carried::Http => &self.parsed,
            Carried::Tunnel => &self.tunnelled,
            Carried::Refused => &self.refused,
            Carried::Failed => &self.failed,
        }
    }

    pub(super) fn has_connections(&self) -> bool {
        let outcomes = [&self.parsed, &self.tunnelled, &self.refused, &self.failed];
        outcomes.iter().any(|count| count.load(Relaxed) > 0)
    }
}
