//! Reports what of a workload is not covered.

use std::net::SocketAddr;

use weir_common::Notice;

use super::Attachment;
use crate::capture::misses::Misses;
use crate::capture::{Fails, SHUT, cgroup, process_name, survey};
use crate::session::Event;

impl Attachment {
    /// Says what is covered now, and what is not.
    pub(in crate::capture) fn announce(&self) {
        self.look_for_sandbox();
        if !self.is_sandboxed.get() {
            let reason = format!("cgroup {}", self.target.cgroup.path.display());
            self.context
                .events
                .emit(Event::Attached(&self.target.workload, &reason));
        }
        // Whoever names any other target knows that it is running.
        if self.target.workload.pod.is_some()
            && !self.has_predecessor
            && cgroup::has_run(&self.target.cgroup.path)
        {
            self.uncovered("it began before the attach, so any connection until now went unseen");
        }
        self.unheard.take().inspect(|reason| self.uncovered(reason));
        self.look_for_older_connections();
        self.report_unsteered();
        self.look_for_host();
    }

    pub(in crate::capture) fn notice(&self, notice: &Notice) {
        let (pid, process) = (
            notice.origin.caller.pid,
            process_name(&notice.origin.caller),
        );
        let destination = SocketAddr::from(notice.origin.destination);
        let missed = |why| {
            self.misses.noticed();
            let what = match self.context.enforces.get() {
                true if self.context.fails != Fails::Open => {
                    format!("was refused a connection to {destination} that Weir could not carry")
                }
                true => {
                    format!("was refused a connection to {destination} that no plugin could judge")
                }
                false => format!("connected to {destination} unseen"),
            };
            self.uncovered(&format!("{process} (pid {pid}) {what}: {why}"));
        };
        match notice.kind {
            Notice::NEW_NAMESPACE => self.stranger.notify_one(),
            Notice::NO_LISTENER if notice.workload & SHUT != 0 => {
                missed("Weir has stopped redirecting")
            }
            Notice::NO_LISTENER => {
                self.stranger.notify_one();
                missed("Weir had no listener on the loopback of its network namespace");
            }
            Notice::TIED_TO_INTERFACE => missed("the connection is tied to an interface"),
            Notice::OVER_SHARE => tracing::warn!(
                workload = self.target.workload.name,
                "refusing connections, such as one to {destination}: too many wait to be accepted"
            ),
            _ => {}
        }
    }

    pub(super) fn report_misses(&self, unreported: fn(&Misses, u64) -> u64) {
        let connections = match unreported(&self.misses, self.context.maps.shares.missed(self.slot))
        {
            0 => return,
            1 => "1 more connection".to_owned(),
            count => format!("{count} more connections"),
        };
        self.uncovered(&format!("{connections} could not be redirected"));
        // A full ring may have lost the notice of their namespace too.
        self.stranger.notify_one();
    }

    pub(super) fn look_for_sandbox(&self) {
        let sandbox = survey::sandbox(&self.target.cgroup);
        let was_sandboxed = self.is_sandboxed.replace(sandbox.is_some());
        if let Some(sandbox) = sandbox.filter(|_| !was_sandboxed) {
            self.uncovered(&sandboxed(sandbox));
        }
    }

    pub(super) fn look_for_older_connections(&self) {
        let namespaces = self.sites.namespaces();
        let config = self.context.config.borrow();
        match survey::direct_connections(&self.target.cgroup, &namespaces, &config).as_deref() {
            Ok([]) => {}
            Ok([only]) => {
                self.uncovered(&format!("a connection to {only} is older than the attach"))
            }
            Ok(all @ [first, ..]) => self.uncovered(&format!(
                "{} connections, such as one to {first}, are older than the attach",
                all.len()
            )),
            Err(error) => self.uncovered(&format!(
                "connections older than the attach cannot be listed: {error}"
            )),
        }
    }

    pub(super) fn uncovered(&self, reason: &str) {
        self.context
            .events
            .emit(Event::Uncovered(&self.target.workload, reason));
    }
}

/// Why a workload in `sandbox` is not covered.
pub(in crate::capture) fn sandboxed(sandbox: &str) -> String {
    format!("it runs in {sandbox}, whose connections this kernel does not make")
}
