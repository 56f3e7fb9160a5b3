//! Finds the cgroups that a kubelet makes for pods, with either driver, as they appear.

use std::collections::HashMap;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::births::Births;
use super::cgroup::{self, Cgroup};
use super::host::Host;
use super::target::{self, Lifetime, Target};
use crate::error::Error;
use crate::session::Workload;

/// The part of the hierarchy where pods' cgroups are, or will be.
pub(crate) struct Kubepods {
    pub(crate) root: PathBuf,
    /// `None` if inotify has no room, and then looking again is the only way to know.
    births: Option<Births>,
}

impl Kubepods {
    /// Looks below `root`, or else in the whole hierarchy.
    pub(crate) fn open(root: Option<&Path>, host: &Host) -> Result<Self, Error> {
        let root = root.map(|root| target::check_path(root, host)).transpose();
        let root = root.map_err(|error| {
            Error::usage(format!("bad --cgroup-root: {}", error.problem())).help(format!(
                "give the directory under {} that holds kubepods",
                host.hierarchy.point.display()
            ))
        })?;
        let births = Births::new().inspect_err(|error| {
            tracing::warn!(
                "new pods are noticed late: {error}; raise fs.inotify.max_user_instances"
            );
        });
        Ok(Self {
            root: root.unwrap_or_else(|| host.hierarchy.point.clone()),
            births: births.ok(),
        })
    }

    /// The pods' cgroups, by uid. Each directory is watched before it is read, so whatever this
    /// misses ends the next [`changed`](Self::changed).
    pub(crate) fn scan(&self) -> HashMap<String, PodCgroup> {
        let mut found = HashMap::new();
        let mut level = vec![self.root.clone()];
        for depth in 1.. {
            for parent in std::mem::take(&mut level) {
                if let Some(Err(error)) = self.births.as_ref().map(|it| it.watch(&parent)) {
                    tracing::debug!("cannot watch {}: {error}", parent.display());
                }
                let is_inside = is_kubepods(&parent) || is_class(&parent);
                for child in children(&parent).into_iter().flatten() {
                    if let Some(uid) = uid_in(&child.path).filter(|_| is_inside) {
                        found.entry(uid).or_insert(child);
                    } else if is_class(&child.path)
                        || (!is_inside && (depth == 1 || is_kubepods(&child.path)))
                    {
                        level.push(child.path);
                    }
                }
            }
            if level.is_empty() {
                break;
            }
        }
        found
    }

    /// Resolves when there may be a new pod's cgroup.
    pub(crate) async fn changed(&self) {
        match &self.births {
            Some(births) if births.next().await.is_ok() => {}
            _ => std::future::pending().await,
        }
    }
}

/// The cgroup above all the containers of one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodCgroup {
    pub(crate) path: PathBuf,
    pub(crate) id: u64,
}

impl PodCgroup {
    /// It lasts as long as the cgroup, through restarts of its containers and its sandbox.
    pub(crate) fn target(&self, workload: &Arc<Workload>) -> Result<Target, Error> {
        let mut target = Target::open(&self.path, None, None, Lifetime::Cgroup)?;
        if target.cgroup.id != self.id {
            return Err(target.refusal("it has just been replaced"));
        }
        target.workload = Arc::clone(workload);
        Ok(target)
    }

    pub(crate) fn is_populated(&self) -> bool {
        cgroup::is_populated(&self.path)
    }

    pub(crate) fn has_run(&self) -> bool {
        cgroup::has_run(&self.path)
    }

    pub(crate) fn holds_weir(&self) -> bool {
        let processes = Cgroup::open(self.path.clone()).and_then(|it| it.processes());
        processes.is_ok_and(|all| all.contains(&std::process::id()))
    }
}

fn children(parent: &Path) -> io::Result<impl Iterator<Item = PodCgroup>> {
    let entries = fs::read_dir(parent)?.flatten();
    let directories = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(directories.map(|entry| PodCgroup {
        path: entry.path(),
        id: entry.ino(),
    }))
}

fn is_kubepods(path: &Path) -> bool {
    own_name(path) == Some("kubepods")
}

/// Guaranteed pods have no directory for their class.
fn is_class(path: &Path) -> bool {
    matches!(own_name(path), Some("burstable" | "besteffort"))
        && path.parent().is_some_and(is_kubepods)
}

fn uid_in(path: &Path) -> Option<String> {
    Some(own_name(path)?.strip_prefix("pod")?.replace('_', "-"))
}

/// A slice's name begins with those of its parents, joined by `-`, and has `_` for its own `-`.
fn own_name(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit('-').next(),
        None => Some(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_are_found_where_kubelets_put_them_and_nowhere_else() {
        let root = tempfile::tempdir().unwrap();
        let pods = [
            ("a-1", "kubepods/poda-1"),
            ("a-2", "kubepods/burstable/poda-2"),
            ("a-3", "custom/kubepods/besteffort/poda-3"),
            ("b-1", "kubepods.slice/kubepods-podb_1.slice"),
            (
                "b-2",
                "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-podb_2.slice",
            ),
        ];
        let decoys = [
            "podc-1",
            "system.slice/podman.service",
            "user.slice/user-1000.slice/kubepods/podc-2",
            "kubepods/poda-1/kubepods/podc-3",
            "custom/kubepods/poda-1",
        ];
        for path in pods.map(|(_, path)| path).into_iter().chain(decoys) {
            fs::create_dir_all(root.path().join(path)).unwrap();
        }
        let kubepods = Kubepods {
            root: root.path().into(),
            births: None,
        };
        let found = kubepods.scan();
        assert_eq!(found.len(), pods.len(), "{found:?}");
        for (uid, path) in pods {
            assert_eq!(found[uid].path, root.path().join(path));
        }
    }

    #[tokio::test]
    async fn each_level_is_watched_as_it_appears() {
        let root = tempfile::tempdir().unwrap();
        let kubepods = Kubepods {
            root: root.path().into(),
            births: Some(Births::new().unwrap()),
        };
        let mut path = root.path().to_owned();
        for name in ["kubelet", "kubepods", "burstable", "poda-1"] {
            assert!(kubepods.scan().is_empty());
            path.push(name);
            fs::create_dir(&path).unwrap();
            let patience = std::time::Duration::from_secs(60);
            (tokio::time::timeout(patience, kubepods.changed()).await).unwrap();
        }
        assert_eq!(kubepods.scan()["a-1"].path, path);
    }
}
