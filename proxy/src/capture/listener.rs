//! The sockets that one workload's connections are redirected to, in one namespace.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use socket2::Domain;
use weir_common::{Flow, Origin, Site};

use super::inbound::Member;
use super::namespace::Namespace;
use super::routes::{Changes, Routes};
use super::sockets::TcpSocket;
use super::upstream::Upstream;
use super::wait::Waiter;
use super::{Context, Task, container, loopback, process_name, syscall};
use crate::net::Accepted;
use crate::port::{LONGEST_PAUSE, Port, Warnings};
use crate::session::{Carried, Closed, Direction, Event, Peers, Workload};

/// A workload's listener in one namespace. The kernel redirects to it until it is dropped.
pub(super) struct Listener {
    inner: Rc<Inner>,
    _tasks: Vec<Task>,
}

impl Listener {
    pub(super) fn open(
        namespace: Arc<Namespace>,
        slot: u32,
        workload: &Arc<Workload>,
        member: Option<&Arc<Member>>,
        context: &Rc<Context>,
    ) -> io::Result<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);

        let ports = loopback::open_each(&namespace, |port| {
            context.config.borrow().loopback.contains(&port)
                || member.is_some_and(|member| member.ports.contains(&port))
        })?;
        for port in &ports {
            // Loopback has no congestion, and a default such as BBR would pace it with timers. Reno is
            // always built in and allowed.
            let _ = port.socket().set_tcp_congestion(b"reno");
            context.maps.mark_as_ours(port.socket())?;
        }
        let changes = Changes::subscribe(&namespace, context.maps.route_filter.as_fd())?;
        let inner = Rc::new(Inner {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            site: Site {
                namespace: syscall::namespace_cookie(ports[0].socket().as_fd())?,
                workload: slot.into(),
            },
            slot,
            ports,
            routes: RefCell::default(),
            subscription: changes.cookie()?,
            warnings: Warnings::default(),
            member: RefCell::new(member.cloned()),
            namespace,
            workload: Arc::clone(workload),
            context: Rc::clone(context),
        });

        let accept = |index| Task::spawn(Rc::clone(&inner).accept_forever(index));
        let mut tasks: Vec<_> = (0..inner.ports.len()).map(accept).collect();
        tasks.push(Task::spawn(Rc::clone(&inner).follow_routes(changes)));
        let listener = Self {
            inner,
            _tasks: tasks,
        };
        listener.inner.publish()?;
        Ok(listener)
    }

    pub(super) fn namespace(&self) -> &Arc<Namespace> {
        &self.inner.namespace
    }

    /// Takes up the workload's present inbound ports, unless one of them is its own.
    pub(super) fn follow(&self, member: &Arc<Member>) -> io::Result<()> {
        loopback::ensure_apart(&self.inner.ports, &member.ports)?;
        self.inner.member.replace(Some(Arc::clone(member)));
        Ok(())
    }

    /// Hands over what waits to be accepted, and says whether that was all of it.
    pub(super) fn accept_waiting(&self) -> bool {
        let inner = &self.inner;
        (inner.ports.iter()).all(|port| port.accept_waiting(|| inner.accept(port)))
    }

    /// Removes the flows of connections that were redirected and will never arrive.
    pub(super) fn sweep(&self) {
        let Inner {
            id,
            ports,
            namespace,
            context,
            ..
        } = &*self.inner;
        let is_abandoned = |flow: &Flow| {
            let source = SocketAddr::from(flow.source);
            let port = ports
                .iter()
                .find(|port| port.address.is_ipv4() == source.is_ipv4());
            port.is_none_or(|port| {
                matches!(TcpSocket::find(namespace, source, port.address), Ok(None))
            })
        };
        let mut flows = context.maps.flows(*id);
        flows.retain(is_abandoned);
        // A client may send and leave before it is accepted, and a new one may have its port since.
        if self.accept_waiting() {
            for flow in flows.iter().filter(|flow| is_abandoned(flow)) {
                self.inner.lose(flow);
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let Inner {
            id,
            site,
            slot,
            routes,
            subscription,
            context,
            ..
        } = &*self.inner;
        context.maps.remove_listener(*site, *subscription);
        for network in routes.take() {
            context.maps.remove_route(*id, network);
        }
        if context.maps.shares.pending(*slot) > 0 {
            for flow in context.maps.flows(*id) {
                self.inner.lose(&flow);
            }
        }
    }
}

struct Inner {
    id: u32,
    site: Site,
    slot: u32,
    /// IPv4's, then IPv6's if the kernel has IPv6.
    ports: Vec<Port>,
    /// What the kernel has been told.
    routes: RefCell<BTreeSet<(IpAddr, u8)>>,
    subscription: u64,
    warnings: Warnings,
    member: RefCell<Option<Arc<Member>>>,
    namespace: Arc<Namespace>,
    workload: Arc<Workload>,
    context: Rc<Context>,
}

impl Inner {
    async fn accept_forever(self: Rc<Self>, index: usize) {
        let port = &self.ports[index];
        // The count says that the queue is empty, for less than an `accept` that fails.
        // It leaves out connections that were not redirected: they wait for `accept_waiting`.
        let accept =
            async || Ok(self.accept(port)? && self.context.maps.shares.pending(self.slot) == 0);
        let warn = |error: &io::Error| self.warn("cannot accept, so connections wait", error);
        port.accept_forever(accept, warn).await;
    }

    /// Accepts one connection, and says whether it had been redirected.
    fn accept(&self, port: &Port) -> io::Result<bool> {
        // Made first, so that when descriptors run out a connection waits in the queue, rather than
        // being accepted and then failing.
        let upstream = self
            .namespace
            .tcp_socket(Domain::for_address(port.address))?;
        let (client, source) = port.accept()?;

        let flow = Flow {
            listener: self.id,
            source: source.into(),
        };
        let Some(origin) = self.context.maps.take_flow(self.slot, &flow) else {
            let (workload, events) = (Arc::clone(&self.workload), &self.context.events);
            loopback::turn_away(port, client, source, workload, Direction::Outbound, events);
            return Ok(false);
        };
        if origin.destination.is_wait() {
            // It fails only once capture has ended.
            let _ = self.context.waiters.send(Waiter {
                client: client.into(),
                slot: self.slot,
                namespace: self.namespace.inode,
                pid: origin.caller.pid,
            });
            return Ok(true);
        }
        let is_inbound =
            |member: &&Arc<Member>| member.ports.contains(&(origin.destination.port as u16));
        let member = self.member.borrow().clone();
        let caller = member.as_ref().filter(is_inbound);
        let network = Upstream::new(&self.namespace, upstream, source.ip(), origin.mark, caller);
        (self.context.serve)(Accepted {
            client: client.into(),
            peers: self.peers(&flow, &origin),
            network: Arc::new(network),
        });
        Ok(true)
    }

    fn peers(&self, flow: &Flow, origin: &Origin) -> Peers {
        Peers {
            workload: Arc::clone(&self.workload),
            direction: Direction::Outbound,
            source: flow.source.into(),
            destination: origin.destination.into(),
            pid: Some(origin.caller.pid),
            process: Some(process_name(&origin.caller)),
            container: container::of_caller(&self.workload, &origin.caller),
        }
    }

    fn lose(&self, flow: &Flow) {
        if let Some(origin) = self.context.maps.take_flow(self.slot, flow)
            && !origin.destination.is_wait()
        {
            let closed = Closed {
                outcome: Carried::Failed,
                reason: Some("it ended before Weir could accept it".to_owned()),
                ..Closed::default()
            };
            let peers = self.peers(flow, &origin);
            self.context.events.emit(Event::Connection(&peers, &closed));
        }
    }

    async fn follow_routes(self: Rc<Self>, changes: Changes) {
        while changes.next().await.is_ok() {
            let start = Instant::now();
            if let Err(error) = self.publish() {
                self.warn("cannot follow the routes", &error);
                while self.publish().is_err() {
                    tokio::time::sleep(LONGEST_PAUSE).await;
                }
            } else {
                // However fast the routes change, following them takes a fifth of the thread at most.
                tokio::time::sleep(start.elapsed() * 4).await;
            }
        }
    }

    /// Tells the kernel what the namespace can reach, and where to redirect it.
    fn publish(&self) -> io::Result<()> {
        (self.context.maps).refresh_routes(self.subscription, || self.copy_routes())
    }

    fn copy_routes(&self) -> io::Result<()> {
        let (maps, routes) = (&self.context.maps, Routes::read(&self.namespace)?);
        let mut known = self.routes.borrow_mut();
        // New routes go in first, so that nothing reachable is refused in between.
        for network in &routes.networks - &known {
            maps.add_route(self.id, network)?;
            known.insert(network);
        }
        for network in &*known - &routes.networks {
            maps.remove_route(self.id, network);
            known.remove(&network);
        }

        let port = |index: usize, is_reachable: bool| {
            let port = self.ports.get(index).filter(|_| is_reachable);
            port.map_or(0, |port| port.address.port())
        };
        let listener = weir_common::Listener {
            subscription: self.subscription,
            id: self.id,
            port_v4: port(0, routes.has_loopback_v4),
            port_v6: port(1, routes.has_loopback_v6),
        };
        maps.set_listener(self.site, listener)
    }

    fn warn(&self, problem: &str, error: &io::Error) {
        if self.warnings.is_due() {
            tracing::warn!(workload = self.workload.name, "{problem}: {error}");
        }
    }
}
