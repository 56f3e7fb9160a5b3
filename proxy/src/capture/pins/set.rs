//! This Weir's pins for one workload.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::rc::Rc;
use std::{fs, io};

use super::leftover::{detach, remove};
use super::{INBOUND, Name, Pins, RECORD, Record, unless_gone};
use crate::capture::programs::Links;
use crate::capture::syscall;
use crate::capture::target::{Lifetime, Target};

/// Dropping it leaves the pins, so that a Weir that fails fails closed.
pub(in crate::capture) struct Set {
    name: Name,
    /// The ids of the cgroup's links that are pinned.
    links: BTreeSet<u32>,
    /// The cookies of the namespaces whose links are.
    namespaces: BTreeSet<u64>,
}

impl Set {
    /// It has no pins yet.
    pub(in crate::capture) fn create(pins: &Pins, run: u32, target: &Target) -> io::Result<Self> {
        let (state, cgroup) = (pins.state, target.cgroup.id);
        let name = Name { state, cgroup, run };
        let record = serde_json::to_string(&Record {
            state_dir: pins.state_directory(),
            name: target.workload.name.clone(),
            inbound: target.inbound.clone(),
            until_empty: target.lifetime == Lifetime::Processes,
            pod: target.workload.pod.is_some(),
        })?;
        fs::create_dir(name.path())?;
        symlink(record, name.path().join(RECORD)).inspect_err(|_| {
            let _ = fs::remove_dir(name.path());
        })?;
        Ok(Self {
            name,
            links: BTreeSet::new(),
            namespaces: BTreeSet::new(),
        })
    }

    /// Pins these links of the cgroup, and detaches any other that was pinned.
    pub(in crate::capture) fn hold_links(&mut self, groups: [&Links; 2]) -> io::Result<()> {
        let ids = groups
            .into_iter()
            .flatten()
            .map(|link| Ok(link.info()?.id()));
        let ids: Result<BTreeSet<_>, aya::programs::links::LinkError> = ids.collect();
        let ids = ids.map_err(io::Error::other)?;
        let path = |id: u32| self.name.path().join(id.to_string());
        for id in &ids - &self.links {
            syscall::pin(syscall::open_link(id)?.as_fd(), &path(id))?;
            self.links.insert(id);
        }
        for id in &self.links - &ids {
            detach(&path(id))?;
            unless_gone(fs::remove_file(path(id)))?;
            self.links.remove(&id);
        }
        Ok(())
    }

    /// Pins these links of namespaces, given by cookie, and unpins any other.
    pub(in crate::capture) fn hold_inbound(
        &mut self,
        links: &[(u64, Rc<OwnedFd>)],
    ) -> io::Result<()> {
        let path = |cookie: u64| self.name.path().join(format!("{INBOUND}{cookie}"));
        for (cookie, link) in links {
            if !self.namespaces.contains(cookie) {
                syscall::pin(link.as_fd(), &path(*cookie))?;
                self.namespaces.insert(*cookie);
            }
        }
        for cookie in &self.namespaces - &links.iter().map(|it| it.0).collect() {
            unless_gone(fs::remove_file(path(cookie)))?;
            self.namespaces.remove(&cookie);
        }
        Ok(())
    }

    /// A namespace's link is only unpinned, since other workloads may need it.
    pub(in crate::capture) fn remove(self) -> io::Result<()> {
        remove(self.name, |_| true)
    }
}
