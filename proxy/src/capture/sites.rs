//! A workload's listeners: one in each network namespace that it uses.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cgroup::{self, Cgroup};
use super::inbound::{Member, Steering};
use super::listener::Listener;
use super::namespace::Namespace;
use super::{Context, Target};
use crate::session::Workload;

pub(super) struct Sites {
    by_inode: RefCell<HashMap<u64, Site>>,
    /// Whether flows were pending at the last [`tidy`](Self::tidy).
    was_pending: Cell<bool>,
    /// A pod uses one namespace, its sandbox's. In any other, such as Weir's own, its runtime is only
    /// passing through.
    is_pod: bool,
    slot: u32,
    workload: Arc<Workload>,
    /// Present if the workload has inbound ports.
    member: RefCell<Option<Arc<Member>>>,
    context: Rc<Context>,
}

struct Site {
    listener: Listener,
    steering: Option<Steering>,
    /// A thread that was in the namespace. While it is, the namespace is alive without Weir.
    witness: Option<u32>,
    last_used: Instant,
}

impl Site {
    fn steers(&self, member: &Arc<Member>) -> bool {
        self.steering.as_ref().is_some_and(|it| it.is_for(member))
    }
}

impl Sites {
    pub(super) fn new(slot: u32, target: &Target, context: &Rc<Context>) -> Self {
        Self {
            by_inode: RefCell::default(),
            was_pending: Cell::new(false),
            is_pod: target.cgroup.is_kubelets(),
            slot,
            workload: Arc::clone(&target.workload),
            member: RefCell::new(Member::of(target, &target.inbound, None)),
            context: Rc::clone(context),
        }
    }

    /// Listens in Weir's own namespace, where a process that joins an empty cgroup most often is. That
    /// covers its very first connection.
    pub(super) fn listen_at_home(&self) -> io::Result<()> {
        if self.is_pod {
            return Ok(());
        }
        self.listen(Arc::clone(&self.context.home), None)
    }

    /// Listens in every namespace that a thread of `cgroup` is in, and lets go of deserted ones.
    pub(super) fn scan(&self, cgroup: &Cgroup) -> io::Result<()> {
        let (start, mut seen) = (Instant::now(), HashSet::new());
        let mut result = Ok(());
        // The oldest come first as a rule, and are in the namespace that the workload was given.
        let mut threads = cgroup.threads()?;
        threads.sort_unstable();
        for thread in threads {
            let has_ended =
                || Namespace::inode_of(thread).is_err_and(|error| cgroup::is_gone(&error));
            match self.visit(thread, &mut seen) {
                Err(_) if has_ended() => {}
                visited => result = result.and(visited),
            }
        }

        // CRI-O keeps no process in a sandbox, so between two containers a pod's namespace is empty.
        let mut sites = self.by_inode.borrow_mut();
        let is_sandbox =
            |site: &Site| site.last_used >= start && !site.listener.namespace().is_the_hosts();
        if self.is_pod && !sites.values().any(is_sandbox) {
            return result;
        }
        // A listener holds its namespace, and with it the interfaces and addresses of a dead container.
        sites.retain(|_, site| {
            site.last_used.elapsed() < LINGER
                || (!self.is_pod && site.listener.namespace().is_permanent())
                || !site.listener.accept_waiting()
        });
        result
    }

    /// Whether a namespace may be deserted. It costs one system call for each.
    pub(super) fn has_lost_a_witness(&self) -> bool {
        let mut has_lost = false;
        for (inode, site) in self.by_inode.borrow_mut().iter_mut() {
            match site.witness.map(Namespace::inode_of) {
                Some(Ok(current)) if current == *inode => site.last_used = Instant::now(),
                _ => has_lost |= self.is_pod || *inode != self.context.home.inode,
            }
        }
        has_lost
    }

    /// Accepts connections that were not redirected, and sweeps if flows stay pending.
    pub(super) fn tidy(&self) {
        let is_pending = || self.context.maps.shares.pending(self.slot) > 0;
        for site in self.by_inode.borrow().values() {
            if site.listener.accept_waiting() && self.was_pending.get() && is_pending() {
                site.listener.sweep();
            }
        }
        self.was_pending.set(is_pending());
    }

    pub(super) fn namespaces(&self) -> Vec<Arc<Namespace>> {
        let sites = self.by_inode.borrow();
        sites
            .values()
            .map(|site| Arc::clone(site.listener.namespace()))
            .collect()
    }

    /// Closes the listeners, after handing over what waits in them.
    pub(super) fn close(&self) {
        for site in self.by_inode.take().into_values() {
            site.listener.accept_waiting();
            site.steering.into_iter().for_each(Steering::close);
        }
    }

    pub(super) fn member(&self) -> Option<Arc<Member>> {
        self.member.borrow().clone()
    }

    /// Changes the inbound ports, from the next [`steer`](Self::steer) on.
    pub(super) fn set_member(&self, member: Option<Arc<Member>>) {
        self.member.replace(member);
    }

    /// Steers the inbound ports wherever that is allowed and not yet done. Returns how many callers
    /// were connected there already.
    pub(super) fn steer(&self) -> io::Result<usize> {
        let (member, mut result) = (self.member(), Ok(0));
        let mut sites = self.by_inode.borrow_mut();
        let mut sites = Vec::from_iter(sites.values_mut());
        sites.sort_unstable_by_key(|site| site.witness);
        let mut steered = sites.iter().filter(|it| it.steering.is_some()).count();
        for site in sites {
            let Some(member) = &member else {
                site.steering.take().into_iter().for_each(Steering::close);
                continue;
            };
            let namespace = site.listener.namespace();
            if site.steers(member) || namespace.is_the_hosts() {
                continue;
            }
            if self.is_pod && site.steering.is_none() && steered >= MAX_STEERED {
                result = Err(io::Error::other(format!(
                    "it has over {MAX_STEERED} of them"
                )));
                continue;
            }
            let followed = site.listener.follow(member);
            match followed.and_then(|()| Steering::start(member, namespace, &self.context)) {
                Ok(steering) => {
                    result = result.map(|older| older + steering.older_callers);
                    // Any former one stops only now, so the ports that both have are never let go.
                    steered += usize::from(site.steering.replace(steering).is_none());
                }
                Err(error) => result = Err(error),
            }
        }
        result
    }

    /// Whether the workload is a pod, with its ports steered in some namespace.
    pub(super) fn is_steering_a_pod(&self) -> bool {
        self.is_pod && (self.by_inode.borrow().values()).any(|site| site.steering.is_some())
    }

    /// The link that steers in each namespace, with that namespace's cookie.
    pub(super) fn inbound_links(&self) -> Vec<(u64, Rc<OwnedFd>)> {
        let sites = self.by_inode.borrow();
        let steerings = sites.values().filter_map(|site| site.steering.as_ref());
        steerings.map(Steering::link).collect()
    }

    /// Has callers refused once steering stops, where the ports are guarded.
    pub(super) fn keep_guarded(&self) {
        for site in self.by_inode.borrow().values() {
            site.steering.iter().for_each(Steering::keep_guarded);
        }
    }

    /// Lets new callers go direct, unless the ports are kept guarded.
    pub(super) fn stop_steering(&self) {
        for site in self.by_inode.borrow().values() {
            site.steering.iter().for_each(Steering::stop);
        }
    }

    /// Whether it has inbound ports, and a thread in a namespace where they may not be steered.
    pub(super) fn is_in_the_host(&self) -> bool {
        let is_there = |(&inode, site): (&u64, &Site)| {
            site.listener.namespace().is_the_hosts()
                && (site.witness).is_some_and(|it| Namespace::inode_of(it).ok() == Some(inode))
        };
        self.member().is_some() && self.by_inode.borrow().iter().any(is_there)
    }

    /// Whether callers of the inbound ports, if there are any, are steered in `namespace`.
    pub(super) fn is_steered(&self, namespace: u64) -> bool {
        let sites = self.by_inode.borrow();
        (self.member())
            .is_none_or(|member| sites.get(&namespace).is_some_and(|it| it.steers(&member)))
    }

    fn visit(&self, thread: u32, seen: &mut HashSet<u64>) -> io::Result<()> {
        let inode = Namespace::inode_of(thread)?;
        if seen.contains(&inode) {
            return Ok(());
        }
        if let Some(site) = self.by_inode.borrow_mut().get_mut(&inode) {
            (site.witness, site.last_used) = (Some(thread), Instant::now());
            seen.insert(inode);
            return Ok(());
        }
        let namespace = Namespace::of_thread(thread, &self.context.home)?;
        // If this fails, it would for each of the other threads there.
        seen.insert(namespace.inode);
        self.listen(namespace, Some(thread))
    }

    fn listen(&self, namespace: Arc<Namespace>, witness: Option<u32>) -> io::Result<()> {
        let mut sites = self.by_inode.borrow_mut();
        let inode = namespace.inode;
        if sites.contains_key(&inode) {
            return Ok(());
        }
        if sites.len() >= MAX_NAMESPACES {
            return Err(io::Error::other(format!(
                "it has over {MAX_NAMESPACES} of them"
            )));
        }
        let listener = Listener::open(
            namespace,
            self.slot,
            &self.workload,
            self.member().as_ref(),
            &self.context,
        )?;
        let last_used = Instant::now();
        sites.insert(
            inode,
            Site {
                listener,
                steering: None,
                witness,
                last_used,
            },
        );
        Ok(())
    }
}

/// How long a listener outlasts the last process in its namespace, so that the next one of a series
/// of short commands finds it there.
const LINGER: Duration = Duration::from_secs(2);

/// An unprivileged workload can make namespaces, and each costs Weir four descriptors.
const MAX_NAMESPACES: usize = 256;

/// Of one pod's namespaces. It chooses its own ports, and the map of them is the whole node's.
const MAX_STEERED: usize = 4;
