//! What a Weir that failed closed has left refusing connections. None of it stays so in silence.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;

use super::Captor;
use crate::capture::Leftover;
use crate::error::{Error, HELP};
use crate::output::Escaped;

impl Captor {
    /// Captures again the pinned workloads that this start has not named. Pods are not adopted,
    /// since only their labels say whether they are still wanted.
    pub(in crate::cli) async fn adopt(&self, watches_pods: bool) {
        let (pods, others): (Vec<_>, Vec<_>) =
            (self.sweep().await.into_iter()).partition(|(leftover, _)| leftover.is_pod());
        for (pod, _) in pods.iter().filter(|_| !watches_pods) {
            stays_refused(pod, "it is a pod, and this Weir has no --kubernetes");
        }
        if others.is_empty() {
            return;
        }
        let found = self.with_host(move |host| Ok(Leftover::targets(others, host)));
        for (leftover, target) in found.await.inspect_err(warn).unwrap_or_default() {
            // An older set of the same workload has gone with the newest.
            if self.has(leftover.cgroup()) {
                continue;
            }
            if let Err(error) = async { self.add(vec![target?]).await }.await {
                stays_refused(&leftover, error.problem());
            }
        }
    }

    /// Lets the pinned pods that are no longer selected go direct. One that is `selected`, by name,
    /// stays refused until it is attached.
    pub(in crate::cli) fn release_pods(&self, selected: &BTreeSet<&str>) {
        for pod in self.leftovers() {
            if pod.is_pod() && !selected.contains(pod.name()) {
                match pod.remove() {
                    Ok(()) => tracing::warn!(
                        "{} was pinned and is no longer selected, so it now connects direct",
                        Escaped(pod.name())
                    ),
                    Err(error) => warn(&error),
                }
            }
        }
    }

    /// Keeps removing the pins that have no use.
    pub(in crate::cli) fn keep_sweeping(self: &Rc<Self>) {
        let captor = Rc::downgrade(self);
        spawn_local(async move {
            while let Some(captor) = captor.upgrade() {
                captor.sweep().await;
                drop(captor);
                tokio::time::sleep(BETWEEN_SWEEPS).await;
            }
        });
    }

    /// Removes those of cgroups that are gone, or are captured here: a Weir may die in the middle of
    /// a take-over. Gives the rest.
    async fn sweep(&self) -> Vec<(Leftover, Option<PathBuf>)> {
        let mut leftovers = self.leftovers();
        for superseded in leftovers.extract_if(.., |leftover| self.has(leftover.cgroup())) {
            let _ = superseded.remove().inspect_err(warn);
        }
        if leftovers.is_empty() {
            return Vec::new();
        }
        let sifted = self.with_host(move |host| Leftover::sift(leftovers, host));
        sifted.await.inspect_err(warn).unwrap_or_default()
    }

    /// None once this Weir is stopping, when its own pins count as left over; nor without the
    /// privileges to read them, and so to capture.
    fn leftovers(&self) -> Vec<Leftover> {
        match *self.is_stopping.borrow() {
            true => Vec::new(),
            false => self.pins.leftovers().unwrap_or_default(),
        }
    }
}

fn stays_refused(leftover: &Leftover, reason: &str) {
    tracing::warn!(
        "the connections of {} stay refused, until `weir detach {}`: {reason}",
        Escaped(leftover.name()),
        leftover.id()
    );
}

fn warn(error: &Error) {
    tracing::warn!("{}", error.to_string().replace(HELP, "; "));
}

/// While there are no pins, a sweep is one system call.
const BETWEEN_SWEEPS: Duration = Duration::from_secs(2);
