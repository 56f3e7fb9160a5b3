//! `weir top`, on a real terminal.

mod pty;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pty::Pty;
use serde_json::json;
use tempfile::TempDir;
use weir_tests::{Network, Scene, Weir, wait_until};

#[test]
fn it_shows_what_came_before_and_what_is_in_flight_and_outlasts_a_weir() {
    let scene = Scene::create();
    let socket = scene.directory.path().join("admin.sock");
    let flag = format!("--admin={}", socket.display());
    let mut weir = scene.weir(&[&flag]);
    Call::begin(&scene, "earlier").end();
    weir.event("connection");
    let slow = Call::begin(&scene, "slow");

    let mut top = Pty::run(r#""$0" top "$1"; echo "status $?""#, &[flag.as_ref()]);
    top.shows(&["slow", "▶ in flight"]);
    slow.end();
    top.shows(&["slow", "✓ ok"]);
    // Open, calls and errors: the store and the feed's replay both had the earlier call.
    top.shows(&["▸ ana", " 0      2       0 "]);
    // Parsed, tunnelled and refused.
    let screen = top.shows(&["weir-test-", " 2          0        0 "]);
    assert_eq!(screen.matches("earlier").count(), 1, "{screen}");
    top.press("\r\r");
    top.shows(&["mcp.tool", "slow"]);

    assert!(weir.stop().success());
    top.shows(&["Weir has stopped"]);
    let _weir = scene.weir(&[&flag]);
    Call::begin(&scene, "later").end();
    top.shows(&["● live", "2 sessions"]);
    top.press("q");
    top.shows(&["status 0"]);
}

#[test]
fn it_goes_on_with_a_weir_that_takes_over() {
    let scene = Scene::create();
    let flag = format!("--state-dir={}/state", scene.directory.path().display());
    let _old = scene.weir(&[&flag]);
    let _slow = Call::begin(&scene, "slow");
    let top = Pty::run(r#""$0" top "$1""#, &[flag.as_ref()]);
    top.shows(&["slow", "▶ in flight"]);

    let _new = scene.weir(&[&flag]);
    Call::begin(&scene, "later").end();
    top.shows(&["● live", "2 sessions"]);
    // The end of the old Weir's call will be only in its log.
    let screen = top.shows(&["missed some events"]);
    assert!(!screen.contains("▶ in flight"), "{screen}");
}

#[test]
fn the_terminal_is_given_back_however_it_ends() {
    for (keys, status) in [("q", "status 0"), ("\x03", "status 0"), ("", "status 143")] {
        let directory = TempDir::new().unwrap();
        let (mut top, pid) = open_log(directory.path(), "");
        match keys {
            "" => kill(pid, Signal::SIGTERM).unwrap(),
            _ => top.press(keys),
        }
        top.shows(&[status, "modes restored"]);
        assert!(top.output().contains("\x1b[?1049l\x1b[?25h"));
        assert!(top.output().contains("\x1b[38;5;"), "it had no colour");
    }
}

#[test]
fn it_follows_a_resize_honours_no_color_and_ends_with_its_terminal() {
    let directory = TempDir::new().unwrap();
    // The shell outlives the hang-up, so no SIGHUP is sent on.
    let (top, pid) = open_log(directory.path(), "export NO_COLOR=1; trap : HUP;");
    let terminal = format!("/proc/{pid}/fd/1");
    weir_tests::succeed(Command::new("stty").args(["-F", &terminal, "rows", "40", "cols", "150"]));
    top.shows(&["mcp.tool", "saved"]);
    assert!(!top.output().contains("38;5;"));
    drop(top);
    wait_until("it exits", || fs::read_link(&terminal).is_err());
}

#[test]
fn what_prevents_it_is_said_with_the_fix() {
    let piped = Command::new(Weir::binary()).arg("top").output().unwrap();
    let said = String::from_utf8_lossy(&piped.stderr);
    assert!(
        said.contains("not a terminal") && said.contains("weir watch"),
        "{said}"
    );
    assert_eq!((piped.status.code(), piped.stdout.len()), (Some(2), 0));

    let empty = TempDir::new().unwrap();
    Pty::run(r#""$0" top --state-dir "$1""#, &[empty.path().as_ref()])
        .shows(&["help:", "weir run"]);
    // This is found out only once the screen has been taken.
    let script = r#"echo notes | "$0" top --file -; echo "status $?""#;
    let screen = Pty::run(script, &[]).shows(&["status 1"]);
    assert!(screen.contains("has no events"), "{screen}");
}

/// Runs it on a log with a torn end, in a shell that then says how it left the terminal.
fn open_log(directory: &Path, prelude: &str) -> (Pty, Pid) {
    let event = json!({
        "v": 1, "run": "a", "type": "response", "workload": {"id": "7", "name": "shop"},
        "exchange": 1, "session": "ana", "protocol": "mcp", "mcp": {"tool": "saved"},
    });
    fs::write(directory.join("log"), format!("{event}\n{{\"v\":1,\"ru")).unwrap();
    let script = r#"before=$(stty -g)
        sh -c 'echo $$ > "$1/pid"; exec "$0" top --file "$1/log"' "$0" "$1"
        echo "status $?" $([ "$(stty -g)" = "$before" ] && echo modes restored)"#;
    let top = Pty::run(&format!("{prelude}{script}"), &[directory.as_ref()]);
    top.shows(&["end of log", "1 session"]);
    top.shows(&["skipped a torn event"]);
    let pid = fs::read_to_string(directory.join("pid")).unwrap();
    (top, Pid::from_raw(pid.trim().parse().unwrap()))
}

/// A tool call that has reached its server.
struct Call {
    client: TcpStream,
    server: TcpStream,
}

impl Call {
    fn begin(scene: &Scene, tool: &str) -> Self {
        let (mut client, mut server) = scene.connect(&scene.listen(Network::SERVER_V4));
        let call =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}});
        let head = "POST /mcp HTTP/1.1\r\nhost: tools\r\nx-session-id: ana";
        client
            .write_all(message(head, &call.to_string()).as_bytes())
            .unwrap();
        let mut received = Vec::new();
        while !received.ends_with(call.to_string().as_bytes()) {
            let mut byte = [0];
            server.read_exact(&mut byte).unwrap();
            received.extend(byte);
        }
        Self { client, server }
    }

    fn end(mut self) {
        let result = r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#;
        let response = message("HTTP/1.1 200 OK\r\nconnection: close", result);
        self.server.write_all(response.as_bytes()).unwrap();
        drop(self.server);
        self.client.read_to_end(&mut Vec::new()).unwrap();
    }
}

fn message(head: &str, body: &str) -> String {
    let length = body.len();
    format!("{head}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}")
}
