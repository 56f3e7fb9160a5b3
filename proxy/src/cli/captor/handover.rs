//! Capture's part in a take-over, on either side.

use std::collections::BTreeSet;
use std::fs;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::RwLockWriteGuard;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::Captor;
use crate::capture::{Capture, Holding, Inheritance, Target};
use crate::error::Error;
use crate::session::Captured;

impl Captor {
    /// Lets it attach beside a live Weir. Call it before the first attach.
    pub(in crate::cli) fn succeed(&self, inheritance: Inheritance) {
        self.inheritance.set(Some(inheritance));
    }

    /// Attaches to that Weir's [`bequest`](Self::bequest), unless it is a target already.
    pub(in crate::cli) async fn inherit(&self, added: Vec<Holding>) -> Result<(), Error> {
        if added.is_empty() {
            return Ok(());
        }
        let open = self.with_host(move |host| added.iter().map(|it| it.target(host)).collect());
        let targets: Vec<Option<Target>> = open.await?;
        let is_new = |target: &Target| !self.has(target.cgroup_id());
        let targets = targets.into_iter().flatten().filter(is_new).collect();
        self.add(targets).await.map(drop)
    }

    /// That Weir has been retired.
    pub(in crate::cli) fn succeeded(&self) {
        self.inheritance.take();
        if let Some(capture) = self.capture() {
            if capture.expects_undoing() {
                spawn_local(keep_doubting(Rc::downgrade(&capture)));
            }
            capture.succeeded();
        }
        self.remove_others_pins();
    }

    /// Removes what the Weir that has lost a take-over has pinned on this one's workloads. If it has
    /// died, those programs refuse connections.
    fn remove_others_pins(&self) {
        if let Some(Err(error)) = self.capture().map(|it| it.remove_others_pins()) {
            tracing::warn!("{}", error.problem());
        }
    }

    /// Undoes what the Weir with this pid has done, which has failed to take over.
    pub(in crate::cli) fn recover_from(&self, pid: u32) {
        self.remove_others_pins();
        let capture = self.capture().as_ref().map(Rc::downgrade);
        spawn_local(async move {
            // It takes the CA out of some workloads as it exits.
            let exited = async {
                while fs::read_link(format!("/proc/{pid}/exe")).is_ok() {
                    sleep(Duration::from_millis(100)).await;
                }
            };
            let _ = timeout(LONGEST_EXIT, exited).await;
            if let Some(capture) = capture.and_then(|it| it.upgrade()) {
                capture.doubt_trust();
            }
        });
    }

    /// Attaches to targets that the next Weir is to inherit.
    pub(super) async fn add(&self, targets: Vec<Target>) -> Result<Vec<Captured>, Error> {
        // A Weir that starts with no target outlasts those that it is given.
        (self.expects_more).update(|was| was || self.capture().is_none());
        let ids = targets.iter().map(Target::cgroup_id);
        let new = Vec::from_iter(ids.filter(|&id| !self.has(id)));
        let captured = self.attach(targets).await?;
        self.added
            .replace(self.added().into_iter().chain(new).collect());
        Ok(captured)
    }

    /// Those of its cgroups that come from [`add`](Self::add).
    pub(in crate::cli) fn added(&self) -> BTreeSet<u64> {
        let added = self.added.borrow();
        added.iter().copied().filter(|&id| self.has(id)).collect()
    }

    /// What the next Weir is to capture without being told: that, and what it would adopt after a stop.
    pub(in crate::cli) fn bequest(&self) -> BTreeSet<u64> {
        &self.added() | &self.capture().map(|it| it.adoptable()).unwrap_or_default()
    }

    /// Waits for the changes that are under way, and refuses others until the result is dropped.
    pub(in crate::cli) async fn freeze(&self) -> RwLockWriteGuard<'_, ()> {
        self.changes.write().await
    }

    pub(in crate::cli) fn holdings(&self) -> Vec<Holding> {
        let loaded = self.capture().zip(self.host.get());
        loaded.map_or_else(Vec::new, |(capture, host)| capture.holdings(host))
    }

    /// The cgroups that it keeps the CA in.
    pub(in crate::cli) fn trusting(&self) -> BTreeSet<u64> {
        self.capture().map(|it| it.trusting()).unwrap_or_default()
    }

    /// Leaves the CA in these cgroups, for another Weir.
    pub(in crate::cli) fn share_trust(&self, cgroups: BTreeSet<u64>) {
        if let Some(capture) = self.capture() {
            capture.share_trust(cgroups);
        }
    }

    pub(super) fn has(&self, cgroup: u64) -> bool {
        self.capture().is_some_and(|it| it.has_any_of(&[cgroup]))
    }
}

/// The old Weir does not say when it has taken its CA out.
async fn keep_doubting(capture: Weak<Capture>) {
    for halvings in (0..6).rev() {
        sleep(LONGEST_EXIT / (1 << halvings)).await;
        if let Some(capture) = capture.upgrade() {
            capture.doubt_trust();
        }
    }
}

/// Several times what taking the CA out of a hung workload may take.
const LONGEST_EXIT: Duration = Duration::from_secs(30);
