//! Just enough netlink to ask the kernel about a namespace's routes and sockets.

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
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let flags = libc::NLM_F_REQUEST | if self.is_dump { libc::NLM_F_DUMP } else { 0 };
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

/// The size of `struct nlmsghdr`.
const HEADER: usize = 16;
/// The kernel's limit for one datagram of a dump.
const LARGEST_DATAGRAM: usize = 32 << 10;
