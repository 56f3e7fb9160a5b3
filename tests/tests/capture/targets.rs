//! The ways to name a workload, and several at once.

use std::process::Stdio;

use weir_tests::{
    Agent, Cgroup, Container, Namespace, Network, Scene, Weir, assert_connected, unique_name,
};

use crate::says;

#[test]
fn a_container_is_found_by_id_prefix_or_pid() {
    let (network, host) = (Network::create(), Namespace::create());
    let prefix = unique_name();
    let container = Container::start_named(&format!("{prefix}-agent"), &network.client, &[]);
    let listener = network.server.listen(Network::SERVER_V4);
    let address = listener.local_addr().unwrap();
    let script = format!("exec 3<>/dev/tcp/{}/{}", address.ip(), address.port());

    let pid = container.pid().to_string();
    for target in [
        ["--container", container.name()],
        ["--container", &prefix],
        ["--pid", &pid],
    ] {
        let weir = Weir::run(&host, &target);
        let mut bash = container.command("/usr/bin/bash");
        let mut bash = bash
            .args(["-c", &script])
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        listener.accept().unwrap();
        assert!(bash.wait().unwrap().success());

        let event = weir.event("connection");
        assert_eq!(event["process"], "bash");
        assert_eq!(event["workload"]["name"], container.name());
        assert_eq!(event["workload"]["container"], container.name());
    }
}

#[test]
fn weir_exits_when_its_container_stops() {
    let (network, host) = (Network::create(), Namespace::create());
    let container = Container::start(&network.client, &[]);
    let mut weir = Weir::run(&host, &["--container", container.name()]);

    container.kill();
    assert!(weir.wait().success());
    assert!(says(&weir.event("detached"), "last process ended"));
}

#[test]
fn nested_and_repeated_targets_redirect_once_for_the_innermost() {
    let (outer, network) = (Cgroup::create(), Network::create());
    let (inner, other) = (outer.child("inner"), outer.child("other"));
    let agents = [&inner, &other].map(|cgroup| Agent::start(cgroup, &network.client));
    let pid = agents[0].pid().to_string();
    let targets = [
        "--cgroup",
        outer.as_str(),
        "--cgroup",
        inner.as_str(),
        "--cgroup",
        inner.as_str(),
        "--pid",
        &pid,
    ];
    let mut weir = Weir::run(&Namespace::create(), &targets);
    assert_eq!(weir.attachments(), 2);

    let listener = network.server.listen(Network::SERVER_V4);
    let address = listener.local_addr().unwrap();
    for (index, agent) in agents.iter().enumerate() {
        let client = agent.connect(address).unwrap();
        assert_connected(&client, &listener.accept().unwrap().0);
        assert_eq!(client.peer_addr().unwrap(), address);
        drop(client);
        weir.events("connection", index + 1);
    }
    weir.stop();
    let names: Vec<_> = weir
        .events("connection", 2)
        .iter()
        .map(|event| event["workload"]["name"].clone())
        .collect();
    assert_eq!(
        names,
        ["inner", outer.path().file_name().unwrap().to_str().unwrap()]
    );
}

#[test]
fn two_weirs_share_a_namespace_and_a_state_directory() {
    let (scene, cgroup) = (Scene::create(), Cgroup::create());
    let neighbour = Agent::start(&cgroup, &scene.network.client);
    let state = format!("--state-dir={}", scene.directory.path().display());
    let weirs = [
        scene.weir(&[&state]),
        Weir::run(&scene.host, &["--cgroup", cgroup.as_str(), &state]),
    ];

    for (agent, mut weir) in [&scene.agent, &neighbour].into_iter().zip(weirs) {
        let listener = scene.listen(Network::SERVER_V4);
        let address = listener.local_addr().unwrap();
        assert_connected(
            &agent.connect(address).unwrap(),
            &listener.accept().unwrap().0,
        );
        weir.stop();
        let events = weir.events("connection", 1);
        assert_eq!(events.len(), 1);
        assert_eq!(events[0]["destination"], address.to_string());
    }
}

#[test]
fn several_threads_dial_from_the_workloads_namespace() {
    let scene = Scene::create();
    let _weir = scene.weir(&["--threads", "3"]);
    let listener = scene.listen(Network::SERVER_V6);
    assert!((0..6).all(|_| scene.is_captured(&listener)));
}
