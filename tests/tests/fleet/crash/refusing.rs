//! What is refused, and what is left alone.

use std::io::ErrorKind;
use std::net::Ipv4Addr;

use nix::sys::signal::Signal;
use socket2::{Domain, Type};
use weir_tests::{Network, assert_connected, wait_until};

use super::{CLOSED, INBOUND, Node, PORT, Way, assert_fails, crash, way_to};

#[test]
fn after_a_crash_only_what_was_captured_is_refused() {
    let node = Node::create();
    let (scene, agent) = (&node.scene, &node.scene.agent);
    let excluded = scene.listen(Network::SERVER_V4);
    let port = excluded.local_addr().unwrap().port();
    let config = scene.file("weir.yaml", &format!("capture: {{exclude: [':{port}']}}"));
    let weir = node.run(&[CLOSED, INBOUND, "--config", &config]);
    let (app, other_app) = (Node::serve(agent, PORT), Node::serve(agent, PORT + 1));
    assert_eq!(node.way(), Way::Captured);
    assert_eq!(node.way_in(&app), Way::Captured);

    crash(weir);
    assert_eq!(node.way(), Way::Refused);
    assert_eq!(node.way_in(&app), Way::Refused);
    let over_v6 = agent.connect((Network::SERVER_V6, port - 1).into());
    assert_eq!(over_v6.unwrap_err().kind(), ErrorKind::PermissionDenied);

    let loopback = scene.network.client.listen(Ipv4Addr::LOCALHOST.into());
    assert_eq!(way_to(agent, &loopback), Way::Direct);
    assert_eq!(way_to(agent, &excluded), Way::Direct);
    assert_eq!(node.way_in(&other_app), Way::Direct);
    assert_eq!(node.way_of(&node.neighbour().0), Way::Direct);
}

#[test]
fn an_app_that_starts_to_listen_after_the_crash_is_not_reached() {
    let node = Node::create();
    crash(node.run(&[CLOSED, INBOUND]));
    let app = Node::serve(&node.scene.agent, PORT);
    assert_eq!(node.way_in(&app), Way::Refused);
}

#[test]
fn nothing_goes_direct_during_a_drain_or_after_it() {
    let node = Node::create();
    let app = Node::serve(&node.scene.agent, PORT);
    let mut weir = node.run(&[CLOSED, INBOUND]);
    let (client, server) = node.scene.connect(&node.server);
    assert_connected(&client, &server);

    weir.signal(Signal::SIGTERM);
    let reason = weir.event("detached")["reason"].to_string();
    assert!(reason.contains("refused until"), "{reason}");
    assert_eq!(
        (node.way(), node.way_in(&app)),
        (Way::Refused, Way::Refused)
    );
    weir.event_where("uncovered", |it| {
        it["reason"].to_string().contains("has stopped")
    });
    assert_connected(&client, &server);

    drop((client, server));
    assert!(weir.wait().success());
    assert_eq!(
        (node.way(), node.way_in(&app)),
        (Way::Refused, Way::Refused)
    );
}

#[test]
fn what_cannot_be_redirected_is_refused_and_reported_after_a_reload_too() {
    let node = Node::create();
    let config = node.scene.file("weir.yaml", "plugins: [mcp]");
    let weir = node.run(&[CLOSED, "--config", &config]);
    let connect_tied = || {
        let socket = node.scene.agent.socket(Domain::IPV4, Type::STREAM);
        socket.bind_device(Some(b"eth0")).unwrap();
        let connected = socket.connect(&node.server.local_addr().unwrap().into());
        connected.map_err(|error| error.kind())
    };
    assert_eq!(connect_tied(), Err(ErrorKind::PermissionDenied));
    let reason = weir.event("uncovered")["reason"].to_string();
    assert!(reason.contains("was refused"), "{reason}");

    node.scene.file("weir.yaml", "plugins: [a2a]");
    assert_eq!(weir.event("reload")["outcome"], "applied");
    assert_eq!(connect_tied(), Err(ErrorKind::PermissionDenied));
}

#[test]
fn a_namespace_that_has_no_listener_yet_is_refused() {
    let node = Node::create();
    let weir = node.run(&[CLOSED]);
    weir.freeze();
    let network = Network::create();
    let agent = weir_tests::Agent::start(&node.scene.cgroup, &network.client);
    let server = network.server.listen(Network::SERVER_V4);
    assert_eq!(way_to(&agent, &server), Way::Refused);

    weir.signal(Signal::SIGCONT);
    weir.event_where("uncovered", |it| {
        it["reason"].to_string().contains("was refused")
    });
    wait_until("it is captured", || match way_to(&agent, &server) {
        Way::Direct => panic!("it went direct"),
        way => way == Way::Captured,
    });
}

#[test]
fn quic_stays_refused_if_the_last_config_refused_it() {
    for (first, last, is_refused) in [("[]", "['*']", true), ("['*']", "[]", false)] {
        let node = Node::create();
        let write = |hosts| (node.scene).file("weir.yaml", &format!("tls: {{intercept: {hosts}}}"));
        let weir = node.run(&[CLOSED, "--config", &write(first)]);
        write(last);
        assert_eq!(weir.event("reload")["outcome"], "applied");
        crash(weir);
        let socket = node.scene.agent.socket(Domain::IPV4, Type::DGRAM);
        let server = std::net::SocketAddr::new(Network::SERVER_V4, 443);
        assert_eq!(socket.send_to(b"x", &server.into()).is_err(), is_refused);
    }
}

#[test]
fn the_flag_needs_something_to_capture() {
    let node = Node::create();
    let mut command = node.command("run", &[CLOSED, "--forward=127.0.0.1:3128"]);
    assert_fails(&mut command, &["is for captured workloads", "help: "]);
}
