//! What one connection goes through.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::process::Stdio;

use aya::programs::{CgroupAttachMode, CgroupSockAddr};
use socket2::{Domain, Type};
use weir_tests::{Agent, Cgroup, Network, Scene, Weir, assert_connected, is_proxied, succeed};

use crate::{assert_reset, listeners, says};

#[test]
fn a_connection_keeps_its_source_and_is_reported_with_its_caller() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    for (address, source) in [
        (Network::SERVER_V4, Network::CLIENT_V4),
        (Network::SERVER_V6, Network::CLIENT_V6),
    ] {
        let listener = scene.listen(address);
        let (client, server) = scene.connect(&listener);
        assert_connected(&client, &server);
        assert_eq!(server.peer_addr().unwrap().ip(), source);
        let client_address = client.local_addr().unwrap().to_string();
        drop((client, server));

        let destination = listener.local_addr().unwrap().to_string();
        let event = weir.event_where("connection", |event| event["destination"] == destination);
        let thread = std::fs::read_to_string("/proc/thread-self/comm").unwrap();
        assert_eq!(event["source"], client_address);
        assert_eq!(event["pid"], std::process::id());
        assert_eq!(event["process"], thread.trim_end());
        assert_eq!(event["outcome"], "tunnel");
        assert_eq!(
            (&event["bytes_sent"], &event["bytes_received"]),
            (&5.into(), &5.into())
        );
    }
}

#[test]
fn c1_a_server_that_speaks_first_is_heard() {
    let scene = Scene::create();
    let _weir = scene.weir(&[]);
    let (mut client, mut server) = scene.connect(&scene.listen(Network::SERVER_V4));
    assert!(is_proxied(&client, &server));

    server.write_all(b"220 hi\r\n").unwrap();
    let mut greeting = [0; 8];
    client.read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"220 hi\r\n");
}

#[test]
fn c3_a_mapped_address_is_ipv4() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);

    let remote = scene.listen(Network::SERVER_V4);
    let client = scene
        .agent
        .connect(mapped(remote.local_addr().unwrap()))
        .unwrap();
    assert_connected(&client, &remote.accept().unwrap().0);
    drop(client);
    assert_eq!(
        weir.event("connection")["destination"],
        remote.local_addr().unwrap().to_string()
    );

    let local = scene.network.client.listen(Ipv4Addr::LOCALHOST.into());
    let client = scene
        .agent
        .connect(mapped(local.local_addr().unwrap()))
        .unwrap();
    assert!(!is_proxied(&client, &local.accept().unwrap().0));
}

#[test]
fn c4_getpeername_gives_the_original_address() {
    let scene = Scene::create();
    let _weir = scene.weir(&[]);
    let (v4, v6) = (
        scene.listen(Network::SERVER_V4),
        scene.listen(Network::SERVER_V6),
    );
    let address = |listener: &std::net::TcpListener| listener.local_addr().unwrap();

    for (listener, address) in [
        (&v4, address(&v4)),
        (&v6, address(&v6)),
        (&v4, mapped(address(&v4))),
    ] {
        let client = scene.agent.connect(address).unwrap();
        let server = listener.accept().unwrap().0;
        assert!(is_proxied(&client, &server));
        assert_eq!(client.peer_addr().unwrap(), address);
    }
}

#[test]
fn multipath_and_fast_open_are_captured_and_keep_their_peer() {
    let scene = Scene::create();
    let _weir = scene.weir(&[]);
    let script = "import socket, sys
how, peer = sys.argv[1], (sys.argv[2], int(sys.argv[3]))
family = socket.AF_INET6 if ':' in peer[0] else socket.AF_INET
client = socket.socket(family, socket.SOCK_STREAM, 262 if how == 'multipath' else 0)
if how == 'multipath':
    client.connect(peer)
    client.send(b'hello')
else:
    client.sendto(b'hello', socket.MSG_FASTOPEN, peer)
assert client.getsockname()[0].endswith(('127.0.0.1', '::1'))
print(*client.getpeername()[:2])";
    let [v4, v6] = [Network::SERVER_V4, Network::SERVER_V6].map(|address| scene.listen(address));
    let address = |listener: &std::net::TcpListener| listener.local_addr().unwrap();

    for how in ["multipath", "fast open"] {
        for (listener, peer) in [
            (&v4, address(&v4)),
            (&v6, address(&v6)),
            (&v4, mapped(address(&v4))),
        ] {
            let (ip, port) = (peer.ip().to_string(), peer.port().to_string());
            let mut python = scene.cgroup.command(&scene.network.client, "python3");
            let seen = succeed(python.args(["-c", script, how, &ip, &port]));
            assert_eq!(seen.trim_end(), format!("{ip} {port}"), "{how}");
            let sent = std::io::read_to_string(listener.accept().unwrap().0);
            assert_eq!(sent.unwrap(), "hello", "{how}");
        }
    }
}

#[test]
fn c5_a_refusal_reaches_the_client_as_a_reset() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let closed = SocketAddr::new(Network::SERVER_V4, 9);

    // The reset may come so soon that `connect` reports it.
    match scene.agent.connect(closed) {
        Ok(client) => assert_reset(&client),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
    let event = weir.event("connection");
    assert_eq!(event["outcome"], "failed");
    assert_eq!(event["destination"], closed.to_string());
}

#[test]
fn c6_a_parent_that_translates_services_sees_only_weirs_own_dial() {
    let (node, network) = (Cgroup::create(), Network::create());
    let (pod, daemon) = (node.child("pod"), node.child("daemon"));
    let mut translator = aya::Ebpf::load(aya::include_bytes_aligned!("translate.bpf.o")).unwrap();
    for (_, program) in translator.programs_mut() {
        let program: &mut CgroupSockAddr = program.try_into().unwrap();
        program.load().unwrap();
        program
            .attach(File::open(node.path()).unwrap(), CgroupAttachMode::Single)
            .unwrap();
    }
    network
        .client
        .ip(&format!("route add default via {}", Network::SERVER_V4));
    let agent = Agent::start(&pod, &network.client);
    let mut command = daemon.command(&network.client, Weir::binary());
    let weir = Weir::spawn(command.args(["run", "--log-format=json", "--cgroup", pod.as_str()]));
    weir.event("ready");

    let backend = network.server.listen(Network::SERVER_V4);
    let service = SocketAddr::from(([198, 51, 100, 1], backend.local_addr().unwrap().port()));
    let client = agent.connect(service).unwrap();
    assert_connected(&client, &backend.accept().unwrap().0);
    assert_eq!(client.peer_addr().unwrap(), service);
    drop(client);
    assert_eq!(weir.event("connection")["destination"], service.to_string());
}

#[test]
fn tls_is_tunnelled_and_its_server_name_reported() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let listener = scene.listen(Network::SERVER_V4);
    let script = "import socket, ssl, sys
plain = socket.create_connection((sys.argv[1], int(sys.argv[2])))
ssl.create_default_context().wrap_socket(plain, server_hostname='api.example.com')";
    let address = listener.local_addr().unwrap();
    let mut python = scene.cgroup.command(&scene.network.client, "python3");
    python.args([
        "-c",
        script,
        &address.ip().to_string(),
        &address.port().to_string(),
    ]);
    let mut python = python.stderr(Stdio::null()).spawn().unwrap();

    let mut record = [0; 2];
    listener
        .accept()
        .unwrap()
        .0
        .read_exact(&mut record)
        .unwrap();
    assert_eq!(record, [0x16, 0x03], "a TLS handshake");
    python.wait().unwrap();
    let event = weir.event("connection");
    assert_eq!(
        (&event["outcome"], &event["sni"]),
        (&"tunnel".into(), &"api.example.com".into())
    );
}

#[test]
fn exclusions_go_direct_by_network_port_or_both() {
    let scene = Scene::create();
    scene.network.server.add_address("192.0.2.130/24", "eth0");
    let (near, far): (IpAddr, IpAddr) = (Network::SERVER_V4, "192.0.2.130".parse().unwrap());
    let [by_network, by_port, by_both, other_v4, other_v6] =
        [far, Network::SERVER_V6, near, near, Network::SERVER_V6]
            .map(|address| scene.listen(address));
    let (port, both) = (
        by_port.local_addr().unwrap().port(),
        by_both.local_addr().unwrap(),
    );
    let _weir = scene.weir_with_config(&format!(
        r#"capture: {{exclude: [192.0.2.128/25, ":{port}", "{both}"]}}"#
    ));

    let captured = [by_network, by_port, by_both, other_v4, other_v6]
        .map(|listener| scene.is_captured(&listener));
    assert_eq!(captured, [false, false, false, true, true]);
}

#[test]
fn excluding_all_of_ipv6_leaves_ipv4_captured() {
    let scene = Scene::create();
    let _weir = scene.weir_with_config(r#"capture: {exclude: ["::/0"]}"#);
    assert!(!scene.is_captured(&scene.listen(Network::SERVER_V6)));
    assert!(scene.is_captured(&scene.listen(Network::SERVER_V4)));
}

#[test]
fn loopback_is_captured_only_on_listed_ports() {
    let scene = Scene::create();
    let (v4, v6) = (
        IpAddr::from(Ipv4Addr::LOCALHOST),
        IpAddr::from(Ipv6Addr::LOCALHOST),
    );
    let servers = [v4, v6, v4, v6].map(|address| scene.network.client.listen(address));
    let ports = servers
        .each_ref()
        .map(|server| server.local_addr().unwrap().port());
    let _weir = scene.weir_with_config(&format!("capture: {{loopback: {:?}}}", &ports[..2]));

    let captured = servers.map(|server| scene.is_captured(&server));
    assert_eq!(captured, ports.map(|port| ports[..2].contains(&port)));
}

#[test]
fn udp_is_left_alone() {
    let scene = Scene::create();
    let _weir = scene.weir(&[]);
    let server = scene
        .network
        .server
        .run(|| UdpSocket::bind((Network::SERVER_V4, 0)).unwrap());
    server.set_read_timeout(Some(weir_tests::PATIENCE)).unwrap();
    let client = UdpSocket::from(scene.agent.socket(Domain::IPV4, Type::DGRAM));

    client.connect(server.local_addr().unwrap()).unwrap();
    client.send(b"query").unwrap();
    assert_eq!(
        server.recv_from(&mut [0; 8]).unwrap(),
        (5, client.local_addr().unwrap())
    );
}

#[test]
fn bound_sources_that_share_a_port_keep_their_addresses_and_destinations() {
    let scene = Scene::create();
    scene.network.client.add_address("192.0.2.3/24", "eth0");
    let weir = scene.weir(&[]);

    // Both are redirected before either is accepted.
    weir.freeze();
    let connections = ["192.0.2.2:7000", "192.0.2.3:7000"].map(|source| {
        let (source, listener) = (
            source.parse::<SocketAddr>().unwrap(),
            scene.listen(Network::SERVER_V4),
        );
        let client = scene.agent.socket(Domain::IPV4, Type::STREAM);
        client.bind(&source.into()).unwrap();
        client
            .connect(&listener.local_addr().unwrap().into())
            .unwrap();
        (source, TcpStream::from(client), listener)
    });
    weir.signal(nix::sys::signal::Signal::SIGCONT);
    for (source, client, listener) in connections {
        let (server, seen) = listener.accept().unwrap();
        assert_eq!(seen.ip(), source.ip());
        assert_connected(&client, &server);
    }
}

#[test]
fn a_connection_straight_to_the_listener_is_reset() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);

    match scene.agent.connect(listeners(&scene.network.client)[0]) {
        Ok(client) => assert_reset(&client),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
    let event = weir.event("connection");
    assert!(
        event["outcome"] == "refused" && says(&event, "straight to"),
        "{event}"
    );
}

#[test]
fn the_kernel_logs_to_standard_error_when_asked() {
    let scene = Scene::create();
    let mut command = Weir::command(&scene.host);
    command.env("RUST_LOG", "weir_ebpf=debug");
    let weir = Weir::spawn(command.args([
        "run",
        "--log-format=json",
        "--cgroup",
        scene.cgroup.as_str(),
    ]));
    weir.event("ready");

    assert!(scene.is_captured(&scene.listen(Network::SERVER_V4)));
    let port = listeners(&scene.network.client)[0].port();
    weir.diagnostic(&format!(
        "pid {} is redirected to port {port}",
        std::process::id()
    ));
}

fn mapped(address: SocketAddr) -> SocketAddr {
    format!("[::ffff:{}]:{}", address.ip(), address.port())
        .parse()
        .unwrap()
}
