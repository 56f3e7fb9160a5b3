//! The admin socket, what it lists, and `weir attach` and `weir detach`.

mod attach;
mod lists;
mod socket;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;
use weir_tests::{Agent, Network, Scene, Weir};

/// A Weir with no target.
fn waiting(scene: &Scene) -> Weir {
    let socket = scene.directory.path().join("weir.sock");
    Weir::run(&scene.host, &["--admin", socket.to_str().unwrap()])
}

/// One exchange of `agent`'s, with further header lines, on a connection that then closes.
fn call(scene: &Scene, agent: &Agent, path: &str, headers: &str) {
    let listener = scene.listen(Network::SERVER_V4);
    let mut client = agent.connect(listener.local_addr().unwrap()).unwrap();
    write!(client, "GET {path} HTTP/1.1\r\nhost: a\r\n{headers}\r\n").unwrap();
    let mut server = listener.accept().unwrap().0;
    read_head(&server);
    (server.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")).unwrap();
    read_head(&client);
}

fn read_head(mut stream: &TcpStream) {
    let (mut received, mut byte) = (Vec::new(), [0]);
    while !received.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte).unwrap();
        received.extend(byte);
    }
}

/// Every item of the list `name`, page by page. `path` ends where a parameter can be added.
#[track_caller]
fn all(weir: &Weir, path: &str, name: &str) -> Vec<Value> {
    let (mut items, mut after) = (Vec::new(), String::new());
    loop {
        let (status, page) = weir.get(&format!("{path}{after}"));
        assert_eq!(status, 200, "{page}");
        let listed = page[name].as_array().unwrap();
        assert!(
            after.is_empty() || !listed.is_empty(),
            "a last page is empty"
        );
        items.extend_from_slice(listed);
        match page["next"].as_str() {
            Some(next) => after = format!("after={next}"),
            None => return items,
        }
    }
}

fn workloads(weir: &Weir) -> Vec<Value> {
    all(weir, "/v1/workloads?limit=1&", "workloads")
}

#[track_caller]
fn assert_fails(command: &mut Command, problem: &str, fix: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{said}");
    let (error, help) = said.split_once("\n  help: ").expect(&said);
    assert!(error.contains(problem) && help.contains(fix), "{said}");
}
