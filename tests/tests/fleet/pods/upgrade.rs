//! One node's Weir taking over from another, as in a rolling update.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use nix::sys::signal::Signal;
use weir_tests::{Agent, Namespace, Pki, Weir, hang, put};

use super::node::{Node, count, pod, said};

#[test]
fn the_old_weir_stays_idle_and_healthy_until_it_is_signalled() {
    let node = Node::create();
    let first = node.start("first");
    node.api.apply(&pod("first"));
    let state = state(&node);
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

#[test]
fn an_old_weir_exits_once_the_node_has_no_other_whether_it_is_idle_or_lingers() {
    for lingers in [false, true] {
        let node = Node::create();
        let running = node.start("agent");
        node.api.apply(&pod("agent"));
        let mut old = node.weir(&[&state(&node)]);
        let _tunnel = lingers.then(|| running.open_tunnel());
        let new = node.weir(&[&state(&node)]);
        new.signal(Signal::SIGKILL);
        old.diagnostic("the Weir that took over has gone");
        assert!(old.wait().success());
    }
}

#[test]
fn an_old_weir_obeys_a_signal_that_comes_once_its_successor_is_back() {
    let node = Node::create();
    let running = node.start("agent");
    node.api.apply(&pod("agent"));
    put(node.files.path(), "weir.yaml", "timeouts: {drain: 5m}");
    let config = format!("--config={}/weir.yaml", node.files.path().display());
    let mut old = node.weir(&[&state(&node), &config]);
    let tunnel = running.open_tunnel();
    node.weir(&[&state(&node)]).signal(Signal::SIGKILL);
    old.diagnostic("the Weir that took over has gone");

    let _back = node.weir(&[&state(&node)]);
    old.signal(Signal::SIGTERM);
    old.diagnostic("still draining");
    drop(tunnel);
    assert!(old.wait().success());
}

#[test]
fn a_weir_that_would_lose_a_pod_does_not_take_over() {
    let node = Node::create();
    let [full, other] = ["full", "other"].map(|name| {
        node.api.apply(&pod(name));
        node.start(name)
    });
    let old = node.weir(&[&state(&node)]);
    let _port = full.network.client.exhaust_ports();
    let mut new = Weir::spawn(node.command().arg(state(&node)));
    new.diagnostic("the pod shop/full would be lost");
    assert_eq!(new.wait().code(), Some(1));
    assert!(other.is_captured());
    assert_eq!(count(&old, "detached", "other", ""), 0);

    assert_eq!(
        old.post("/v1/detach", r#"{"workloads":["shop/full"]}"#).0,
        200
    );
    let new = node.weir(&[&state(&node)]);
    said(&new, "uncovered", "full", "cannot listen");
}

#[test]
fn a_pod_cannot_keep_the_next_weir_away_with_a_namespace_of_its_own() {
    let (node, own) = (Node::create(), Namespace::create());
    let running = node.start("agent");
    node.api.apply(&pod("agent"));
    let _old = node.weir(&[&state(&node)]);
    let _port = own.exhaust_ports();
    let _inside = Agent::start(&running.cgroup, &own);
    let new = node.weir(&[&state(&node)]);
    said(&new, "uncovered", "agent", "cannot listen in all");
    assert!(running.is_captured());
}

#[test]
fn a_pod_that_comes_while_others_are_attached_is_attached_before_weir_is_ready() {
    let (node, pki) = (Node::create(), Pki::create());
    // Each of these holds the start up for a second.
    let slow = ["a", "b", "c", "d"].map(|name| {
        let cgroup = node.cgroup(&format!("kubepods/pod{name}-uid"));
        let mut process = cgroup.command(&node.network.client, "unshare");
        let script = hang(&pki.path(name)) + "; exec sh -c 'echo; read _'";
        process.args(["--mount", "sh", "-ec", &script]);
        let process = process.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = process.spawn().unwrap();
        (process.stdout.as_mut().unwrap().read_exact(&mut [0])).unwrap();
        node.api.apply(&pod(name));
        (process, cgroup)
    });
    let options = pki.options("intercept: [api.test], trust: inject");
    let weir = Weir::spawn(node.command().args(options));
    said(&weir, "attached", "a", "");
    let _late = node.cgroup("kubepods/podlate-uid");
    node.api.apply(&pod("late"));
    let [attached, ready] = [said(&weir, "attached", "late", ""), weir.event("ready")];
    assert!(attached["seq"].as_u64() < ready["seq"].as_u64());
    for (mut process, _cgroup) in slow {
        process.wait().unwrap();
    }
}

#[test]
fn an_old_weir_that_is_started_again_during_a_take_over_gives_way() {
    let node = Node::create();
    let running = node.start("agent");
    node.api.apply(&pod("agent"));
    let mut old = node.weir(&[&state(&node)]);
    node.api.with(|state| state.failure = Some(503));
    let new = Weir::spawn(node.command().arg(state(&node)));
    new.diagnostic("scripted 503");
    old.signal(Signal::SIGKILL);
    old.wait();

    let mut again = Weir::spawn(node.command().arg(state(&node)));
    again.diagnostic("another Weir is already taking over");
    assert_eq!(again.wait().code(), Some(1));
    node.api.with(|state| state.failure = None);
    new.event("ready");
    assert!(running.is_captured());
}

fn state(node: &Node) -> String {
    format!("--state-dir={}/state", node.files.path().display())
}
