//! The ways in that need no privileges: listeners that clients are pointed at.
//!
//! All of it runs on the thread that accepts, but for what the relay asks of a connection's
//! [`Network`](crate::net::Network).

mod address;
mod backend;
mod door;
mod machine;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

pub(crate) use self::address::{Reverse, parse_listen};
use self::backend::Backend;
use self::door::{Arrival, Door};
use crate::config::HostPattern;
use crate::error::Error;
use crate::net::Accepted;
use crate::port::{self, Named, Port, Warnings};
use crate::session::{Events, Workload};

/// What the listeners need from the rest of Weir.
pub(crate) struct Settings {
    /// The workload that Weir's own machine counts as, if one exists already.
    pub(crate) local: Option<Arc<Workload>>,
    pub(crate) events: Events,
    /// Takes each connection.
    pub(crate) serve: Box<dyn Fn(Accepted)>,
}

/// Listeners that are open, and not yet served.
pub(crate) struct Bound {
    forward: Vec<Port>,
    allowed: Vec<HostPattern>,
    reverse: Vec<(Port, Backend)>,
}

impl Bound {
    /// Opens all the listeners, or none.
    pub(crate) fn open(
        forward: &[SocketAddr],
        allowed: &[HostPattern],
        reverse: &[Reverse],
        named: &mut Named,
    ) -> Result<Self, Error> {
        let exposed = forward.iter().find(|address| !address.ip().is_loopback());
        if let Some(address) = exposed.filter(|_| allowed.is_empty()) {
            return Err(Error::usage(format!(
                "--forward {address} would be an open proxy for all who can reach it"
            ))
            .help(format!(
                "list its clients, as in --forward-allow 10.0.0.0/8, or listen on 127.0.0.1:{}",
                address.port()
            )));
        }
        let forward = forward.iter().map(|&address| listen(address, named));
        let forward = forward.collect::<Result<_, _>>()?;
        let ports = reverse.iter().map(|reverse| listen(reverse.listen, named));
        let ports: Vec<_> = ports.collect::<Result<_, _>>()?;
        let backends = reverse.iter().cloned().map(Backend::new);
        let backends: Vec<_> = backends.collect::<Result<_, _>>()?;
        Ok(Self {
            forward,
            allowed: allowed.to_vec(),
            reverse: ports.into_iter().zip(backends).collect(),
        })
    }

    pub(crate) fn serve(self, settings: Settings) -> Explicit {
        let door = Rc::new(Door::new(self.allowed, settings));
        let forward = self.forward.into_iter().map(|port| {
            tracing::info!("the forward proxy listens on {}", port.address);
            Acceptor::spawn(port.address, |closing| {
                accept_forward(port, door.clone(), closing)
            })
        });
        let reverse = self.reverse.into_iter().map(|(port, backend)| {
            tracing::info!("the reverse proxy listens on {}", port.address);
            Acceptor::spawn(port.address, |closing| {
                accept_reverse(port, backend, door.clone(), closing)
            })
        });
        Explicit {
            forward: forward.collect(),
            reverse: reverse.collect(),
        }
    }
}

/// Listeners that are being served.
pub(crate) struct Explicit {
    forward: Vec<Acceptor>,
    reverse: Vec<Acceptor>,
}

impl Explicit {
    pub(crate) fn is_listening(&self) -> bool {
        !(self.forward.is_empty() && self.reverse.is_empty())
    }

    /// Takes no more callers. The turns that are open may still need the forward listeners.
    pub(crate) async fn close_reverse(&mut self) {
        for acceptor in self.reverse.drain(..) {
            acceptor.close().await;
        }
    }

    /// Leaves those of the forward listeners that are at `addresses` to the Weir that has them too.
    pub(crate) async fn leave(&mut self, addresses: &[SocketAddr]) {
        let is_passed = |acceptor: &mut Acceptor| addresses.contains(&acceptor.address);
        for acceptor in Vec::from_iter(self.forward.extract_if(.., is_passed)) {
            acceptor.close().await;
        }
    }

    /// When it returns, each connection has been handed over or reported.
    pub(crate) async fn close(&mut self) {
        self.close_reverse().await;
        for acceptor in self.forward.drain(..) {
            acceptor.close().await;
        }
    }
}

/// One listener's task.
struct Acceptor {
    address: SocketAddr,
    task: JoinHandle<()>,
    /// Dropping it ends the task.
    open: oneshot::Sender<()>,
}

type Closing = oneshot::Receiver<()>;

impl Acceptor {
    fn spawn<F: Future<Output = ()> + 'static>(
        address: SocketAddr,
        accept: impl FnOnce(Closing) -> F,
    ) -> Self {
        let (open, closing) = oneshot::channel();
        let task = spawn_local(accept(closing));
        Self {
            address,
            task,
            open,
        }
    }

    async fn close(self) {
        drop(self.open);
        let _ = self.task.await;
    }
}

async fn accept_forward(port: Port, door: Rc<Door>, closing: Closing) {
    let accept = || Arrival::at(&port).map(|arrival| door.forward(arrival));
    accept_until(closing, &port, async || accept().map(|()| false)).await;
    port.accept_waiting(accept);
}

async fn accept_reverse(port: Port, mut backend: Backend, door: Rc<Door>, closing: Closing) {
    let accept = |backend: &_| Arrival::at(&port).map(|arrival| door.reverse(arrival, backend));
    let accept_batch = async || {
        // The backend's address decides the workload, so callers wait for it in the kernel's queue.
        backend.refresh().await;
        (0..BATCH).try_for_each(|_| accept(&backend))?;
        tokio::task::yield_now().await;
        Ok(false)
    };
    accept_until(closing, &port, accept_batch).await;
    port.accept_waiting(|| accept(&backend));
}

async fn accept_until(
    closing: Closing,
    port: &Port,
    accept: impl AsyncFnMut() -> io::Result<bool>,
) {
    let (address, warnings) = (port.address, Warnings::default());
    let warn = |error: &io::Error| {
        if warnings.is_due() {
            tracing::warn!("cannot accept on {address}, so connections wait: {error}");
        }
    };
    tokio::select! {
        () = port.accept_forever(accept, warn) => {}
        _ = closing => {}
    }
}

fn listen(address: SocketAddr, named: &mut Named) -> Result<Port, Error> {
    let (socket, address) = named.open(address)?;
    Port::listen(socket, true).map_err(|error| port::cannot_listen(address, &error))
}

/// How many callers share a lookup, before open connections have their turn.
const BATCH: usize = 64;
