//! Workloads that are captured no longer, while their last connections finish.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Task;
use super::programs::Links;
use crate::session::Workload;

#[derive(Default)]
pub(super) struct Departures(RefCell<Vec<(Weak<Workload>, Task)>>);

impl Departures {
    /// Keeps `followers` attached for as long as a connection refers to `workload`, so that its
    /// client keeps its `getpeername`.
    pub(super) fn add(&self, workload: &Arc<Workload>, followers: Links) {
        let watched = Arc::downgrade(workload);
        let task = Task::spawn(async move {
            while watched.strong_count() > 0 {
                tokio::time::sleep(TICK).await;
            }
            drop(followers);
        });
        let mut departures = self.0.borrow_mut();
        departures.retain(|(workload, _)| workload.strong_count() > 0);
        departures.push((Arc::downgrade(workload), task));
    }

    /// The workload with this id, if it has not quite gone. Attached again, it keeps its sessions.
    pub(super) fn find(&self, id: &str) -> Option<Arc<Workload>> {
        let departures = self.0.borrow();
        let mut workloads = departures.iter().filter_map(|(it, _)| it.upgrade());
        workloads.find(|workload| workload.id == id)
    }

    /// It is attached again, and has new followers.
    pub(super) fn forget(&self, workload: &Arc<Workload>) {
        (self.0.borrow_mut()).retain(|(other, _)| other.as_ptr() != Arc::as_ptr(workload));
    }
}

const TICK: Duration = Duration::from_secs(1);
