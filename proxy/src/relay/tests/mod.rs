//! The relay between real sockets, on a clock that only the test moves.

mod bounds;
mod codings;
mod differential;
mod differential_http2;
mod enforced;
mod faithful;
mod forward;
mod gate;
mod guards;
mod http2;
mod load;
mod peer;
mod plugins;
mod reload;
mod rig;
mod streams;
mod tls;
mod tunnels;
mod warden;

pub(crate) use self::peer::{Peer, chunk, reframed};
pub(crate) use self::rig::{Rig, advance, settle};
pub(crate) use self::warden::Warden;

const GET: &str = "GET / HTTP/1.1\r\nHost: h\r\n\r\n";
const SSE: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const ESTABLISHED: &str = "HTTP/1.1 200 Connection established\r\n\r\n";
const LAST_CHUNK: &str = "0\r\n\r\n";

/// A POST that the rig's probe claims.
fn post(body: &str) -> String {
    let length = body.len();
    format!("POST /claimed HTTP/1.1\r\nHost: h\r\nContent-Length: {length}\r\n\r\n{body}")
}

fn json(body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}
