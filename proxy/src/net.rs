//! What a way in hands to the relay: a connection, and the means to carry it on.

use std::io;
use std::net::{SocketAddr, TcpStream};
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
