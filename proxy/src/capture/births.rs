//! Tells of new cgroups below a workload's, which is how a container starts in a pod or a slice.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::readiness;

/// One inotify instance for all workloads, because a user may have only 128.
pub(super) struct Births(AsyncFd<Instance>);

impl Births {
    pub(super) fn new() -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        readiness::register(Instance(inotify), Interest::READABLE).map(Self)
    }

    pub(super) fn watch(&self, cgroup: &Path) -> io::Result<WatchDescriptor> {
        Ok((self.0.get_ref().0).add_watch(cgroup, AddWatchFlags::IN_CREATE)?)
    }

    pub(super) fn unwatch(&self, watch: WatchDescriptor) {
        // It fails if the kernel has dropped the watch along with its cgroup.
        let _ = self.0.get_ref().0.rm_watch(watch);
    }

    /// The watches of the cgroups that have gained a child.
    pub(super) async fn next(&self) -> io::Result<impl Iterator<Item = WatchDescriptor>> {
        let read = |instance: &Instance| Ok(instance.0.read_events()?);
        let events = self.0.async_io(Interest::READABLE, read).await?;
        Ok(events.into_iter().map(|event| event.wd))
    }
}

struct Instance(Inotify);

impl AsRawFd for Instance {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl readiness::Owner for Instance {}
