//! Types that Weir shares with its eBPF programs. They are internal, and any release may change them.
//! Each is `repr(C)` and has no padding, because the kernel hashes and copies their bytes.

#![doc(hidden)]
#![no_std]

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

/// An IPv6 address, or an IPv4 one in its mapped form, as four words in network byte order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Address(pub [u32; 4]);

impl Address {
    /// `127.0.0.1`.
    pub const LOOPBACK_V4: Self = Self::v4(0x7f00_0001_u32.to_be());
    /// `::1`.
    pub const LOOPBACK_V6: Self = Self([0, 0, 0, 1_u32.to_be()]);

    /// An IPv4 address, given in network byte order.
    pub const fn v4(word: u32) -> Self {
        Self([0, 0, 0xffff_u32.to_be(), word])
    }

    /// Whether it is an IPv4 address.
    pub const fn is_v4(&self) -> bool {
        let [a, b, c, _] = self.0;
        a == 0 && b == 0 && c == 0xffff_u32.to_be()
    }

    /// Whether connecting to it stays on loopback, as connecting to `0.0.0.0` or `::` does.
    pub const fn is_loopback(&self) -> bool {
        let [a, b, c, d] = self.0;
        let last = u32::from_be(d);
        if self.is_v4() {
            last >> 24 == 127 || last == 0
        } else {
            a == 0 && b == 0 && c == 0 && last <= 1
        }
    }

    /// Whether it is in `fe80::/10`, where an address means nothing without an interface.
    pub const fn is_scoped(&self) -> bool {
        u32::from_be(self.0[0]) >> 22 == 0xfe80 >> 6
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        Self([96, 64, 32, 0].map(|shift| ((address.to_bits() >> shift) as u32).to_be()))
    }
}

impl From<Address> for IpAddr {
    fn from(Address(words): Address) -> Self {
        let append = |bits: u128, word| bits << 32 | u128::from(u32::from_be(word));
        Ipv6Addr::from_bits(words.into_iter().fold(0, append)).to_canonical()
    }
}

/// An address and a port.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Endpoint {
    /// The address.
    pub address: Address,
    /// The port, in host byte order.
    pub port: u32,
}

impl Endpoint {
    /// `127.87.69.73:82`, which spells "WEIR". A workload connects to it to ask whether it is covered.
    pub const WAIT: Self = Self {
        address: Address::v4(u32::from_ne_bytes([127, 87, 69, 73])),
        port: 82,
    };

    /// Whether it is [`WAIT`](Self::WAIT).
    #[inline(always)]
    pub const fn is_wait(&self) -> bool {
        self.port == Self::WAIT.port
            && self.address.is_v4()
            && self.address.0[3] == Self::WAIT.address.0[3]
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self {
            address: address.ip().into(),
            port: address.port().into(),
        }
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(endpoint.address.into(), endpoint.port as u16)
    }
}

/// One workload in one network namespace.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// The namespace's cookie.
    pub namespace: u64,
    /// The workload's slot, which is never 0.
    pub workload: u64,
}

/// Where the proxy listens for a [`Site`]: on `127.0.0.1` and on `::1`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Listener {
    /// The cookie of the netlink socket on which the proxy hears that the site's routes have changed.
    pub subscription: u64,
    /// Names the site in the keys of other maps. It is never used twice.
    pub id: u32,
    /// The port on `127.0.0.1`.
    pub port_v4: u16,
    /// The port on `::1`, or 0 if there is none.
    pub port_v6: u16,
}

/// A redirected connection, as the proxy sees it on accepting.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// The [`Listener::id`].
    pub listener: u32,
    /// The client's own address.
    pub source: Endpoint,
}

/// What the proxy cannot learn about a [`Flow`] from its socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// The address that the client asked for.
    pub destination: Endpoint,
    /// Who asked.
    pub caller: Caller,
    /// The socket's `SO_MARK`, which routing rules and firewalls go by.
    pub mark: u32,
}

/// The thread that called `connect`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    /// Its process, as the initial pid namespace numbers it.
    pub pid: u32,
    /// Its name, padded with zeros.
    pub name: [u8; 16],
    /// The id of its own cgroup, as bytes in the machine's order, which need no padding.
    pub cgroup: [u8; 8],
}

/// A workload's part of the map of flows, and its count of what it did outside that.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// Flows that the kernel has filed and the proxy has not taken. Both change it atomically.
    pub pending: u32,
    /// How many it may have.
    pub limit: u32,
    /// Connections that could not be redirected. A [`Notice`] tells of only some of them.
    pub missed: u64,
}

/// The data of a key in a longest-prefix map.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    /// Whose prefix it is: a [`Listener::id`] for a route, and a port or 0 for an exclusion.
    pub scope: u32,
    /// 1 for IPv4, so that `::/0` does not cover it.
    pub is_v4: u32,
    /// The network.
    pub address: Address,
}

impl Prefix {
    /// The length of a key that matches on its scope alone.
    pub const SCOPE_BITS: u32 = 32;
    /// The length of a key that matches one address.
    pub const BITS: u32 = 192;

    /// The data for `address` in `scope`.
    pub const fn new(scope: u32, address: Address) -> Self {
        Self {
            scope,
            is_v4: address.is_v4() as u32,
            address,
        }
    }
}

/// An inbound port of one namespace, in one family.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Door {
    namespace: u64,
    port: u32,
    is_v4: u32,
}

impl Door {
    /// `namespace` is a cookie, and `port` is in host byte order.
    pub const fn new(namespace: u64, port: u32, is_v4: bool) -> Self {
        Self {
            namespace,
            port,
            is_v4: is_v4 as u32,
        }
    }
}

/// The addresses at which something listens behind a [`Door`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Bound {
    /// More than fit stands for every address.
    count: u32,
    addresses: [Address; 8],
}

impl Bound {
    /// Every address.
    pub const EVERYWHERE: Self = Self {
        count: u32::MAX,
        addresses: [Address([0; 4]); _],
    };

    /// Adds an address.
    pub fn add(&mut self, address: Address) {
        if self.covers(address) {
            return;
        }
        if let Some(free) = self.addresses.get_mut(self.count as usize) {
            *free = address;
        }
        self.count += 1;
    }

    /// Whether a connection to `address`, which is never `::`, finds a listener.
    #[inline(always)]
    pub fn covers(&self, Address([a, b, c, d]): Address) -> bool {
        // Word by word, because the kernel has no `memcmp`.
        let is_it = |&Address([e, f, g, h]): &Address| (a ^ e) | (b ^ f) | (c ^ g) | (d ^ h) == 0;
        self.count as usize > self.addresses.len() || self.addresses.iter().any(is_it)
    }
}

/// A connection of the proxy's to an inbound port.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Dial {
    /// The namespace's cookie.
    pub namespace: u64,
    /// The proxy's end.
    pub source: Endpoint,
    /// The app's end.
    pub destination: Endpoint,
}

/// Something that the kernel tells the proxy, at most once a second for each site and kind.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Notice {
    /// The workload's slot.
    pub workload: u32,
    /// One of the constants of this type.
    pub kind: u32,
    /// The call that caused it.
    pub origin: Origin,
}

impl Notice {
    /// A socket was made in a namespace that has no listener. Nothing is missed yet.
    pub const NEW_NAMESPACE: u32 = 0;
    /// A connection was not redirected, because its namespace has no listener.
    pub const NO_LISTENER: u32 = 1;
    /// A connection was not redirected, because it is tied to an interface and cannot cross loopback.
    pub const TIED_TO_INTERFACE: u32 = 2;
    /// A connection was refused, because the workload's [`Share`] is used up.
    pub const OVER_SHARE: u32 = 3;
    /// A [`Bound`] was removed, because a socket began to listen there. It names no workload, and
    /// comes once for each removal.
    pub const LISTENING: u32 = 4;
}

/// Who loaded the programs, for another Weir that finds them attached. That may be of another
/// version, so this layout never changes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    /// Its pid.
    pub pid: u32,
    /// The id of a map that exists for as long as it redirects.
    pub pulse: u32,
    /// Its state directory, padded with zeros.
    pub state_directory: [u8; 4096],
}

/// How many slots there are for workloads.
pub const MAX_WORKLOADS: usize = 4096;

/// How many flows may wait to be accepted, over all workloads. An unused one costs 16 bytes.
pub const MAX_FLOWS: usize = 1 << 18;

#[cfg(feature = "aya")]
#[expect(
    unsafe_code,
    reason = "aya copies only types that vouch for their bytes"
)]
mod plain {
    macro_rules! plain {
        ($($type:ident),+) => {$(
            // SAFETY: it is made of integers, and the sizes asserted below leave no padding.
            unsafe impl aya::Pod for super::$type {}
        )+};
    }
    plain!(Site, Listener, Flow, Origin, Prefix, Notice, Owner);
    plain!(Door, Bound, Dial);
}

const _: () = {
    assert!(size_of::<Endpoint>() == 16 + 4);
    assert!(size_of::<Site>() == 8 + 8);
    assert!(size_of::<Listener>() == 8 + 4 + 2 + 2);
    assert!(size_of::<Flow>() == 4 + 20);
    assert!(size_of::<Origin>() == 20 + 4 + 16 + 8 + 4);
    assert!(size_of::<Share>() == 4 + 4 + 8);
    assert!(size_of::<Prefix>() * 8 == Prefix::BITS as usize);
    assert!(size_of::<Door>() == 8 + 4 + 4);
    assert!(size_of::<Bound>() == 4 + 8 * 16);
    assert!(size_of::<Dial>() == 8 + 20 + 20);
    assert!(size_of::<Notice>() == 4 + 4 + 52);
    assert!(size_of::<Owner>() == 4 + 4 + 4096);
};
