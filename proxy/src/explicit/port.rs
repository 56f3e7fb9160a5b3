//! A listening socket.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use nix::libc;
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::capture::readiness;
use crate::error::Error;
use crate::listeners::Listening;
use crate::net::{UNSENT, canonical};

pub(super) struct Port {
    socket: AsyncFd<Socket>,
    pub(super) address: SocketAddr,
    _listening: Listening,
}

/// A connection that has been accepted.
pub(super) struct Arrival {
    pub(super) client: TcpStream,
    pub(super) source: SocketAddr,
    /// The address that it was made to.
    pub(super) destination: SocketAddr,
}

impl Port {
    pub(super) fn open(address: SocketAddr) -> Result<Self, Error> {
        Self::bind(address).map_err(|error| {
            Error::new(format!("cannot listen on {address}: {error}")).help(match error.kind() {
                ErrorKind::AddrInUse => "choose another port, or stop what listens on this one",
                ErrorKind::PermissionDenied => "without privileges, choose a port from 1024 up",
                _ => "give one of this machine's addresses, or 0.0.0.0 for all of them",
            })
        })
    }

    fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = tcp_socket(address)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // Accepted sockets inherit both.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_notsent_lowat(UNSENT)?;
        socket.bind(&address.into())?;
        // The kernel lowers this to `somaxconn`.
        socket.listen(i32::MAX)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok(Self {
            socket: readiness::register(socket, Interest::READABLE)?,
            address,
            _listening: Listening::on(address),
        })
    }

    /// Resolves when a connection may be waiting.
    pub(super) async fn knocked(&self) {
        let _ = self.socket.readable().await;
    }

    /// Gives `serve` the connections that are waiting, and pauses if they cannot be accepted.
    pub(super) async fn accept(&self, serve: impl Fn(Arrival)) {
        let Ok(mut ready) = self.socket.readable().await else {
            return std::future::pending().await;
        };
        match self.accept_waiting(BATCH, serve) {
            Ok(()) => tokio::task::yield_now().await,
            Err(error) if error.kind() == ErrorKind::WouldBlock => ready.clear_ready(),
            Err(error) => {
                let address = self.address;
                tracing::warn!("cannot accept on {address}, so connections wait: {error}");
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    /// Gives `serve` the connections that closing the socket would reset unseen.
    pub(super) fn empty(&self, serve: impl Fn(Arrival)) {
        let _ = self.accept_waiting(LONGEST_QUEUE, serve);
    }

    fn accept_waiting(&self, most: usize, serve: impl Fn(Arrival)) -> io::Result<()> {
        for _ in 0..most {
            let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
            let (client, source) = match self.socket.get_ref().accept4(flags) {
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                accepted => accepted?,
            };
            let client = TcpStream::from(client);
            serve(Arrival {
                source: canonical(source.as_socket().ok_or(ErrorKind::InvalidData)?),
                destination: canonical(client.local_addr()?),
                client,
            });
        }
        Ok(())
    }
}

pub(super) fn tcp_socket(address: SocketAddr) -> io::Result<Socket> {
    let kind = Type::STREAM.nonblocking();
    Socket::new(Domain::for_address(address), kind, None)
}

/// How many are accepted before open connections have their turn.
const BATCH: usize = 64;

/// Twice the usual.
const LONGEST_QUEUE: usize = 8192;

const PAUSE: Duration = Duration::from_secs(1);
