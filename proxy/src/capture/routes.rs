//! What a namespace can reach. A `connect` hook cannot look a route up, so the proxy keeps it a copy.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::libc;
use nix::sys::socket::{NetlinkAddr, bind};
use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::namespace::Namespace;
use super::netlink::{self, Request};
use super::{readiness, syscall};

/// The routes of all a namespace's tables.
///
/// Rules, and routes that reject, are left out. So this may promise too much, and the proxy's own dial
/// then fails, but it never refuses what would have worked.
#[derive(Debug, Default)]
pub(super) struct Routes {
    pub(super) networks: BTreeSet<(IpAddr, u8)>,
    pub(super) has_loopback_v4: bool,
    pub(super) has_loopback_v6: bool,
}

impl Routes {
    pub(super) fn read(namespace: &Namespace) -> io::Result<Self> {
        let mut routes = Self::default();
        let request = Request {
            protocol: libc::NETLINK_ROUTE,
            kind: libc::RTM_GETROUTE,
            is_dump: true,
            body: &[0; RTMSG],
        };
        request.send(namespace, |message| {
            routes.add(message);
            if routes.networks.len() <= MAX_ROUTES {
                return ControlFlow::Continue(());
            }
            routes = Self::everything();
            ControlFlow::Break(())
        })?;

        // A default route makes the rest of its family redundant.
        for default in DEFAULTS {
            if routes.networks.contains(&default) {
                let is_other = |address: &IpAddr| address.is_ipv4() != default.0.is_ipv4();
                routes
                    .networks
                    .retain(|route| *route == default || is_other(&route.0));
            }
        }
        Ok(routes)
    }

    fn everything() -> Self {
        Self {
            networks: DEFAULTS.into(),
            has_loopback_v4: true,
            has_loopback_v6: true,
        }
    }

    fn add(&mut self, message: &[u8]) -> Option<()> {
        let (&[family, length, _, _, _, _, _, kind, ..], attributes) =
            message.split_first_chunk::<RTMSG>()?;
        let destination = netlink::attribute(attributes, libc::RTA_DST).unwrap_or(&[0; 16]);
        let address = netlink::address(family, destination)?;
        if kind == libc::RTN_LOCAL {
            self.has_loopback_v4 |= address == Ipv4Addr::LOCALHOST;
            self.has_loopback_v6 |= address == Ipv6Addr::LOCALHOST;
        }
        if let libc::RTN_UNICAST | libc::RTN_LOCAL = kind {
            self.networks.insert((address, length));
        }
        Some(())
    }
}

/// Says when a namespace's routes may have changed.
pub(super) struct Changes(AsyncFd<Socket>);

impl Changes {
    /// `filter` tells the `connect` hook of a change, before the proxy has even heard of it.
    pub(super) fn subscribe(namespace: &Namespace, filter: BorrowedFd<'_>) -> io::Result<Self> {
        // IPv4 routes vanish with their link or address, and no message names them.
        let groups = libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE
            | libc::RTMGRP_LINK
            | libc::RTMGRP_IPV4_IFADDR;
        let socket = netlink::open(namespace, libc::NETLINK_ROUTE)?;
        syscall::attach_filter(socket.as_fd(), filter)?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups as u32))?;
        Ok(Self(readiness::register(socket, Interest::READABLE)?))
    }

    /// The number by which the filter knows this subscription.
    pub(super) fn cookie(&self) -> io::Result<u64> {
        self.0.get_ref().cookie()
    }

    /// Fails only when the runtime shuts down.
    pub(super) async fn next(&self) -> io::Result<()> {
        let mut ready = self.0.readable().await?;
        // What the messages say does not matter, nor that some were lost.
        for _ in 0..MAX_ROUTES {
            if ready
                .try_io(|socket| socket.get_ref().read(&mut [0]))
                .is_err()
            {
                break;
            }
        }
        Ok(())
    }
}

const DEFAULTS: [(IpAddr, u8); 2] = [
    (IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
    (IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0),
];

/// A namespace with more is a router's, and is taken to reach everything.
const MAX_ROUTES: usize = 512;

/// The size of `struct rtmsg`.
const RTMSG: usize = 12;
