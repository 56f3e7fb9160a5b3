//! One captured workload: its programs, a listener in each of its namespaces, and its end.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use weir_common::Notice;

use super::cgroup::{self, Monitor, State};
use super::listener::Listener;
use super::namespace::Namespace;
use super::programs::{Failure, Links, Programs, describe};
use super::target::{Lifetime, Target};
use super::{Context, process_name, survey};
use crate::error::Error;
use crate::session::Event;

pub(super) struct Attachment {
    pub(super) slot: u32,
    pub(super) context: Rc<Context>,
    target: Target,
    monitor: Monitor,
    /// Empty once redirecting has stopped.
    redirectors: RefCell<Links>,
    _followers: Links,
    /// By the namespace's inode.
    sites: RefCell<HashMap<u64, Site>>,
    /// Signalled when the kernel has seen a namespace that has no listener.
    stranger: Notify,
    is_sandboxed: Cell<bool>,
}

struct Site {
    listener: Listener,
    /// A thread that was in the namespace. While it is, the namespace is alive without Weir.
    witness: Option<u32>,
    last_used: Instant,
}

impl Attachment {
    /// Does all that can fail, and redirects nothing yet.
    pub(super) fn prepare(
        target: Target,
        slot: u32,
        programs: &mut Programs,
        context: &Rc<Context>,
    ) -> Result<Self, Error> {
        let failed = |error: Failure| target.refusal(describe(&*error));
        let followers = programs.attach_followers(&target.cgroup).map_err(failed)?;
        let redirectors = programs
            .attach_redirectors(&target.cgroup)
            .map_err(failed)?;
        programs.identity.ensure_alone(&target)?;

        let attachment = Self {
            slot,
            context: Rc::clone(context),
            monitor: Monitor::new(&target.cgroup).map_err(|error| target.refusal(error))?,
            target,
            redirectors: RefCell::new(redirectors),
            _followers: followers,
            sites: RefCell::default(),
            stranger: Notify::new(),
            is_sandboxed: Cell::new(false),
        };
        // A process that joins an empty cgroup is most often in Weir's own namespace. Listening there
        // already covers its very first connection.
        let listening = match attachment.monitor.state() {
            State::Empty => attachment.listen(Arc::clone(&context.home), None),
            State::Populated | State::Removed => attachment.scan(),
        };
        listening.map_err(|error| {
            let reason = format!("cannot listen in its network namespace: {error}");
            attachment.target.refusal(reason)
        })?;
        Ok(attachment)
    }

    /// Starts redirecting.
    pub(super) fn activate(&self) -> Result<(), Error> {
        let set = self.context.maps.set_slot(self.target.cgroup.id, self.slot);
        set.map_err(|error| self.target.refusal(error))
    }

    /// Says what is covered now, and what is not.
    pub(super) fn announce(&self) {
        self.look_for_sandbox();
        if !self.is_sandboxed.get() {
            let reason = format!("cgroup {}", self.target.cgroup.path.display());
            self.context
                .events
                .emit(Event::Attached(&self.target.workload, &reason));
        }
        self.look_for_older_connections();
    }

    pub(super) fn is_for(&self, target: &Target) -> bool {
        self.target.cgroup.id == target.cgroup.id
    }

    pub(super) fn notice(&self, notice: &Notice) {
        let (pid, process) = (
            notice.origin.caller.pid,
            process_name(&notice.origin.caller),
        );
        let destination = SocketAddr::from(notice.origin.destination);
        let went_direct = |why| {
            self.uncovered(&format!(
                "{process} (pid {pid}) connected to {destination} unseen: {why}"
            ));
        };
        match notice.kind {
            Notice::NEW_NAMESPACE => self.stranger.notify_one(),
            Notice::NO_LISTENER => {
                self.stranger.notify_one();
                went_direct("Weir had no listener on the loopback of its network namespace");
            }
            Notice::TIED_TO_INTERFACE => went_direct("the connection is tied to an interface"),
            Notice::OVER_SHARE => tracing::warn!(
                workload = self.target.workload.name,
                "refusing connections, such as one to {destination}: too many wait to be accepted"
            ),
            _ => {}
        }
    }

    /// Keeps a listener in each of the workload's namespaces, and returns when the workload has ended.
    pub(super) async fn watch(&self) {
        let mut state = self.monitor.state();
        // A runtime puts a process in its cgroup first and in its namespace a moment later, with no
        // sign. So from the first of those on, scans come fast, and then ever slower.
        let mut settling: Option<Instant> = None;
        let mut was_pending = false;
        loop {
            match (state, self.target.lifetime) {
                (State::Removed, _) => return self.end("its cgroup was removed"),
                (State::Empty, Lifetime::Processes) => return self.end("its last process ended"),
                _ => {}
            }
            let pause = settling.map_or(TICK, |since| since.elapsed() / 8);
            let has_stranger = tokio::select! {
                () = self.monitor.changed() => false,
                () = self.stranger.notified() => true,
                () = tokio::time::sleep(pause) => false,
            };

            let before = std::mem::replace(&mut state, self.monitor.state());
            let is_new = (before, state) == (State::Empty, State::Populated);
            if is_new {
                settling = Some(Instant::now());
            }
            let start = Instant::now();
            let must_scan = has_stranger || settling.is_some() || self.has_lost_a_witness();
            if must_scan && state != State::Removed {
                match self.scan() {
                    Ok(()) => self.release_deserted(),
                    // The kernel reports each connection that this lets through.
                    Err(error) => tracing::debug!(
                        workload = self.target.workload.name,
                        "cannot listen: {error}"
                    ),
                }
            }
            if is_new {
                self.look_for_older_connections();
            }
            if settling
                .take_if(|since| since.elapsed() > SETTLING)
                .is_some()
            {
                self.look_for_sandbox();
            }
            if settling.is_none() {
                was_pending = self.tidy(was_pending);
            }
            // However many threads and namespaces a workload makes, this takes a fifth of the thread at most.
            if start.elapsed() > Duration::from_millis(1) {
                tokio::time::sleep(start.elapsed() * 4).await;
            }
        }
    }

    pub(super) fn stop_redirecting(&self, reason: &str) {
        if self.detach() {
            self.context
                .events
                .emit(Event::Detached(&self.target.workload, reason));
        }
    }

    /// Closes the listeners, after handing over what waits in them: a process may have sent its last
    /// words and gone.
    pub(super) fn close(&self) {
        for site in self.sites.take().into_values() {
            site.listener.accept_waiting();
        }
    }

    fn end(&self, reason: &str) {
        self.stop_redirecting(reason);
        self.close();
    }

    /// Says whether it was still redirecting.
    fn detach(&self) -> bool {
        let redirectors = self.redirectors.take();
        if !redirectors.is_empty() {
            // The cgroup keeps its slot past a detach. This fails only if the cgroup is gone.
            let _ = self.context.maps.set_slot(self.target.cgroup.id, 0);
        }
        !redirectors.is_empty()
    }

    /// Listens in every namespace that a thread of the workload is in.
    fn scan(&self) -> io::Result<()> {
        let mut seen = HashSet::new();
        let mut result = Ok(());
        for thread in self.target.cgroup.threads()? {
            match self.visit(thread, &mut seen) {
                // The kernel answers so for a thread that ends while it is looked at.
                Err(_)
                    if Namespace::inode_of(thread).is_err_and(|error| cgroup::is_gone(&error)) => {}
                visited => result = result.and(visited),
            }
        }
        result
    }

    fn visit(&self, thread: u32, seen: &mut HashSet<u64>) -> io::Result<()> {
        let inode = Namespace::inode_of(thread)?;
        if seen.contains(&inode) {
            return Ok(());
        }
        if let Some(site) = self.sites.borrow_mut().get_mut(&inode) {
            (site.witness, site.last_used) = (Some(thread), Instant::now());
            seen.insert(inode);
            return Ok(());
        }
        self.listen(
            Namespace::of_thread(thread, &self.context.home)?,
            Some(thread),
        )
    }

    fn listen(&self, namespace: Arc<Namespace>, witness: Option<u32>) -> io::Result<()> {
        let mut sites = self.sites.borrow_mut();
        let inode = namespace.inode;
        if sites.contains_key(&inode) {
            return Ok(());
        }
        if sites.len() >= MAX_NAMESPACES {
            return Err(io::Error::other(format!(
                "it has over {MAX_NAMESPACES} of them"
            )));
        }
        let listener = Listener::open(namespace, self.slot, &self.target.workload, &self.context)?;
        let last_used = Instant::now();
        sites.insert(
            inode,
            Site {
                listener,
                witness,
                last_used,
            },
        );
        Ok(())
    }

    fn has_lost_a_witness(&self) -> bool {
        let mut has_lost = false;
        for (inode, site) in self.sites.borrow_mut().iter_mut() {
            match site.witness.map(Namespace::inode_of) {
                Some(Ok(current)) if current == *inode => site.last_used = Instant::now(),
                _ => has_lost |= *inode != self.context.home.inode,
            }
        }
        has_lost
    }

    /// A listener holds its namespace, and with it the interfaces and addresses of a dead container.
    fn release_deserted(&self) {
        self.sites.borrow_mut().retain(|_, site| {
            let is_deserted = site.last_used.elapsed() > LINGER;
            !is_deserted
                || site.listener.namespace().is_permanent()
                || !site.listener.accept_waiting()
        });
    }

    /// Accepts strays, and sweeps if flows were pending last time too. Says whether any are now.
    fn tidy(&self, was_pending: bool) -> bool {
        let is_pending = || self.context.maps.shares.pending(self.slot) > 0;
        for site in self.sites.borrow().values() {
            if site.listener.accept_waiting() && was_pending && is_pending() {
                site.listener.sweep();
            }
        }
        is_pending()
    }

    fn look_for_sandbox(&self) {
        let sandbox = survey::sandbox(&self.target.cgroup);
        let was_sandboxed = self.is_sandboxed.replace(sandbox.is_some());
        if let Some(sandbox) = sandbox.filter(|_| !was_sandboxed) {
            self.uncovered(&format!(
                "it runs in {sandbox}, whose connections this kernel does not make"
            ));
        }
    }

    fn look_for_older_connections(&self) {
        let sites = self.sites.borrow();
        let namespaces = sites.values().map(|site| site.listener.namespace());
        match survey::direct_connections(&self.target.cgroup, namespaces, &self.context.config)
            .as_deref()
        {
            Ok([]) => {}
            Ok([only]) => {
                self.uncovered(&format!("a connection to {only} is older than the attach"))
            }
            Ok(all @ [first, ..]) => self.uncovered(&format!(
                "{} connections, such as one to {first}, are older than the attach",
                all.len()
            )),
            Err(error) => self.uncovered(&format!(
                "connections older than the attach cannot be listed: {error}"
            )),
        }
    }

    fn uncovered(&self, reason: &str) {
        self.context
            .events
            .emit(Event::Uncovered(&self.target.workload, reason));
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.detach();
    }
}

/// How often a quiet workload is looked at. It costs a few system calls.
const TICK: Duration = Duration::from_secs(1);

/// How long a runtime may take from making a cgroup's first process to starting the container.
const SETTLING: Duration = Duration::from_secs(2);

/// How long a listener outlasts the last process in its namespace, so that the next one of a series
/// of short commands finds it there.
const LINGER: Duration = Duration::from_secs(2);

/// An unprivileged workload can make namespaces, and each costs Weir four descriptors.
const MAX_NAMESPACES: usize = 256;
