//! Many connections, and too few resources.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use aya::maps::{HashMap, Map, MapData};
use nix::sys::signal::Signal;
use socket2::{Domain, Type};
use weir_tests::{Network, Scene, Weir, assert_connected, succeed, wait_until};

use crate::{assert_reset, listeners, says};

#[test]
fn c7_short_connections_leak_nothing() {
    const COUNT: usize = 3000;
    let scene = Scene::create();
    // This makes the share of map entries 1,024, so a leak of them would soon refuse connections.
    let weir = scene.weir_with_config("limits: {connections: 1000}");
    let servers = [Network::SERVER_V4, Network::SERVER_V6].map(|address| scene.listen(address));
    let at_rest = weir.descriptors();

    for index in 0..COUNT {
        let (mut client, server) = scene.connect(&servers[index % 2]);
        drop(server);
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
    let events = weir.events("connection", COUNT);
    assert!(events.iter().all(|event| event["outcome"] == "tunnel"));
    assert_eq!(events.len(), COUNT);
    wait_until("descriptors are back at rest", || {
        weir.descriptors() <= at_rest
    });
    let mut open = scene.network.client.command("ss");
    open.args(["-Htn", "state", "connected", "exclude", "time-wait"]);
    wait_until("no port is held", || succeed(&mut open).is_empty());
}

#[test]
fn a_workload_that_fills_its_share_leaves_its_neighbour_alone() {
    let (greedy, neighbour) = (Scene::create(), Scene::create());
    let config = greedy.file("weir.yaml", "limits: {connections: 1024}");
    let weir = greedy.weir(&["--cgroup", neighbour.cgroup.as_str(), "--config", &config]);
    let closed = SocketAddr::new(Network::SERVER_V4, 9);
    let listener = neighbour.listen(Network::SERVER_V4);

    weir.freeze();
    for _ in 0..1024 {
        greedy.agent.connect(closed).unwrap();
    }
    let refusal = greedy.agent.connect(closed).unwrap_err();
    assert_eq!(refusal.raw_os_error(), Some(nix::libc::ENOBUFS));
    let client = neighbour
        .agent
        .connect(listener.local_addr().unwrap())
        .unwrap();

    weir.signal(Signal::SIGCONT);
    assert_connected(&client, &listener.accept().unwrap().0);
    weir.diagnostic("too many wait to be accepted");
    weir.events("connection", 1024);
    assert!(greedy.is_captured(&greedy.listen(Network::SERVER_V4)));
}

#[test]
fn a_connection_that_the_full_map_cannot_record_is_reset_and_reaches_no_server() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let listener = scene.listen(Network::SERVER_V4);
    // Shares keep workloads from filling the map, so these are the flows of no listener.
    let mut flows = flows(&weir);
    let key = |index| [u32::MAX, 0, 0, 0, 0, index];
    let is_filed = |&index: &u32| flows.insert(key(index), [0; 13], 0).is_ok();
    assert!((0..1 << 20).take_while(is_filed).count() >= 1 << 18);

    // The reset may come before `connect` returns.
    match scene.agent.connect(listener.local_addr().unwrap()) {
        Ok(client) => assert_reset(&client),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
    assert_eq!(weir.event("connection")["outcome"], "refused");
    weir.diagnostic("no room for the destination");

    // The next connection is the first that the server gets.
    flows.remove(&key(0)).unwrap();
    assert!(scene.is_captured(&listener));
}

/// The map of flows that this Weir holds.
fn flows(weir: &Weir) -> HashMap<MapData, [u32; 6], [u32; 13]> {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", weir.pid())).unwrap();
    let map = |descriptor: std::fs::DirEntry| {
        let info = std::fs::read_to_string(descriptor.path()).ok()?;
        let id = info.lines().find_map(|line| line.strip_prefix("map_id:"))?;
        MapData::from_id(id.trim().parse().unwrap()).ok()
    };
    let mut maps = descriptors.flatten().filter_map(map);
    let flows = maps.find(|map| map.info().unwrap().name() == b"FLOWS");
    Map::HashMap(flows.unwrap()).try_into().unwrap()
}

#[test]
fn a_connection_that_never_arrives_is_swept_and_reported() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let port = listeners(&scene.network.client)[0].port();
    // With this rule ahead of the local table, the SYN to the listener is lost on the link.
    for step in [
        "rule add priority 2 lookup local".to_owned(),
        "rule delete priority 0".to_owned(),
        format!("route add default via {} table 7", Network::SERVER_V4),
        format!("rule add priority 1 dport {port} lookup 7"),
    ] {
        scene.network.client.ip(&step);
    }
    let allow = || std::fs::write("/proc/sys/net/ipv4/conf/eth0/route_localnet", "1");
    scene.network.client.run(allow).unwrap();

    let client = scene.agent.socket(Domain::IPV4, Type::STREAM);
    client.set_nonblocking(true).unwrap();
    let destination = SocketAddr::new(Network::SERVER_V4, 9);
    let started = client.connect(&destination.into()).unwrap_err();
    assert_eq!(started.raw_os_error(), Some(nix::libc::EINPROGRESS));
    drop(client);

    let event = weir.event("connection");
    assert!(says(&event, "before Weir could accept"), "{event}");
    assert_eq!(event["destination"], destination.to_string());
}

#[test]
fn without_descriptors_connections_wait_and_are_then_served() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let listener = scene.listen(Network::SERVER_V4);
    let limit = |count| {
        succeed(
            Command::new("prlimit")
                .arg(format!("--pid={}", weir.pid()))
                .arg(format!("--nofile={count}:")),
        )
    };

    limit(3);
    let address = listener.local_addr().unwrap();
    let clients: Vec<TcpStream> = (0..20)
        .map(|_| scene.agent.connect(address).unwrap())
        .collect();
    weir.diagnostic("cannot accept, so connections wait: Too many open files");
    wait_until("Weir sleeps rather than spins", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", weir.pid()));
        status.unwrap().contains("State:\tS")
    });

    limit(1000);
    let servers: Vec<_> = clients
        .iter()
        .map(|_| listener.accept().unwrap().0)
        .collect();
    for mut client in &clients {
        client.set_nonblocking(true).unwrap();
        assert_eq!(
            client.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::WouldBlock,
            "it is open"
        );
    }
    drop((clients, servers));
    assert!(
        weir.events("connection", 20)
            .iter()
            .all(|event| event["outcome"] == "tunnel")
    );
}

#[test]
fn a_blocked_standard_error_does_not_block_traffic() {
    let scene = Scene::create();
    let (_unread, errors) = std::io::pipe().unwrap();
    let mut command = Weir::command(&scene.host);
    command
        .args(["run", "--cgroup", scene.cgroup.as_str()])
        .env("RUST_LOG", "debug");
    let mut weir = command
        .stdout(Stdio::null())
        .stderr(errors)
        .spawn()
        .unwrap();
    let listener = scene.listen(Network::SERVER_V4);
    wait_until("Weir captures", || scene.is_captured(&listener));

    // Each makes a line, and together they overfill the pipe and the queue.
    for _ in 0..2000 {
        assert!(scene.is_captured(&listener));
    }
    drop(scene);
    wait_until("Weir exits", || weir.try_wait().unwrap().is_some());
    assert!(weir.wait().unwrap().success());
}
