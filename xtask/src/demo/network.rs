//! Two network namespaces and a veth pair, made over netlink so that the demo needs no `ip`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::AsRawFd;

use anyhow::Result;
use nix::libc;
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

/// Makes a namespace for the server and returns a listener in it. Leaves this thread in another,
/// for the agent. They are linked to each other and to nothing else.
pub(super) fn enter() -> Result<TcpListener> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    let server_namespace = File::open("/proc/thread-self/ns/net")?;
    let server = Netlink::open()?;
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, SERVER.port()))?;

    unshare(CloneFlags::CLONE_NEWNET)?;
    let agent = Netlink::open()?;
    agent.add_veth(&server_namespace)?;
    for (side, address) in [(server, *SERVER.ip()), (agent, AGENT)] {
        side.add_address(VETH, address)?;
        side.bring_up(VETH)?;
        side.bring_up(LOOPBACK)?;
    }
    Ok(listener)
}

/// Configures the namespace that it was opened in. See rtnetlink(7).
struct Netlink(File);

impl Netlink {
    fn open() -> Result<Self> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        Ok(Self(
            socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?.into(),
        ))
    }

    fn add_veth(&self, other_side: &File) -> io::Result<()> {
        let namespace = attribute(libc::IFLA_NET_NS_FD, &other_side.as_raw_fd().to_ne_bytes());
        let peer = attribute(VETH_INFO_PEER, &[link(VETH, 0), namespace].concat());
        let kind = attribute(libc::IFLA_INFO_KIND, b"veth");
        let info = [kind, attribute(libc::IFLA_INFO_DATA, &peer)].concat();
        let request = [link(VETH, 0), attribute(libc::IFLA_LINKINFO, &info)];
        self.ask(libc::RTM_NEWLINK, &request.concat())
    }

    fn add_address(&self, interface: u32, address: Ipv4Addr) -> io::Result<()> {
        let head = [[libc::AF_INET as u8, PREFIX, 0, 0], interface.to_ne_bytes()].concat();
        let local = attribute(libc::IFA_LOCAL, &address.octets());
        self.ask(libc::RTM_NEWADDR, &[head, local].concat())
    }

    fn bring_up(&self, interface: u32) -> io::Result<()> {
        self.ask(libc::RTM_SETLINK, &link(interface, libc::IFF_UP as u32))
    }

    fn ask(&self, kind: u16, body: &[u8]) -> io::Result<()> {
        let length = ((HEADER + body.len()) as u32).to_ne_bytes();
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
        let message = [
            &length[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            body,
        ];
        (&self.0).write_all(&message.concat())?;

        // The acknowledgement begins with a negated errno. Its rest is discarded with the datagram.
        let mut reply = [0; HEADER + 4];
        (&self.0).read_exact(&mut reply)?;
        let [.., a, b, c, d] = reply;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }
}

/// An `ifinfomsg` that sets `flags`.
fn link(interface: u32, flags: u32) -> Vec<u8> {
    [0, interface, flags, flags].map(u32::to_ne_bytes).concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut attribute = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    attribute
}

pub(super) const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 80);
const AGENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const PREFIX: u8 = 24;
const LOOPBACK: u32 = 1;
/// Above the tunnel devices that some kernels put in every new namespace.
const VETH: u32 = 100;
const VETH_INFO_PEER: u16 = 1;
/// The size of an `nlmsghdr`.
const HEADER: usize = 16;
