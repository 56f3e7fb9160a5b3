//! Capture as it changes while Weir runs: the main thread's answers to the admin API.

mod handover;
mod leftovers;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;
use tokio::sync::{RwLock, mpsc, watch};
use tokio::task::{spawn_blocking, spawn_local};

use super::loader::Loaded;
use crate::capture::{Capture, Host, Inheritance, Pins, Selector, Target, Verified};
use crate::config::Config;
use crate::error::Error;
use crate::output::admin::{Ask, Control, Refusal, Reply, Targets};
use crate::relay::Relay;
use crate::session::Captured;

pub(super) struct Captor {
    /// `None` until the first attach, since loading takes privileges.
    capture: RefCell<Option<Rc<Capture>>>,
    host: OnceCell<Arc<Host>>,
    /// The one in force, which the programs are loaded with.
    config: RefCell<Arc<Config>>,
    load: Box<Load>,
    pins: Pins,
    relay: Rc<Relay>,
    /// More workloads are to come: pods, or another after a detach that has left none.
    expects_more: Cell<bool>,
    is_stopping: watch::Sender<bool>,
    /// The cgroups that `weir attach` has given this Weir, or one before it.
    added: RefCell<BTreeSet<u64>>,
    /// Each change reads it. A take-over writes it, since the new Weir would not hear of a change.
    changes: RwLock<()>,
    /// Kept until the programs are loaded.
    inheritance: Cell<Option<Inheritance>>,
}

type Load = dyn Fn(Verified, &Config) -> Result<Capture, Error>;

impl Captor {
    pub(super) fn new(
        host: Option<Host>,
        config: Arc<Config>,
        pins: Pins,
        relay: Rc<Relay>,
        load: impl Fn(Verified, &Config) -> Result<Capture, Error> + 'static,
    ) -> Rc<Self> {
        Rc::new(Self {
            capture: RefCell::default(),
            host: host.map(Arc::new).map(OnceCell::from).unwrap_or_default(),
            config: RefCell::new(config),
            load: Box::new(load),
            pins,
            relay,
            expects_more: Cell::new(false),
            is_stopping: watch::Sender::new(false),
            added: RefCell::default(),
            changes: RwLock::default(),
            inheritance: Cell::default(),
        })
    }

    pub(super) fn capture(&self) -> Option<Rc<Capture>> {
        self.capture.borrow().clone()
    }

    /// Attaches to all of `targets`, or to none of them.
    pub(super) async fn attach(&self, targets: Vec<Target>) -> Result<Vec<Captured>, Error> {
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let capture = self.loaded()?;
        let (new, old) = capture.attach(targets).await?;
        // Nothing has been awaited since redirecting began, so this is before any connection.
        new.iter().for_each(|captured| self.welcome(captured));
        Ok([new, old].concat())
    }

    /// Tells the relay of a workload that is new, or whose inbound ports are.
    pub(super) fn welcome(&self, captured: &Captured) {
        (self.relay).welcome(&captured.workload, !captured.inbound.is_empty());
    }

    /// Loads the programs for workloads that come and go, so that Weir outlasts them all.
    pub(super) fn stand_by(&self) -> Result<Rc<Capture>, Error> {
        self.expects_more.set(true);
        self.loaded()
    }

    fn loaded(&self) -> Result<Rc<Capture>, Error> {
        match self.capture() {
            Some(capture) => Ok(capture),
            None => self.start(Verified::load(&self.config.borrow().capture)?),
        }
    }

    /// Of two attaches that have both loaded the programs, the first decides.
    fn start(&self, verified: Verified) -> Result<Rc<Capture>, Error> {
        if let Some(capture) = self.capture() {
            return Ok(capture);
        }
        let capture = Rc::new((self.load)(verified, &self.config.borrow())?);
        if let Some(inheritance) = self.inheritance.take() {
            capture.succeed(inheritance)?;
        }
        self.capture.replace(Some(Rc::clone(&capture)));
        Ok(capture)
    }

    pub(super) fn reload(&self, loaded: &Loaded) {
        self.config.replace(loaded.config.clone());
        if let Some(capture) = self.capture() {
            capture.reload(&loaded.config, loaded.pipeline.enforces());
        }
    }

    /// Resolves once the workloads that Weir was started for, and any added since, have all ended.
    pub(super) async fn ended(&self) {
        if let Some(capture) = self.capture() {
            capture.ended().await;
            if !self.expects_more.get() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Has these workloads fail open after all, since another Weir answers for them now.
    pub(super) fn unpin(&self, cgroups: &BTreeSet<u64>) {
        if let Some(capture) = self.capture() {
            capture.unpin(cgroups);
        }
    }

    /// Lets new connections go direct, or refuses them where they are pinned. Takes no more changes.
    pub(super) fn stop_redirecting(&self, reason: &str) {
        self.is_stopping.send_replace(true);
        if let Some(capture) = self.capture() {
            capture.stop_redirecting(reason);
        }
    }

    /// Detaches everything. When it returns, each connection has been handed over or reported.
    pub(super) fn close(&self) {
        if let Some(capture) = self.capture.take() {
            capture.close();
        }
    }

    /// Answers, on this thread, what is asked through the result.
    pub(super) fn control(self: &Rc<Self>) -> Control {
        let ((control, mut asks), captor) = (mpsc::unbounded_channel(), Rc::downgrade(self));
        spawn_local(async move {
            while let Some((ask, captor)) = asks.recv().await.zip(captor.upgrade()) {
                spawn_local(async move { captor.answer(ask).await });
            }
        });
        Control(control)
    }

    /// A client that has left gets no reply, and what it asked for is done all the same.
    async fn answer(&self, ask: Ask) {
        match ask {
            Ask::Vet(pid, reply) => drop(reply.send(self.vet(pid).await)),
            Ask::Pipeline(reply) => drop(reply.send(Ok(self.relay.settings().pipeline.clone()))),
            Ask::Captured(reply) => drop(reply.send(Ok(self.captured()))),
            Ask::Attach(targets, reply) => self.change(self.attach_named(targets), reply).await,
            Ask::Detach(targets, reply) => self.change(self.detach_named(targets), reply).await,
        }
    }

    async fn change<T>(&self, change: impl Future<Output = Result<T, Refusal>>, reply: Reply<T>) {
        let Ok(_turn) = self.changes.try_read() else {
            let error = Error::new("a new Weir is taking over").help("ask again once it is ready");
            return drop(reply.send(Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, error))));
        };
        (self.until_stopping(async { drop(reply.send(change.await)) })).await;
    }

    /// Abandons `work` once Weir takes no more changes.
    pub(super) async fn until_stopping(&self, work: impl Future<Output = ()>) {
        let mut is_stopping = self.is_stopping.subscribe();
        tokio::select! {
            biased;
            _ = is_stopping.wait_for(|&is_stopping| is_stopping) => {}
            () = work => {}
        }
    }

    /// An agent could detach itself, or read what others have said.
    async fn vet(&self, pid: u32) -> Result<(), Refusal> {
        if self.captured().is_empty() {
            return Ok(());
        }
        let forbidden = |error| Refusal(StatusCode::FORBIDDEN, error);
        let lineage = self.with_host(move |host| {
            host.lineage(pid).map_err(|error| {
                Error::new(format!(
                    "cannot tell whether the caller is captured: {error}"
                ))
                .help("call from a process that Weir's own pid namespace has")
            })
        });
        let lineage = lineage.await.map_err(forbidden)?;
        if self.capture().is_some_and(|it| it.has_any_of(&lineage)) {
            let error = Error::new("a captured process may not use the admin API");
            return Err(forbidden(
                error.help("call from outside the workload's cgroup"),
            ));
        }
        Ok(())
    }

    async fn attach_named(&self, targets: Targets) -> Result<Vec<Captured>, Refusal> {
        let selectors = selectors(&targets);
        let found = self.with_host(move |host| Target::resolve(&selectors, host));
        let mut found = found.await.map_err(impossible)?;
        for target in &mut found {
            (target.inbound).extend(targets.inbound.iter().map(|port| port.get()));
        }
        if self.capture().is_none() {
            let config = self.config.borrow().capture.clone();
            let verified = self.with_host(move |_| Verified::load(&config)).await;
            verified.and_then(|it| self.start(it)).map_err(impossible)?;
        }
        self.add(found).await.map_err(impossible)
    }

    async fn detach_named(&self, targets: Targets) -> Result<Vec<Captured>, Refusal> {
        let Some(capture) = self.capture() else {
            return Err(not_attached("nothing is attached".to_owned()));
        };
        let selectors = selectors(&targets);
        let paths = self.with_host(move |host| Selector::locate(&selectors, host));
        let paths = (paths.await).map_err(|error| Refusal(StatusCode::NOT_FOUND, error))?;

        let captured = capture.captured();
        let by_path = paths.iter().map(|path| at(path, &captured));
        let by_name = targets.workloads.iter().map(|name| called(name, &captured));
        let ids: Vec<_> = by_path.chain(by_name).collect::<Result<_, _>>()?;
        let detached = capture.detach(&ids, "an operator detached it").await;
        if capture.captured().is_empty() {
            self.expects_more.set(true);
        }
        Ok(detached)
    }

    fn captured(&self) -> Vec<Captured> {
        self.capture().map(|it| it.captured()).unwrap_or_default()
    }

    /// Does work that may wait on another thread, since this one carries traffic.
    async fn with_host<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Host) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let known = self.host.get().cloned();
        let done = spawn_blocking(move || {
            let host = known.map_or_else(|| Host::prepare().map(Arc::new), Ok)?;
            Ok((work(&host)?, host))
        });
        let (result, host) = (done.await).map_err(|error| Error::new(error.to_string()))??;
        self.host.get_or_init(|| host);
        Ok(result)
    }
}

fn selectors(targets: &Targets) -> Vec<Selector> {
    Selector::list(&targets.containers, &targets.cgroups, &targets.pids)
}

/// The id of the workload whose cgroup is at `path`.
fn at<'a>(path: &Path, captured: &'a [Captured]) -> Result<&'a str, Refusal> {
    let above = captured.iter().filter(|it| path.starts_with(&it.cgroup));
    match above.max_by_key(|it| it.cgroup.as_os_str().len()) {
        Some(found) if found.cgroup == path => Ok(&found.workload.id),
        Some(Captured { workload, .. }) => {
            let (path, name, id) = (path.display(), &workload.name, &workload.id);
            let error = Error::new(format!("{path} is only a part of the workload {name}"));
            let help = format!("detach all of that, with `weir detach {id}`");
            Err(Refusal(StatusCode::CONFLICT, error.help(help)))
        }
        None => Err(not_attached(format!("{} is not attached", path.display()))),
    }
}

/// The id of the workload with this id, or else with this name.
fn called<'a>(name: &str, captured: &'a [Captured]) -> Result<&'a str, Refusal> {
    let workloads = || captured.iter().map(|it| &it.workload);
    if let Some(workload) = workloads().find(|it| it.id == name) {
        return Ok(&workload.id);
    }
    let named = workloads().filter(|it| it.name == name);
    match named.map(|it| it.id.as_str()).collect::<Vec<_>>()[..] {
        [] => Err(not_attached(format!("no workload `{name}` is attached"))),
        [only] => Ok(only),
        ref several => {
            let error = Error::new(format!("several workloads are called `{name}`"));
            let help = format!("give one of their ids: {}", several.join(", "));
            Err(Refusal(StatusCode::CONFLICT, error.help(help)))
        }
    }
}

fn not_attached(problem: String) -> Refusal {
    let help = "`weir top` and GET /v1/workloads show what is attached";
    Refusal(StatusCode::NOT_FOUND, Error::new(problem).help(help))
}

fn impossible(error: Error) -> Refusal {
    Refusal(StatusCode::UNPROCESSABLE_ENTITY, error)
}
