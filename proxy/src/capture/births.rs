//! Tells of new cgroups, which is how a pod starts, or a container in one.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::readiness;

/// An inotify instance, of which a user may have only 128.
pub(super) struct Births(AsyncFd<Instance>);

impl Births {
    pub(super) fn new() -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        readiness::register(Instance(inotify), Interest::READABLE).map(Self)
    }

    pub(super) fn watch(&self, cgroup: &Path) -> io::Result<WatchDescriptor> {
        Ok((self.0.get_ref().0).add_watch(cgroup, AddWatchFlags::IN_CREATE)?)
    }

    /// Also tells of each write to one of its files, which is how a process is moved in.
    pub(super) fn watch_closely(&self, cgroup: &Path) -> io::Result<WatchDescriptor> {
        let events = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_CLOSE_WRITE;
        Ok((self.0.get_ref().0).add_watch(cgroup, events)?)
    }

    pub(super) fn unwatch(&self, watch: WatchDescriptor) {
        // It fails if the kernel has dropped the watch along with its cgroup.
        let _ = self.0.get_ref().0.rm_watch(watch);
    }

    /// What has happened in the watched cgroups.
    pub(super) async fn next(&self) -> io::Result<Vec<InotifyEvent>> {
        let read = |instance: &Instance| Ok(instance.0.read_events()?);
        self.0.async_io(Interest::READABLE, read).await
    }
}

struct Instance(Inotify);

impl AsRawFd for Instance {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl readiness::Owner for Instance {}
