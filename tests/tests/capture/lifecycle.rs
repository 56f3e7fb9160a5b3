//! How capture ends: with the workload, on a signal, or in a crash.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;
use weir_tests::{Agent, Cgroup, Namespace, Network, Scene, Weir, assert_connected, wait_until};

use crate::{listeners, says};

#[test]
fn after_a_crash_connections_go_direct_and_another_weir_attaches() {
    let scene = Scene::create();
    let listener = scene.listen(Network::SERVER_V4);
    let mut weir = scene.weir(&[]);
    assert!(scene.is_captured(&listener));

    weir.signal(Signal::SIGKILL);
    weir.wait();
    assert!(!scene.is_captured(&listener));
    assert_eq!(listeners(&scene.network.client), []);

    let _next = scene.weir(&["--state-dir", scene.directory.path().to_str().unwrap()]);
    assert!(scene.is_captured(&listener));
}

#[test]
fn a_workload_that_ends_is_freed_and_the_last_ends_weir() {
    let (first, second) = (Scene::create(), Scene::create());
    let alone = {
        let weir = second.weir(&[]);
        weir.descriptors()
    };
    let mut weir = second.weir(&["--cgroup", first.cgroup.as_str()]);
    assert_eq!(weir.attachments(), 2);
    assert!(first.is_captured(&first.listen(Network::SERVER_V4)));

    let Scene {
        agent,
        cgroup,
        network,
        ..
    } = first;
    drop((agent, cgroup));
    assert!(says(&weir.event("detached"), "cgroup was removed"));
    wait_until("its descriptors are closed", || weir.descriptors() <= alone);
    assert_eq!(listeners(&network.client), []);
    assert!(second.is_captured(&second.listen(Network::SERVER_V4)));

    drop(second);
    assert!(weir.wait().success());
    assert_eq!(weir.events("detached", 2).len(), 2);
}

#[test]
fn a_listener_does_not_keep_a_dead_namespace_alive() {
    let (cgroup, host) = (Cgroup::create(), Namespace::create());
    let Network { client, server } = Network::create();
    let agent = Agent::start(&cgroup, &client);
    let weir = Weir::run(&host, &["--cgroup", cgroup.as_str()]);

    drop((agent, client));
    wait_until("the link goes with its far end", || {
        !server.ip("link").contains("eth0")
    });
    assert_eq!(weir.attachments(), 1);
}

#[test]
fn what_a_workload_sent_before_it_ended_is_delivered() {
    let scene = Scene::create();
    let listener = scene.listen(Network::SERVER_V4);
    let mut weir = Weir::run(&scene.host, &["--pid", &scene.agent.pid().to_string()]);

    weir.freeze();
    let mut client = scene.agent.connect(listener.local_addr().unwrap()).unwrap();
    client.write_all(b"\0last words").unwrap();
    drop((client, scene.agent));
    weir.signal(Signal::SIGCONT);

    let mut received = Vec::new();
    listener
        .accept()
        .unwrap()
        .0
        .read_to_end(&mut received)
        .unwrap();
    assert_eq!(received, b"\0last words");
    assert!(weir.wait().success());
}

#[test]
fn sigterm_stops_redirecting_and_lets_open_and_queued_connections_finish() {
    let scene = Scene::create();
    let listener = scene.listen(Network::SERVER_V4);
    let mut weir = scene.weir_with_config("timeouts: {drain: 10m}");
    let open = scene.connect(&listener);
    weir.freeze();
    let queued = scene.agent.connect(listener.local_addr().unwrap()).unwrap();

    weir.signal(Signal::SIGTERM);
    weir.signal(Signal::SIGCONT);
    weir.event("detached");
    let queued = (queued, listener.accept().unwrap().0);
    assert!(!scene.is_captured(&listener));
    for (client, server) in [open, queued] {
        assert_connected(&client, &server);
        assert_eq!(client.peer_addr().unwrap(), listener.local_addr().unwrap());
    }
    assert!(weir.wait().success());
    assert_eq!(weir.events("connection", 2).len(), 2);
}

#[test]
fn a_stream_that_outlasts_the_drain_ends_with_shutdown() {
    let scene = Scene::create();
    let mut weir = scene.weir_with_config("timeouts: {drain: 100ms}");
    let _stream = open_stream(&scene);

    assert!(weir.stop().success());
    assert_eq!(weir.event("response")["end"], "shutdown");
    assert_eq!(weir.events("connection", 1).len(), 1);
}

#[test]
fn a_second_signal_ends_the_drain() {
    let scene = Scene::create();
    let mut weir = scene.weir_with_config("timeouts: {drain: 10m}");
    let _stream = open_stream(&scene);

    weir.signal(Signal::SIGINT);
    weir.event("detached");
    weir.signal(Signal::SIGINT);
    assert!(weir.wait().success());
    assert_eq!(weir.event("response")["end"], "shutdown");
}

/// An event stream whose first frame has reached the client.
fn open_stream(scene: &Scene) -> (TcpStream, TcpStream) {
    let (mut client, mut server) = scene.connect(&scene.listen(Network::SERVER_V4));
    let request = b"GET /events HTTP/1.1\r\nhost: example.com\r\n\r\n";
    client.write_all(request).unwrap();
    server.read_exact(&mut request.clone()).unwrap();
    let response = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: 1\n\n";
    server.write_all(response).unwrap();
    client.read_exact(&mut [0; 16]).unwrap();
    (client, server)
}
