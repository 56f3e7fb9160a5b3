//! Decides whose a connection is, and hands it to the relay or turns it away.

use std::cell::RefCell;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, Socket};

use super::Settings;
use super::backend::Backend;
use super::machine::{Machine, Machines, workload};
use crate::capture;
use crate::config::HostPattern;
use crate::net::{Accepted, Found, Network, Route, canonical};
use crate::port::{Port, tcp_socket};
use crate::session::{Carried, Closed, Direction, Event, Events, Peers, Workload};

/// What all listeners share.
pub(super) struct Door {
    /// The forward listeners' clients. If it is empty, those listeners are all on loopback.
    allowed: Vec<HostPattern>,
    machines: RefCell<Machines>,
    /// Stands for all who are turned away, so that they cost no state.
    strangers: Arc<Workload>,
    events: Events,
    serve: Box<dyn Fn(Accepted)>,
}

impl Door {
    pub(super) fn new(allowed: Vec<HostPattern>, settings: Settings) -> Self {
        let local = settings.local.unwrap_or_else(|| workload("local"));
        Self {
            allowed,
            machines: RefCell::new(Machines::new(local)),
            strangers: workload("refused"),
            events: settings.events,
            serve: settings.serve,
        }
    }

    pub(super) fn forward(&self, arrival: Arrival) {
        let source = arrival.source.ip();
        let lists = |network: &HostPattern| network.has_address(source);
        if !self.allowed.is_empty() && !self.allowed.iter().any(lists) {
            let reason = "the client is not listed by --forward-allow";
            return self.refuse(arrival, Direction::Outbound, reason);
        }
        // The kernel gives a client of one of its own addresses that address, or one of loopback.
        let is_local = source.is_loopback() || source == arrival.destination.ip();
        let machine = match is_local {
            true => Some(self.machines.borrow().local.clone()),
            false => self.machines.borrow_mut().remote(source),
        };
        self.admit(arrival, Direction::Outbound, machine, None);
    }

    pub(super) fn reverse(&self, arrival: Arrival, backend: &Backend) {
        let addresses = backend.addresses();
        let remote = addresses.iter().filter(|_| !backend.is_local);
        // A caller on Weir's own machine cannot be told from the agent, and is taken for a user.
        let direction = match remote.clone().any(|own| own.ip() == arrival.source.ip()) {
            true => Direction::Looped,
            false => Direction::Inbound,
        };
        // The least, since resolvers shuffle their answers.
        let machine = match remote.map(SocketAddr::ip).min() {
            Some(address) => self.machines.borrow_mut().remote(address),
            None => Some(self.machines.borrow().local.clone()),
        };
        self.admit(arrival, direction, machine, Some(backend.found.clone()));
    }

    fn admit(
        &self,
        arrival: Arrival,
        direction: Direction,
        machine: Option<Arc<Machine>>,
        backend: Option<Arc<Found>>,
    ) {
        let Some(machine) = machine else {
            let reason = "too many machines have connections open: run another Weir";
            return self.refuse(arrival, direction, reason);
        };
        (self.serve)(Accepted {
            peers: peers(&arrival, direction, &machine.workload),
            client: arrival.client,
            network: Arc::new(Onward { machine, backend }),
        });
    }

    fn refuse(&self, arrival: Arrival, direction: Direction, reason: &str) {
        // A reset, so that the client cannot take it for an empty answer.
        let _ = SockRef::from(&arrival.client).set_linger(Some(Duration::ZERO));
        let closed = Closed {
            outcome: Carried::Refused,
            reason: Some(reason.to_owned()),
            ..Closed::default()
        };
        let peers = peers(&arrival, direction, &self.strangers);
        self.events.emit(Event::Connection(&peers, &closed));
    }
}

/// A connection that has been accepted.
pub(super) struct Arrival {
    client: TcpStream,
    source: SocketAddr,
    /// The address that it was made to.
    destination: SocketAddr,
}

impl Arrival {
    pub(super) fn at(port: &Port) -> io::Result<Self> {
        let (client, source) = port.accept()?;
        let client = TcpStream::from(client);
        Ok(Self {
            source: canonical(source),
            destination: canonical(client.local_addr()?),
            client,
        })
    }
}

fn peers(arrival: &Arrival, direction: Direction, workload: &Arc<Workload>) -> Peers {
    Peers {
        workload: workload.clone(),
        direction,
        source: arrival.source,
        destination: arrival.destination,
        pid: None,
        process: None,
        container: None,
    }
}

/// The way on for one connection, through Weir's own network.
struct Onward {
    machine: Arc<Machine>,
    backend: Option<Arc<Found>>,
}

impl Network for Onward {
    fn route(&self) -> Route<'_> {
        match &self.backend {
            Some(found) => Route::Backend(found),
            None => Route::Asked(self.machine.clone()),
        }
    }

    fn socket(&self, destination: SocketAddr) -> io::Result<Socket> {
        tcp_socket(destination)
    }

    fn unread(&self, client: SocketAddr, listener: SocketAddr) -> Option<u32> {
        capture::unread_at_home(canonical(client), canonical(listener))
    }
}
