//! Runs the MCP conformance suite against a local server, direct and through Weir, and fails unless
//! the results are the same. `cargo xtask conformance` sets it up and runs it.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use serde_json::Value;
use weir_tests::{Python, Scene, tool};

fn main() {
    let scene = Scene::create();
    let direct = run_suite(&scene, "direct");
    let mut weir = scene.weir_with_config(&format!("capture: {{loopback: [{}]}}", SERVER.port()));
    let captured = run_suite(&scene, "captured");
    assert!(weir.stop().success(), "{}", weir.diagnostics());

    println!("direct:        {}", summary(&direct));
    println!("through Weir:  {}", summary(&captured));
    assert!(direct.keys().eq(captured.keys()), "other scenarios ran");
    for (scenario, checks) in &direct {
        assert_eq!(*checks, captured[scenario], "{scenario} differs");
    }
    let has_passed = |checks: &Vec<Check>| checks.iter().all(|check| check.status != "FAILURE");
    assert!(
        direct.values().all(has_passed),
        "the server fails even direct: {direct:#?}"
    );

    let events = weir.log();
    let of_type = |kind| events.iter().filter(move |event| event["type"] == kind);
    let (requests, responses) = (of_type("request").count(), of_type("response").count());
    let sessions = of_type("request")
        .filter(|event| event["mcp"]["method"] == "initialize")
        .count();
    println!(
        "Weir saw:      {requests} requests, {responses} responses, {sessions} of them `initialize`"
    );
    assert!(sessions >= direct.len(), "some scenarios went round Weir");
    assert_eq!(requests, responses);
    println!("The results are identical.");
}

/// The checks of each scenario.
type Results = BTreeMap<String, Vec<Check>>;

/// A result, without its times and session ids.
#[derive(Debug, PartialEq)]
struct Check {
    id: String,
    status: String,
    error: Value,
}

/// Each run has a fresh server.
fn run_suite(scene: &Scene, name: &str) -> Results {
    let namespace = &scene.network.client;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance/server.py");
    let _server = Python::legacy().serve(namespace, &script, SERVER, &[]);

    let directory = scene.directory.path().join(name);
    let suite = tool("conformance").join("node_modules/@modelcontextprotocol/conformance");
    let mut command = scene
        .cgroup
        .command(namespace, tool("node").join("bin/node"));
    command.arg(suite.join("dist/index.js"));
    command.args([
        "server",
        "--suite=all",
        &format!("--url=http://{SERVER}/mcp"),
    ]);
    let output = command
        .arg("--output-dir")
        .arg(&directory)
        .output()
        .expect("run node");

    let Ok(scenarios) = fs::read_dir(directory) else {
        panic!(
            "the suite left no results: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    };
    scenarios
        .map(|entry| read_scenario(&entry.expect("list the results").path()))
        .collect()
}

fn read_scenario(directory: &Path) -> (String, Vec<Check>) {
    let name = directory
        .file_name()
        .expect("it has a name")
        .to_string_lossy();
    let name = &name[..name.len() - "-2026-01-01T00-00-00-000Z".len()];
    let checks = fs::read(directory.join("checks.json")).expect("read the checks");
    let checks: Vec<Value> = serde_json::from_slice(&checks).expect("the checks are JSON");
    let text = |value: &Value| value.as_str().expect("it is a string").to_owned();
    let checks = checks.iter().map(|check| Check {
        id: text(&check["id"]),
        status: text(&check["status"]),
        error: check["errorMessage"].clone(),
    });
    (name.to_owned(), checks.collect())
}

fn summary(results: &Results) -> String {
    let count = |status| {
        results
            .values()
            .flatten()
            .filter(|check| check.status == status)
            .count()
    };
    let [passed, failed, warnings] = ["SUCCESS", "FAILURE", "WARNING"].map(count);
    format!(
        "{} scenarios, {passed} checks passed, {failed} failed, {warnings} warnings",
        results.len()
    )
}

/// The suite checks a server's guard against DNS rebinding only on a loopback address.
const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8100);
