//! A socket on which Weir listens, whichever way in it serves.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::capture::readiness;
use crate::error::Error;
use crate::listeners::Listening;
use crate::net::UNSENT;

pub(crate) struct Port {
    socket: AsyncFd<Socket>,
    pub(crate) address: SocketAddr,
    _listening: Option<Listening>,
}

impl Port {
    /// `socket` is bound and non-blocking. If it `is_at_home`, it is in Weir's own namespace.
    pub(crate) fn listen(socket: Socket, is_at_home: bool) -> io::Result<Self> {
        let address = socket.local_addr()?.as_socket();
        let address = address.ok_or(io::ErrorKind::InvalidInput)?;
        // Accepted sockets inherit both, which saves two calls a connection.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_notsent_lowat(UNSENT)?;
        // The kernel lowers this to the namespace's `somaxconn`.
        socket.listen(i32::MAX)?;
        Ok(Self {
            socket: readiness::register(socket, Interest::READABLE)?,
            address,
            _listening: is_at_home.then(|| Listening::on(address)),
        })
    }

    pub(crate) fn socket(&self) -> &Socket {
        self.socket.get_ref()
    }

    /// The next client, and its address.
    pub(crate) fn accept(&self) -> io::Result<(Socket, SocketAddr)> {
        let (client, source) = (self.socket()).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        let source = source.as_socket().ok_or(io::ErrorKind::ConnectionAborted)?;
        Ok((client, source))
    }

    /// Calls `accept` for each connection that comes. That says whether it knows the queue is empty.
    pub(crate) async fn accept_forever(
        &self,
        mut accept: impl AsyncFnMut() -> io::Result<bool>,
        warn: impl Fn(&io::Error),
    ) {
        let mut pause = SHORTEST_PAUSE;
        while let Ok(mut ready) = self.socket.readable().await {
            match accept().await {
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
    pub(crate) fn accept_waiting<T>(&self, accept: impl Fn() -> io::Result<T>) -> bool {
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
}

/// Listening sockets at addresses that the user has named, which pass from one Weir to the next.
#[derive(Default)]
pub(crate) struct Named {
    /// An earlier Weir's, until each is opened.
    inherited: Vec<(SocketAddr, Socket)>,
    /// A copy of each that has been opened. It listens for as long as this is kept.
    pub(crate) opened: Vec<(SocketAddr, Socket)>,
}

impl Named {
    pub(crate) fn inherit(&mut self, socket: Socket) -> io::Result<()> {
        let address = socket.local_addr()?.as_socket();
        (self.inherited).push((address.ok_or(io::ErrorKind::InvalidInput)?, socket));
        Ok(())
    }

    pub(crate) fn is_inherited(&self, address: SocketAddr) -> bool {
        self.inherited.iter().any(|(known, _)| *known == address)
    }

    /// Takes `address`, and says which it is, since the user may have named port 0.
    pub(crate) fn open(&mut self, address: SocketAddr) -> Result<(Socket, SocketAddr), Error> {
        let mut open = || {
            let socket = match self.inherited.iter().position(|it| it.0 == address) {
                Some(index) => self.inherited.swap_remove(index).1,
                None => bind(address)?,
            };
            let bound = socket.local_addr()?.as_socket().unwrap_or(address);
            self.opened.push((bound, socket.try_clone()?));
            Ok((socket, bound))
        };
        open().map_err(|error| cannot_listen(address, &error))
    }
}

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let socket = tcp_socket(address)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    // Until it listens, another socket could bind the same address.
    socket.listen(i32::MAX)?;
    Ok(socket)
}

pub(crate) fn cannot_listen(address: SocketAddr, error: &io::Error) -> Error {
    Error::new(format!("cannot listen on {address}: {error}")).help(match error.kind() {
        io::ErrorKind::AddrInUse => "choose another port, or stop what listens on this one",
        io::ErrorKind::PermissionDenied => "without privileges, choose a port from 1024 up",
        _ => "give one of this machine's addresses, or 0.0.0.0 for all of them",
    })
}

pub(crate) fn tcp_socket(address: SocketAddr) -> io::Result<Socket> {
    let kind = Type::STREAM.nonblocking();
    Socket::new(Domain::for_address(address), kind, None)
}

/// Keeps a lasting trouble from filling the diagnostics.
#[derive(Default)]
pub(crate) struct Warnings(Cell<Option<Instant>>);

impl Warnings {
    /// Whether to warn now.
    pub(crate) fn is_due(&self) -> bool {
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
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(200);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);
