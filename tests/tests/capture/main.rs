//! Capture, on a real kernel: what is redirected, for how long, and what is said about the rest.

mod coverage;
mod errors;
mod exec;
mod inbound;
mod lifecycle;
mod pressure;
mod quic;
mod redirect;
mod routes;
mod targets;

use std::io::{self, Read};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;
use weir_tests::{Namespace, succeed};

fn says(event: &Value, text: &str) -> bool {
    event["reason"]
        .as_str()
        .is_some_and(|reason| reason.contains(text))
}

#[track_caller]
fn assert_reset(mut client: &TcpStream) {
    let read = client.read(&mut [0; 64]).map_err(|error| error.kind());
    assert_eq!(read, Err(io::ErrorKind::ConnectionReset));
}

/// Where something listens on `127.0.0.1` in `namespace`, which in these tests is only Weir.
fn listeners(namespace: &Namespace) -> Vec<SocketAddr> {
    let table = succeed(namespace.command("ss").args(["-Hltn4", "src", "127.0.0.1"]));
    let address = |line: &str| line.split_whitespace().nth(3).unwrap().parse().unwrap();
    table.lines().map(address).collect()
}
