//! UDP to port 443, which is refused while TLS is intercepted.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use socket2::{Domain, Type};
use weir_tests::{Namespace, Network, PATIENCE, Scene, Weir, succeed};

#[test]
fn only_port_443_is_refused_however_it_is_sent_to() {
    let scene = Scene::create();
    let _weir = intercepting(&scene, "tls: {intercept: [example.test]}");
    let IpAddr::V4(v4) = Network::SERVER_V4 else {
        unreachable!()
    };
    for address in [v4.into(), v4.to_ipv6_mapped().into(), Network::SERVER_V6] {
        // The last has the bytes of 443 the other way round.
        let passed = [443, 53, 8443, 0xbb01]
            .map(|port| passes(&scene, &scene.network.server, (address, port).into()));
        assert_eq!(passed, [false, true, true, true], "{address}");
    }
}

#[test]
fn tcp_to_port_443_is_captured_as_before() {
    let scene = Scene::create();
    let _weir = intercepting(&scene, "tls: {intercept: [example.test]}");
    for address in [Network::SERVER_V4, Network::SERVER_V6] {
        let listener = scene
            .network
            .server
            .run(|| TcpListener::bind((address, 443)).unwrap());
        assert!(scene.is_captured(&listener));
    }
}

#[test]
fn what_capture_leaves_alone_is_not_refused() {
    let scene = Scene::create();
    let (server, client) = (&scene.network.server, &scene.network.client);
    let passed = || {
        [
            (server, Network::SERVER_V4),
            (server, Network::SERVER_V6),
            (client, Ipv4Addr::LOCALHOST.into()),
            (client, Ipv6Addr::LOCALHOST.into()),
        ]
        .map(|(namespace, address)| passes(&scene, namespace, (address, 443).into()))
    };
    for (capture, expected) in [
        ("{exclude: [192.0.2.0/24]}", [true, false, true, true]),
        ("{exclude: ['[::/0]:443']}", [false, true, true, true]),
        ("{exclude: [':443']}", [true; 4]),
        ("{loopback: [443]}", [false; 4]),
    ] {
        let config = format!("tls: {{intercept: ['*']}}\ncapture: {capture}");
        let mut weir = intercepting(&scene, &config);
        assert_eq!(passed(), expected, "{capture}");
        assert!(weir.stop().success());
    }
}

#[test]
fn it_is_refused_only_while_something_is_intercepted() {
    let scene = Scene::create();
    let passed = || {
        passes(
            &scene,
            &scene.network.server,
            (Network::SERVER_V4, 443).into(),
        )
    };
    for config in [
        "tls: {bypass: ['*']}",
        "tls: {intercept: ['*'], quic: allow}",
    ] {
        let mut weir = intercepting(&scene, config);
        assert!(passed(), "{config}");
        assert!(weir.stop().success());
    }

    let mut weir = intercepting(&scene, "tls: {intercept: ['*']}");
    assert!(!passed());
    assert!(weir.stop().success());
    assert!(passed());
}

#[test]
fn options_before_the_udp_header_do_not_hide_the_port() {
    let scene = Scene::create();
    let script = r#"
import socket, sys
for address, family, level, options in [
    (sys.argv[1], socket.AF_INET, socket.IPPROTO_IP, {socket.IP_OPTIONS: b"\1" * 8}),
    (sys.argv[2], socket.AF_INET6, socket.IPPROTO_IPV6,
     dict.fromkeys([socket.IPV6_HOPOPTS, socket.IPV6_DSTOPTS], b"\0\0\1\4\0\0\0\0")),
]:
    for port in 443, 53:
        with socket.socket(family, socket.SOCK_DGRAM) as client:
            for option, value in options.items():
                client.setsockopt(level, option, value)
            try:
                print(client.sendto(b"x" * 3000, (address, port)), end=" ")
            except PermissionError:
                print("refused", end=" ")
"#;
    let [v4, v6] = [Network::SERVER_V4, Network::SERVER_V6].map(|address| address.to_string());
    let sent = exec(&scene, &["python3", "-c", script, &v4, &v6]);
    assert_eq!(sent.trim(), "refused 3000 refused 3000");
}

/// `getaddrinfo` puts IPv6 first, unless connecting a UDP socket shows IPv4 to be the better way.
#[test]
fn a_name_s_addresses_keep_their_order() {
    let scene = Scene::create();
    let hosts = format!("fd00::1 a.test\n{} a.test\n", Network::SERVER_V4);
    let hosts = scene.file("hosts", &hosts);
    let resolve = format!(
        "mount --bind {hosts} /etc/hosts && RESOLV_MULTI=on python3 -c 'import socket; \
         print(*(it[4][0] for it in socket.getaddrinfo(\"a.test\", 443, type=socket.SOCK_STREAM)))'"
    );
    let order = exec(&scene, &["unshare", "--mount", "sh", "-c", &resolve]);
    assert_eq!(order, format!("{} fd00::1\n", Network::SERVER_V4));
}

fn intercepting(scene: &Scene, config: &str) -> Weir {
    let config = scene.file("weir.yaml", config);
    let state = scene.directory.path().to_str().unwrap();
    scene.weir(&["--config", &config, "--state-dir", state])
}

/// What `command` prints under `weir exec --intercept`, in the agent's network.
fn exec(scene: &Scene, command: &[&str]) -> String {
    succeed(
        Weir::command(&scene.network.client)
            .env_remove("SUDO_UID")
            .args(["exec", "--intercept", "*", "--state-dir"])
            .arg(scene.directory.path())
            .arg("--")
            .args(command),
    )
}

/// Whether the agent's datagrams reach a server in `namespace`. If not, it is told so at once.
#[track_caller]
fn passes(scene: &Scene, namespace: &Namespace, destination: SocketAddr) -> bool {
    let address = (destination.ip().to_canonical(), destination.port());
    let server = namespace.run(|| UdpSocket::bind(address).unwrap());
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let connected = socket(scene, destination);
    connected.connect(destination).unwrap();
    let sent = [
        connected.send(b"hello"),
        socket(scene, destination).send_to(b"hello", destination),
    ];

    let [first, second] = sent.map(|sent| match sent {
        Ok(length) => server.recv(&mut [0; 8]).unwrap() == length,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::PermissionDenied);
            false
        }
    });
    assert_eq!(first, second, "connected or not, to {destination}");
    first
}

fn socket(scene: &Scene, destination: SocketAddr) -> UdpSocket {
    let domain = Domain::for_address(destination);
    scene.agent.socket(domain, Type::DGRAM).into()
}
