//! Tells which of a pod's containers made a connection.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use weir_common::Caller;

use super::{id_in, records};
use crate::capture::cgroup;
use crate::session::{Container, Workload};

/// `None` unless `workload` is a pod, and the caller is in one of its containers.
pub(in crate::capture) fn of_caller(
    workload: &Workload,
    caller: &Caller,
) -> Option<Arc<Container>> {
    let cgroup = u64::from_ne_bytes(caller.cgroup);
    (workload.pod.as_ref()?).container(cgroup, |pod| find(pod, cgroup))
}

fn find(pod: &Path, cgroup: u64) -> Option<Container> {
    let is_it = |path: &Path| path.metadata().is_ok_and(|it| it.ino() == cgroup);
    let own = cgroup::subtree(pod)
        .ok()?
        .into_iter()
        .find(|it| is_it(it))?;
    // The runtime names the level below the pod's. A container could name those below that.
    let outermost = own.strip_prefix(pod).ok()?.iter().next()?;
    let id = id_in(outermost.to_str()?)?;
    let name = ROOTS
        .iter()
        .find_map(|root| records::name_in_pod(Path::new(root), id));
    Some(Container {
        id: id.to_owned(),
        name: name.map(OnceLock::from).unwrap_or_default(),
    })
}

/// From a container that shares the node's pids, the second is the node's.
const ROOTS: [&str; 2] = ["/", "/proc/1/root"];
