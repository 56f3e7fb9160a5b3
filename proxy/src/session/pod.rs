//! A workload that is a Kubernetes pod, and its containers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use crate::sync::lock;

#[derive(Debug, Default)]
pub(crate) struct Pod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    cgroup: PathBuf,
    roster: Mutex<Roster>,
}

/// One of a pod's containers.
#[derive(Debug)]
pub(crate) struct Container {
    pub(crate) id: String,
    /// As in the pod's spec.
    pub(crate) name: OnceLock<String>,
}

#[derive(Debug, Default)]
struct Roster {
    /// What the API server says, by id.
    names: BTreeMap<String, String>,
    by_cgroup: BTreeMap<u64, Option<Arc<Container>>>,
}

impl Pod {
    pub(crate) fn new(namespace: &str, name: &str, cgroup: PathBuf) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            cgroup,
            roster: Mutex::default(),
        }
    }

    /// The container that holds the cgroup with this id. Only the first time is `find` asked, with
    /// the pod's own cgroup.
    pub(crate) fn container(
        &self,
        cgroup: u64,
        find: impl FnOnce(&Path) -> Option<Container>,
    ) -> Option<Arc<Container>> {
        let mut roster = self.roster();
        if let Some(known) = roster.by_cgroup.get(&cgroup) {
            return known.clone();
        }
        if roster.by_cgroup.len() >= MAX_CGROUPS {
            // Ids only grow, so this is the oldest.
            roster.by_cgroup.pop_first();
        }
        let found = find(&self.cgroup).map(Arc::new);
        roster.by_cgroup.insert(cgroup, found.clone());
        roster.fill_in_names();
        found
    }

    /// Takes the containers' names, by id. Connections that are open get theirs too.
    pub(crate) fn name_containers(&self, names: BTreeMap<String, String>) {
        let mut roster = self.roster();
        roster.names = names;
        roster.fill_in_names();
    }

    fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }
}

impl Roster {
    fn fill_in_names(&self) {
        for container in self.by_cgroup.values().flatten() {
            if let Some(name) = self.names.get(&container.id) {
                container.name.get_or_init(|| name.clone());
            }
        }
    }
}

/// Each restart of a container makes a new one.
const MAX_CGROUPS: usize = 64;
