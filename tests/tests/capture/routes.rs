//! A connection goes where the workload's own routes would have taken it.

use std::io::ErrorKind;

use nix::sys::signal::Signal;
use socket2::{Domain, Type};
use weir_tests::{Network, Scene, assert_connected, is_proxied, wait_until};

#[test]
fn c2_connect_fails_at_once_where_there_is_no_route() {
    let scene = Scene::create();
    let unrouted = [
        "[2001:db8:1::1]:80",
        "198.51.100.1:80",
        "[::ffff:198.51.100.1]:80",
    ];
    let errors = || {
        unrouted.map(|address| {
            scene
                .agent
                .connect(address.parse().unwrap())
                .unwrap_err()
                .kind()
        })
    };
    let direct = errors();
    let mut weir = scene.weir(&[]);

    assert_eq!(errors(), direct);
    assert_eq!(direct, [ErrorKind::NetworkUnreachable; 3]);
    assert!(scene.is_captured(&scene.listen(Network::SERVER_V4)));
    weir.stop();
    assert_eq!(weir.events("connection", 1).len(), 1);
    assert!(weir.log().iter().all(|event| event["type"] != "uncovered"));
}

#[test]
fn routes_are_followed_as_they_change() {
    let scene = Scene::create();
    let _weir = scene.weir(&[]);
    let Network { client, server } = &scene.network;
    for (far, gateway, route) in [
        ("2001:db8:1::1", Network::SERVER_V6, "2001:db8:1::/48"),
        ("198.51.100.1", Network::SERVER_V4, "default"),
    ] {
        server.add_address(far, "lo");
        let listener = scene.listen(far.parse().unwrap());
        let address = listener.local_addr().unwrap();

        client.ip(&format!("route add {route} via {gateway}"));
        let mut connected = None;
        wait_until("the route is known", || {
            connected = scene.agent.connect(address).ok();
            connected.is_some()
        });
        assert!(is_proxied(
            &connected.unwrap(),
            &listener.accept().unwrap().0
        ));

        client.ip(&format!("route delete {route} via {gateway}"));
        wait_until("the route is forgotten", || {
            scene
                .agent
                .connect(address)
                .is_err_and(|error| error.kind() == ErrorKind::NetworkUnreachable)
        });
    }
}

#[test]
fn a_new_route_works_and_is_captured_before_weir_has_heard_of_it() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let Network { client, server } = &scene.network;
    for (far, gateway) in [
        ("2001:db8:1::1", Network::SERVER_V6),
        ("198.51.100.1", Network::SERVER_V4),
    ] {
        server.add_address(far, "lo");
        let listener = scene.listen(far.parse().unwrap());

        weir.freeze();
        client.ip(&format!("route add {far} via {gateway}"));
        let connected = scene.agent.connect(listener.local_addr().unwrap()).unwrap();
        weir.signal(Signal::SIGCONT);
        assert!(is_proxied(&connected, &listener.accept().unwrap().0));
    }
}

#[test]
fn a_new_interface_does_not_hide_that_there_is_no_route() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);

    weir.freeze();
    for change in [
        "link add eth1 up type veth peer name eth2",
        "link set eth2 up",
        "address add fe80::7/64 dev eth1 nodad",
    ] {
        scene.network.client.ip(change);
    }
    let error = scene.agent.connect("[2001:db8:1::1]:80".parse().unwrap());
    assert_eq!(error.unwrap_err().kind(), ErrorKind::NetworkUnreachable);
}

#[test]
fn a_marked_socket_takes_the_route_of_its_mark() {
    let scene = Scene::create();
    let Network { client, server } = &scene.network;
    server.add_address("198.51.100.1", "lo");
    client.ip(&format!(
        "route add default via {} table 7",
        Network::SERVER_V4
    ));
    client.ip("rule add fwmark 7 lookup 7");
    let listener = scene.listen("198.51.100.1".parse().unwrap());
    let _weir = scene.weir(&[]);

    let socket = scene.agent.socket(Domain::IPV4, Type::STREAM);
    socket.set_mark(7).unwrap();
    socket
        .connect(&listener.local_addr().unwrap().into())
        .unwrap();
    let (client, server) = (socket.into(), listener.accept().unwrap().0);
    assert_connected(&client, &server);
    assert!(is_proxied(&client, &server));
}
