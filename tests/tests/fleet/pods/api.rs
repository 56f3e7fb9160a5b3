//! What Weir asks of the API server, and what it does when that fails.

use serde_json::json;
use weir_tests::{Weir, wait_until};

use super::node::{Node, count, pod, said};

#[test]
fn only_the_selected_pods_of_this_node_are_asked_for() {
    for (arguments, node_name, labels) in [
        (&[][..], "worker-1", "weir%2Fcapture%3Denabled"),
        (&["--node=other", "--selector=a=b"], "other", "a%3Db"),
    ] {
        let node = Node::create();
        let mut weir = node.weir(arguments);
        wait_until("Weir watches", || node.api.with(|it| it.requests.len() > 1));
        for request in node.api.with(|it| it.requests.clone()) {
            let parameters: Vec<_> = request.split(['?', '&']).collect();
            assert_eq!(parameters[0], "/api/v1/pods");
            assert!(parameters.contains(&&*format!("fieldSelector=spec.nodeName%3D{node_name}")));
            assert!(parameters.contains(&&*format!("labelSelector={labels}")));
        }
        assert!(weir.stop().success());
    }
}

#[test]
fn a_list_after_an_expired_watch_finds_what_was_missed() {
    let node = Node::create();
    let [stays, goes, deleted] = ["stays", "goes", "deleted"].map(|name| {
        node.api.apply(&pod(name));
        node.start(name)
    });
    let comes = node.start("comes");
    let weir = node.weir(&[]);
    assert!(stays.is_captured() && goes.is_captured() && !comes.is_captured());

    node.api.expire(|state| {
        state.unlabelled.extend(state.pods.remove("goes"));
        state.pods.remove("deleted");
        state.pods.insert("comes".into(), pod("comes"));
    });
    said(&weir, "attached", "comes", "");
    said(&weir, "detached", "goes", "");
    assert!(stays.is_captured() && !goes.is_captured() && comes.is_captured());
    assert_eq!(count(&weir, "attached", "stays", ""), 1);
    assert!(!weir.diagnostics().contains("cannot watch"));

    assert!(deleted.is_captured());
    deleted.cgroup.kill();
    said(&weir, "detached", "deleted", "its pod was deleted");
}

#[test]
fn a_list_of_large_pods_is_never_held_whole() {
    let node = Node::create();
    let _cgroups = ["first", "last"].map(|it| node.cgroup(&format!("kubepods/pod{it}-uid")));
    node.api.apply(&pod("first"));
    let weir = node.weir(&[]);
    let peak = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", weir.pid())).unwrap();
        let mut words = status.split_once("VmHWM:").unwrap().1.split_whitespace();
        words.next().unwrap().parse::<usize>().unwrap() << 10
    };
    let (before, pods, size) = (peak(), 64, 256 << 10);
    node.api.expire(|state| {
        for name in (1..pods).map(|it| it.to_string()).chain(["last".into()]) {
            let mut pod = pod(&name);
            pod["metadata"]["annotations"] = json!({"padding": "x".repeat(size)});
            state.pods.insert(name, pod);
        }
    });
    said(&weir, "attached", "last", "");
    assert!(peak() < before + pods * size / 2, "{before} to {}", peak());
}

#[test]
fn an_outage_detaches_nothing_and_is_said_once() {
    let node = Node::create();
    let (old, new) = (node.start("old"), node.start("new"));
    node.api.apply(&pod("old"));
    let mut weir = node.weir(&[]);

    for failure in [0, 503] {
        node.api.with(|state| {
            state.failure = Some(failure);
            state.requests.clear();
        });
        wait_until("Weir retries", || node.api.with(|it| it.requests.len() > 1));
        assert!(old.is_captured());
    }
    node.api.apply(&pod("new"));
    node.api.with(|state| state.failure = None);
    said(&weir, "attached", "new", "");
    weir.diagnostic("again");
    assert!(old.is_captured() && new.is_captured());
    assert_eq!(count(&weir, "detached", "old", ""), 0);
    weir.stop();
    let diagnostics = weir.diagnostics();
    assert_eq!(diagnostics.matches("cannot watch").count(), 1);
    assert!(!diagnostics.contains("kube_client"), "{diagnostics}");
}

#[test]
fn weir_is_not_ready_until_it_has_a_list_and_can_be_stopped_meanwhile() {
    let node = Node::create();
    let running = node.start("agent");
    node.api.apply(&pod("agent"));
    node.api.with(|state| state.failure = Some(503));
    let mut stopped = Weir::spawn(&mut node.command());
    stopped.diagnostic("scripted 503");
    assert!(stopped.stop().success());
    assert!(stopped.log().is_empty());

    let weir = Weir::spawn(&mut node.command());
    weir.diagnostic("scripted 503");
    node.api.with(|state| state.failure = None);
    weir.event("ready");
    assert_eq!(weir.log()[0]["type"], json!("attached"));
    assert!(running.is_captured());
}

#[test]
fn what_stops_weir_from_starting_is_given_with_its_fix() {
    let node = Node::create();
    let fails = |command: &mut _, code, cause, fix| {
        let mut weir = Weir::spawn(command);
        assert_eq!(weir.wait().code(), Some(code), "{cause}");
        weir.diagnostic(cause);
        weir.diagnostic(fix);
    };
    for (status, code, fix) in [(403, 1, "ClusterRole"), (400, 2, "--selector")] {
        node.api.with(|state| state.failure = Some(status));
        fails(&mut node.command(), code, "scripted", fix);
    }
    let cause = "needs the name of this node";
    fails(node.command().env_remove("NODE_NAME"), 2, cause, "nodeName");
    fails(node.command().arg("--node=$(NODE)"), 2, "$(NODE)", "--node");
    std::fs::remove_file(node.files.path().join("kubeconfig")).unwrap();
    fails(&mut node.command(), 1, "cannot find the", "set KUBECONFIG");
}
