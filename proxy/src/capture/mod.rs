//! Redirects the connections of cgroups to Weir, and hands each over with its true destination.
//!
//! Everything here runs on one thread, inside a `LocalRuntime`. Only [`Network`](crate::net::Network)
//! is used from others.

#![expect(
    unsafe_code,
    reason = "eBPF and `fork` need calls that have no safe wrapper"
)]

mod attachment;
mod births;
mod cgroup;
mod command;
mod container;
mod departure;
pub(crate) mod doctor;
mod host;
mod inbound;
mod kubepods;
mod listener;
mod loopback;
mod maps;
mod misses;
mod namespace;
mod netlink;
mod overlap;
mod owner;
mod pins;
mod programs;
pub(crate) mod readiness;
mod routes;
mod sites;
mod sockets;
mod survey;
mod syscall;
mod target;
mod tick;
pub(crate) mod trust;
mod upstream;
pub(crate) mod wait;
mod watches;
mod workloads;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use attachment::Attachment;
pub(crate) use command::Scratch;
use futures_util::{StreamExt, TryStreamExt, stream};
pub(crate) use host::{Host, join_cgroup_namespace, raise_open_files};
use inbound::Entrances;
pub(crate) use kubepods::{Kubepods, PodCgroup};
use maps::Maps;
use namespace::Namespace;
use overlap::Overlap;
pub(crate) use overlap::{Holding, Inheritance};
pub(crate) use pins::{Fails, Leftover, Pins};
use programs::Programs;
pub(crate) use programs::Verified;
pub(crate) use sockets::unread_at_home;
pub(crate) use syscall::unread_by_peer;
pub(crate) use target::{Selector, Target};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;
use trust::Injector;
use wait::Waiter;
use watches::Watches;
use weir_common::{Caller, MAX_WORKLOADS, Notice};
use workloads::{Entry, Workloads};

use crate::config::{CaptureConfig, Config};
use crate::error::Error;
use crate::net::Accepted;
use crate::session::{Captured, Events};

/// What capture needs from the rest of Weir.
pub(crate) struct Settings<'a> {
    pub(crate) config: &'a CaptureConfig,
    /// How many connections one workload may have open.
    pub(crate) connections: usize,
    pub(crate) state_directory: &'a Path,
    /// The certificate, in PEM, that workloads are made to trust.
    pub(crate) trust: Option<&'a str>,
    /// Gives the certificate of the CA that intercepts now, for a workload that waits.
    pub(crate) authority: Box<dyn Fn() -> Option<String>>,
    /// Whether UDP to port 443 is refused.
    pub(crate) refuses_quic: bool,
    /// Whether a connection that cannot be redirected is refused, rather than going direct.
    pub(crate) enforces: bool,
    /// Unless it is open, what cannot be redirected is refused too.
    pub(crate) fails: Fails,
    pub(crate) events: Events,
    /// Takes each redirected connection.
    pub(crate) serve: Box<dyn Fn(Accepted)>,
}

/// The loaded programs, and the workloads that they are attached to. Dropping it detaches them,
/// unless they are pinned.
pub(crate) struct Capture {
    programs: RefCell<Programs>,
    /// Held through an attach or a detach, each of which waits.
    changing: Mutex<()>,
    context: Rc<Context>,
    workloads: Rc<Workloads>,
    _tasks: [Task; 4],
    /// Last, because dropping it waits, and nothing may be redirected meanwhile.
    injector: Option<Injector>,
}

impl Capture {
    /// Loads the programs. They are loaded once, however many workloads follow.
    pub(crate) fn load(settings: Settings<'_>) -> Result<Self, Error> {
        Self::start(Verified::load(settings.config)?, settings)
    }

    /// The rest of [`load`](Self::load), which is quick.
    pub(crate) fn start(verified: Verified, settings: Settings<'_>) -> Result<Self, Error> {
        if settings.fails != Fails::Open {
            Pins::prepare()?;
        }
        let (programs, maps, mut feeds) = Programs::new(verified, &settings)?;
        let home = Namespace::own()
            .map_err(|error| Error::new(format!("cannot open Weir's own namespace: {error}")))?;
        let (waiters, waiting) = mpsc::unbounded_channel();
        let context = Rc::new(Context {
            watches: Watches::new(),
            maps,
            entrances: Entrances::default(),
            overlap: Overlap::default(),
            home,
            config: RefCell::new(settings.config.clone()),
            enforces: Cell::new(settings.enforces || settings.fails != Fails::Open),
            fails: settings.fails,
            pins: Pins::of(settings.state_directory)?,
            refuses_quic: Cell::new(settings.refuses_quic),
            events: settings.events,
            serve: settings.serve,
            waiters,
            authority: settings.authority,
        });
        let workloads = Rc::new(Workloads::new(settings.connections.max(SMALLEST_SHARE)));

        let (addressees, shared) = (Rc::clone(&workloads), Rc::clone(&context));
        let notices = Task::spawn(async move {
            while let Some(notice) = feeds.notices.next().await {
                if notice.kind == Notice::LISTENING {
                    shared.entrances.notice_listen();
                } else if let Some(entry) =
                    addressees.by_slot.borrow().get(&(notice.workload & !SHUT))
                {
                    entry.attachment.notice(&notice);
                }
            }
        });
        let births = Task::spawn(Rc::clone(&context.watches).forward());
        let answers = Task::spawn(wait::answer_all(waiting, Rc::clone(&workloads)));
        Ok(Self {
            programs: RefCell::new(programs),
            changing: Mutex::default(),
            context,
            workloads,
            _tasks: [notices, births, answers, Task::spawn(feeds.log.forward())],
            injector: settings.trust.map(Injector::new),
        })
    }

    /// Attaches to all of `targets`, or to none of them. Gives those that are new, and then those
    /// that were attached already.
    pub(crate) async fn attach(
        &self,
        targets: Vec<Target>,
    ) -> Result<(Vec<Captured>, Vec<Captured>), Error> {
        let _turn = self.changing.lock().await;
        let (new, old) = self.prepare(targets)?;
        if let Some(injector) = &self.injector {
            // A search of a workload's files has a deadline, so it needs a core of its own.
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let all = stream::iter(&new).map(Ok);
            (all.try_for_each_concurrent(cores, |it| it.inject(injector))).await?;
        }
        for attachment in &new {
            self.context
                .maps
                .shares
                .reset(attachment.slot, SMALLEST_SHARE);
            attachment.activate()?;
        }
        let run = self.programs.borrow().identity.run;
        let pinned = new.iter().try_for_each(|attachment| attachment.pin(run));
        pinned.inspect_err(|_| new.iter().for_each(Attachment::unpin))?;
        let captured = new.iter().map(|it| it.captured()).collect();
        for attachment in new {
            attachment.announce();
            attachment.supersede();
            // There may have been a reload while trust was injected.
            attachment.reload(&mut self.programs.borrow_mut(), &Ok(()));
            self.workloads
                .departures
                .forget(&attachment.target.workload);
            let attachment = Rc::new(attachment);
            let (workloads, watched) = (Rc::clone(&self.workloads), Rc::clone(&attachment));
            let watch = Task::spawn(async move {
                watched.watch().await;
                workloads.remove(watched.slot, &watched.context.maps);
            });
            let entry = Entry {
                attachment,
                _watch: watch,
            };
            (self.workloads.by_slot.borrow_mut()).insert(entry.attachment.slot, entry);
        }
        self.workloads.share_out(&self.context.maps);
        Ok((captured, old))
    }

    /// Takes up a new config, but for its `capture.loopback`, which the listeners' ports depend on.
    pub(crate) fn reload(&self, config: &Config, enforces: bool) {
        let (context, new) = (&self.context, &config.capture.exclude);
        let enforces = enforces || context.fails != Fails::Open;
        let old = std::mem::replace(&mut context.config.borrow_mut().exclude, new.clone());
        let written =
            (context.maps.set_enforces(enforces)).and(context.maps.set_excluded(&old, new));
        context.enforces.set(enforces);
        context.refuses_quic.set(config.tls.refuses_quic());
        for entry in self.workloads.by_slot.borrow().values() {
            entry
                .attachment
                .reload(&mut self.programs.borrow_mut(), &written);
        }
        (self.workloads.largest_share).set(config.limits.connections.max(SMALLEST_SHARE));
        self.workloads.share_out(&context.maps);
    }

    fn prepare(&self, targets: Vec<Target>) -> Result<(Vec<Attachment>, Vec<Captured>), Error> {
        let by_slot = self.workloads.by_slot.borrow();
        let mut slots = (1..MAX_WORKLOADS as u32).filter(|slot| !by_slot.contains_key(slot));
        let (mut new, mut old) = (Vec::<Attachment>::new(), BTreeMap::new());
        for mut target in targets {
            if let Some(known) = by_slot.values().find(|it| it.attachment.is_for(&target)) {
                let known = &known.attachment;
                if !target.inbound.is_subset(&known.inbound()) {
                    let error =
                        target.refusal("it is attached already, without those inbound ports");
                    return Err(error.help("detach it, and attach it with all its ports"));
                }
                old.insert(known.slot, known.captured());
            } else if !new.iter().any(|other| other.is_for(&target)) {
                let slot = slots.next().ok_or_else(|| {
                    let reason = format!("one Weir holds at most {} workloads", MAX_WORKLOADS - 1);
                    (target.refusal(reason)).help("attach to a cgroup above several of them")
                })?;
                if let Some(former) = self.workloads.departures.find(&target.workload.id) {
                    target.workload = former;
                }
                let programs = &mut self.programs.borrow_mut();
                new.push(Attachment::prepare(target, slot, programs, &self.context)?);
            }
        }
        Ok((new, old.into_values().collect()))
    }

    /// Detaches the workloads with these ids. Their open connections go on.
    pub(crate) async fn detach(&self, ids: &[&str], reason: &str) -> Vec<Captured> {
        let _turn = self.changing.lock().await;
        let mut leaving = self.workloads.attachments();
        leaving.retain(|it| ids.contains(&it.target.workload.id.as_str()));
        for attachment in &leaving {
            attachment.unpin();
            attachment.stop_redirecting(reason);
        }
        // A connection that is later still is reported as lost.
        let _ = tokio::time::timeout(LONGEST_SETTLE, self.handed_over(&leaving)).await;
        for attachment in &leaving {
            attachment.close();
            self.workloads.remove(attachment.slot, &self.context.maps);
        }
        leaving.iter().map(|it| it.captured()).collect()
    }

    pub(crate) fn captured(&self) -> Vec<Captured> {
        let attachments = self.workloads.attachments();
        attachments.iter().map(|it| it.captured()).collect()
    }

    /// Whether any of the cgroups with these ids is a workload's.
    pub(crate) fn has_any_of(&self, cgroups: &[u64]) -> bool {
        let attachments = self.workloads.attachments();
        attachments
            .iter()
            .any(|it| cgroups.contains(&it.target.cgroup.id))
    }

    /// Resolves once there is no workload, and none is being attached.
    pub(crate) async fn ended(&self) {
        loop {
            let turn = self.changing.lock().await;
            if self.workloads.by_slot.borrow().is_empty() {
                return;
            }
            drop(turn);
            self.workloads.emptied.notified().await;
        }
    }

    /// Lets new connections go direct, or refuses them where they are pinned. Those that are open
    /// keep their `getpeername`.
    pub(crate) fn stop_redirecting(&self, reason: &str) {
        // The next Weir need not wait for this one to drain.
        self.programs.borrow().identity.resign();
        for entry in self.workloads.by_slot.borrow().values() {
            entry.attachment.stop_redirecting(reason);
        }
    }

    /// Resolves once every connection that was redirected has been handed over.
    pub(crate) async fn settled(&self) {
        self.handed_over(&self.workloads.attachments()).await;
    }

    async fn handed_over(&self, attachments: &[Rc<Attachment>]) {
        let is_pending = |it: &Rc<Attachment>| self.context.maps.shares.pending(it.slot) > 0;
        loop {
            tokio::time::sleep(SETTLE).await;
            if !attachments.iter().any(is_pending) {
                return;
            }
        }
    }

    /// Detaches everything. When it returns, each connection has been handed over or reported.
    pub(crate) fn close(&self) {
        let entries = self.workloads.by_slot.take().into_values();
        for entry in entries {
            entry.attachment.close();
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // A workload's task holds the list that holds the task.
        self.workloads.by_slot.take();
    }
}

/// What every workload and listener uses.
struct Context {
    watches: Rc<Watches>,
    maps: Maps,
    entrances: Entrances,
    overlap: Overlap,
    /// Weir's own network namespace.
    home: Arc<Namespace>,
    config: RefCell<CaptureConfig>,
    /// Whether what cannot be redirected is refused.
    enforces: Cell<bool>,
    fails: Fails,
    pins: Pins,
    refuses_quic: Cell<bool>,
    events: Events,
    serve: Box<dyn Fn(Accepted)>,
    /// Emptied on this same thread, so it holds at most one turn's connections.
    waiters: mpsc::UnboundedSender<Waiter>,
    authority: Box<dyn Fn() -> Option<String>>,
}

/// A task that ends when this is dropped.
struct Task(JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(tokio::task::spawn_local(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn process_name(caller: &Caller) -> String {
    let name = caller.name.split(|&byte| byte == 0).next();
    String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
}

/// Set in the kernel's copy of a slot, it gives one that has no listener, so nothing is redirected.
const SHUT: u32 = 1 << 31;

/// Under a low `limits.connections`, a burst should reach the relay, which logs each refusal.
const SMALLEST_SHARE: usize = 1024;

/// A `connect` is counted microseconds after it is redirected, unless its thread is preempted.
const SETTLE: Duration = Duration::from_millis(10);

/// Time for the flows that will never arrive to be swept.
const LONGEST_SETTLE: Duration = Duration::from_secs(3);
