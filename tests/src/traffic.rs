//! Small checks on a connection.

use std::io::{Read, Write};
use std::net::TcpStream;

/// Asserts that bytes pass from `client` to `server` and back.
#[track_caller]
pub fn assert_connected(mut client: &TcpStream, mut server: &TcpStream) {
    let mut received = [0; 5];
    client.write_all(b"\0ping").expect("the client writes");
    server.read_exact(&mut received).expect("the server reads");
    assert_eq!(&received, b"\0ping");
    server.write_all(b"\0pong").expect("the server writes");
    client.read_exact(&mut received).expect("the client reads");
    assert_eq!(&received, b"\0pong");
}

/// Whether the connection that `server` accepted is another than the one that `client` made.
pub fn is_proxied(client: &TcpStream, server: &TcpStream) -> bool {
    let source = client.local_addr().expect("the client is connected");
    let seen = server.peer_addr().expect("the server is connected");
    (source.ip().to_canonical(), source.port()) != (seen.ip().to_canonical(), seen.port())
}
