//! What a way in hands to the relay: a connection, and the means to carry it on.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::pin::Pin;
use std::sync::Arc;

use crate::session::Peers;

/// A client's connection, accepted but not yet read.
pub(crate) struct Accepted {
    /// Non-blocking, and not yet registered with a runtime, so that any thread can serve it.
    pub(crate) client: TcpStream,
    pub(crate) peers: Peers,
    pub(crate) network: Arc<dyn Network>,
}

/// The network that a client lives in.
pub(crate) trait Network: Send + Sync {
    /// Where the connection is to go.
    fn route(&self) -> Route<'_> {
        Route::Destination
    }

    /// Makes a non-blocking TCP socket that reaches `destination` as the client would. It may have
    /// begun to connect there.
    fn socket(&self, destination: SocketAddr) -> io::Result<socket2::Socket>;

    /// How many bytes the client's own socket, bound to `client` and connected to `listener`, has
    /// received and the client has not read. `None` if that cannot be known.
    ///
    /// TCP reopens a window in steps of 64 KiB or more, so only this shows that a slow reader is
    /// still reading. It is asked a few times per stall period, and only while output is blocked.
    fn unread(&self, client: SocketAddr, listener: SocketAddr) -> Option<u32>;
}

/// How a connection's server is known.
pub(crate) enum Route<'a> {
    /// It is the address that the client connected to.
    Destination,
    /// It is the first of these to answer.
    Backend(&'a Found),
    /// The client names one in each request, as to a forward proxy.
    Asked(Arc<dyn Directory>),
}

/// A server's addresses, or why it has none.
pub(crate) type Found = Result<Vec<SocketAddr>, String>;

/// Finds the servers that a client names.
pub(crate) trait Directory: Send + Sync {
    /// The addresses to try, in order. The error is `PermissionDenied` if the client may not go there.
    fn find<'a>(&'a self, host: &'a str, port: u16) -> Finding<'a>;
}

pub(crate) type Finding<'a> = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + 'a>>;

/// The one spelling of what dialling `address` reaches: the kernel takes a mapped address for IPv4,
/// and an unspecified one for loopback.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    });
    address
}

/// How much output the kernel holds for a client that does not read. Its default is megabytes.
pub(crate) const UNSENT: u32 = 32 << 10;

/// A server that Weir itself calls.
pub(crate) trait Post: Send + Sync + 'static {
    /// The error says what failed, and has nothing of the request, the key or the reply's body.
    fn post(&self, json: String) -> impl Future<Output = io::Result<Reply>> + Send;
}

/// That server's answer.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    /// `None` if it is too large to keep.
    pub(crate) body: Option<Vec<u8>>,
}
