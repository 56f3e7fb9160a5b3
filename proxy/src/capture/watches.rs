//! Tells each workload of new cgroups below its own, and of processes that are moved into one.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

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
            has_lost_signs: Cell::new(false),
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
        let mut busy = Duration::ZERO;
        while let Some(births) = &self.births
            && let Ok(events) = births.next().await
        {
            let start = Instant::now();
            let signs = BTreeSet::from_iter(events.iter().filter_map(Sign::of));
            for &sign in &signs {
                let watches = self.watches.borrow();
                (watches.iter().filter_map(Weak::upgrade)).for_each(|watch| watch.notice(sign));
            }
            busy += start.elapsed() + READ;
            // However often a workload writes to its cgroups, this takes a fifth of the thread at most.
            if busy > BRIEF {
                tokio::time::sleep(std::mem::take(&mut busy) * 4).await;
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
    has_lost_signs: Cell<bool>,
    /// Whether each had processes.
    cgroups: RefCell<HashMap<WatchDescriptor, bool>>,
    all: Rc<Watches>,
}

impl Watch {
    /// Watches the cgroups that are at and below `cgroup` now, and no others. Says whether any has
    /// come, gone, filled or emptied.
    pub(super) fn renew(&self, cgroup: &Cgroup) -> bool {
        let (Some(births), Ok(paths)) = (&self.all.births, cgroup.subtree()) else {
            return false;
        };
        let watched = paths.iter().take(MAX_CGROUPS).filter_map(|path| {
            let descriptor = births.watch_closely(path).ok()?;
            Some((descriptor, cgroup::is_populated(path)))
        });
        let before = self.cgroups.replace(watched.collect());
        let has_changed = before != *self.cgroups.borrow();
        self.all.release(before.into_keys());
        // One that was made below a new one, before that was watched, has given no sign.
        if paths.len() < MAX_CGROUPS && cgroup.subtree().is_ok_and(|now| now != paths) {
            self.birth.notify_one();
        }
        has_changed
    }

    /// Whether signs have been lost since the last call. Any workload can bring that about for all,
    /// so it signals nothing.
    pub(super) fn has_lost_signs(&self) -> bool {
        self.has_lost_signs.take()
    }

    fn notice(&self, sign: Sign) {
        let was_populated = |cgroup| self.cgroups.borrow().get(&cgroup).copied();
        match sign {
            Sign::Overflow => self.has_lost_signs.set(true),
            Sign::Child(parent) if was_populated(parent).is_some() => self.birth.notify_one(),
            Sign::Child(_) => {}
            Sign::Move(cgroup) => match was_populated(cgroup) {
                Some(false) => self.birth.notify_one(),
                Some(true) => self.arrival.notify_one(),
                None => {}
            },
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.all.release(self.cgroups.take().into_keys());
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Child(WatchDescriptor),
    Move(WatchDescriptor),
    Overflow,
}

impl Sign {
    fn of(event: &InotifyEvent) -> Option<Self> {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            return Some(Self::Overflow);
        }
        if event.mask.contains(AddWatchFlags::IN_CREATE) {
            return Some(Self::Child(event.wd));
        }
        let name = event.name.as_ref()?;
        (name == "cgroup.procs" || name == "cgroup.threads").then_some(Self::Move(event.wd))
    }
}

/// About what it takes to be woken, and to read events.
const READ: Duration = Duration::from_micros(20);

/// A quarter of the shortest sleep that the runtime has.
const BRIEF: Duration = Duration::from_micros(250);

/// Of one workload, from the top. It may be able to make cgroups, and watches are the whole machine's.
const MAX_CGROUPS: usize = 256;
