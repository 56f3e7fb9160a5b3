//! Tells each workload of new cgroups below its own, and of processes that are moved into one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use nix::sys::inotify::{AddWatchFlags, InotifyEvent, WatchDescriptor};
use tokio::sync::Notify;

use super::births::Births;
use super::cgroup::{self, Cgroup};

pub(super) struct Watches {
    /// Without it, a new container is still noticed, at its first socket.
    births: Option<Births>,
    watches: RefCell<Vec<Weak<Watch>>>,
}

impl Watches {
    pub(super) fn new() -> Rc<Self> {
        let warn = |error: &_| tracing::warn!("cannot watch for new cgroups: {error}");
        Rc::new(Self {
            births: Births::new().inspect_err(warn).ok(),
            watches: RefCell::default(),
        })
    }

    /// Watches `cgroup` and those below it, until the result is dropped.
    pub(super) fn watch(self: &Rc<Self>, cgroup: &Cgroup) -> Rc<Watch> {
        let watch = Rc::new(Watch {
            birth: Notify::new(),
            arrival: Notify::new(),
            cgroups: RefCell::default(),
            all: Rc::clone(self),
        });
        let mut watches = self.watches.borrow_mut();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Rc::downgrade(&watch));
        drop(watches);
        watch.renew(cgroup);
        watch
    }

    /// Passes what the kernel tells to the watches that it concerns.
    pub(super) async fn forward(self: Rc<Self>) {
        while let Some(births) = &self.births
            && let Ok(events) = births.next().await
        {
            for watch in self.watches.borrow().iter().filter_map(Weak::upgrade) {
                events.iter().for_each(|event| watch.notice(event));
            }
        }
    }

    /// A cgroup has one descriptor, however many workloads it is part of.
    fn release(&self, descriptors: impl Iterator<Item = WatchDescriptor>) {
        for descriptor in descriptors {
            let watches = self.watches.borrow();
            let mut watches = watches.iter().filter_map(Weak::upgrade);
            if let Some(births) = &self.births
                && !watches.any(|watch| watch.cgroups.borrow().contains_key(&descriptor))
            {
                births.unwatch(descriptor);
            }
        }
    }
}

/// One workload's.
pub(super) struct Watch {
    /// Signalled when a cgroup is made, or an empty one is given a process. [`renew`](Self::renew)
    /// should follow.
    pub(super) birth: Notify,
    /// Signalled when a process is moved in beside others.
    pub(super) arrival: Notify,
    /// Whether each had processes.
    cgroups: RefCell<HashMap<WatchDescriptor, bool>>,
    all: Rc<Watches>,
}

impl Watch {
    /// Watches the cgroups that are at and below `cgroup` now, and no others.
    pub(super) fn renew(&self, cgroup: &Cgroup) {
        let (Some(births), Ok(paths)) = (&self.all.births, cgroup.subtree()) else {
            return;
        };
        let watched = paths.iter().take(MAX_CGROUPS).filter_map(|path| {
            let descriptor = births.watch_closely(path).ok()?;
            Some((descriptor, cgroup::is_populated(path)))
        });
        let before = self.cgroups.replace(watched.collect());
        self.all.release(before.into_keys());
        // One that was made below a new one, before that was watched, has given no sign.
        if paths.len() < MAX_CGROUPS && cgroup.subtree().is_ok_and(|now| now != paths) {
            self.birth.notify_one();
        }
    }

    fn notice(&self, event: &InotifyEvent) {
        let was_populated = self.cgroups.borrow().get(&event.wd).copied();
        let is_move = (event.name.as_ref())
            .is_some_and(|name| name == "cgroup.procs" || name == "cgroup.threads");
        match was_populated {
            _ if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) => self.birth.notify_one(),
            Some(_) if event.mask.contains(AddWatchFlags::IN_CREATE) => self.birth.notify_one(),
            Some(false) if is_move => self.birth.notify_one(),
            Some(true) if is_move => self.arrival.notify_one(),
            _ => {}
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.all.release(self.cgroups.take().into_keys());
    }
}

/// Of one workload, from the top. It may be able to make cgroups, and watches are the whole machine's.
const MAX_CGROUPS: usize = 256;
