//! Agents on the real SDKs, in a real container with an empty environment, direct and through Weir.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use weir_tests::{Container, Namespace, Network, Pki, Python, Server, Weir, succeed};

#[test]
fn the_current_sdks_cannot_tell_and_weir_sees_what_they_saw() {
    Kit::start(Python::current(), "", &[]).compare(59);
}

#[test]
fn the_same_with_compressed_replies() {
    Kit::start(Python::current(), "", &["--gzip"]).compare(59);
}

#[test]
fn the_same_with_the_legacy_sdks() {
    Kit::start(Python::legacy(), "legacy_", &[]).compare(28);
}

#[test]
fn the_same_with_the_legacy_sdks_and_compressed_replies() {
    Kit::start(Python::legacy(), "legacy_", &["--gzip"]).compare(28);
}

#[test]
fn https_with_injected_trust_gives_the_events_of_cleartext() {
    Kit::start(Python::current(), "", &["--gzip"]).compare_https(59);
}

#[test]
fn the_same_over_https_with_the_legacy_sdks() {
    Kit::start(Python::legacy(), "legacy_", &["--gzip"]).compare_https(28);
}

#[test]
fn content_is_logged_when_asked_for_and_credentials_still_are_not() {
    let (_, events) = Kit::start(Python::current(), "", &[]).run_captured(PLAIN, &["--content"]);
    let log = json!(events).to_string();
    for content in CONTENT {
        assert!(log.contains(content), "{content:?} is missing");
    }
    assert_no_credentials(&log);
    let big = events.iter().filter(|event| event["mcp"]["tool"] == "big");
    let results: Vec<_> = big
        .filter(|event| event["mcp"]["result"].is_string())
        .collect();
    assert!(results.len() >= 5);
    for event in results {
        assert_eq!(event["mcp"]["result"].as_str().unwrap().len(), 64 << 10);
        assert_eq!(event["truncated"], json!(["mcp.result"]));
    }
}

/// An agent's container, and its servers.
struct Kit {
    container: Container,
    python: Python,
    prefix: &'static str,
    _server: Server,
    network: Network,
    pki: Pki,
}

impl Kit {
    fn start(python: Python, prefix: &'static str, server_flags: &[&str]) -> Self {
        let network = Network::create();
        let servers = agents().join(format!("{prefix}servers.py"));
        let flags = [server_flags, &["--public-url", PLAIN]].concat();
        let pki = Pki::create();
        let [base, environment] = python.directories();
        Self {
            container: Container::start_with(
                &network.client,
                &[&base, &environment, &agents()],
                |root, _| pki.furnish(root),
            ),
            _server: python.serve(&network.server, &servers, SERVER, &flags),
            network,
            pki,
            python,
            prefix,
        }
    }

    fn compare(&self, planned: usize) {
        let direct = self.run_agent(PLAIN);
        let (calls, events) = self.run_captured(PLAIN, &[]);
        assert_same_calls(&direct, &calls, planned);
        assert_faithful(&calls, &events);
    }

    /// Nothing in the container trusts the server's own CA, so only Weir's can have served.
    fn compare_https(&self, planned: usize) {
        let servers = agents().join(format!("{}servers.py", self.prefix));
        let (certificate, key) = (self.pki.path("server.pem"), self.pki.path("server.key"));
        let flags = [
            "--gzip",
            "--public-url",
            SECURE,
            "--cert",
            &certificate,
            "--key",
            &key,
        ];
        let address = SocketAddr::new(SERVER.ip(), 8443);
        let _server = self
            .python
            .serve(&self.network.server, &servers, address, &flags);

        let (plain_calls, plain_events) = self.run_captured(PLAIN, &[]);
        let options = self.pki.options("intercept: [api.test], trust: inject");
        let (calls, events) = self.run_captured(SECURE, &options.each_ref().map(String::as_str));
        assert_same_calls(&plain_calls, &calls, planned);
        assert_faithful(&calls, &events);
        assert_eq!(outline(&events), outline(&plain_events));
        for connection in of_type(&events, "connection") {
            assert_eq!(connection["sni"], "api.test", "{connection}");
            assert_eq!(connection["intercepted"], true, "{connection}");
        }
    }

    /// Returns the agent's lines and Weir's events.
    fn run_captured(&self, url: &str, flags: &[&str]) -> (Vec<Value>, Vec<Value>) {
        let host = Namespace::create();
        let mut weir = Weir::run(
            &host,
            &[&["--container", self.container.name()], flags].concat(),
        );
        let calls = self.run_agent(url);
        assert!(weir.stop().success(), "{}", weir.diagnostics());
        (calls, weir.log())
    }

    /// Returns a line for each call, as the SDK saw it.
    fn run_agent(&self, url: &str) -> Vec<Value> {
        let mut agent = self.container.command(self.python.interpreter());
        agent.arg(agents().join(format!("{}agent.py", self.prefix)));
        agent.args(["--mcp", "--a2a"].map(|flag| format!("{flag}={url}")));
        if self.prefix.is_empty() {
            agent.arg(format!("--llm={url}"));
        }
        let lines = succeed(&mut agent);
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

fn assert_same_calls(expected: &[Value], calls: &[Value], planned: usize) {
    assert_eq!((expected.len(), calls.len()), (planned, planned));
    for (expected, call) in expected.iter().zip(calls) {
        assert_eq!(call["ok"], true, "{call}");
        assert_eq!(repeatable(expected), repeatable(call));
    }
}

fn assert_faithful(calls: &[Value], events: &[Value]) {
    assert_accounted_for(events);
    assert_same_tools(calls, events);
    assert_same_tasks(calls, events);
    assert_same_tokens(calls, events);
    let log = json!(events).to_string();
    assert_no_credentials(&log);
    for content in CONTENT {
        assert!(!log.contains(content), "{content:?} is logged");
    }
}

/// How often each kind of call and message was logged. It leaves out what is a race even without
/// Weir: the order, the stream that an SDK opens in the background, and who ends a stream first.
fn outline(events: &[Value]) -> BTreeMap<String, usize> {
    let mut outline = BTreeMap::new();
    let events = of_type(events, "response")
        .filter(|event| event["http"]["method"] == "POST")
        .chain(of_type(events, "message"));
    for event in events {
        let fields = "/type /protocol /mode /http/status /mcp/method /mcp/tool /mcp/is_error \
            /a2a/method /a2a/state /inference/api /inference/usage /inference/finish_reason";
        let fields = fields.split(' ').map(|field| event.pointer(field));
        *outline
            .entry(json!(Vec::from_iter(fields)).to_string())
            .or_default() += 1;
    }
    outline
}

/// A call without what differs from run to run.
fn repeatable(call: &Value) -> Value {
    let mut call: Value = serde_json::from_str(&call.to_string().replace(SECURE, PLAIN)).unwrap();
    call["ids"] = call["ids"].as_object().unwrap().keys().cloned().collect();
    call["first_event_ms"] = call["first_event_ms"].is_null().into();
    call["total_ms"].take();
    call
}

fn assert_accounted_for(events: &[Value]) {
    let mut exchanges = BTreeMap::<_, Vec<_>>::new();
    for (event, sequence) in events.iter().zip(1..) {
        assert_eq!(event["seq"], sequence);
        assert!(event["uninspected"].is_null(), "{event}");
        assert!(
            event["type"] != "dropped" && event["type"] != "uncovered",
            "{event}"
        );
        if let Some(exchange) = event["exchange"].as_u64() {
            exchanges.entry(exchange).or_default().push(&event["type"]);
        }
    }
    for (exchange, mut kinds) in exchanges {
        assert!(
            kinds.remove(0) == "request" && kinds.pop().unwrap() == "response",
            "{exchange}"
        );
        assert!(kinds.iter().all(|kind| *kind == "message"), "{exchange}");
    }
    let sources =
        |kind| BTreeSet::from_iter(of_type(events, kind).map(|event| event["source"].as_str()));
    assert!(sources("request").is_subset(&sources("connection")));
}

fn assert_same_tools(calls: &[Value], events: &[Value]) {
    let calls = || calls.iter().filter(|call| call["method"] == "tools/call");
    let mut requested: Vec<_> = of_type(events, "request")
        .map(|event| &event["mcp"]["tool"])
        .collect();
    requested.retain(|tool| tool.is_string());
    // Since revision 2026-07-28, a client answers a tool's question by calling the tool again.
    let rounds = |call: &Value| {
        1 + usize::from(call["tool"] == "confirm" && call["version"] == "2026-07-28")
    };
    let called = calls().flat_map(|call| std::iter::repeat_n(&call["tool"], rounds(call)));
    assert_eq!(requested, Vec::from_iter(called));

    // A streamed result is a `message`, which under HTTP+SSE is even on another connection.
    let results = events
        .iter()
        .filter(|event| event["type"] == "message" || event["mode"] == "buffered");
    let failures = results
        .clone()
        .filter(|event| event["mcp"]["is_error"] == true);
    let failed = calls().filter(|call| call["error"] == "isError");
    assert_eq!(
        Vec::from_iter(failures.map(|event| &event["mcp"]["tool"])),
        Vec::from_iter(failed.map(|call| &call["tool"]))
    );
    let progress = results.filter(|event| event["mcp"]["method"] == "notifications/progress");
    let delivered: u64 = calls().map(|call| call["events"].as_u64().unwrap()).sum();
    assert_eq!(progress.count() as u64, delivered);
}

fn assert_same_tasks(calls: &[Value], events: &[Value]) {
    let calls = calls.iter().filter(|call| call["protocol"] == "a2a");
    let expected = calls.map(|call| {
        let state = call["state"]
            .as_str()
            .map(|state| state.trim_start_matches("TASK_STATE_"));
        // Only the call that asks for a task that does not exist ends with no state.
        let task = if state.is_some() {
            &call["ids"]["task"]
        } else {
            &json!("missing")
        };
        json!([
            call["method"],
            call["ids"]["context"],
            task,
            state.map(str::to_lowercase)
        ])
    });
    let tasks = responses(events, "a2a")
        .into_iter()
        .map(|event| &event["a2a"]);
    let seen = tasks.filter(|a2a| a2a["task_id"].is_string()).map(|a2a| {
        json!([
            a2a["method"],
            a2a["context_id"],
            a2a["task_id"],
            a2a["state"]
        ])
    });
    assert_eq!(Vec::from_iter(seen), Vec::from_iter(expected));
}

fn assert_same_tokens(calls: &[Value], events: &[Value]) {
    let expected = calls
        .iter()
        .filter(|call| call["usage"].is_object())
        .map(|call| {
            let count = |kind| call["usage"][kind].as_u64().unwrap();
            // Anthropic's count leaves out cached tokens, and Weir's never does.
            let cached_apart = if call["protocol"] == "anthropic" {
                count("cached")
            } else {
                0
            };
            let usage = [
                count("input") + cached_apart,
                count("cached"),
                count("output"),
            ];
            json!([
                usage,
                call["tool"],
                call["ids"]["tool_call"],
                call["transport"] == "sse"
            ])
        });
    let (answered, refused): (Vec<_>, Vec<_>) = responses(events, "inference")
        .into_iter()
        .partition(|event| event["http"]["status"] == 200);
    let seen = answered.iter().map(|event| {
        let (usage, tool) = (
            &event["inference"]["usage"],
            &event["inference"]["tool_calls"][0],
        );
        let usage = ["input_tokens", "cache_read_tokens", "output_tokens"].map(|kind| &usage[kind]);
        json!([usage, tool["name"], tool["id"], event["mode"] == "streamed"])
    });
    assert_eq!(Vec::from_iter(seen), Vec::from_iter(expected));
    for event in refused {
        let inference = &event["inference"];
        assert!(
            inference["usage"].is_null() && inference["error"].is_object(),
            "{event}"
        );
    }
}

/// The servers' session ids, in a header or in a query, are 32 hexadecimal digits.
fn assert_no_credentials(log: &str) {
    assert!(!log.contains("kit-placeholder-key"));
    let mut runs = log.split(|character: char| !character.is_ascii_hexdigit());
    assert_eq!(runs.find(|run| run.len() == 32), None);
}

/// In the order of their requests: a client may start its next call before a stream has ended.
fn responses<'a>(events: &'a [Value], protocol: &str) -> Vec<&'a Value> {
    let mut responses: Vec<_> = of_type(events, "response").collect();
    responses.retain(|event| event["protocol"] == protocol);
    responses.sort_by_key(|event| event["exchange"].as_u64());
    responses
}

fn of_type<'a>(events: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == kind)
}

fn agents() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("agents")
}

const SERVER: SocketAddr = SocketAddr::new(Network::SERVER_V4, 8100);
const PLAIN: &str = "http://api.test:8100";
const SECURE: &str = "https://api.test:8443";
/// From a prompt, a completion, a message, a result, an argument and an error's message.
const CONTENT: [&str; 6] = [
    "What is 2 + 3?",
    "It is 5",
    "世界",
    "xxxxxxxx",
    "\"steps\"",
    "Unknown resource",
];
