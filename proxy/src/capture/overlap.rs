//! What capture gives and takes while one Weir takes over from another.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::programs::describe;
use super::target::Lifetime;
use super::trust::Injector;
use super::{Capture, Fails, Host, Target};
use crate::error::Error;
use crate::session::Workload;

/// A workload, as one Weir tells the next of it.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Holding {
    /// Its cgroup's.
    pub(crate) id: u64,
    /// From the hierarchy's root, which another container may have mounted elsewhere.
    cgroup: PathBuf,
    name: String,
    container: Option<String>,
    pub(crate) inbound: BTreeSet<u16>,
    until_empty: bool,
}

impl Holding {
    /// `None` if its cgroup has gone.
    pub(crate) fn target(&self, host: &Host) -> Result<Option<Target>, Error> {
        let path = host.hierarchy.point.join(&self.cgroup);
        let lifetime = match self.until_empty {
            true => Lifetime::Processes,
            false => Lifetime::Cgroup,
        };
        let mut target = match Target::open(&path, None, None, lifetime) {
            Err(_) if !path.exists() => return Ok(None),
            opened => opened?,
        };
        target.inbound.clone_from(&self.inbound);
        target.workload = Arc::new(Workload {
            id: self.id.to_string(),
            name: self.name.clone(),
            container: self.container.clone(),
            ..Workload::default()
        });
        Ok((target.cgroup.id == self.id).then_some(target))
    }
}

/// What the Weir that is being taken over has in the kernel.
pub(crate) struct Inheritance {
    pub(crate) pid: u32,
    /// Its list of its own connections to inbound ports.
    pub(crate) dials: Option<OwnedFd>,
    /// The ports that it steers, by cgroup.
    pub(crate) ports: BTreeMap<u64, BTreeSet<u16>>,
    /// The cgroups that it keeps its CA in.
    pub(crate) trusting: BTreeSet<u64>,
}

/// What a predecessor covers, until it has been retired.
#[derive(Default)]
pub(super) struct Overlap {
    /// Their callers are not uncovered, though they are older than the attach.
    pub(super) ports: RefCell<BTreeMap<u64, BTreeSet<u16>>>,
}

impl Capture {
    /// Lets it attach beside a live Weir. Call it before the first attach.
    pub(crate) fn succeed(&self, inheritance: Inheritance) -> Result<(), Error> {
        self.programs.borrow().identity.succeed(inheritance.pid);
        self.context.overlap.ports.replace(inheritance.ports);
        self.share_trust(inheritance.trusting);
        let dials = &self.context.maps.inbound.dials;
        let adopted = inheritance.dials.map_or(Ok(()), |map| dials.adopt(map));
        adopted.map_err(|error| {
            let reason = describe(&*error);
            Error::new(format!("cannot share a map with the old Weir: {reason}"))
                .help("stop that Weir, and then start this one")
        })
    }

    /// That Weir has been retired, so all is this one's to report and to undo.
    pub(crate) fn succeeded(&self) {
        self.context.overlap.ports.take();
        self.share_trust(BTreeSet::new());
        self.doubt_trust();
    }

    /// Whether that Weir will take its CA out of some cgroup, whose processes may be this one's too.
    pub(crate) fn expects_undoing(&self) -> bool {
        (self.injector.as_ref()).is_some_and(|it| it.is_shared_beyond(&self.trusting()))
    }

    /// Puts the CA back wherever another Weir has taken it out, or put its own.
    pub(crate) fn doubt_trust(&self) {
        self.injector.iter().for_each(Injector::doubt);
    }

    /// Names the cgroups whose CA another Weir keeps too, and that this one therefore leaves in.
    pub(crate) fn share_trust(&self, cgroups: BTreeSet<u64>) {
        if let Some(injector) = &self.injector {
            injector.share(cgroups);
        }
    }

    /// The cgroups that this Weir keeps its CA in.
    pub(crate) fn trusting(&self) -> BTreeSet<u64> {
        let attachments = self.workloads.attachments();
        let injected = attachments.iter().filter(|_| self.injector.is_some());
        injected.map(|it| it.target.cgroup.id).collect()
    }

    /// The cgroups that are pinned, but for pods, which only their labels select.
    pub(crate) fn adoptable(&self) -> BTreeSet<u64> {
        let mut attachments = self.workloads.attachments();
        attachments
            .retain(|it| self.context.fails != Fails::Open && it.target.workload.pod.is_none());
        attachments.iter().map(|it| it.target.cgroup.id).collect()
    }

    /// Removes the pins of `cgroups`. Call it just before [`stop_redirecting`](Self::stop_redirecting).
    pub(crate) fn unpin(&self, cgroups: &BTreeSet<u64>) {
        for attachment in self.workloads.attachments() {
            if cgroups.contains(&attachment.target.cgroup.id) {
                attachment.unpin();
            }
        }
    }

    /// Removes every set of its workloads but its own.
    pub(crate) fn remove_others_pins(&self) -> Result<(), Error> {
        let attachments = self.workloads.attachments();
        let cgroups = attachments.iter().map(|it| it.target.cgroup.id).collect();
        let run = self.programs.borrow().identity.run;
        self.context.pins.remove_others(&cgroups, run)
    }

    pub(crate) fn holdings(&self, host: &Host) -> Vec<Holding> {
        let holding = |target: &Target, inbound| {
            let path = &target.cgroup.path;
            Holding {
                id: target.cgroup.id,
                cgroup: (path.strip_prefix(&host.hierarchy.point).unwrap_or(path)).to_owned(),
                name: target.workload.name.clone(),
                container: target.workload.container.clone(),
                inbound,
                until_empty: target.lifetime == Lifetime::Processes,
            }
        };
        let attachments = self.workloads.attachments();
        attachments
            .iter()
            .map(|it| holding(&it.target, it.inbound()))
            .collect()
    }

    /// For a successor's [`Inheritance`].
    pub(crate) fn dials(&self) -> io::Result<OwnedFd> {
        self.context.maps.inbound.dials.lend()
    }
}
