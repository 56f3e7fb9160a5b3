//! The harness itself: what other tests take for granted holds without Weir.

use std::fs;

use weir_tests::{Container, Network, Scene, succeed};

#[test]
fn the_agent_reaches_the_server_over_both_families() {
    let scene = Scene::create();
    for (server, client) in [
        (Network::SERVER_V4, Network::CLIENT_V4),
        (Network::SERVER_V6, Network::CLIENT_V6),
    ] {
        let (_, accepted) = scene.connect(&scene.listen(server));
        assert_eq!(accepted.peer_addr().unwrap().ip(), client);
    }

    let cgroup = scene.cgroup.path().to_owned();
    drop(scene);
    assert!(!cgroup.exists());
}

#[test]
fn a_container_has_its_own_cgroup_and_no_environment() {
    let network = Network::create();
    let container = Container::start(&network.client, &[]);

    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", container.pid())).unwrap();
    assert!(cgroups.trim_end().ends_with(container.name()), "{cgroups}");
    assert_eq!(succeed(&mut container.command("/usr/bin/env")), "");
}
