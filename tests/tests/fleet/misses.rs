//! What is said of connections that come before Weir listens.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};

use nix::sys::signal::Signal;
use serde_json::Value;
use socket2::{Domain, Type};
use weir_tests::{Agent, Network, Scene, Weir, wait_until};

use super::wait::{ADDRESS, listens};

#[test]
fn every_connection_that_slips_through_is_counted_while_weir_runs_and_when_it_stops() {
    let scene = Scene::create();
    let mut weir = scene.weir(&[]);
    let slip = |weir: &Weir| {
        let network = Network::create();
        let listener = network.server.listen(Network::SERVER_V4);
        weir.freeze();
        let agent = Agent::start(&scene.cgroup, &network.client);
        for _ in 0..25 {
            agent.connect(listener.local_addr().unwrap()).unwrap();
        }
        let question = agent.connect(ADDRESS.parse().unwrap());
        assert_eq!(question.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        weir.signal(Signal::SIGCONT);
    };
    slip(&weir);
    wait_until("all are reported", || missed(&weir) >= 25);
    slip(&weir);
    assert!(weir.stop().success());
    assert_eq!(missed(&weir), 50, "{:?}", weir.log());
}

#[test]
fn when_the_kernel_has_no_room_for_notices_each_is_still_counted_and_weir_still_comes_to_listen() {
    let scene = Scene::create();
    // Each `listen` on an inbound port makes a notice, and the ring holds 910.
    let ports = 2000..3000;
    let flags = Vec::from_iter(ports.clone().map(|port| format!("--inbound={port}")));
    let mut weir = scene.weir(&Vec::from_iter(flags.iter().map(String::as_str)));
    let network = Network::create();
    let listener = network.server.listen(Network::SERVER_V4);
    weir.freeze();
    for port in ports {
        let socket = scene.agent.socket(Domain::IPV4, Type::STREAM);
        let address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
        socket
            .bind(&address.into())
            .and_then(|()| socket.listen(1))
            .unwrap();
    }
    let agent = Agent::start(&scene.cgroup, &network.client);
    for _ in 0..25 {
        agent.connect(listener.local_addr().unwrap()).unwrap();
    }
    weir.signal(Signal::SIGCONT);

    weir.event_where("uncovered", |it| {
        it["reason"] == "25 more connections could not be redirected"
    });
    wait_until("Weir listens", || listens(&network.client));
    assert!(weir.stop().success());
    assert_eq!(missed(&weir), 25, "{:?}", weir.log());
}

/// How many connections the `uncovered` events tell of.
fn missed(weir: &Weir) -> u64 {
    let told = |event: &Value| match event["reason"].as_str().unwrap() {
        reason if reason.contains(" unseen: ") => 1,
        reason => reason.split_once(" more ").unwrap().0.parse().unwrap(),
    };
    let log = weir.log();
    (log.iter().filter(|it| it["type"] == "uncovered").map(told)).sum()
}
