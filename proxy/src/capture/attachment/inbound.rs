//! Keeps a workload's inbound ports steered, and says where they are not.

use std::collections::BTreeSet;

use super::Attachment;
use crate::capture::inbound::Member;
use crate::capture::{Capture, Target, wait};
use crate::error::Error;
use crate::session::Captured;

impl Capture {
    /// Gives the workload with this id other inbound ports, unless it has been detached. Its own
    /// connections, and the ports that it keeps, are captured throughout.
    ///
    /// It `lacks_ports` if it has asked for others, and then it is never told that it is covered.
    pub(crate) fn steer(
        &self,
        id: &str,
        ports: &BTreeSet<u16>,
        lacks_ports: bool,
    ) -> Option<Captured> {
        let mut attachments = self.workloads.attachments().into_iter();
        let attachment = attachments.find(|it| it.target.workload.id == id)?;
        attachment.lacks_ports.set(lacks_ports);
        if attachment.inbound() != *ports {
            attachment.change_inbound(ports);
        }
        Some(attachment.captured())
    }
}

impl Attachment {
    /// The ports that it has now.
    pub(in crate::capture) fn inbound(&self) -> BTreeSet<u16> {
        (self.sites.member()).map_or_else(BTreeSet::new, |member| member.ports.clone())
    }

    /// Fails unless all the traffic in `namespace`, where Weir listens, is captured.
    pub(in crate::capture) fn vouch_for(&self, namespace: u64) -> Result<(), &'static str> {
        if self.redirectors.borrow().is_empty() {
            Err(wait::DETACHED)
        } else if self.sites.is_steered(namespace) && !self.lacks_ports.get() {
            Ok(())
        } else {
            Err("its inbound ports are not steered")
        }
    }

    pub(super) fn ensure_steerable(&self) -> Result<(), Error> {
        let namespaces = self.sites.namespaces();
        if self.runs_in_the_host() && namespaces.iter().all(|it| it.is_the_hosts()) {
            return Err(refuse_the_host(&self.target));
        }
        Ok(())
    }

    pub(super) fn steer(&self) -> Result<(), String> {
        if self.redirectors.borrow().is_empty() {
            return Ok(());
        }
        let older = self.sites.steer();
        self.pin_inbound()?;
        let older = older.map_err(|error| {
            format!("cannot steer its inbound ports in its network namespace: {error}")
        })?;
        self.unsteered.set(match older {
            0 => None,
            1 => Some("an inbound connection is older than the attach".to_owned()),
            _ => Some(format!(
                "{older} inbound connections are older than the attach"
            )),
        });
        Ok(())
    }

    pub(super) fn report_unsteered(&self) {
        if let Some(reason) = self.unsteered.take() {
            self.uncovered(&reason);
        }
    }

    pub(super) fn look_for_host(&self) {
        let was_in_the_host = self.is_in_the_host.replace(self.runs_in_the_host());
        if self.is_in_the_host.get() && !was_in_the_host {
            self.uncovered(IN_THE_HOST);
        }
    }

    /// A pod's spec says whether it does. Its runtime may have a process there too, as CRI-O's
    /// monitor is.
    fn runs_in_the_host(&self) -> bool {
        self.target.workload.pod.is_none() && self.sites.is_in_the_host()
    }

    fn change_inbound(&self, ports: &BTreeSet<u16>) {
        let workload = &self.target.workload.name;
        tracing::info!(workload, "its inbound ports are now {ports:?}");
        let member = Member::of(&self.target, ports, self.sites.member().as_deref());
        self.sites.set_member(member);
        self.has_failed_to_steer.set(false);
        self.keep_steering();
    }

    /// Steers what is not yet steered. A failure is reported once, however long it lasts.
    pub(super) fn keep_steering(&self) {
        let failure = self.steer().err();
        let had_failed = self.has_failed_to_steer.replace(failure.is_some());
        if let Some(reason) = failure.filter(|_| !had_failed) {
            self.uncovered(&reason);
        }
        self.report_unsteered();
    }
}

/// Why a target that runs only in the host's network namespace cannot have inbound ports.
pub(in crate::capture) fn refuse_the_host(target: &Target) -> Error {
    (target.refusal(IN_THE_HOST))
        .help("give it a network namespace of its own, as a container has, or use --reverse")
}

const IN_THE_HOST: &str = "it runs in the host's network namespace, where --inbound would steer the whole machine's ports";
