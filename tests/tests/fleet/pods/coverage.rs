//! Which pods are attached, and when.

use std::io::Read;
use std::process::Stdio;

use serde_json::json;
use weir_tests::{Agent, Pki, Weir, is_proxied, wait_until};

use super::node::{Node, catch_up, count, pod, said};

#[test]
fn a_pod_that_cannot_be_given_trust_is_attached_all_the_same() {
    let (node, pki) = (Node::create(), Pki::create());
    let running = node.start("agent");
    let options = pki.options("intercept: [api.test], trust: inject");
    let weir = node.weir(&[&options[0], &options[1]]);
    // It is in Weir's mount namespace, and so is refused unless it is a pod.
    let mut process = running.cgroup.command(&running.network.client, "nsenter");
    process.arg(format!("--mount=/proc/{}/ns/mnt", weir.pid()));
    let mut process = process
        .args(["sh", "-c", "echo; exec cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    (process.stdout.as_mut().unwrap().read_exact(&mut [0])).unwrap();
    drop(running.agent);

    node.api.apply(&pod("agent"));
    said(&weir, "attached", "agent", "");
    weir.diagnostic("processes that share the host's mount namespace");
    process.wait().unwrap();
}

#[test]
fn a_pod_is_attached_in_any_layout_whichever_of_it_and_its_cgroup_comes_first() {
    let node = Node::create();
    let weir = node.weir(&[]);
    let layouts = [
        "kubepods/podNAME-uid",
        "kubepods/burstable/podNAME-uid",
        "custom/kubepods/besteffort/podNAME-uid",
        "kubepods.slice/kubepods-podNAME_uid.slice",
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podNAME_uid.slice",
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podNAME_uid.slice",
    ];
    for (index, layout) in layouts.into_iter().enumerate() {
        let (early, late) = (format!("early{index}"), format!("late{index}"));
        // That Weir misses its cgroup shows that it knows of the pod.
        let mut running = pod(&early);
        running["status"]["phase"] = json!("Running");
        node.api.apply(&running);
        said(&weir, "uncovered", &early, "--cgroup-root");
        let cgroups = [&early, &late].map(|name| node.cgroup(&layout.replace("NAME", name)));
        said(&weir, "attached", &early, cgroups[0].as_str());
        node.api.apply(&pod(&late));
        said(&weir, "attached", &late, cgroups[1].as_str());
        assert_eq!(count(&weir, "uncovered", &late, ""), 0);
    }
}

#[test]
fn a_static_pod_stays_attached_while_its_mirror_is_replaced() {
    let node = Node::create();
    let running = node.start("hash");
    let mut mirror = pod("static");
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "hash-uid"});
    node.api.apply(&mirror);
    let weir = node.weir(&[]);
    assert!(running.is_captured());

    let mut deleted = mirror.clone();
    deleted["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    node.api.remove(&deleted);
    catch_up(&node, &weir, "first");
    mirror["metadata"]["uid"] = json!("another");
    node.api.apply(&mirror);
    catch_up(&node, &weir, "second");
    assert!(running.is_captured());
    assert_eq!(count(&weir, "detached", "static", ""), 0);
}

#[test]
fn the_label_attaches_and_detaches_a_running_pod_and_no_other() {
    let node = Node::create();
    let (labelled, other) = (node.start("labelled"), node.start("other"));
    let weir = node.weir(&[]);
    for round in 1..=2 {
        node.api.apply(&pod("labelled"));
        weir.events("attached", round);
        said(&weir, "uncovered", "labelled", "began before");
        assert!(labelled.is_captured() && !other.is_captured());
        node.api.remove(&pod("labelled"));
        weir.events("detached", round);
        assert!(!labelled.is_captured());
    }
    assert_eq!(
        count(&weir, "detached", "labelled", "no longer selected"),
        2
    );
}

#[test]
fn a_deleted_pod_is_covered_until_its_processes_end() {
    let node = Node::create();
    let running = node.start("agent");
    let mut deleted = pod("agent");
    node.api.apply(&deleted);
    let weir = node.weir(&[]);
    deleted["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    node.api.remove(&deleted);
    catch_up(&node, &weir, "later");
    assert!(running.is_captured());

    running.cgroup.kill();
    said(&weir, "detached", "agent", "deleted");
    wait_until("nothing is attached", || weir.attachments() == 0);
}

#[test]
fn a_new_sandbox_and_a_new_cgroup_are_covered() {
    let node = Node::create();
    let mut running = node.start("agent");
    node.api.apply(&pod("agent"));
    let weir = node.weir(&[]);

    running.cgroup.kill();
    let agent = Agent::start(&running.cgroup, &node.network.client);
    wait_until("the new sandbox is captured", || {
        let client = agent.connect(node.upstream.local_addr().unwrap()).unwrap();
        is_proxied(&client, &node.upstream.accept().unwrap().0)
    });
    assert_eq!(count(&weir, "detached", "agent", ""), 0);

    drop(running);
    running = node.start("agent");
    weir.events("attached", 2);
    wait_until("the new cgroup is captured", || running.is_captured());
}

#[test]
fn a_pod_that_is_made_again_under_its_name_is_another_workload() {
    let node = Node::create();
    let (old, new) = (node.start("agent"), node.start("again"));
    let (mut first, mut second) = (pod("agent"), pod("agent"));
    node.api.apply(&first);
    let weir = node.weir(&[]);
    first["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    second["metadata"]["uid"] = json!("again-uid");
    node.api.remove(&first);
    node.api.apply(&second);
    let attached = weir.events("attached", 2);
    assert_ne!(attached[0]["workload"], attached[1]["workload"]);
    assert!(old.is_captured() && new.is_captured());

    drop(old);
    assert_eq!(weir.event("detached")["workload"], attached[0]["workload"]);
    assert!(new.is_captured());
}

#[test]
fn c8_pods_that_cannot_be_covered_are_reported_once() {
    let node = Node::create();
    let [_sandboxed, on_host, sibling] = ["gvisor", "host", "sibling"].map(|it| node.start(it));
    let own = node.cgroup("kubepods/podweir-uid");
    let mut pods = ["gvisor", "host", "sibling", "weir"].map(pod);
    pods[0]["spec"]["runtimeClassName"] = json!("gvisor");
    pods[1]["spec"]["hostNetwork"] = json!(true);
    pods[1]["metadata"]["annotations"] = json!({"weir/inbound-ports": "8080"});
    for pod in &mut pods[2..] {
        pod["metadata"]["ownerReferences"] = json!([{"kind": "DaemonSet", "uid": "weirs"}]);
    }
    pods.iter().for_each(|pod| node.api.apply(pod));
    let weir = Weir::spawn(&mut node.complete(own.command(&node.host, "unshare")));
    weir.event("ready");
    // Its cgroup comes after the report.
    let mut late = pods[2].clone();
    (late["metadata"]["name"], late["metadata"]["uid"]) = (json!("late"), json!("late-uid"));
    node.api.apply(&late);
    said(&weir, "uncovered", "late", "");
    let _late = node.start("late");
    catch_up(&node, &weir, "later");

    for (name, reason, attached) in [
        ("gvisor", "runtime class, gvisor", 0),
        ("host", "hostNetwork", 1),
        ("sibling", "Weir's own", 0),
        ("late", "Weir's own", 0),
        ("weir", "Weir's own", 0),
    ] {
        assert_eq!(count(&weir, "uncovered", name, reason), 1, "{name}");
        assert_eq!(count(&weir, "attached", name, ""), attached, "{name}");
    }
    assert!(on_host.is_captured() && !sibling.is_captured());
    assert!(!on_host.is_told_yes());
}

#[test]
fn a_pod_that_fails_stops_no_other_and_is_tried_again() {
    let node = Node::create();
    let (contested, free) = (node.start("contested"), node.start("free"));
    let mut rival = Weir::run(&node.host, &["--cgroup", contested.cgroup.as_str()]);
    node.api.apply(&pod("contested"));
    node.api.apply(&pod("free"));
    let weir = node.weir(&[]);
    said(&weir, "uncovered", "contested", "cannot attach");
    assert!(free.is_captured());

    rival.stop();
    said(&weir, "attached", "contested", "");
    assert!(contested.is_captured());
}
