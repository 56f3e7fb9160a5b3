//! Interception, between rustls's own client and server.

mod endings;
mod forward;
mod gate;
mod handshakes;
mod peers;

pub(super) use self::peers::Scene;
