//! A socket on which Weir listens inside a workload's namespace.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, Socket};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::namespace::Namespace;
use super::readiness;
use crate::listeners::Listening;
use crate::net::UNSENT;
use crate::session::{Carried, Closed, Direction, Event, Events, Peers, Workload};

pub(super) struct Port {
    socket: AsyncFd<Socket>,
    pub(super) address: SocketAddr,
    _listening: Option<Listening>,
}

impl Port {
    /// Listens on `127.0.0.1`, and then on `::1` if the kernel has IPv6.
    ///
    /// A port that `is_reserved` belongs to a server that may not have started yet.
    pub(super) fn open_each(
        namespace: &Namespace,
        is_reserved: impl Fn(u16) -> bool,
    ) -> io::Result<Vec<Self>> {
        let open = |loopback| Self::open(loopback, namespace, &is_reserved);
        let mut ports = vec![open(Ipv4Addr::LOCALHOST.into())?];
        match open(Ipv6Addr::LOCALHOST.into()) {
            Ok(port) => ports.push(port),
            Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {}
            Err(error) => return Err(error),
        }
        Ok(ports)
    }

    pub(super) fn socket(&self) -> &Socket {
        self.socket.get_ref()
    }

    /// The next client, and its address.
    pub(super) fn accept(&self) -> io::Result<(Socket, SocketAddr)> {
        let (client, source) = (self.socket()).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        let source = source.as_socket().ok_or(io::ErrorKind::ConnectionAborted)?;
        Ok((client, source))
    }

    /// Ends a connection that the kernel's programs did not send here, and logs it.
    pub(super) fn turn_away(
        &self,
        client: Socket,
        source: SocketAddr,
        workload: Arc<Workload>,
        direction: Direction,
        events: &Events,
    ) {
        // A reset, so that the client cannot take it for an empty answer.
        let _ = client.set_linger(Some(Duration::ZERO));
        let peers = Peers {
            workload,
            direction,
            source,
            destination: self.address,
            pid: None,
            process: None,
        };
        let closed = Closed {
            outcome: Carried::Refused,
            reason: Some("it was made straight to Weir's listener".to_owned()),
            ..Closed::default()
        };
        events.emit(Event::Connection(&peers, &closed));
    }

    /// Calls `accept` for each connection that comes. That says whether it knows the queue is empty.
    pub(super) async fn accept_forever(
        &self,
        accept: impl Fn() -> io::Result<bool>,
        warn: impl Fn(&io::Error),
    ) {
        let mut pause = SHORTEST_PAUSE;
        while let Ok(mut ready) = self.socket.readable().await {
            match accept() {
                Ok(true) => ready.clear_ready(),
                Ok(false) => tokio::task::coop::consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready.clear_ready(),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    warn(&error);
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                    continue;
                }
            }
            pause = SHORTEST_PAUSE;
        }
    }

    /// Calls `accept` for each connection that waits, and says whether that was all of them.
    pub(super) fn accept_waiting<T>(&self, accept: impl Fn() -> io::Result<T>) -> bool {
        for _ in 0..MAX_AT_ONCE {
            let socket = PollFd::new(self.socket.as_fd(), PollFlags::POLLIN);
            if poll(&mut [socket], PollTimeout::ZERO) == Ok(0) {
                return true;
            }
            if accept().is_err() {
                break;
            }
        }
        false
    }

    fn open(
        loopback: IpAddr,
        namespace: &Namespace,
        is_reserved: impl Fn(u16) -> bool,
    ) -> io::Result<Self> {
        let any_port = SocketAddr::new(loopback, 0);
        // A reserved port stays bound meanwhile, so that it is not given again.
        let mut unsuitable = Vec::new();
        let (socket, address) = loop {
            let socket = namespace.tcp_socket(Domain::for_address(any_port))?;
            // A new namespace's loopback may not be up yet. This option serves IPv6 too.
            socket.set_freebind_v4(true)?;
            socket.bind(&any_port.into())?;
            let socket = TcpListener::from(socket);
            let address = socket.local_addr()?;
            if !is_reserved(address.port()) {
                break (Socket::from(socket), address);
            }
            unsuitable.push(socket);
        };

        // Accepted sockets inherit both, which saves two calls a connection.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_notsent_lowat(UNSENT)?;
        // The kernel lowers this to the namespace's `somaxconn`.
        socket.listen(i32::MAX)?;
        let socket = readiness::register(socket, Interest::READABLE)?;
        Ok(Self {
            socket,
            address,
            _listening: namespace.is_own().then(|| Listening::on(address)),
        })
    }
}

/// Keeps a lasting trouble from filling the diagnostics.
#[derive(Default)]
pub(super) struct Warnings(Cell<Option<Instant>>);

impl Warnings {
    /// Whether to warn now.
    pub(super) fn is_due(&self) -> bool {
        let is_due = (self.0.get()).is_none_or(|last| last.elapsed() > BETWEEN_WARNINGS);
        if is_due {
            self.0.set(Some(Instant::now()));
        }
        is_due
    }
}

/// Twice the usual queue: enough to empty it, and an end if it is refilled as fast.
const MAX_AT_ONCE: usize = 8192;

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(200);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);
