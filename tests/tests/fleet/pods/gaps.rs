//! No pod goes unseen in silence.

use serde_json::{Value, json};
use weir_tests::succeed;

use super::node::{Node, catch_up, count, pod, said};

#[test]
fn a_pod_that_ran_before_the_attach_is_reported_even_if_it_is_in_the_first_list() {
    let node = Node::create();
    let _running = node.start("running");
    let [resting, _fresh] =
        ["resting", "fresh"].map(|it| node.cgroup(&format!("kubepods/pod{it}-uid")));
    succeed(&mut resting.command(&node.network.client, "true"));
    let expected = [("running", 1), ("resting", 1), ("fresh", 0)];
    expected.iter().for_each(|it| node.api.apply(&pod(it.0)));
    let weir = node.weir(&[]);
    for (name, reports) in expected {
        assert_eq!(count(&weir, "attached", name, ""), 1, "{name}");
        assert_eq!(
            count(&weir, "uncovered", name, "began before"),
            reports,
            "{name}"
        );
    }
}

#[test]
fn a_pod_that_came_and_ended_in_an_outage_is_reported_and_other_finished_ones_are_not() {
    let node = Node::create();
    node.api
        .apply(&with_container("old", "Succeeded", "terminated"));
    node.api.apply(&pod("covered"));
    let covered = node.cgroup("kubepods/podcovered-uid");
    let weir = node.weir(&[]);
    drop(covered);
    said(&weir, "detached", "covered", "its cgroup was removed");

    let mut rejected = pod("rejected");
    rejected["status"]["phase"] = json!("Failed");
    node.api.expire(|state| {
        state.pods.insert("rejected".into(), rejected);
        for (name, phase) in [("covered", "Succeeded"), ("missed", "Failed")] {
            (state.pods).insert(name.into(), with_container(name, phase, "terminated"));
        }
    });
    said(
        &weir,
        "uncovered",
        "missed",
        "ended before Weir could attach",
    );
    catch_up(&node, &weir, "later");
    for (name, reports) in [("old", 0), ("covered", 0), ("rejected", 0), ("missed", 1)] {
        assert_eq!(count(&weir, "uncovered", name, ""), reports, "{name}");
    }
}

#[test]
fn a_container_that_runs_where_weir_does_not_look_is_reported_from_the_first_init_container_on() {
    let node = Node::create();
    let _empty = node.cgroup("kubepods.slice/kubepods-podoutside_uid.slice");
    let _running = node.start("inside");
    for name in ["nowhere", "outside", "inside"] {
        node.api.apply(&with_container(name, "Pending", "running"));
    }
    let weir = node.weir(&[]);
    assert_eq!(count(&weir, "uncovered", "nowhere", "--cgroup-root"), 1);
    assert_eq!(
        count(&weir, "uncovered", "outside", "same cgroup driver"),
        1
    );
    assert_eq!(count(&weir, "uncovered", "inside", "cgroup"), 0);
}

fn with_container(name: &str, phase: &str, state: &str) -> Value {
    let container = json!({"name": "init", "containerID": "containerd://1", "state": {state: {}}});
    let mut pod = pod(name);
    pod["status"] = json!({"phase": phase, "initContainerStatuses": [container]});
    pod
}
