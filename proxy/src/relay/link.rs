//! A connection's identity and its account, which is rendered when it ends.

use std::cell::{Cell, RefCell};
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use tokio::time::timeout;

use super::forward::Asked;
use super::wire::Wire;
use super::worker::{Admitted, Worker};
use super::{Settings, Shares, tls};
use crate::budget::Lease;
use crate::net::Network;
use crate::pipeline::{Names, Tunnel};
use crate::session::{Carried, Closed, Direction, End, Event, Peers, Workload};
use crate::tls::Interception;

/// What a connection's tasks share. Dropping it logs the `connection` event, on every path.
pub(super) struct Link {
    pub(super) worker: Rc<Worker>,
    pub(super) peers: Arc<Peers>,
    pub(super) network: Arc<dyn Network>,
    pub(super) shares: Shares,
    pub(super) closed: RefCell<Closed>,
    /// `None` unless the client has asked a forward listener for something.
    pub(super) asked: Option<Box<Asked>>,
    /// Those that plugins have been asked about, whose verdicts may still be coming.
    pub(super) tunnels: RefCell<Vec<Tunnel>>,
    /// Set once upstream has proved a name.
    pub(super) names: RefCell<Option<Arc<Names>>>,
    /// It carries requests that Weir does not follow, as no enforcer would have let it.
    pub(super) hides_requests: Cell<bool>,
    serial: u64,
    _place: Lease,
    /// Its sessions last for as long as this does.
    _workload: Arc<Workload>,
}

impl Link {
    pub(super) fn new(worker: Rc<Worker>, serial: u64, admitted: Admitted) -> (Self, TcpStream) {
        let mut peers = admitted.accepted.peers;
        let recorded = admitted.shares.ledger.workload.clone();
        let link = Self {
            _workload: std::mem::replace(&mut peers.workload, recorded),
            worker,
            peers: Arc::new(peers),
            network: admitted.accepted.network,
            shares: admitted.shares,
            closed: RefCell::default(),
            asked: None,
            tunnels: RefCell::default(),
            names: RefCell::default(),
            hides_requests: Cell::new(false),
            serial,
            _place: admitted.place,
        };
        (link, admitted.accepted.client)
    }

    /// The latest settings, which need not be those of an exchange that has begun.
    pub(super) fn settings(&self) -> Rc<Settings> {
        self.worker.settings()
    }

    /// A workload's callers do not trust Weir's CA, so only its own calls are intercepted.
    pub(super) fn interception(&self) -> Option<Arc<Interception>> {
        let is_outbound = self.peers.direction == Direction::Outbound;
        is_outbound.then(|| self.settings().tls.clone()).flatten()
    }

    /// The host that the client named in a `CONNECT`.
    pub(super) fn tunnel_host(&self) -> Option<&str> {
        match self.asked.as_deref()? {
            Asked::Tunnel(origin) => Some(&origin.host),
            Asked::Exchange { .. } => None,
        }
    }

    /// The same, with its port.
    pub(super) fn tunnel_target(&self) -> Option<String> {
        match self.asked.as_deref()? {
            Asked::Tunnel(origin) => Some(origin.to_string()),
            Asked::Exchange { .. } => None,
        }
    }

    pub(super) fn names(&self) -> Option<Arc<Names>> {
        self.names.borrow().clone()
    }

    /// If the client's connection can outlive upstream's: whether it is to outlive this exchange.
    pub(super) fn keeps_alive(&self) -> Option<&Cell<bool>> {
        match self.asked.as_deref()? {
            Asked::Exchange { keeps_alive, .. } => Some(keeps_alive),
            Asked::Tunnel(_) => None,
        }
    }

    /// Whether a response is parsed before it is passed on: plugins must have their say first, or
    /// what follows it could pass for the answer of the client's next origin.
    pub(super) fn holds_responses(&self, settings: &Settings) -> bool {
        settings.pipeline.holds() || self.keeps_alive().is_some()
    }

    /// Sets the destination that events have from now on.
    pub(super) fn aim_at(&mut self, destination: SocketAddr) {
        Arc::make_mut(&mut self.peers).destination = destination;
    }

    pub(super) fn carried_as(&self, outcome: Carried) {
        self.closed.borrow_mut().outcome = outcome;
        // Any connection begins as a tunnel, and one that is refused or fails is about to end.
        if outcome == Carried::Http {
            self.count();
        }
    }

    /// Puts it in its workload's coverage, as what it is so far.
    pub(super) fn count(&self) {
        let coverage = &self.peers.workload.coverage;
        coverage.count_open(&mut self.closed.borrow_mut());
    }

    /// Says what went wrong. The first reason stands, since later ones follow from it.
    pub(super) fn note(&self, reason: impl Into<String>) {
        let mut closed = self.closed.borrow_mut();
        closed.reason.get_or_insert_with(|| reason.into());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.worker.is_stopping() {
            self.note(End::Shutdown.as_str());
        }
        let mut closed = self.closed.take();
        let tunnels = self.tunnels.get_mut().iter();
        closed.verdicts.extend(tunnels.flat_map(Tunnel::verdicts));
        // A forward listener's tunnel is judged twice, often alike.
        closed.verdicts.dedup();
        let event = Event::Connection(&self.peers, &closed);
        self.settings().events.emit(event);
        self.worker.forget(self.serial);
    }
}

/// What a head that has not ended may hold. An ordinary one is free, and a larger one is leased.
#[derive(Default)]
pub(super) struct HeadMemory(Option<Lease>);

impl HeadMemory {
    /// Whether the head in the wire's input may grow, towards `limit`.
    pub(super) fn has_room(&mut self, link: &Link, wire: &Wire, limit: usize) -> bool {
        let length = wire.input().len();
        if length > FREE_HEAD && self.0.is_none() {
            let mut lease = link.shares.memory.lease();
            self.0 = lease.grow(limit).is_ok().then_some(lease);
        }
        length < limit && (length <= FREE_HEAD || self.0.is_some())
    }
}

/// A connection with both its legs open.
pub(super) struct Legs {
    pub(super) client: Wire,
    pub(super) upstream: Wire,
    pub(super) link: Link,
}

impl Legs {
    /// How much of what it was sent the client has yet to read, if the kernel will say.
    pub(super) fn unread_by_client(&self) -> Option<u32> {
        let socket = self.client.socket();
        let (client, listener) = (socket.peer_addr().ok()?, socket.local_addr().ok()?);
        self.link.network.unread(client, listener)
    }

    /// Sends upstream what the client has sent so far, which stays in the client's input.
    pub(super) fn forward(&self, cx: &mut Context<'_>) {
        self.client.pass(&self.upstream, usize::MAX);
        // What is left wakes this task, and is flushed by whatever carries the connection then.
        let _ = self.upstream.poll_flush(cx);
    }

    /// Gives the client what it was sent, ahead of the reset that dropping the legs sends.
    pub(super) async fn cut(&self) {
        let patience = self.link.settings().timeouts.stall;
        let _ = timeout(patience, self.client.flush_to_peer()).await;
    }

    /// Makes both legs end in the orderly way.
    pub(super) async fn close(&self) {
        for (from, to) in [
            (&self.client, &self.upstream),
            (&self.upstream, &self.client),
        ] {
            to.close();
            if to.tls().is_some() {
                from.pass_close_notify(to);
                let patience = self.link.settings().timeouts.stall;
                let _ = timeout(patience, to.flush()).await;
            }
        }
    }
}

impl Drop for Legs {
    fn drop(&mut self) {
        let closed = self.link.closed.get_mut();
        closed.bytes_sent = self.client.received();
        closed.bytes_received = self.client.sent();
        tls::explain(&self.client, &self.upstream, closed);
    }
}

/// About what a connection costs anyway.
const FREE_HEAD: usize = 16 << 10;
