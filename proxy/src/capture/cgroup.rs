//! A directory of the cgroup v2 hierarchy.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::libc;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::readiness;

/// An open cgroup.
pub(super) struct Cgroup {
    pub(super) path: PathBuf,
    /// The kernel's id for it.
    pub(super) id: u64,
    directory: File,
}

impl Cgroup {
    pub(super) fn open(path: PathBuf) -> io::Result<Self> {
        let directory = File::open(&path)?;
        Ok(Self {
            id: directory.metadata()?.ino(),
            path,
            directory,
        })
    }

    /// Whether it is in the tree where the kubelet keeps pods, under either cgroup driver.
    pub(super) fn is_kubelets(&self) -> bool {
        self.path.to_string_lossy().contains("kubepods")
    }

    /// Its directory and all those below it, parents first.
    pub(super) fn subtree(&self) -> io::Result<Vec<PathBuf>> {
        subtree(&self.path)
    }

    /// The processes in it and below it.
    pub(super) fn processes(&self) -> io::Result<Vec<u32>> {
        self.members("cgroup.procs")
    }

    /// The threads in it and below it. Each may be in a network namespace of its own.
    pub(super) fn threads(&self) -> io::Result<Vec<u32>> {
        self.members("cgroup.threads")
    }

    fn members(&self, file: &str) -> io::Result<Vec<u32>> {
        let mut members = Vec::new();
        for directory in self.subtree()? {
            match fs::read_to_string(directory.join(file)) {
                // A member outside Weir's pid namespace is listed as 0.
                Ok(list) => members.extend(
                    list.lines()
                        .flat_map(str::parse::<u32>)
                        .filter(|&id| id != 0),
                ),
                // The processes of a threaded cgroup are listed above it.
                Err(error) if is_gone(&error) || error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                }
                Err(error) => return Err(error),
            }
        }
        Ok(members)
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

/// Follows whether a cgroup has processes.
pub(super) struct Monitor(AsyncFd<File>);

/// What is left of a cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Populated,
    Empty,
    Removed,
}

impl Monitor {
    pub(super) fn new(cgroup: &Cgroup) -> io::Result<Self> {
        let events = File::open(cgroup.path.join("cgroup.events"))?;
        Ok(Self(readiness::register(events, Interest::PRIORITY)?))
    }

    /// It needs no new descriptor, so it holds when they have run out.
    pub(super) fn state(&self) -> State {
        let mut events = [0; 128];
        match self.0.get_ref().read_at(&mut events, 0) {
            Err(error) if is_gone(&error) => State::Removed,
            Ok(_) if events.starts_with(b"populated 0") => State::Empty,
            _ => State::Populated,
        }
    }

    /// Resolves when the first process joins or the last leaves. Removal may pass without a sign.
    pub(super) async fn changed(&self) {
        match self.0.ready(Interest::PRIORITY).await {
            Ok(mut ready) => ready.clear_ready(),
            Err(_) => std::future::pending().await,
        }
    }
}

/// Whether the cgroup at `path` has a process in it or below it.
pub(super) fn is_populated(path: &Path) -> bool {
    fs::read(path.join("cgroup.events")).is_ok_and(|events| events.starts_with(b"populated 1"))
}

/// Whether it has ever had one. Every cgroup counts its processes' time, whatever its controllers.
pub(super) fn has_run(path: &Path) -> bool {
    is_populated(path)
        || fs::read(path.join("cpu.stat")).is_ok_and(|stat| !stat.starts_with(b"usage_usec 0\n"))
}

/// `root` and all directories below it, parents first. Those whose files no path can name are left
/// out, so that a workload cannot make this fail. The programs apply there all the same.
pub(super) fn subtree(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = vec![root.to_owned()];
    let mut next = 0;
    while let Some(directory) = found.get(next) {
        next += 1;
        match fs::read_dir(directory) {
            Ok(entries) => found.extend(
                entries
                    .flatten()
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path())
                    .filter(|path| path.as_os_str().len() <= LONGEST_PATH),
            ),
            Err(error) if is_gone(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(found)
}

/// Whether an error means that a cgroup or a process ended while it was being read.
pub(super) fn is_gone(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::ENODEV | libc::ESRCH)
    )
}

/// It leaves room for the name of any of a cgroup's files.
const LONGEST_PATH: usize = libc::PATH_MAX as usize - 64;
