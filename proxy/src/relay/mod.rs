//! Carries connections to their destinations, and shows what is HTTP to the plugins on the way.
//!
//! A connection stays on one thread for its whole life, so its state needs no locks.

mod backlog;
mod connection;
mod dial;
mod exchange;
mod forward;
mod gate;
pub(crate) mod http1;
mod http2;
mod link;
mod opening;
pub(crate) mod sniff;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tls;
mod tunnel;
mod watchdog;
mod wire;
mod worker;

use std::cell::{Cell, RefCell};
use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::close;
use tokio::sync::watch;

use self::worker::{Admitted, Handle};
use crate::budget::{Lease, Pool, Share};
use crate::limits::{Limits, Timeouts};
use crate::load::Load;
use crate::net::Accepted;
use crate::pipeline::Pipeline;
use crate::session::{
    Carried, Closed, Direction, Event, Events, Ledger, SessionSettings, Sessions, Workload,
};
use crate::tls::Interception;

/// The proxy: it admits connections and spreads them over its threads.
pub(crate) struct Relay {
    settings: watch::Sender<Arc<Settings>>,
    /// The pipelines that reloads have replaced. Each lives until its last exchange is logged.
    retired: RefCell<Vec<Weak<Pipeline>>>,
    workers: Vec<Handle>,
    turn: Cell<usize>,
    memory: Arc<Pool>,
    connections: Arc<Pool>,
    sessions: Arc<Sessions>,
    shares: RefCell<Vec<(Weak<Workload>, [Shares; 2])>>,
}

impl Relay {
    /// Starts on the calling thread's local runtime, and on as many more threads as asked for.
    pub(crate) fn start(settings: Settings) -> io::Result<Self> {
        let settings = Arc::new(settings);
        let latest = watch::Sender::new(settings.clone());
        let mut workers = vec![Handle::here(latest.subscribe())];
        for _ in 1..settings.threads.get() {
            workers.push(Handle::thread(latest.subscribe())?);
        }
        let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        reserve_descriptors(descriptors);
        let descriptors = usize::try_from(descriptors).unwrap_or(usize::MAX);
        let sessions = Sessions::new(settings.sessions.clone(), settings.events.clone());
        tokio::task::spawn_local(sessions.clone().tend());
        Ok(Self {
            workers,
            sessions,
            turn: Cell::new(0),
            memory: Pool::new(settings.limits.memory),
            // Each connection takes two descriptors.
            connections: Pool::new(descriptors / 2),
            shares: RefCell::default(),
            settings: latest,
            retired: RefCell::default(),
        })
    }

    /// What an exchange that began now would run with. A reload replaces it, so do not keep it.
    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// From now on, every exchange that begins, on any thread, runs with `settings`.
    pub(crate) fn reload(&self, settings: Settings) {
        self.memory.resize(settings.limits.memory);
        self.sessions.resize(&settings.sessions);
        let old = self.settings.send_replace(Arc::new(settings));
        let mut retired = self.retired.borrow_mut();
        retired.retain(|pipeline| pipeline.strong_count() > 0);
        retired.push(Arc::downgrade(&old.pipeline));
    }

    pub(crate) fn sessions(&self) -> Arc<Sessions> {
        self.sessions.clone()
    }

    /// Begins the sessions of a workload that has just been attached.
    pub(crate) fn welcome(&self, workload: &Arc<Workload>, expects_callers: bool) {
        let shares = self.shares_of(workload, Direction::Outbound);
        shares.ledger.attached(expects_callers);
    }

    /// Takes over a connection. Whatever happens to it, one `connection` event follows.
    pub(crate) fn serve(&self, accepted: Accepted) {
        let shares = self.shares_of(&accepted.peers.workload, accepted.peers.direction);
        let Some(place) = shares.admit(&self.settings().limits) else {
            return self.refuse(accepted);
        };
        let turn = self
            .turn
            .replace((self.turn.get() + 1) % self.workers.len());
        self.workers[turn].serve(Admitted {
            accepted,
            shares,
            place,
        });
    }

    /// Asks every thread what it holds, and so waits for one that is stuck. `None` if one has died.
    pub(crate) async fn load(&self) -> Option<Load> {
        let answers: Vec<_> = self.workers.iter().map(Handle::load).collect();
        let mut load = Load::default();
        for answer in answers {
            load = load + answer.await.ok()?;
        }
        Some(load)
    }

    /// From now on asks HTTP/1 clients to connect anew, which takes them to another Weir.
    pub(crate) fn give_way(&self) {
        self.workers.iter().for_each(Handle::give_way);
    }

    /// Closes HTTP connections as they fall idle, and resolves when no connection is left.
    pub(crate) async fn drain(&self) {
        let draining: Vec<_> = self.workers.iter().map(Handle::drain).collect();
        for drained in draining {
            drained.await;
        }
        for pipeline in self.pipelines() {
            pipeline.settled().await;
        }
    }

    /// Ends every connection now. Their events have been emitted when this returns.
    pub(crate) async fn stop(&self) {
        let stopping: Vec<_> = self.workers.iter().map(Handle::stop).collect();
        for stopped in stopping {
            stopped.await;
        }
        for pipeline in self.pipelines() {
            pipeline.abandon_verdicts().await;
        }
        self.sessions.close();
    }

    /// Those that may have an exchange that is yet to be logged.
    fn pipelines(&self) -> Vec<Arc<Pipeline>> {
        let retired = self.retired.borrow();
        let retired = retired.iter().filter_map(Weak::upgrade);
        retired.chain([self.settings().pipeline.clone()]).collect()
    }

    /// A workload's callers have shares of their own, or they could leave it none to serve them with.
    fn shares_of(&self, workload: &Arc<Workload>, direction: Direction) -> Shares {
        let side = usize::from(direction == Direction::Inbound);
        let mut known = self.shares.borrow_mut();
        let is_it = |other: &Weak<Workload>| other.as_ptr() == Arc::as_ptr(workload);
        if let Some((_, shares)) = known.iter().find(|(other, _)| is_it(other)) {
            return shares[side].clone();
        }
        let ledger = self.sessions.ledger(workload);
        let shares = [(); 2].map(|()| Shares {
            memory: Share::of(self.memory.clone()),
            connections: Share::of(self.connections.clone()),
            tls: Arc::default(),
            ledger: ledger.clone(),
        });
        known.retain(|(other, _)| other.strong_count() > 0);
        known.push((Arc::downgrade(workload), shares.clone()));
        shares[side].clone()
    }

    fn refuse(&self, accepted: Accepted) {
        wire::reset_on_close(&accepted.client);
        let reason =
            "too many connections: raise limits.connections, or Weir's limit on open files";
        let closed = Closed {
            outcome: Carried::Refused,
            reason: Some(reason.to_owned()),
            ..Closed::default()
        };
        (self.settings().events).emit(Event::Connection(&accepted.peers, &closed));
    }
}

/// Grows the kernel's table of descriptors now. In a process with threads, each later doubling would
/// stop the one that asked for it for an RCU grace period: some 10 ms of every stream's time.
fn reserve_descriptors(limit: u64) {
    let highest = limit.min(1 << 16).saturating_sub(1) as i32;
    // The table never shrinks, and without this it only grows later.
    if let Ok(descriptor) = fcntl(io::stderr(), FcntlArg::F_DUPFD_CLOEXEC(highest)) {
        let _ = close(descriptor);
    }
}

/// What the relay runs with. An exchange keeps the settings that it began with.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) timeouts: Timeouts,
    pub(crate) limits: Limits,
    pub(crate) sessions: SessionSettings,
    pub(crate) events: Events,
    pub(crate) threads: NonZeroUsize,
    /// `None` if no host is listed.
    pub(crate) tls: Option<Arc<Interception>>,
}

/// One workload's part of what all share.
#[derive(Clone)]
struct Shares {
    memory: Share,
    connections: Share,
    ledger: Arc<Ledger>,
    tls: Arc<tls::LatestConfigs>,
}

impl Shares {
    /// Takes a place for a connection, or for an HTTP/2 stream, which can buffer as much as one.
    fn admit(&self, limits: &Limits) -> Option<Lease> {
        let mut place = self.connections.lease();
        (self.connections.held() < limits.connections && place.grow(1).is_ok()).then_some(place)
    }
}
