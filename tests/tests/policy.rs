//! The `policy` plugin, between the real SDKs and their servers.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use weir_tests::{Container, Network, Python, Scene, Server, Weir, assert_connected, succeed};

#[test]
fn every_sdk_names_the_rule_and_goes_on_working() {
    let (scene, python) = (Scene::create(), Python::current());
    let _servers = servers(&scene);
    let (container, mut weir) = guarded(&scene, &python, RULES);

    let mut agent = container.command(python.interpreter());
    agent
        .arg(agents().join("guarded_agent.py"))
        .arg(format!("http://{SERVER}"));
    let output = succeed(&mut agent);
    let lines = output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let mut attempts: Vec<Value> = lines.collect();
    let arrived = attempts.pop().unwrap()["arrived"].to_string();
    assert!(
        arrived.contains("tools/call") && !arrived.contains("forbidden"),
        "{arrived}"
    );

    assert_eq!(attempts.len(), 52);
    let mut expected: Vec<_> = attempts.iter().filter_map(check).collect();
    assert!(weir.stop().success(), "{}", weir.diagnostics());
    let log = weir.log();
    let denials = log.iter().filter(|event| event["end"] == "denied");
    let mut logged: Vec<_> = denials
        .map(|event| event["verdicts"][0]["rule"].as_str().unwrap())
        .collect();
    expected.sort_unstable();
    logged.sort_unstable();
    // So no SDK has tried again, either.
    assert_eq!(logged, expected);
    let verdicts: Value = log.iter().map(|event| event["verdicts"].clone()).collect();
    assert!(!verdicts.to_string().contains("forbidden"), "{verdicts}");
}

/// Checks what an SDK gave for one call, and returns the rule that has denied it.
fn check(attempt: &Value) -> Option<&'static str> {
    let [way, what, got, error] =
        ["way", "what", "got", "error"].map(|key| attempt[key].as_str().unwrap_or_default());
    let is_model = !way.starts_with("mcp") && !way.starts_with("a2a");
    // The model sends the end of a tool call only once the agent has heard the text before it.
    let speaks = is_model && way.ends_with("sse") && what != "model";
    assert_eq!(got.contains("<heard>"), speaks, "{attempt}");
    let (rule, withheld) = match what {
        "next" => {
            let result = match way.split(' ').next() {
                Some("mcp") => "5",
                Some("a2a") => "TASK_STATE_COMPLETED",
                _ => "\"add\"",
            };
            assert!(error.is_empty() && got.contains(result), "{attempt}");
            return None;
        }
        "proposal" => ("no-delete", Some("delete_repo")),
        "answer" => ("no-failures", Some("TASK_STATE_FAILED")),
        "call" => ("no-delete", None),
        "arguments" => ("small-sums", None),
        "question" => ("no-questions", None),
        "send" => ("closed-context", None),
        "model" => ("one-model", None),
        _ => panic!("{attempt}"),
    };
    assert!(
        error.contains(&format!("denied by Weir (policy, rule {rule})")),
        "{attempt}"
    );
    assert!(
        withheld.map_or(got.is_empty(), |withheld| !got.contains(withheld)),
        "{attempt}"
    );
    Some(rule)
}

#[test]
fn the_legacy_sdks_do_too() {
    let (scene, python) = (Scene::create(), Python::legacy());
    let script = agents().join("legacy_servers.py");
    let _servers = python.serve(&scene.network.server, &script, SERVER, &[]);
    let rules = "[{name: no-way, deny: tool.name == 'slow' || a2a.method.startsWith('Send')}]";
    let (container, _weir) = guarded(&scene, &python, rules);

    let mut agent = container.command(python.interpreter());
    agent.arg(agents().join("legacy_agent.py"));
    agent.args(["--mcp", "--a2a"].map(|flag| format!("{flag}=http://{SERVER}")));
    let output = String::from_utf8(agent.output().unwrap().stdout).unwrap();
    assert_eq!(output.lines().count(), 28, "{output}");
    for line in output.lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        let [method, error] = ["method", "error"].map(|key| call[key].as_str().unwrap_or_default());
        if call["transport"] == "HTTP+JSON" && method.starts_with("message/") {
            // This client shows nothing of an error's body.
            assert!(error.contains("403"), "{call}");
        } else if call["tool"] == "slow" || method.starts_with("message/") {
            assert!(error.contains("rule no-way"), "{call}");
        } else {
            // With no message sent there is no task, as the server itself says.
            assert!(
                call["ok"] == true || error.to_lowercase().contains("not found"),
                "{call}"
            );
        }
    }
}

#[test]
fn what_is_observed_or_allowed_arrives_byte_for_byte() {
    let scene = Scene::create();
    let _servers = servers(&scene);
    for (mode, tool) in [("observe", "delete_repo"), ("enforce", "add")] {
        let requests = requests(tool);
        let exchange = || -> Vec<_> {
            requests
                .iter()
                .map(|request| send(&scene, request))
                .collect()
        };
        let direct = exchange();
        let mut weir = scene.weir_with_config(&config(mode, RULES));
        for (through, direct) in exchange().iter().zip(&direct) {
            match mode {
                "observe" => assert_eq!(through, direct),
                // Frames that were held leave in chunks of Weir's own.
                _ => assert_eq!(unchunked(through), unchunked(direct)),
            }
        }
        for response in weir.events("response", requests.len()) {
            let verdict = &response["verdicts"][0];
            let found = json!([
                response["http"]["status"],
                verdict["action"],
                verdict["rule"],
                verdict["shadow"]
            ]);
            let expected = match mode {
                "observe" => json!([200, "deny", "no-delete", true]),
                _ => json!([200, "allow", "sums", false]),
            };
            assert_eq!(found, expected, "{response}");
        }
        assert!(weir.stop().success());
    }
}

#[test]
fn a_denied_tunnel_carries_nothing() {
    let scene = Scene::create();
    let [open, closed] = [(); 2].map(|()| scene.listen(Network::SERVER_V4));
    let port = open.local_addr().unwrap().port();
    let rule =
        format!("[{{name: one-port, deny: protocol == 'tunnel' && destination.port != {port}}}]");
    let weir = scene.weir_with_config(&config("enforce", &rule));

    let mut client = scene.agent.connect(closed.local_addr().unwrap()).unwrap();
    client.write_all(b"\0secret").unwrap();
    let connection = weir.event("connection");
    assert_eq!(connection["outcome"], "refused", "{connection}");
    assert_eq!(connection["verdicts"][0]["rule"], "one-port");
    closed.set_nonblocking(true).unwrap();
    if let Ok((server, _)) = closed.accept() {
        assert_eq!(io::read_to_string(server).unwrap_or_default(), "");
    }

    let (client, server) = scene.connect(&open);
    assert_connected(&client, &server);
}

#[test]
fn open_tunnels_are_warned_of() {
    let scene = Scene::create();
    let warning = "the plugin `policy` has rules on tools but allows tunnels";
    let closed = RULES.replace(
        "tool.name == 'add'",
        "tool.name == 'add'}\n      - {name: shut, deny: protocol == 'tunnel'",
    );
    for (rules, warns) in [(RULES, true), (&closed, false)] {
        let file = scene.file("weir.yaml", &config("enforce", rules));
        let output = Weir::command(&scene.host)
            .args(["check", &file])
            .output()
            .unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success() && errors.contains(warning) == warns,
            "{errors}"
        );
    }
    scene
        .weir_with_config(&config("enforce", RULES))
        .diagnostic(warning);
}

/// An MCP call of `tool`, and requests that make each model propose it, streamed and not.
fn requests(tool: &str) -> Vec<String> {
    let post = |path: &str, headers: &str, body: Value| {
        let body = body.to_string();
        format!(
            "POST {path} HTTP/1.1\r\nHost: {SERVER}\r\nContent-Type: application/json\r\n{headers}\
             Accept: application/json, text/event-stream\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({"name": tool, "arguments": {"a": 2, "b": 3}, "_meta": meta});
    let mut requests = vec![post(
        "/mcp",
        &format!(
            "MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: {tool}\r\n"
        ),
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}),
    )];
    for (path, prompt) in [
        ("/v1/chat/completions", "messages"),
        ("/v1/responses", "input"),
        ("/v1/messages", "messages"),
    ] {
        for stream in [false, true] {
            let body = json!({
                "model": "kit-model", "stream": stream, "tools": [{"name": tool}],
                prompt: [{"role": "user", "content": "Hello"}],
            });
            requests.push(post(path, "anthropic-version: 2023-06-01\r\n", body));
        }
    }
    requests
}

/// The whole response, but for its date.
fn send(scene: &Scene, request: &str) -> String {
    let mut client = scene.agent.connect(SERVER).unwrap();
    client.write_all(request.as_bytes()).unwrap();
    let response = io::read_to_string(client).unwrap();
    let lines = response.split_inclusive("\r\n");
    lines.filter(|line| !line.starts_with("date: ")).collect()
}

fn unchunked(response: &str) -> String {
    let (head, mut rest) = response.split_once("\r\n\r\n").unwrap();
    let mut whole = head.to_owned();
    while head.contains("chunked") && rest != "0\r\n\r\n" {
        let (size, after) = rest.split_once("\r\n").unwrap();
        let (chunk, after) = after.split_at(usize::from_str_radix(size, 16).unwrap());
        whole.push_str(chunk);
        rest = after.strip_prefix("\r\n").unwrap();
    }
    whole + rest
}

/// A container that can run the agents, and a Weir that enforces `rules` on it.
fn guarded(scene: &Scene, python: &Python, rules: &str) -> (Container, Weir) {
    let [base, environment] = python.directories();
    let container = Container::start(&scene.network.client, &[&base, &environment, &agents()]);
    let config = scene.file("weir.yaml", &config("enforce", rules));
    let weir = Weir::run(
        &scene.host,
        &["--container", container.name(), "--config", &config],
    );
    (container, weir)
}

fn servers(scene: &Scene) -> Server {
    let script = agents().join("guarded_servers.py");
    Python::current().serve(&scene.network.server, &script, SERVER, &[])
}

fn config(mode: &str, rules: &str) -> String {
    format!(
        "plugins:\n- mcp\n- a2a\n- inference\n- name: policy\n  mode: {mode}\n  config:\n    rules: {rules}\n"
    )
}

fn agents() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("agents")
}

const SERVER: SocketAddr = SocketAddr::new(Network::SERVER_V4, 8100);

const RULES: &str = "
      - {name: no-delete, deny: tool.name == 'delete_repo' || tool.name == 'forbidden_tool'}
      - {name: small-sums, deny: tool.arguments.a > 100}
      - {name: no-questions, deny: mcp.method == 'elicitation/create'}
      - {name: closed-context, deny: a2a.context_id == 'forbidden'}
      - {name: no-failures, deny: a2a.state == 'failed'}
      - {name: one-model, deny: inference.model != 'kit-model'}
      - {name: sums, allow: tool.name == 'add'}";
