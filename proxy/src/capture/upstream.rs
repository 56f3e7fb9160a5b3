//! The way on, for one redirected connection.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket};

use super::inbound::{Adoption, Member};
use super::namespace::Namespace;
use super::sockets::TcpSocket;
use crate::net::Network;
use crate::sync::lock;

/// The client's namespace, and a socket that is ready in it.
pub(super) struct Upstream {
    namespace: Arc<Namespace>,
    ready: Mutex<Option<Socket>>,
    /// The client's address, whose family is that of `ready`.
    source: IpAddr,
    /// The client's `SO_MARK`, which may choose its route.
    mark: u32,
    /// The workload, if the destination may be one of its own inbound ports.
    caller: Option<Arc<Member>>,
    adoption: OnceLock<Adoption>,
}

impl Upstream {
    pub(super) fn new(
        namespace: &Arc<Namespace>,
        ready: Socket,
        source: IpAddr,
        mark: u32,
        caller: Option<&Arc<Member>>,
    ) -> Self {
        Self {
            namespace: Arc::clone(namespace),
            ready: Mutex::new(Some(ready)),
            source,
            mark,
            caller: caller.cloned(),
            adoption: OnceLock::new(),
        }
    }

    fn unmarked(&self, destination: SocketAddr) -> io::Result<Socket> {
        let domain = Domain::for_address(destination);
        if destination.is_ipv4() != self.source.is_ipv4() {
            return self.namespace.tcp_socket(domain);
        }
        let ready = lock(&self.ready).take();
        let socket = ready.map_or_else(|| self.namespace.tcp_socket(domain), Ok)?;
        // A client comes from any other address only if it bound one, and the server should see it.
        if self.source != Ipv4Addr::LOCALHOST && self.source != Ipv6Addr::LOCALHOST {
            setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
            socket.bind(&SocketAddr::new(self.source, 0).into())?;
        }
        Ok(socket)
    }
}

impl Network for Upstream {
    fn socket(&self, destination: SocketAddr) -> io::Result<Socket> {
        let socket = self.unmarked(destination)?;
        if self.mark != 0 {
            socket.set_mark(self.mark)?;
        }
        if let Some(caller) = &self.caller {
            let adoption = caller.adopt(&socket)?;
            self.adoption.get_or_init(|| adoption);
        }
        Ok(socket)
    }

    fn unread(&self, client: SocketAddr, listener: SocketAddr) -> Option<u32> {
        TcpSocket::unread(&self.namespace, client, listener)
    }
}
