//! The example under `proxy/examples/`: a Weir with a plugin written against the public API.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Command;

use serde_json::{Value, json};
use socket2::{Domain, Type};
use weir_tests::{Network, Scene, Weir};

#[test]
fn enforcing_keeps_a_denied_call_from_the_server() {
    let scene = Scene::create();
    let weir = start(&scene, "enforce");
    assert_answered(&scene, &tool_call("list_repos"));
    assert_eq!(weir.event("response")["verdicts"], Value::Null);

    for body in [
        tool_call("delete_repo"),
        json!([tool_call("list_repos"), tool_call("delete_repo")]),
    ] {
        let (mut client, server) = send(&scene, &body);
        let mut status = [0; 12];
        client.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(io::read_to_string(server).unwrap_or_default(), "");
        let answer = io::read_to_string(client).unwrap();
        assert!(answer.contains(r#""id":1,"error":"#) && answer.contains("rule delete_repo"));
    }
    for response in &weir.events("response", 3)[1..] {
        assert_eq!(
            (&response["end"], &response["verdicts"]),
            (&json!("denied"), &verdicts(false))
        );
    }
}

#[test]
fn observing_records_the_denial_and_lets_the_call_through() {
    let scene = Scene::create();
    let weir = start(&scene, "observe");
    assert_answered(&scene, &tool_call("delete_repo"));
    let response = weir.event("response");
    assert_eq!(
        (&response["end"], &response["verdicts"]),
        (&json!("complete"), &verdicts(true))
    );
}

#[test]
fn a_connection_that_cannot_be_redirected_is_refused_only_while_enforcing() {
    for (mode, error, says) in [
        ("enforce", Some(nix::libc::EPERM), "was refused"),
        ("observe", None, "unseen"),
    ] {
        let scene = Scene::create();
        // Weir then has no listener for IPv6, as when its map of listeners is full.
        scene.network.client.ip("address delete ::1/128 dev lo");
        let weir = start(&scene, mode);
        for (domain, server, device) in [
            (Domain::IPV4, Network::SERVER_V4, Some(&b"eth0"[..])),
            (Domain::IPV6, Network::SERVER_V6, None),
        ] {
            let listener = scene.listen(server);
            let client = scene.agent.socket(domain, Type::STREAM);
            client.bind_device(device).unwrap();
            let connected = client.connect(&listener.local_addr().unwrap().into());
            assert_eq!(connected.err().and_then(|it| it.raw_os_error()), error);
        }
        for event in weir.events("uncovered", 2) {
            assert!(event["reason"].as_str().unwrap().contains(says), "{event}");
        }
        assert_answered(&scene, &tool_call("list_repos"));
    }
}

#[test]
fn a_mistake_in_the_plugins_config_has_its_line() {
    let scene = Scene::create();
    let config = scene.file("weir.yaml", &config("enforce").replace("tools:", "tool:"));
    let output = example(&scene).args(["check", &config]).output().unwrap();
    let expected = format!(
        "error: {config}, line 6: plugin `deny-tool`: unknown key `tool`\n  help: did you mean `tools`?\n"
    );
    assert_eq!(
        (
            output.status.code(),
            String::from_utf8(output.stderr).unwrap()
        ),
        (Some(2), expected)
    );
}

fn start(scene: &Scene, mode: &str) -> Weir {
    let config = scene.file("weir.yaml", &config(mode));
    let flags = [
        "--log-format=json",
        "--config",
        &config,
        "--cgroup",
        scene.cgroup.as_str(),
    ];
    let weir = Weir::spawn(example(scene).arg("run").args(flags));
    weir.event("ready");
    weir
}

fn example(scene: &Scene) -> Command {
    scene
        .host
        .command(Weir::binary().with_file_name("examples/deny_tool"))
}

fn config(mode: &str) -> String {
    format!(
        "plugins:\n- mcp\n- name: deny-tool\n  mode: {mode}\n  config:\n    tools: [delete_repo]\n"
    )
}

fn assert_answered(scene: &Scene, body: &Value) {
    let (client, mut server) = send(scene, body);
    let mut arrived = vec![0; request(body).len()];
    server.read_exact(&mut arrived).unwrap();
    assert_eq!(arrived, request(body).as_bytes());

    let result = r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#;
    let reply = message("HTTP/1.1 200 OK", result);
    server.write_all(reply.as_bytes()).unwrap();
    drop(server);
    assert_eq!(io::read_to_string(client).unwrap(), reply);
}

/// Returns the agent's end and the server's.
fn send(scene: &Scene, body: &Value) -> (TcpStream, TcpStream) {
    let (mut client, server) = scene.connect(&scene.listen(Network::SERVER_V4));
    client.write_all(request(body).as_bytes()).unwrap();
    (client, server)
}

fn request(body: &Value) -> String {
    message("POST /mcp HTTP/1.1\r\nhost: tools", &body.to_string())
}

fn message(start: &str, body: &str) -> String {
    let length = body.len();
    format!("{start}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}")
}

fn tool_call(name: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}})
}

fn verdicts(shadow: bool) -> Value {
    let reason = "this tool is not allowed";
    json!([{"plugin": "deny-tool", "action": "deny", "rule": "delete_repo", "reason": reason, "shadow": shadow}])
}
