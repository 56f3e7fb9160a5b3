//! One node's Weir taking over from another, as in a rolling update.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::node::{Node, count, pod, said};

#[test]
fn the_old_weir_stays_idle_and_healthy_until_it_is_signalled() {
    let node = Node::create();
    let first = node.start("first");
    node.api.apply(&pod("first"));
    let state = format!("--state-dir={}/state", node.files.path().display());
    let mut old = node.weir(&[&state, "--metrics=127.0.0.1:9464"]);
    let new = node.weir(&[&state]);
    said(&old, "detached", "first", "has taken over");
    assert!(first.is_captured());
    assert_eq!(count(&new, "uncovered", "first", ""), 0);
    new.event("connection");

    old.diagnostic("idle until a signal comes");
    let probe = |path| {
        let connect = || TcpStream::connect("127.0.0.1:9464");
        let (mut stream, mut answer) = (node.host.run(connect).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer[9..12].to_owned()
    };
    assert_eq!(["/healthz", "/readyz"].map(probe), ["200", "503"]);

    let second = node.start("second");
    node.api.apply(&pod("second"));
    said(&new, "attached", "second", "");
    assert!(old.stop().success());
    assert_eq!(count(&old, "attached", "second", ""), 0);
    assert!(first.is_captured() && second.is_captured());
    assert_eq!(new.get("/v1/workloads").0, 200);
}
