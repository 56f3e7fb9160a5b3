//! What passes unseen is reported.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use socket2::{Domain, Type};
use weir_tests::{
    Agent, Cgroup, Namespace, Network, Scene, Weir, assert_connected, is_proxied, succeed,
    wait_until,
};

use crate::{listeners, says};

#[test]
fn c8_a_connection_older_than_the_attach_is_reported_and_left_alone() {
    let scene = Scene::create();
    let listener = scene.listen(Network::SERVER_V4);
    let address = listener.local_addr().unwrap();
    let script = format!(
        "exec 3<>/dev/tcp/{}/{}; exec cat <&3 >&3",
        address.ip(),
        address.port()
    );
    let mut echo = scene.cgroup.command(&scene.network.client, "bash");
    let mut echo = echo.args(["-c", &script]).spawn().unwrap();
    let server = listener.accept().unwrap().0;

    let weir = scene.weir(&[]);
    assert!(says(
        &weir.event("uncovered"),
        &format!("a connection to {address} is older")
    ));
    assert_connected(&server, &server);
    drop(server);
    echo.wait().unwrap();
}

#[test]
fn older_connections_that_would_not_be_captured_are_not_reported() {
    let scene = Scene::create();
    let remote = scene.listen(Network::SERVER_V4);
    let address = remote.local_addr().unwrap();
    let _neighbours = scene
        .network
        .client
        .run(|| TcpStream::connect(address).unwrap());
    let _local = scene.connect(&scene.network.client.listen(Ipv4Addr::LOCALHOST.into()));

    let types: Vec<_> = scene
        .weir(&[])
        .log()
        .iter()
        .map(|event| event["type"].clone())
        .collect();
    assert_eq!(types, ["attached", "ready"]);
}

#[test]
fn c8_a_sandbox_is_never_shown_as_covered() {
    let scene = Scene::create();
    // What marks a gVisor pod on the host is a process that runs `runsc`.
    let runsc = scene.directory.path().join("runsc");
    succeed(Command::new("cp").arg("/bin/bash").arg(&runsc));
    let mut sandbox = scene.cgroup.command(&scene.network.client, &runsc);
    let mut sandbox = sandbox.stdin(Stdio::piped()).spawn().unwrap();
    let executable = format!("/proc/{}/exe", sandbox.id());
    wait_until("it runs", || {
        fs::read_link(&executable).is_ok_and(|path| path == runsc)
    });

    let weir = scene.weir(&[]);
    assert!(says(&weir.event("uncovered"), "gVisor"));
    assert!(weir.log().iter().all(|event| event["type"] != "attached"));
    sandbox.wait().unwrap();
}

#[test]
fn a_connection_from_a_new_namespace_is_reported_and_the_next_is_captured() {
    let (scene, other) = (Scene::create(), Network::create());
    let weir = scene.weir(&[]);
    let listener = other.server.listen(Network::SERVER_V4);
    let address = listener.local_addr().unwrap();

    weir.freeze();
    let newcomer = Agent::start(&scene.cgroup, &other.client);
    let first = newcomer.connect(address).unwrap();
    assert!(!is_proxied(&first, &listener.accept().unwrap().0));
    weir.signal(Signal::SIGCONT);
    assert!(says(
        &weir.event("uncovered"),
        &format!("connected to {address} unseen")
    ));

    wait_until("a connection is captured", || {
        is_proxied(
            &newcomer.connect(address).unwrap(),
            &listener.accept().unwrap().0,
        )
    });
}

#[test]
fn a_process_at_any_depth_is_listened_for_before_it_makes_a_socket() {
    let scene = Scene::create();
    let middle = scene.cgroup.child("middle");
    let early = middle.child("early");
    let weir = scene.weir(&["--cgroup", middle.as_str()]);
    // The two workloads have watched the same cgroups.
    succeed(weir.client("detach").args(["--cgroup", middle.as_str()]));
    let is_listened_for = |cgroup: &Cgroup| {
        let namespace = Namespace::create();
        let mut process = cgroup.command(&namespace, "cat");
        let mut process = process.stdin(Stdio::piped()).spawn().unwrap();
        wait_until("Weir listens", || !listeners(&namespace).is_empty());
        process.wait().unwrap();
    };
    is_listened_for(&early);
    is_listened_for(&early.child("late"));
}

#[test]
fn cgroups_that_are_too_deep_for_a_path_do_not_stop_the_attach() {
    let scene = Scene::create();
    // It removes them when its input ends, which `Cgroup` could not.
    let script = "import os, sys; name = 'd' * 250
for _ in range(18): os.mkdir(name); os.chdir(name)
print(flush=True); sys.stdin.read()
for _ in range(18): os.chdir('..'); os.rmdir(name)";
    let mut maker = Command::new("python3");
    maker.args(["-c", script]).current_dir(scene.cgroup.path());
    let maker = maker.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut maker = maker.spawn().unwrap();
    (maker.stdout.as_mut().unwrap().read_exact(&mut [0])).unwrap();

    let _weir = scene.weir(&[]);
    assert!(scene.is_captured(&scene.listen(Network::SERVER_V4)));
    assert!(maker.wait().unwrap().success());
}

#[test]
fn a_runtime_that_is_at_work_during_the_attach_is_followed_into_its_namespace() {
    let (scene, namespace) = (Scene::create(), Namespace::create());
    // Weir also looks again when a process that it keeps an eye on leaves, so that must be another.
    let _witness = Agent::start(&scene.cgroup, &scene.network.client);
    let runc = scene.directory.path().join("runc");
    succeed(Command::new("cp").arg("/usr/bin/python3").arg(&runc));
    let script = "import ctypes, sys; print(flush=True); input(); \
        ctypes.CDLL(None).setns(2, 0); sys.stdin.read()";
    let target = namespace.run(|| fs::File::open("/proc/thread-self/ns/net").unwrap());
    let mut runtime = scene.cgroup.command(&scene.network.client, &runc);
    runtime.args(["-c", script]).stderr(target);
    let runtime = runtime.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut runtime = runtime.spawn().unwrap();
    (runtime.stdout.as_mut().unwrap().read_exact(&mut [0])).unwrap();

    let _weir = scene.weir(&[]);
    writeln!(runtime.stdin.as_ref().unwrap()).unwrap();
    wait_until("Weir listens", || !listeners(&namespace).is_empty());
    runtime.wait().unwrap();
}

#[test]
fn an_empty_cgroup_is_listened_for_as_soon_as_it_has_a_process() {
    let (cgroup, network, host) = (Cgroup::create(), Network::create(), Namespace::create());
    let _weir = Weir::run(&host, &["--cgroup", cgroup.as_str()]);

    let _agent = Agent::start(&cgroup, &network.client);
    wait_until("Weir listens, before any socket is made", || {
        listeners(&network.client).len() == 1
    });
}

#[test]
fn a_container_that_starts_below_a_workload_is_listened_for() {
    let (scene, network) = (Scene::create(), Network::create());
    let _weir = scene.weir(&[]);

    // Only what starts within two seconds of its cgroup is looked for, and a loaded machine may not.
    let mut started = Vec::new();
    wait_until("Weir listens, before any socket is made", || {
        let container = scene.cgroup.child(&started.len().to_string());
        started.push((Agent::start(&container, &network.client), container));
        listeners(&network.client).len() == 1
    });
}

#[test]
fn each_command_that_joins_from_weirs_namespace_is_captured_from_its_first_connection() {
    let (cgroup, network) = (Cgroup::create(), Network::create());
    let weir = Weir::run(&network.client, &["--cgroup", cgroup.as_str()]);
    let listener = network.server.listen(Network::SERVER_V4);

    for _ in 0..2 {
        weir.freeze();
        let agent = Agent::start(&cgroup, &network.client);
        let client = agent.connect(listener.local_addr().unwrap()).unwrap();
        weir.signal(Signal::SIGCONT);
        assert!(is_proxied(&client, &listener.accept().unwrap().0));
    }
}

#[test]
fn a_socket_tied_to_an_interface_works_and_is_reported() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let listener = scene.listen(Network::SERVER_V4);

    let client = scene.agent.socket(Domain::IPV4, Type::STREAM);
    client.bind_device(Some(b"eth0")).unwrap();
    client
        .connect(&listener.local_addr().unwrap().into())
        .unwrap();
    assert_connected(&client.into(), &listener.accept().unwrap().0);
    assert!(says(&weir.event("uncovered"), "tied to an interface"));
}

#[test]
fn a_namespace_without_ipv6_loopback_keeps_working_and_is_reported() {
    let scene = Scene::create();
    scene.network.client.ip("address delete ::1/128 dev lo");
    let weir = scene.weir(&[]);

    assert!(scene.is_captured(&scene.listen(Network::SERVER_V4)));
    assert!(!scene.is_captured(&scene.listen(Network::SERVER_V6)));
    assert!(says(&weir.event("uncovered"), "no listener"));
}

#[test]
fn a_port_that_is_no_longer_weirs_gets_nothing() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let port = listeners(&scene.network.client)[0];

    // This is the moment of a crash at which the listener has closed and the programs have not.
    weir.freeze();
    let pid = rustix::process::Pid::from_raw(weir.pid().cast_signed()).unwrap();
    let process = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).unwrap();
    let copy = |number| {
        rustix::process::pidfd_getfd(&process, number, rustix::process::PidfdGetfdFlags::empty())
    };
    let mut sockets = (0..100)
        .filter_map(|number| copy(number).ok())
        .map(socket2::Socket::from);
    let listener = sockets.find(|socket| {
        socket
            .local_addr()
            .is_ok_and(|bound| bound.as_socket() == Some(port))
    });
    listener
        .unwrap()
        .shutdown(std::net::Shutdown::Read)
        .unwrap();
    let _successor = scene
        .network
        .client
        .run(|| std::net::TcpListener::bind(port).unwrap());

    assert!(!scene.is_captured(&scene.listen(Network::SERVER_V4)));
}
