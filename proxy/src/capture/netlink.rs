//! Just enough netlink to ask the kernel about a namespace's routes and sockets, and to set up the
//! loopback of a scratch one.

use std::io::{self, Read};
use std::net::IpAddr;
use std::ops::ControlFlow;

use nix::libc;
use socket2::{Domain, Socket, Type};

use super::namespace::Namespace;

/// A question for the kernel.
pub(super) struct Request<'a> {
    pub(super) protocol: libc::c_int,
    pub(super) kind: u16,
    /// Whether it asks for everything that matches, rather than for one thing.
    pub(super) is_dump: bool,
    pub(super) body: &'a [u8],
}

impl Request<'_> {
    /// Passes the body of each reply to `visit`. The kernel answers within the call, so this never waits.
    pub(super) fn send(
        &self,
        namespace: &Namespace,
        visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let flags = if self.is_dump { libc::NLM_F_DUMP } else { 0 };
        self.send_with(flags, namespace, visit)
    }

    fn send_with(
        &self,
        flags: libc::c_int,
        namespace: &Namespace,
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let flags = libc::NLM_F_REQUEST | flags;
        let mut request = Vec::new();
        request.extend(((HEADER + self.body.len()) as u32).to_ne_bytes());
        request.extend(self.kind.to_ne_bytes());
        request.extend((flags as u16).to_ne_bytes());
        request.resize(HEADER, 0);
        request.extend(self.body);
        let mut socket = open(namespace, self.protocol)?;
        socket.send(&request)?;

        let mut buffer = vec![0; LARGEST_DATAGRAM];
        loop {
            let length = socket.read(&mut buffer)?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let (kind, body) = next_message(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
                if let libc::NLMSG_DONE | libc::NLMSG_ERROR = kind.into() {
                    return match field(body, 0).map(i32::from_ne_bytes) {
                        Some(errno @ ..0) => Err(io::Error::from_raw_os_error(-errno)),
                        _ => Ok(()),
                    };
                }
                if visit(body).is_break() || !self.is_dump {
                    return Ok(());
                }
            }
        }
    }
}

/// Does what `ip link set lo up` does.
pub(super) fn raise_loopback(namespace: &Namespace) -> io::Result<()> {
    // A `struct ifinfomsg`: family and type, index, flags, and which flags change.
    let up = libc::IFF_UP.cast_unsigned();
    let body = [0, LOOPBACK, up, up].map(u32::to_ne_bytes).concat();
    change(namespace, libc::RTM_SETLINK, &body)
}

/// Does what `ip address add ADDRESS dev lo` does.
pub(super) fn add_to_loopback(namespace: &Namespace, address: IpAddr) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    // A `struct ifaddrmsg`: family, prefix length, flags, scope and index. Then one attribute.
    let mut body = vec![
        family as u8,
        8 * octets.len() as u8,
        libc::IFA_F_NODAD as u8,
        0,
    ];
    body.extend(LOOPBACK.to_ne_bytes());
    body.extend((4 + octets.len() as u16).to_ne_bytes());
    body.extend(libc::IFA_LOCAL.to_ne_bytes());
    body.extend(octets);
    change(namespace, libc::RTM_NEWADDR, &body)
}

fn change(namespace: &Namespace, kind: u16, body: &[u8]) -> io::Result<()> {
    let request = Request {
        protocol: libc::NETLINK_ROUTE,
        kind,
        is_dump: false,
        body,
    };
    let flags = libc::NLM_F_ACK | libc::NLM_F_CREATE;
    request.send_with(flags, namespace, |_| ControlFlow::Continue(()))
}

pub(super) fn open(namespace: &Namespace, protocol: libc::c_int) -> io::Result<Socket> {
    namespace.socket(
        Domain::from(libc::AF_NETLINK),
        Type::RAW,
        Some(protocol.into()),
    )
}

/// The value of the first attribute of type `wanted`.
pub(super) fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(field(attributes, 0)?));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes(field(attributes, 2)?) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

/// The address of `family` that `bytes` start with.
pub(super) fn address(family: u8, bytes: &[u8]) -> Option<IpAddr> {
    match family.into() {
        libc::AF_INET => field::<4>(bytes, 0).map(IpAddr::from),
        libc::AF_INET6 => field::<16>(bytes, 0).map(IpAddr::from),
        _ => None,
    }
}

pub(super) fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn next_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
    let message = (
        u16::from_ne_bytes(field(rest, 4)?),
        rest.get(HEADER..length)?,
    );
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some(message)
}

/// The loopback device's index, in every namespace.
const LOOPBACK: u32 = 1;
/// The size of `struct nlmsghdr`.
const HEADER: usize = 16;
/// The kernel's limit for one datagram of a dump.
const LARGEST_DATAGRAM: usize = 32 << 10;
