//! The sockets that one namespace's inbound ports are steered to.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use socket2::Domain;
use tokio::sync::Notify;
use weir_common::{Bound, Door};

use super::dial::{App, Stage};
use super::tally::Tally;
use super::{Member, Program};
use crate::capture::namespace::Namespace;
use crate::capture::programs::describe;
use crate::capture::sockets::TcpSocket;
use crate::capture::{Context, Fails, Task, loopback, syscall, tick};
use crate::net::Accepted;
use crate::port::{Port, Warnings};
use crate::session::{Direction, Peers};

pub(super) struct Entrance {
    pub(super) link: Rc<OwnedFd>,
    /// One for each family. They are bound to loopback, so only steering leads to them from outside.
    listeners: Vec<Port>,
    /// In the order of their coming.
    members: RefCell<Vec<Arc<Member>>>,
    /// Whose each port is, or was when it was last steered.
    owners: RefCell<BTreeMap<u16, Arc<Member>>>,
    stale: Notify,
    warnings: Warnings,
    pub(super) cookie: u64,
    namespace: Arc<Namespace>,
    context: Rc<Context>,
}

impl Entrance {
    /// Steers nothing yet. Its listeners keep off `ports`.
    pub(super) fn open(
        namespace: &Arc<Namespace>,
        ports: &BTreeSet<u16>,
        context: &Rc<Context>,
    ) -> io::Result<Self> {
        let is_reserved =
            |port| ports.contains(&port) || context.config.borrow().loopback.contains(&port);
        let listeners = loopback::open_each(namespace, is_reserved)?;
        for listener in &listeners {
            // Accepted sockets count as bound to the app's port. Unless they inherit this, an app
            // that restarts cannot bind it.
            listener.socket().set_reuse_address(true)?;
        }
        let cookie = syscall::namespace_cookie(listeners[0].socket().as_fd())?;
        let link = context.maps.inbound.attach(namespace, cookie);
        Ok(Self {
            link: Rc::new(link.map_err(|error| io::Error::other(describe(&*error)))?),
            listeners,
            members: RefCell::default(),
            owners: RefCell::default(),
            stale: Notify::new(),
            warnings: Warnings::default(),
            cookie,
            namespace: Arc::clone(namespace),
            context: Rc::clone(context),
        })
    }

    pub(super) fn spawn_tasks(self: &Rc<Self>) -> Vec<Task> {
        let accept = |index| Task::spawn(Rc::clone(self).accept_forever(index));
        let mut tasks: Vec<_> = (0..self.listeners.len()).map(accept).collect();
        tasks.push(Task::spawn(Rc::clone(self).follow_listeners()));
        tasks
    }

    /// How many callers are connected to those of the member's ports that no Weir steers yet.
    pub(super) fn unseen_callers(&self, member: &Member) -> io::Result<usize> {
        let mut ports = &member.ports - &self.ports();
        if let Some(steered) = self.context.overlap.ports.borrow().get(&member.cgroup) {
            ports = &ports - steered;
        }
        let mut sockets = TcpSocket::all(&self.namespace)?;
        sockets.retain(|socket| !socket.is_listening && ports.contains(&socket.local.port()));
        Ok(sockets.len())
    }

    /// Starts steering the member's ports.
    pub(super) fn admit(&self, member: &Arc<Member>) -> io::Result<()> {
        loopback::ensure_apart(&self.listeners, &member.ports)?;
        self.members.borrow_mut().push(Arc::clone(member));
        self.survey()?;
        for &port in &member.ports {
            for listener in &self.listeners {
                (self.program()).open(self.door(port, listener), listener.socket())?;
            }
            if self.context.fails != Fails::Open {
                self.program().guard(self.cookie, port)?;
            }
        }
        Ok(())
    }

    /// Stops steering those of the member's ports that no other has.
    pub(super) fn dismiss(&self, member: &Arc<Member>) {
        (self.members.borrow_mut()).retain(|other| !Arc::ptr_eq(other, member));
        let ports = &member.ports - &self.ports();
        if !member.stays_guarded.load(Ordering::Relaxed) {
            for &port in &ports {
                self.program().unguard(self.cookie, port);
            }
        }
        for door in self.doors(&ports) {
            self.program().close(door);
        }
        self.stale.notify_one();
    }

    pub(super) fn notice_listen(&self) {
        if (self.doors(&self.ports())).any(|door| self.program().is_stale(door)) {
            self.stale.notify_one();
        }
    }

    pub(super) fn accept_waiting(&self) {
        for listener in &self.listeners {
            listener.accept_waiting(|| self.accept(listener));
        }
    }

    async fn accept_forever(self: Rc<Self>, index: usize) {
        let listener = &self.listeners[index];
        let accept = async || self.accept(listener).map(|()| false);
        let warn = |error: &io::Error| {
            if self.warnings.is_due() {
                tracing::warn!("cannot accept, so inbound connections wait: {error}");
            }
        };
        listener.accept_forever(accept, warn).await;
    }

    fn accept(&self, listener: &Port) -> io::Result<()> {
        // Made first, so that when descriptors run out a caller waits in the queue. The spare one is
        // for asking the kernel about it.
        let ready = (self.namespace).tcp_socket(Domain::for_address(listener.address))?;
        let spare = ready.try_clone()?;
        let (client, source) = listener.accept()?;
        drop(spare);

        let destination = client.local_addr()?.as_socket();
        let owner = destination.and_then(|destination| self.owner(destination.port(), listener));
        let Some((destination, owner)) = destination.zip(owner) else {
            let workload =
                (self.owners.borrow().values().next()).map(|it| Arc::clone(&it.workload));
            if let Some(workload) = workload {
                let (direction, events) = (Direction::Inbound, &self.context.events);
                loopback::turn_away(listener, client, source, workload, direction, events);
            }
            return Ok(());
        };
        (self.context.serve)(Accepted {
            client: TcpStream::from(client),
            peers: Peers {
                workload: Arc::clone(&owner.workload),
                direction: owner.direction(&self.namespace, source, destination),
                source,
                destination,
                pid: None,
                process: None,
                container: None,
            },
            network: Arc::new(App {
                namespace: Arc::clone(&self.namespace),
                cookie: self.cookie,
                dials: Arc::clone(&self.program().dials),
                stage: Mutex::new(Stage::Ready(ready)),
            }),
        });
        Ok(())
    }

    fn owner(&self, port: u16, listener: &Port) -> Option<Arc<Member>> {
        if self.members.borrow().len() > 1 && self.program().is_stale(self.door(port, listener)) {
            // If this fails, the last owner is the best that is known.
            let _ = self.survey();
        }
        self.owners.borrow().get(&port).cloned()
    }

    /// The kernel tells when a workload listens, but not when it stops, or when another process does.
    async fn follow_listeners(self: Rc<Self>) {
        let (mut tally, mut is_known) = (Tally::of(&self.namespace), false);
        loop {
            let told = tokio::time::timeout_at(tick::next(), self.stale.notified()).await;
            if !tally.has_changed() && told.is_err() && is_known {
                continue;
            }
            let start = Instant::now();
            let explain =
                |error: &_| tracing::debug!("cannot list the listeners of a namespace: {error}");
            is_known = self.survey().inspect_err(explain).is_ok();
            // However often a workload listens, this takes a fifth of the thread at most.
            tokio::time::sleep(start.elapsed() * 4).await;
        }
    }

    /// Finds out where each port is listened on, and by whom.
    fn survey(&self) -> io::Result<()> {
        let ports = self.ports();
        for door in self.doors(&ports) {
            self.program().begin_survey(door);
        }
        let sockets = TcpSocket::listening(&self.namespace)?;
        for port in ports {
            let apps = sockets.iter().filter(|app| app.local.port() == port);
            if let Some(owner) = self.choose_owner(port, apps.clone().next()) {
                self.owners.borrow_mut().insert(port, owner);
            }
            for listener in &self.listeners {
                let bound = bound(apps.clone(), listener.address);
                self.program().end_survey(self.door(port, listener), bound);
            }
        }
        Ok(())
    }

    /// Of the members that have `port`, the innermost that listens on it, or else the first.
    fn choose_owner(&self, port: u16, app: Option<&TcpSocket>) -> Option<Arc<Member>> {
        let mut members = self.members.borrow().clone();
        members.retain(|member| member.ports.contains(&port));
        let is_contested = members.len() > 1;
        let holders = (members.iter())
            .filter(|member| is_contested && app.is_some_and(|app| member.holds(app)));
        let innermost = holders.max_by_key(|member| member.depth());
        innermost.or(members.first()).cloned()
    }

    fn ports(&self) -> BTreeSet<u16> {
        let members = self.members.borrow();
        let ports = members.iter().flat_map(|member| &member.ports);
        ports.copied().collect()
    }

    fn doors(&self, ports: &BTreeSet<u16>) -> impl Iterator<Item = Door> {
        let doors = move |&port| (self.listeners.iter()).map(move |it| self.door(port, it));
        ports.iter().flat_map(doors)
    }

    fn door(&self, port: u16, listener: &Port) -> Door {
        Door::new(self.cookie, port.into(), listener.address.is_ipv4())
    }

    fn program(&self) -> &Program {
        &self.context.maps.inbound
    }
}

/// Where `apps` accept connections of the family of `like`.
fn bound<'a>(apps: impl Iterator<Item = &'a TcpSocket>, like: SocketAddr) -> Bound {
    let mut bound = Bound::default();
    for app in apps {
        let address: IpAddr = app.local.ip();
        let is_same_family = address.is_ipv4() == like.is_ipv4();
        if address.is_unspecified() && (is_same_family || app.is_dual_stack) {
            return Bound::EVERYWHERE;
        } else if is_same_family {
            bound.add(address.into());
        }
    }
    bound
}
