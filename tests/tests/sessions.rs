//! An agent on the real SDKs serves many users at once, and Weir says which call was for whom.
//!
//! The truth comes from receipts: a model's count of input tokens, and an MCP request's id. The agent
//! lists them at the end of each turn, when Weir has long given its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use serde_json::{Value, json};
use weir_tests::{Container, Namespace, Network, Python, Weir, succeed, wait_until};

#[test]
fn the_calls_of_fifty_users_are_in_their_own_sessions() {
    assert_attributed(&Run::of("crowd", 50, &[]));
}

#[test]
fn the_same_on_two_threads() {
    assert_attributed(&Run::of("crowd", 50, &["--threads=2"]));
}

/// Messages and tool calls repeat from user to user, and one's history holds another's message.
#[test]
fn users_who_ask_much_the_same_are_never_mistaken_for_each_other() {
    let shares = assert_none_wrong(&Run::of("muddle", 50, &[]));
    assert!(shares["none"] > 0 && shares["tool_call"] > 0, "{shares:?}");
}

#[test]
fn identical_messages_from_two_users_are_no_evidence() {
    let run = Run::of("twins", 2, &[]);
    let calls = run.calls();
    assert_eq!(calls.len(), 2 * (2 + 2));
    for (call, _) in calls {
        assert_eq!(call["attribution"], "none", "{call}");
        assert_eq!(call["session"], call["workload"]["id"], "{call}");
    }
}

/// The agent sends each frame only once its caller has said that the last one came.
#[test]
fn an_a2a_stream_reaches_its_caller_frame_by_frame() {
    let run = Run::of("count", 1, &[]);
    assert_eq!(run.turns[0]["artifacts"], json!(["0", "1", "2", "3", "4"]));
    let turn = run.of_type("response").find(|it| it["mode"] == "streamed");
    let turn = turn.unwrap();
    assert_eq!(turn["direction"], "inbound");
    assert_eq!(turn["destination"], AGENT.to_string());
    let source: SocketAddr = turn["source"].as_str().unwrap().parse().unwrap();
    assert_eq!(source.ip(), Network::SERVER_V4);
    assert_eq!(turn["a2a"]["state"], "completed");
    assert_eq!(run.session(turn), &run.turns[0]["context"]);
}

fn assert_attributed(run: &Run) {
    let shares = assert_none_wrong(run);
    let unattributed = shares.get("none").copied().unwrap_or(0);
    assert!(unattributed * 20 <= shares.values().sum(), "{shares:?}");
}

/// Returns how many calls have each `attribution`.
fn assert_none_wrong(run: &Run) -> BTreeMap<String, usize> {
    let contexts = BTreeSet::from_iter(run.turns.iter().map(|turn| turn["context"].as_str()));
    assert_eq!((contexts.len(), run.turns.len()), (50, 100));
    assert_eq!(run.of_type("session_renamed").count(), 25);

    let calls = run.calls();
    let mut shares = BTreeMap::<_, usize>::new();
    for &(call, context) in &calls {
        let attribution = call["attribution"].as_str().unwrap();
        *shares.entry(attribution.to_owned()).or_default() += 1;
        let expected = match attribution {
            "none" => &call["workload"]["id"],
            _ => context,
        };
        assert_eq!(run.session(call), expected, "{call}");
        if attribution == "tool_call" && call["protocol"] == "mcp" {
            let proposes = |(other, _): &&(&Value, &Value)| {
                let proposals = other["inference"]["tool_calls"].as_array();
                (proposals.into_iter().flatten()).any(|it| it["id"] == call["mcp"]["proposed_by"])
            };
            assert_eq!(calls.iter().find(proposes).unwrap().1, context, "{call}");
        }
    }
    println!("{} calls: {shares:?}", calls.len());
    assert!(!shares.contains_key("header"), "{shares:?}");

    let log = json!(run.events).to_string();
    for content in ["my order", "customer", "commandes", "shipped"] {
        assert!(!log.contains(content), "{content:?} is logged");
    }
    shares
}

/// What the users saw, and what Weir did.
struct Run {
    turns: Vec<Value>,
    events: Vec<Value>,
}

impl Run {
    fn of(scene: &str, users: usize, flags: &[&str]) -> Self {
        let (python, network, host) = (Python::current(), Network::create(), Namespace::create());
        let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("agents");
        let [base, environment] = python.directories();
        let container = Container::start(&network.client, &[&base, &environment, &scripts]);
        let inbound = format!("--inbound={}", AGENT.port());
        let target = ["--container", container.name(), &inbound];
        let mut weir = Weir::run(&host, &[&target, flags].concat());

        let backends = scripts.join("shop_backends.py");
        let _backends = python.serve(&network.server, &backends, BACKENDS, &[]);
        let mut agent = container.command("/usr/bin/env");
        agent.args([
            format!("BACKENDS=http://{BACKENDS}"),
            format!("CROWD={users}"),
        ]);
        agent
            .arg(python.interpreter())
            .arg(scripts.join("shop_agent.py"));
        agent.args(["--host=0.0.0.0", &format!("--port={}", AGENT.port())]);
        agent.arg(format!("--public-url=http://{AGENT}"));
        let mut agent = agent.spawn().unwrap();
        wait_until("the agent listens", || {
            assert_eq!(agent.try_wait().unwrap(), None);
            network.server.run(|| TcpStream::connect(AGENT)).is_ok()
        });

        let mut command = network.server.command(python.interpreter());
        command.arg("-B").arg(scripts.join("shop_users.py"));
        let lines = succeed(command.args([&format!("http://{AGENT}"), scene, &users.to_string()]));
        assert!(weir.stop().success(), "{}", weir.diagnostics());
        container.kill();
        agent.wait().unwrap();
        Self {
            turns: (lines
                .lines()
                .map(|line| serde_json::from_str(line).unwrap()))
            .collect(),
            events: weir.log(),
        }
    }

    /// Each call that the agent made since its first user came, with the context that it was for.
    fn calls(&self) -> Vec<(&Value, &Value)> {
        let mut truth = BTreeMap::new();
        for turn in &self.turns {
            for receipt in turn["artifacts"].as_array().unwrap() {
                let other = truth.insert(receipt.as_str().unwrap(), &turn["context"]);
                assert_eq!(other, None, "{receipt}");
            }
        }
        let first = self
            .of_type("request")
            .find(|it| it["direction"] == "inbound");
        let first = first.unwrap()["exchange"].as_u64();
        let calls = (self.of_type("response"))
            .filter(|call| call["direction"] == "outbound" && call["exchange"].as_u64() > first);
        let calls = Vec::from_iter(calls.map(|call| {
            let receipt = match call["protocol"].as_str() {
                Some("mcp") => format!("mcp {}", call["mcp"]["id"]).replace('"', ""),
                _ => format!("inference {}", call["inference"]["usage"]["input_tokens"]),
            };
            let context = truth.remove(receipt.as_str());
            (
                call,
                context.unwrap_or_else(|| panic!("no turn made {call}")),
            )
        }));
        assert!(truth.is_empty(), "Weir missed {truth:?}");
        calls
    }

    /// The event's session, by its last name.
    fn session<'a>(&'a self, event: &'a Value) -> &'a Value {
        let follow = |name: &'a Value, renamed: &'a Value| {
            if renamed["from"] == *name {
                &renamed["to"]
            } else {
                name
            }
        };
        (self.of_type("session_renamed")).fold(&event["session"], follow)
    }

    fn of_type(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.events
            .iter()
            .filter(move |event| event["type"] == kind)
    }
}

const AGENT: SocketAddr = SocketAddr::new(Network::CLIENT_V4, 8080);
const BACKENDS: SocketAddr = SocketAddr::new(Network::SERVER_V4, 8100);
