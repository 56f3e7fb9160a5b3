//! Keeps a workload's pins in step with its links.

use std::io;

use super::Attachment;
use crate::capture::pins::Set;
use crate::capture::{Fails, Pins, Target};
use crate::error::Error;

impl Attachment {
    /// Makes the workload fail closed, if that is wanted. It must be active, or the programs that a
    /// crash left would let everything pass.
    pub(in crate::capture) fn pin(&self, run: u32) -> Result<(), Error> {
        if self.context.fails == Fails::Open {
            return Ok(());
        }
        let set = Set::create(&self.context.pins, run, &self.target).map_err(unpinned);
        let pinned = set.and_then(|set| {
            self.pinned.replace(Some(set));
            self.pin_links()?;
            self.pin_inbound()
        });
        pinned.map_err(|reason| {
            (self.target.refusal(reason)).help("/sys/fs/bpf must be a writable bpffs")
        })
    }

    /// Removes what a dead Weir has pinned here. It must be active and pinned, so there is no gap.
    pub(in crate::capture) fn supersede(&self) {
        if let Err(error) = self.context.pins.supersede(self.target.cgroup.id) {
            let problem = error.problem();
            self.uncovered(&format!(
                "an earlier Weir's programs may refuse its connections: {problem}"
            ));
        }
    }

    /// Lets its connections go direct from now on.
    pub(in crate::capture) fn unpin(&self) {
        if let Some(Err(error)) = self.pinned.take().map(Set::remove) {
            let workload = &self.target.workload.name;
            tracing::warn!(workload, "cannot remove its pins: {error}");
        }
    }

    pub(super) fn pin_links(&self) -> Result<(), String> {
        let (redirectors, quic) = (self.redirectors.borrow(), self.quic.borrow());
        match &mut *self.pinned.borrow_mut() {
            // Once redirecting has stopped, only the pins hold the links.
            Some(set) if !redirectors.is_empty() => {
                set.hold_links([&redirectors, &quic]).map_err(unpinned)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn pin_inbound(&self) -> Result<(), String> {
        match &mut *self.pinned.borrow_mut() {
            Some(set) => (set.hold_inbound(&self.sites.inbound_links())).map_err(unpinned),
            None => Ok(()),
        }
    }
}

/// A dead Weir's programs are on `target`. They stay, if their pins are in another bpffs.
pub(super) fn warn_if_out_of_reach(target: &Target, pins: &Pins) {
    if !pins.exist().unwrap_or(false) {
        tracing::warn!(
            workload = target.workload.name,
            "an earlier Weir's programs refuse its connections, and their pins are not in this \
             /sys/fs/bpf: give Weir the bpffs that the earlier one had, or run `weir detach` there"
        );
    }
}

fn unpinned(error: io::Error) -> String {
    format!("its programs cannot be pinned: {error}")
}
