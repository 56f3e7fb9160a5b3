//! `--inbound`: who is steered, whose they are, and that the port works as it did.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use socket2::{Domain, Socket, Type};
use weir_tests::{
    Agent, Cgroup, Namespace, Network, PATIENCE, Scene, Weir, assert_connected, is_proxied,
    succeed, wait_until,
};

use crate::{assert_reset, listeners, says};

#[test]
fn callers_of_both_families_reach_an_app_however_it_listens() {
    let scene = Scene::create();
    let weir = scene.weir(&["--inbound=1", INBOUND]);
    for (bound, called) in [
        (ANY_V4, V4),
        (ANY_V6, V4),
        (ANY_V6, V6),
        (V4, V4),
        (V6, V6),
        ("::ffff:192.0.2.2".parse().unwrap(), V4),
    ] {
        // Each app binds the port while Weir still has the last one's connection in TIME_WAIT.
        let app = listen(&scene.agent, bound);
        let caller = call(&scene.network.server, called).unwrap();
        let (server, seen) = app.accept().unwrap();
        assert_connected(&caller, &server);
        assert_eq!(seen.ip().to_canonical(), called, "{bound}");
        drop(server);
        stop(app);
        let event = end(&weir, caller);
        assert_eq!(event["direction"], "inbound");
        assert_eq!(event["destination"], at(called).to_string());
        assert_eq!(event["outcome"], "tunnel");
    }
}

#[test]
fn where_no_app_listens_a_caller_is_refused_as_without_weir() {
    let scene = Scene::create();
    let (inside, outside) = (&scene.network.client, &scene.network.server);
    let is_refused = |from, address| {
        // One that is steered is seen to its end, or Weir might yet take it to the next app.
        let called = call(from, address).inspect(assert_reset);
        called.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    let app = listen(&scene.agent, LOOPBACK_V4);
    let _weir = scene.weir(&[INBOUND]);
    assert!(is_refused(outside, V4) && is_refused(outside, V6));
    assert!(is_refused(inside, LOOPBACK_V6));
    assert!(is_steered(inside, LOOPBACK_V4, &app));

    stop(app);
    wait_until("Weir knows the app is gone", || {
        is_refused(inside, LOOPBACK_V4)
    });
    let app = listen(&scene.agent, ANY_V4);
    assert!(is_steered(outside, V4, &app));
    wait_until("Weir knows its family", || is_refused(outside, V6));
}

#[test]
fn a_listener_outside_the_workload_is_followed_as_it_comes_and_moves() {
    let scene = Scene::create();
    let (inside, outside) = (&scene.network.client, &scene.network.server);
    let _weir = scene.weir(&[INBOUND]);
    let bind = |address| inside.run(|| TcpListener::bind(at(address)).unwrap());
    let sidecar = bind(V6);
    wait_until("it is steered", || is_steered(outside, V6, &sidecar));
    stop(sidecar);
    let sidecar = bind(LOOPBACK_V6);
    wait_until("it is steered", || {
        is_steered(inside, LOOPBACK_V6, &sidecar)
    });
}

#[test]
fn an_app_on_loopback_is_out_of_reach_even_before_weir_knows_of_it() {
    let scene = Scene::create();
    let weir = scene.weir(&[INBOUND]);
    weir.freeze();
    let app = listen(&scene.agent, LOOPBACK_V4);
    let caller = call(&scene.network.server, V4).unwrap();
    weir.signal(Signal::SIGCONT);
    assert_reset(&caller);
    assert!(says(&weir.event("connection"), "refused"));
    app.set_nonblocking(true).unwrap();
    assert_eq!(app.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn other_ports_and_weirs_own_listeners_lead_nowhere_new() {
    let scene = Scene::create();
    let _app = listen(&scene.agent, ANY_V4);
    let weir = scene.weir(&[INBOUND]);
    let other = scene.network.client.listen(V4);
    let caller = connect(&scene.network.server, other.local_addr().unwrap()).unwrap();
    assert!(!is_proxied(&caller, &other.accept().unwrap().0));

    let ours = listeners(&scene.network.client);
    assert_eq!(ours.len(), 2);
    for address in ours {
        let outside = connect(&scene.network.server, SocketAddr::new(V4, address.port()));
        assert_eq!(outside.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        match connect(&scene.network.client, address) {
            Ok(client) => assert_reset(&client),
            Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
        }
        let event = weir.event_where("connection", |it| it["destination"] == address.to_string());
        assert!(says(&event, "straight to Weir's listener"));
    }
}

#[test]
fn the_workloads_own_calls_are_no_users_turn_and_a_sidecars_are() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V6);
    let below = scene.cgroup.child("below");
    let child = Agent::start(&below, &scene.network.client);
    let weir = scene.weir(&[INBOUND]);
    for (index, address) in [LOOPBACK_V4, LOOPBACK_V6, V4, V6].into_iter().enumerate() {
        let session_of = |who: &str, caller: io::Result<TcpStream>| {
            let context = format!("{who}-{index}");
            send_message(&caller.unwrap(), &app, &context);
            let event = weir.event_where("response", |event| {
                event["direction"] == "inbound" && event["a2a"]["context_id"] == context
            });
            assert_eq!(event["http"]["status"], 200);
            event["session"].clone()
        };
        let own = &weir.event("attached")["workload"]["id"];
        assert_eq!(&session_of("own", scene.agent.connect(at(address))), own);
        assert_eq!(&session_of("child", child.connect(at(address))), own);
        let sidecar = session_of("sidecar", call(&scene.network.client, address));
        assert_eq!(sidecar, format!("sidecar-{index}"));
    }
    // Each came in once, and those to the workload's own address went out first.
    assert_eq!(weir.events("response", 16).len(), 16);
}

#[test]
fn without_weir_the_port_works_as_before() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V6);
    let outside = &scene.network.server;
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut weir = scene.weir(&[INBOUND]);
        assert!(is_steered(outside, V4, &app) && is_steered(outside, V6, &app));
        weir.signal(signal);
        weir.wait();
        assert!(!is_steered(outside, V4, &app) && !is_steered(outside, V6, &app));
    }
}

#[test]
fn while_weir_drains_new_callers_go_direct_and_open_ones_go_on() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V4);
    let config = scene.file("weir.yaml", "timeouts: {drain: 10m}");
    let mut weir = scene.weir(&[INBOUND, "--config", &config]);
    let caller = call(&scene.network.server, V4).unwrap();
    let server = app.accept().unwrap().0;
    weir.signal(Signal::SIGTERM);
    weir.event("detached");
    assert!(!is_steered(&scene.network.server, V4, &app));
    assert_connected(&caller, &server);
    drop((caller, server));
    assert!(weir.wait().success());
}

#[test]
fn callers_older_than_the_attach_go_on_and_are_reported() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V4);
    let caller = call(&scene.network.server, V4).unwrap();
    let server = app.accept().unwrap().0;
    let weir = scene.weir(&[INBOUND]);
    assert!(says(
        &weir.event("uncovered"),
        "an inbound connection is older"
    ));
    assert_connected(&caller, &server);
}

#[test]
fn the_hosts_namespace_is_refused() {
    let (cgroup, host) = (Cgroup::create(), Namespace::create());
    let _agent = Agent::start(&cgroup, &host);
    for (arguments, status) in [
        (["run", INBOUND, "--cgroup", cgroup.as_str()], 1),
        (["exec", INBOUND, "--", "true"], 2),
    ] {
        let mut weir = Weir::spawn(Weir::command(&host).args(arguments));
        assert_eq!(weir.wait().code(), Some(status));
        weir.diagnostic("the host's network namespace");
        weir.diagnostic("help:");
    }
}

#[test]
fn a_cgroup_that_fills_later_is_steered_in_each_namespace_but_the_hosts() {
    let (cgroup, host) = (Cgroup::create(), Namespace::create());
    let weir = Weir::run(&host, &[INBOUND, "--cgroup", cgroup.as_str()]);
    let at_home = Agent::start(&cgroup, &host);
    weir.event_where("uncovered", |event| says(event, "host's network namespace"));
    assert!(!is_steered(&host, LOOPBACK_V4, &listen(&at_home, ANY_V4)));

    let namespaces = [Namespace::create(), Namespace::create()];
    let agents = (namespaces.each_ref()).map(|namespace| Agent::start(&cgroup, namespace));
    let apps = agents.each_ref().map(|agent| listen(agent, ANY_V4));
    for (namespace, app) in namespaces.iter().zip(&apps).cycle().take(4) {
        wait_until("it is steered", || is_steered(namespace, LOOPBACK_V4, app));
    }
}

#[test]
fn in_a_shared_namespace_a_port_belongs_to_the_workload_that_listens() {
    let scene = Scene::create();
    let cgroup = Cgroup::create();
    let neighbour = Agent::start(&cgroup, &scene.network.client);
    let weir = scene.weir(&[INBOUND, "--cgroup", cgroup.as_str()]);
    for (agent, cgroup) in [(&neighbour, &cgroup), (&scene.agent, &scene.cgroup)] {
        let app = listen(agent, ANY_V4);
        let caller = call(&scene.network.server, V4).unwrap();
        assert_connected(&caller, &app.accept().unwrap().0);
        let name = cgroup.path().file_name().unwrap().to_str();
        assert_eq!(end(&weir, caller)["workload"]["name"].as_str(), name);
        stop(app);
    }
}

#[test]
fn a_second_weir_cannot_steer_the_same_namespace() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V4);
    let cgroup = Cgroup::create();
    let _neighbour = Agent::start(&cgroup, &scene.network.client);
    let _first = scene.weir(&[INBOUND]);
    let arguments = ["run", INBOUND, "--cgroup", cgroup.as_str()];
    let mut second = Weir::spawn(Weir::command(&scene.host).args(arguments));
    assert_eq!(second.wait().code(), Some(1));
    second.diagnostic("another Weir has --inbound there");
    assert!(is_steered(&scene.network.server, V4, &app));
}

#[test]
fn callers_cannot_use_up_the_workloads_own_connections() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V4);
    let config = scene.file("weir.yaml", "limits: {connections: 2}");
    let weir = scene.weir(&[INBOUND, "--config", &config]);
    let outside = &scene.network.server;
    let _open = [(); 2].map(|()| (call(outside, V4).unwrap(), app.accept().unwrap()));
    let _refused = call(outside, V4);
    assert!(says(&weir.event("connection"), "too many connections"));
    assert!(scene.is_captured(&scene.listen(Network::SERVER_V4)));
}

#[test]
fn without_descriptors_callers_wait_and_are_then_served() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V4);
    let weir = scene.weir(&[INBOUND]);
    let limit = |count| {
        let arguments = [
            format!("--pid={}", weir.pid()),
            format!("--nofile={count}:"),
        ];
        succeed(Command::new("prlimit").args(arguments))
    };
    limit(3);
    let caller = call(&scene.network.server, V4).unwrap();
    weir.diagnostic("inbound connections wait: Too many open files");
    limit(1000);
    assert_connected(&caller, &app.accept().unwrap().0);
}

#[test]
fn many_short_calls_leave_the_workload_its_ephemeral_ports() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V4);
    let _weir = scene.weir(&[INBOUND]);
    // More than the ports that Weir goes round, each left in TIME_WAIT on Weir's side.
    scene.network.server.run(|| {
        for _ in 0..4600 {
            let caller = TcpStream::connect(at(V4)).unwrap();
            let (mut server, seen) = app.accept().unwrap();
            drop(caller);
            assert_eq!(server.read(&mut [0]).unwrap(), 0);
            assert!(seen.port() > 60999, "{seen}");
        }
    });
}

#[test]
fn a_caller_that_stops_reading_is_timed_out() {
    let scene = Scene::create();
    let app = listen(&scene.agent, ANY_V4);
    let config = scene.file("weir.yaml", "timeouts: {stall: 1s}");
    let weir = scene.weir(&[INBOUND, "--config", &config]);
    let mut caller = call(&scene.network.server, V4).unwrap();
    caller
        .write_all(b"GET / HTTP/1.1\r\nhost: app\r\n\r\n")
        .unwrap();
    let mut server = app.accept().unwrap().0;
    read_until(&server, "\r\n\r\n");
    let head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
    server.write_all(head).unwrap();
    let frame = format!("data: {}\n\n", "x".repeat(4096));
    // Far more than the kernel's buffers and Weir's hold together.
    let sent = (0..16 << 10).try_for_each(|_| server.write_all(frame.as_bytes()));
    assert!(sent.is_err());
    let event = weir.event("response");
    assert_eq!(event["end"], "output_stalled");
    assert_eq!(event["source"], caller.local_addr().unwrap().to_string());
}

/// Listens on the inbound port as `agent`, with the options that servers usually set.
fn listen(agent: &Agent, address: IpAddr) -> TcpListener {
    let socket = agent.socket(Domain::for_address(at(address)), Type::STREAM);
    socket.set_reuse_address(true).unwrap();
    socket.bind(&at(address).into()).unwrap();
    socket.listen(128).unwrap();
    socket.into()
}

/// Closing is not enough: a process that another test is starting may hold the socket for a moment.
fn stop(app: TcpListener) {
    Socket::from(app).shutdown(Shutdown::Read).unwrap();
}

fn call(from: &Namespace, address: IpAddr) -> io::Result<TcpStream> {
    connect(from, at(address))
}

fn connect(from: &Namespace, address: SocketAddr) -> io::Result<TcpStream> {
    let caller = from.run(|| TcpStream::connect(address))?;
    caller.set_read_timeout(Some(PATIENCE))?;
    Ok(caller)
}

/// Makes a working connection to `app`, and says whether a proxy carried it.
#[track_caller]
fn is_steered(from: &Namespace, address: IpAddr, app: &TcpListener) -> bool {
    let caller = call(from, address).unwrap();
    let server = app.accept().unwrap().0;
    assert_connected(&caller, &server);
    is_proxied(&caller, &server)
}

/// Closes `caller` after the app has, and returns the event that has its address.
fn end(weir: &Weir, mut caller: TcpStream) -> Value {
    assert_eq!(caller.read(&mut [0]).unwrap(), 0);
    let source = caller.local_addr().unwrap().to_string();
    drop(caller);
    weir.event_where("connection", |event| event["source"] == source)
}

/// One A2A exchange in `context`.
fn send_message(mut caller: &TcpStream, app: &TcpListener, context: &str) {
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{{"message":{{"messageId":"m",
        "role":"ROLE_USER","contextId":"{context}","parts":[{{"text":"hello"}}]}}}}}} "#
    );
    let head = "POST / HTTP/1.1\r\nhost: app\r\ncontent-type: application/json";
    write!(
        caller,
        "{head}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut server = app.accept().unwrap().0;
    read_until(&server, &body);
    server
        .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
        .unwrap();
    read_until(caller, "\r\n\r\n");
}

fn read_until(mut stream: &TcpStream, end: &str) {
    let (mut received, mut byte) = (Vec::new(), [0]);
    while !received.ends_with(end.as_bytes()) {
        stream.read_exact(&mut byte).unwrap();
        received.extend(byte);
    }
}

fn at(address: IpAddr) -> SocketAddr {
    SocketAddr::new(address, 8080)
}

const INBOUND: &str = "--inbound=8080";

const V4: IpAddr = Network::CLIENT_V4;
const V6: IpAddr = Network::CLIENT_V6;
const ANY_V4: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const ANY_V6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);
const LOOPBACK_V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const LOOPBACK_V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
