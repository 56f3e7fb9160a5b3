//! A namespace's TCP sockets, from the kernel's `sock_diag`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;

use nix::libc;

use super::namespace::Namespace;
use super::netlink::{self, Request, field};

/// One socket, from a `struct inet_diag_msg`. IPv4-mapped addresses are given as IPv4.
pub(super) struct TcpSocket {
    pub(super) local: SocketAddr,
    pub(super) remote: SocketAddr,
    pub(super) is_listening: bool,
    /// Bytes that have arrived and that its owner has not read.
    pub(super) unread: u32,
    /// 0 once its owner has closed it.
    pub(super) inode: u32,
    /// The id of the cgroup that it was made in, or 0.
    pub(super) cgroup: u64,
    /// It is an IPv6 listener that takes IPv4 too.
    pub(super) is_dual_stack: bool,
    /// Only a record of it is left, which sends nothing more.
    is_closed: bool,
}

impl TcpSocket {
    /// The socket that is connected, or connecting, from `local` to `remote`.
    pub(super) fn find(
        namespace: &Namespace,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> io::Result<Option<Self>> {
        let family = if local.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        };
        // A `struct inet_diag_req_v2`, for any state.
        let mut body = vec![family as u8, libc::IPPROTO_TCP as u8, 0, 0];
        body.extend(u32::MAX.to_ne_bytes());
        body.extend([local, remote].map(|end| end.port().to_be_bytes()).concat());
        for end in [local, remote] {
            match end.ip() {
                IpAddr::V4(address) => body.extend(address.octets().iter().chain(&[0; 12])),
                IpAddr::V6(address) => body.extend(address.octets()),
            }
        }
        // Any interface, and any cookie.
        body.extend([0; 4].iter().chain(&[0xff; 8]));

        match query(namespace, SOCK_DIAG_BY_FAMILY, &body) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok((found?.pop()).filter(|socket| !socket.is_listening && !socket.is_closed)),
        }
    }

    /// The `unread` of the socket from `local` to `remote`, if the namespace has one.
    pub(super) fn unread(
        namespace: &Namespace,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> Option<u32> {
        Some(Self::find(namespace, local, remote).ok()??.unread)
    }

    pub(super) fn listening(namespace: &Namespace) -> io::Result<Vec<Self>> {
        Self::in_states(namespace, &[LISTEN])
    }

    /// Every socket that listens or can still carry data.
    pub(super) fn all(namespace: &Namespace) -> io::Result<Vec<Self>> {
        let states = [
            ESTABLISHED,
            SYN_SENT,
            FIN_WAIT1,
            FIN_WAIT2,
            CLOSE_WAIT,
            LISTEN,
        ];
        Self::in_states(namespace, &states)
    }

    fn in_states(namespace: &Namespace, states: &[u8]) -> io::Result<Vec<Self>> {
        // A `struct inet_diag_req`. A dump walks a table that has all namespaces' sockets, and this
        // older form of it covers both families in one walk.
        let states: u32 = states.iter().map(|state| 1 << state).sum();
        let body = [&[0; 52][..], &states.to_ne_bytes(), &[0; 4]].concat();
        query(namespace, TCPDIAG_GETSOCK, &body)
    }

    fn parse(message: &[u8]) -> Option<Self> {
        let [family, state, timer] = field(message, 0)?;
        let end = |port, address| {
            let address = netlink::address(family, message.get(address..)?)?.to_canonical();
            Some(SocketAddr::new(
                address,
                u16::from_be_bytes(field(message, port)?),
            ))
        };
        let attribute = |kind| netlink::attribute(message.get(72..)?, kind);
        Some(Self {
            local: end(4, 8)?,
            remote: end(6, 24)?,
            is_listening: state == LISTEN,
            unread: u32::from_ne_bytes(field(message, 56)?),
            inode: u32::from_ne_bytes(field(message, 68)?),
            cgroup: (attribute(CGROUP_ID).and_then(|id| field(id, 0)))
                .map_or(0, u64::from_ne_bytes),
            is_dual_stack: attribute(V6_ONLY) == Some(&[0]),
            is_closed: timer == TIME_WAIT_TIMER,
        })
    }
}

/// What a client in Weir's own namespace has received and not read. It needs no privileges.
pub(crate) fn unread_at_home(client: SocketAddr, listener: SocketAddr) -> Option<u32> {
    let home = Namespace::own().ok()?;
    Some(TcpSocket::find(&home, client, listener).ok()??.unread)
}

fn query(namespace: &Namespace, kind: u16, body: &[u8]) -> io::Result<Vec<TcpSocket>> {
    let request = Request {
        protocol: libc::NETLINK_SOCK_DIAG,
        kind,
        is_dump: kind == TCPDIAG_GETSOCK,
        body,
    };
    let mut found = Vec::new();
    request.send(namespace, |message| {
        found.extend(TcpSocket::parse(message));
        ControlFlow::Continue(())
    })?;
    Ok(found)
}

const TCPDIAG_GETSOCK: u16 = 18;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TIME_WAIT_TIMER: u8 = 3;

const V6_ONLY: u16 = 11;
const CGROUP_ID: u16 = 21;

const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const FIN_WAIT1: u8 = 4;
const FIN_WAIT2: u8 = 5;
const CLOSE_WAIT: u8 = 8;
const LISTEN: u8 = 10;

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn unread_bytes_fall_as_the_client_reads() {
        let namespace = Namespace::own().unwrap();
        for dialled in ["127.0.0.1", "::ffff:127.0.0.1", "::1"] {
            let dialled: IpAddr = dialled.parse().unwrap();
            let listener = TcpListener::bind((dialled.to_canonical(), 0)).unwrap();
            let address = listener.local_addr().unwrap();
            let mut client = TcpStream::connect((dialled, address.port())).unwrap();
            let (mut server, source) = listener.accept().unwrap();

            server.write_all(&[0; 1000]).unwrap();
            client.read_exact(&mut [0; 300]).unwrap();
            let found = TcpSocket::find(&namespace, source, address).unwrap();
            assert_eq!(found.map(|socket| socket.unread), Some(700), "{dialled}");
            // The kernel answers this one with the listener.
            assert!(
                TcpSocket::find(&namespace, address, address)
                    .unwrap()
                    .is_none()
            );
        }
    }
}
