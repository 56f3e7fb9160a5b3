//! From what a person names to the cgroup that Weir attaches to.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};

use super::cgroup::{self, Cgroup};
use super::container::{Container, Containers};
use super::host::{Host, Mount};
use super::trust::Enclosure;
use crate::error::Error;
use crate::session::Workload;

/// A way to name a workload.
pub(crate) enum Selector {
    Cgroup(PathBuf),
    /// By id, id prefix or name.
    Container(String),
    /// The whole cgroup that this process is in.
    Pid(u32),
}

impl Selector {
    pub(crate) fn list(containers: &[String], cgroups: &[PathBuf], pids: &[u32]) -> Vec<Self> {
        let containers = containers.iter().cloned().map(Self::Container);
        let cgroups = cgroups.iter().cloned().map(Self::Cgroup);
        let pids = pids.iter().copied().map(Self::Pid);
        containers.chain(cgroups).chain(pids).collect()
    }

    /// The cgroup that each one names, for a detach: it need not be one that can be captured.
    pub(crate) fn locate(selectors: &[Self], host: &Host) -> Result<Vec<PathBuf>, Error> {
        let containers = LazyCell::new(|| Containers::running(Path::new("/"), host));
        let locate = |selector: &Self| match selector {
            Self::Cgroup(path) => Ok(path.canonicalize().unwrap_or_else(|_| path.clone())),
            Self::Container(name) => Ok(containers.find(name)?.cgroup.clone()),
            Self::Pid(pid) => host.cgroup_of(*pid).map_err(|error| {
                Error::new(format!("cannot find the cgroup of pid {pid}: {error}"))
                    .help("if it has ended, name its workload: `weir detach ID|NAME`")
            }),
        };
        selectors.iter().map(locate).collect()
    }
}

/// A cgroup that can be captured.
pub(crate) struct Target {
    pub(super) cgroup: Cgroup,
    pub(crate) workload: Arc<Workload>,
    pub(super) lifetime: Lifetime,
    /// The ports whose callers are steered through Weir, to begin with.
    pub(crate) inbound: BTreeSet<u16>,
    /// The mount namespace of a command that has yet to start.
    pub(super) enclosure: Option<Arc<Enclosure>>,
}

/// How long a workload lasts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// Until its last process ends.
    Processes,
    /// Until its cgroup is removed, however often that is empty.
    Cgroup,
}

impl Target {
    /// Finds the cgroup of each selector.
    pub(crate) fn resolve(selectors: &[Selector], host: &Host) -> Result<Vec<Self>, Error> {
        if selectors.is_empty() {
            return Ok(Vec::new());
        }
        let all = LazyCell::new(|| Containers::running(Path::new("/"), host));
        let locate = |selector: &Selector| {
            Ok(match selector {
                Selector::Cgroup(path) => (check_path(path, host)?, None, Lifetime::Cgroup),
                Selector::Container(name) => {
                    (all.find(name)?.cgroup.clone(), None, Lifetime::Processes)
                }
                Selector::Pid(pid) => {
                    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok();
                    let name = name.map(|name| name.trim_end().to_owned());
                    (cgroup_of(*pid, host)?, name, Lifetime::Processes)
                }
            })
        };
        let found: Vec<_> = selectors.iter().map(locate).collect::<Result<_, Error>>()?;
        let containers = Containers::around(found.iter().map(|it| it.0.as_path()), host);
        let open = |(path, name, lifetime): (PathBuf, _, _)| {
            Self::open(&path, name, containers.at(&path), lifetime)
        };
        found.into_iter().map(open).collect()
    }

    pub(super) fn open(
        path: &Path,
        name: Option<String>,
        container: Option<&Container>,
        lifetime: Lifetime,
    ) -> Result<Self, Error> {
        let cgroup = Cgroup::open(path.to_owned()).map_err(|error| refusal(path, error))?;
        let threads = cgroup.threads().map_err(|error| refusal(path, error))?;
        // Weir's own connections to upstream would be redirected to Weir.
        if threads.contains(&std::process::id()) {
            return Err(refusal(path, "that cgroup holds Weir itself").help(
                "give the workload a cgroup of its own: `weir exec -- COMMAND` does, and so does a container",
            ));
        }

        let base = || {
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into()
        };
        let workload = Workload {
            id: cgroup.id.to_string(),
            name: container.map(Container::name).or(name).unwrap_or_else(base),
            container: container.map(|container| container.id.clone()),
            ..Workload::default()
        };
        Ok(Self {
            cgroup,
            workload: Arc::new(workload),
            lifetime,
            inbound: BTreeSet::new(),
            enclosure: None,
        })
    }

    pub(crate) fn cgroup_id(&self) -> u64 {
        self.cgroup.id
    }

    /// The error that says why this cannot be attached to.
    pub(super) fn refusal(&self, reason: impl Display) -> Error {
        refusal(&self.cgroup.path, reason)
    }
}

fn cgroup_of(pid: u32, host: &Host) -> Result<PathBuf, Error> {
    host.cgroup_of(pid).map_err(|error| {
        let (reason, help) = if cgroup::is_gone(&error) {
            (
                "there is no such process".into(),
                "give its pid as Weir's own pid namespace numbers it",
            )
        } else {
            (error.to_string(), "run Weir in the host's cgroup namespace")
        };
        Error::new(format!("cannot attach to pid {pid}: {reason}")).help(help)
    })
}

pub(super) fn check_path(given: &Path, host: &Host) -> Result<PathBuf, Error> {
    let hierarchy = &host.hierarchy.point;
    let wrong = |reason: &dyn Display| {
        // `/proc/PID/cgroup` gives paths without the mount point.
        let mounted = hierarchy.join(given.strip_prefix("/").unwrap_or(given));
        refusal(given, reason).help(if mounted.is_dir() && mounted != *hierarchy {
            format!("give the whole path, {}", mounted.display())
        } else {
            format!(
                "give a directory under {}, or pass --pid",
                hierarchy.display()
            )
        })
    };
    let path = given.canonicalize().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => wrong(&"there is no such directory"),
        _ => wrong(&error),
    })?;
    match statfs(&path)
        .map_err(|errno| wrong(&errno))?
        .filesystem_type()
    {
        CGROUP2_SUPER_MAGIC if path.is_dir() => Ok(path),
        CGROUP_SUPER_MAGIC => {
            let error = refusal(given, "it is a cgroup v1 directory");
            Err(error.help(match twin(&path, hierarchy) {
                Some(twin) => format!("use its v2 twin, {}, or pass --pid", twin.display()),
                None => format!(
                    "use a directory under {}, or pass --pid",
                    hierarchy.display()
                ),
            }))
        }
        _ => Err(wrong(&"it is not a cgroup directory")),
    }
}

/// The v2 cgroup that has the same path as a v1 one.
fn twin(path: &Path, hierarchy: &Path) -> Option<PathBuf> {
    let mounts = Mount::all().ok()?;
    let mut mounts = mounts.iter().filter(|mount| mount.kind == "cgroup");
    let below = mounts.find_map(|mount| path.strip_prefix(&mount.point).ok())?;
    Some(hierarchy.join(below)).filter(|twin| twin.is_dir() && twin != hierarchy)
}

pub(super) fn refusal(path: &Path, reason: impl Display) -> Error {
    Error::new(format!("cannot attach to {}: {reason}", path.display()))
}
