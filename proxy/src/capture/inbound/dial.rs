//! The way on to the app, for one steered connection.
//!
//! The kernel knows Weir's dial by both its ends, which nobody else can have while it lasts. It comes
//! from the address that the caller asked for, so an outside caller never looks like loopback.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use nix::libc;
use socket2::{Domain, Socket};
use weir_common::Dial;

use super::program::{Dials, Exemption};
use crate::capture::namespace::Namespace;
use crate::capture::sockets::TcpSocket;
use crate::net::Network;
use crate::sync::lock;

pub(super) struct App {
    pub(super) namespace: Arc<Namespace>,
    pub(super) cookie: u64,
    pub(super) dials: Arc<Dials>,
    pub(super) stage: Mutex<Stage>,
}

pub(super) enum Stage {
    /// A socket is made already.
    Ready(Socket),
    Dialled {
        _exemption: Option<Exemption>,
    },
}

impl App {
    /// Starts to connect from `port`, or from one of the kernel's choice if that is 0.
    fn dial(&self, socket: &Socket, port: u16, destination: SocketAddr) -> io::Result<Exemption> {
        let mut source = destination;
        source.set_port(port);
        // It lets a port of ours be used again while its last connection is in TIME_WAIT.
        socket.set_reuse_address(port != 0)?;
        // A namespace can answer for addresses that no interface has. This option serves IPv6 too.
        socket.set_freebind_v4(true)?;
        socket.bind(&source.into())?;
        let source = socket.local_addr()?.as_socket();
        // With no app listening, such a socket would connect to itself.
        let source = source.filter(|source| source.port() != destination.port());
        let exemption = self.dials.exempt(Dial {
            namespace: self.cookie,
            source: source.ok_or(io::ErrorKind::AddrInUse)?.into(),
            destination: destination.into(),
        })?;
        match socket.connect(&destination.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(exemption),
        }
    }
}

impl Network for App {
    fn socket(&self, destination: SocketAddr) -> io::Result<Socket> {
        let mut stage = lock(&self.stage);
        let mut ports = std::iter::repeat_with(next_port).take(ATTEMPTS);
        loop {
            let socket = match std::mem::replace(&mut *stage, Stage::Dialled { _exemption: None }) {
                Stage::Ready(socket) => socket,
                Stage::Dialled { .. } => {
                    (self.namespace).tcp_socket(Domain::for_address(destination))?
                }
            };
            let port = ports.next();
            match self.dial(&socket, port.unwrap_or(0), destination) {
                Ok(exemption) => {
                    let _exemption = Some(exemption);
                    *stage = Stage::Dialled { _exemption };
                    return Ok(socket);
                }
                Err(error) if port.is_none() => return Err(error),
                Err(_) => {}
            }
        }
    }

    /// Known only for a caller in the same namespace.
    fn unread(&self, client: SocketAddr, listener: SocketAddr) -> Option<u32> {
        TcpSocket::unread(&self.namespace, client, listener)
    }
}

/// The port must be known before the SYN leaves. One that the kernel chose in `bind` would be lost to
/// the workload's own calls for a minute afterwards, so Weir goes round those above its usual range.
fn next_port() -> u16 {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let count = usize::from(u16::MAX - LAST_EPHEMERAL_PORT);
    u16::MAX - (TURN.fetch_add(1, Ordering::Relaxed) % count) as u16
}

const LAST_EPHEMERAL_PORT: u16 = 60999;

/// If this many in a row are taken, most are.
const ATTEMPTS: usize = 4;
