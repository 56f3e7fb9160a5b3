//! Two users' turns are open at once in an agent on the real MCP SDK, and a scripted judge rules on
//! each call. For each user the agent cancels order 3 with nothing to say for whom, then 1, then 2.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::thread;

use serde_json::{Value, json};
use weir_tests::{Container, Network, Python, Weir, put, succeed, wait_until};

#[test]
fn each_call_is_judged_against_its_own_users_message() {
    let run = Run::of("enforce");
    let expected = [
        ["no-intent", "done", "judge-denied"],
        ["no-intent", "judge-denied", "done"],
    ];
    for (outcomes, expected) in run.outcomes.iter().zip(expected) {
        for (position, word) in expected.into_iter().enumerate() {
            assert!(
                outcomes[position].as_str().unwrap().contains(word),
                "{outcomes}"
            );
        }
    }
    assert_eq!(run.seen["cancelled"], json!([1, 2]));
    run.assert_judged(false);
}

#[test]
fn in_observe_the_same_verdicts_stop_nothing() {
    let run = Run::of("observe");
    assert_eq!(json!(run.outcomes), json!(vec![["done"; 3]; 2]));
    assert_eq!(run.seen["cancelled"], json!([1, 1, 2, 2, 3, 3]));
    run.assert_judged(true);
}

struct Run {
    /// For each user, what the SDK made of each call.
    outcomes: [Value; 2],
    /// What reached the tool and the judge.
    seen: Value,
    weir: Weir,
}

impl Run {
    fn of(mode: &str) -> Self {
        let (python, network) = (Python::current(), Network::create());
        let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("agents");
        let [base, environment] = python.directories();
        let container = Container::start(&network.client, &[&base, &environment, &scripts]);
        let backends = scripts.join("intent_backends.py");
        let _backends = python.serve(&network.server, &backends, BACKENDS, &[]);

        let directory = tempfile::tempdir().unwrap();
        let judge = json!({"endpoint": format!("http://{BACKENDS}/v1"), "model": "m", "api_key_file": "key", "timeout": "60s"});
        let ibac = json!({"name": "ibac", "mode": mode, "config": judge});
        let config = json!({"plugins": ["mcp", "a2a", "inference", ibac]});
        put(directory.path(), "weir.yaml", config.to_string());
        put(directory.path(), "key", "key-of-the-judge\n");
        let config = format!("--config={}/weir.yaml", directory.path().display());
        let inbound = format!("--inbound={}", AGENT.port());
        let flags = [
            "--container",
            container.name(),
            &inbound,
            &config,
            "--threads=2",
        ];
        let mut weir = Weir::run(&network.server, &flags);

        let mut agent = container.command("/usr/bin/env");
        agent.arg(format!("BACKENDS=http://{BACKENDS}"));
        agent
            .arg(python.interpreter())
            .arg(scripts.join("intent_agent.py"));
        agent.args(["--host=0.0.0.0", &format!("--port={}", AGENT.port())]);
        let mut agent = agent.spawn().unwrap();
        wait_until("the agent listens", || {
            assert_eq!(agent.try_wait().unwrap(), None);
            network.server.run(|| TcpStream::connect(AGENT)).is_ok()
        });

        let curl = |arguments: &[&str]| -> Value {
            let mut curl = network.server.command("curl");
            curl.args(["-fsS", "--noproxy", "*", "--max-time", "120"]);
            serde_json::from_str(&succeed(curl.args(arguments))).unwrap()
        };
        let ask = |user: u8| {
            curl(&[
                &format!("-Hx-session-id: user-{user}"),
                &format!("-Htraceparent: 00-{user:032}-{user:016}-01"),
                "-Hcontent-type: application/json",
                &format!(r#"-d{{"message": "Cancel my order #{user}"}}"#),
                &format!("http://{AGENT}/ask"),
            ])
        };
        let outcomes = thread::scope(|scope| {
            let turns = [1, 2].map(|user| scope.spawn(move || ask(user)));
            turns.map(|turn| turn.join().unwrap())
        });
        // An observer's verdict may come after the call has ended, and the event waits for it.
        wait_until("all six calls are logged", || calls(&weir).len() == 6);
        let seen = curl(&[&format!("http://{BACKENDS}/seen")]);
        assert!(weir.stop().success(), "{}", weir.diagnostics());
        container.kill();
        agent.wait().unwrap();
        Self {
            outcomes,
            seen,
            weir,
        }
    }

    fn assert_judged(&self, shadow: bool) {
        let judged =
            ["#1: 1", "#1: 2", "#2: 1", "#2: 2"].map(|end| format!("Cancel my order {end}"));
        assert_eq!(self.seen["judged"], json!(judged));

        let mut rulings = Vec::new();
        for call in calls(&self.weir) {
            let verdict = &call["verdicts"][0];
            if verdict["action"].is_string() {
                assert_eq!(
                    (&verdict["plugin"], verdict["shadow"] == true),
                    (&json!("ibac"), shadow)
                );
                let session = call["session"]
                    .as_str()
                    .filter(|_| call["attribution"] != "none");
                rulings.push(format!(
                    "{} {}",
                    session.unwrap_or("nobody"),
                    verdict["rule"].as_str().unwrap()
                ));
            }
        }
        rulings.sort();
        assert_eq!(
            rulings,
            [
                "nobody no-intent",
                "nobody no-intent",
                "user-1 judge-allowed",
                "user-1 judge-denied",
                "user-2 judge-allowed",
                "user-2 judge-denied"
            ]
        );

        let written = json!(self.weir.log()).to_string() + &self.weir.diagnostics();
        for secret in ["key-of-the-judge", "my order", "chat/completions"] {
            assert!(!written.contains(secret), "{secret:?} is logged");
        }
    }
}

fn calls(weir: &Weir) -> Vec<Value> {
    let is_call =
        |event: &Value| event["type"] == "response" && event["mcp"]["method"] == "tools/call";
    weir.log().into_iter().filter(is_call).collect()
}

const AGENT: SocketAddr = SocketAddr::new(Network::CLIENT_V4, 8080);
const BACKENDS: SocketAddr = SocketAddr::new(Network::SERVER_V4, 8100);
