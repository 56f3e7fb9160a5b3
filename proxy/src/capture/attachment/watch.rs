//! Follows a workload's processes into new cgroups and namespaces, until it ends.

use std::time::{Duration, Instant};

use super::Attachment;
use crate::capture::cgroup::State;
use crate::capture::misses::Misses;
use crate::capture::target::Lifetime;
use crate::capture::{survey, tick};

impl Attachment {
    /// Keeps a listener in each of the workload's namespaces, and returns when the workload has ended.
    pub(in crate::capture) async fn watch(&self) {
        let mut state = self.monitor.state();
        // A runtime puts a process in its cgroup first and in its namespace a moment later, with no
        // sign. So from the first of those on, scans come fast, and then ever slower.
        let mut settling: Option<Instant> = None;
        let mut next_tick = tick::next();
        loop {
            match (state, self.target.lifetime) {
                (State::Removed, _) => return self.end("its cgroup was removed"),
                (State::Empty, Lifetime::Processes) => return self.end("its last process ended"),
                _ => {}
            }
            let soon = |since: Instant| (Instant::now() + since.elapsed() / 8).into();
            let due = settling.map_or(next_tick, soon).min(next_tick);
            let (mut has_stranger, mut has_birth) = (false, false);
            tokio::select! {
                () = self.monitor.changed() => settling = Some(Instant::now()),
                () = self.cgroups.birth.notified() => has_birth = true,
                () = self.cgroups.arrival.notified() => has_stranger = true,
                () = self.stranger.notified() => has_stranger = true,
                () = tokio::time::sleep_until(due) => {}
            }

            let start = Instant::now();
            let is_tick = start >= next_tick.into_std();
            if has_birth {
                self.cgroups.renew(&self.target.cgroup);
                settling = Some(start);
            } else if is_tick && self.cgroups.has_lost_signs() {
                if self.cgroups.renew(&self.target.cgroup) {
                    settling = Some(start);
                }
                has_stranger = true;
            }
            let is_late = settling.is_some_and(|since| since.elapsed() > SETTLING);
            // Before the scan, which must come after the runtime's last move.
            let has_settled = is_late && !survey::is_starting(&self.target.cgroup);
            let before = std::mem::replace(&mut state, self.monitor.state());
            let must_scan = has_stranger || settling.is_some() || self.sites.has_lost_a_witness();
            if must_scan && let Err(error) = self.sites.scan(&self.target.cgroup) {
                // The kernel reports each connection that this lets through.
                tracing::debug!(
                    workload = self.target.workload.name,
                    "cannot listen: {error}"
                );
            }
            // After a failure, once a tick is enough.
            if (must_scan && !self.has_failed_to_steer.get()) || is_tick {
                self.keep_steering();
            }
            if must_scan && let Some(trust) = &*self.trust.borrow() {
                trust.refresh();
            }
            if (before, state) == (State::Empty, State::Populated) {
                self.look_for_older_connections();
            }
            settling.take_if(|_| has_settled);
            if is_late {
                self.look_for_sandbox();
                self.look_for_host();
            }
            if is_tick {
                next_tick = tick::next();
                self.sites.tidy();
                self.report_misses(Misses::tick);
            }
            // Whatever a workload does to set this off, it takes about a fifth of the thread at most.
            if start.elapsed() > BRIEF {
                tokio::time::sleep(start.elapsed() * 4).await;
            }
        }
    }
}

/// How long a container may take to start, unless its runtime is still seen at work.
const SETTLING: Duration = Duration::from_secs(2);

/// A fifth of the shortest sleep that the runtime has.
const BRIEF: Duration = Duration::from_micros(200);
