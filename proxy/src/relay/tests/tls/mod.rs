//! Interception, between rustls's own client and server.

mod endings;
mod forward;
mod handshakes;
mod peers;

pub(super) use self::peers::Scene;
