//! Attaching and detaching while Weir runs.

use std::net::{SocketAddr, TcpListener, TcpStream};

use serde_json::json;
use socket2::{Domain, Type};
use weir_tests::{
    Agent, Cgroup, Container, Network, PATIENCE, Scene, assert_connected, is_proxied, succeed,
    wait_until,
};

use super::{assert_fails, call, waiting, workloads};

#[test]
fn a_weir_with_no_target_takes_one_by_a_relative_path_and_outlives_it() {
    let scene = Scene::create();
    let (mut weir, listener) = (waiting(&scene), scene.listen(Network::SERVER_V4));
    assert!(!scene.is_captured(&listener));
    let name = scene.cgroup.path().file_name().unwrap().to_str().unwrap();
    let mut attach = weir.client("attach");
    attach.args(["--cgroup", name]).current_dir(Cgroup::root());

    let said = succeed(&mut attach);
    let id = weir.event("attached")["workload"]["id"].clone();
    assert_eq!(
        said,
        format!("{name} ({}) is attached\n", id.as_str().unwrap())
    );
    assert_eq!(succeed(&mut attach), said);
    assert!(scene.is_captured(&listener));
    assert_eq!((weir.attachments(), workloads(&weir).len()), (1, 1));

    drop(scene.cgroup);
    weir.event("workload_totals");
    assert!(workloads(&weir).is_empty());
    assert!(weir.stop().success());
    assert_eq!(weir.events("attached", 1).len(), 1);
}

#[test]
fn one_bad_target_changes_nothing() {
    let (scene, taken) = (Scene::create(), Scene::create());
    let (weir, _owner) = (waiting(&scene), taken.weir(&[]));
    let listener = scene.listen(Network::SERVER_V4);
    let (ours, theirs) = (scene.cgroup.as_str(), taken.cgroup.as_str());
    let both = ["--cgroup", ours, "--cgroup", theirs];

    assert_fails(weir.client("attach").args(both), "already captures", "kill");
    assert!(!scene.is_captured(&listener) && workloads(&weir).is_empty());
    succeed(weir.client("attach").args(["--cgroup", ours]));
    assert_fails(
        weir.client("detach").args(both),
        "is not attached",
        "/v1/workloads",
    );
    let below = scene.cgroup.child("below");
    let part = ["--cgroup", below.as_str()];
    assert_fails(
        weir.client("detach").args(part),
        "only a part",
        "weir detach",
    );
    let port = ["--cgroup", ours, "--inbound=80"];
    assert_fails(
        weir.client("attach").args(port),
        "inbound ports",
        "detach it",
    );
    assert!(scene.is_captured(&listener));
}

#[test]
fn after_a_detach_new_connections_go_direct_and_open_ones_finish() {
    let scene = Scene::create();
    let (mut weir, listener) = (scene.weir(&[]), scene.listen(Network::SERVER_V4));
    let (client, server) = scene.connect(&listener);
    succeed(
        weir.client("detach")
            .args(["--pid", &scene.agent.pid().to_string()]),
    );
    assert_eq!(weir.event("detached")["reason"], "an operator detached it");
    assert!(!scene.is_captured(&listener) && workloads(&weir).is_empty());
    assert_connected(&client, &server);
    assert!(is_proxied(&client, &server));
    assert_eq!(client.peer_addr().unwrap(), listener.local_addr().unwrap());

    drop((client, server));
    weir.event("workload_totals");
    wait_until("nothing is left attached", || weir.attachments() == 0);
    succeed(
        weir.client("attach")
            .args(["--cgroup", scene.cgroup.as_str()]),
    );
    assert!(scene.is_captured(&listener));
    assert!(weir.stop().success());
}

#[test]
fn attached_again_with_a_connection_open_it_is_the_same_workload() {
    let scene = Scene::create();
    let (mut weir, listener) = (scene.weir(&[]), scene.listen(Network::SERVER_V4));
    let (client, server) = scene.connect(&listener);
    let workload = weir.event("attached")["workload"].clone();
    for key in ["id", "name", "id", "name"] {
        succeed(weir.client("detach").arg(workload[key].as_str().unwrap()));
        succeed(
            weir.client("attach")
                .args(["--cgroup", scene.cgroup.as_str()]),
        );
        call(&scene, &scene.agent, "/", "session-id: kept\r\n");
        assert_eq!(client.peer_addr().unwrap(), listener.local_addr().unwrap());
    }
    weir.events("connection", 4);
    assert_eq!(weir.get("/v1/sessions/kept").1["totals"]["calls"], 4);
    assert_eq!((weir.attachments(), workloads(&weir).len()), (1, 1));
    assert_connected(&client, &server);
    drop((client, server));
    assert!(weir.stop().success());
    assert_eq!(weir.events("workload_totals", 1).len(), 1);
}

#[test]
fn many_attaches_and_detaches_leave_nothing_behind() {
    let scene = Scene::create();
    let (weir, listener) = (waiting(&scene), scene.listen(Network::SERVER_V4));
    let body = json!({"cgroups": [scene.cgroup.as_str()]}).to_string();
    let cycle = || {
        assert_eq!(weir.post("/v1/attach", &body).0, 200);
        assert!(scene.is_captured(&listener));
        assert_eq!(weir.post("/v1/detach", &body).0, 200);
    };
    cycle();
    let descriptors = weir.descriptors();
    (0..30).for_each(|_| cycle());
    wait_until("all is given back", || {
        let has_sessions = weir.get("/v1/sessions").1["sessions"] != json!([]);
        !has_sessions && weir.attachments() == 0 && weir.descriptors() <= descriptors
    });
}

#[test]
fn a_cgroup_that_is_detached_falls_to_an_attached_one_above_it() {
    let scene = Scene::create();
    let below = scene.cgroup.child("below");
    let agent = Agent::start(&below, &scene.network.client);
    let weir = scene.weir(&["--cgroup", below.as_str()]);
    call(&scene, &agent, "/", "");
    assert_eq!(weir.event("response")["workload"]["name"], "below");
    succeed(weir.client("detach").arg("below"));
    call(&scene, &agent, "/", "");
    let above = &workloads(&weir)[0]["id"];
    assert_eq!(&weir.events("response", 2)[1]["workload"]["id"], above);
}

#[test]
fn a_weir_that_has_had_a_detach_still_ends_with_its_last_workload() {
    let (scene, other) = (Scene::create(), Cgroup::create());
    let mut weir = scene.weir(&["--cgroup", other.as_str()]);
    succeed(
        weir.client("detach")
            .args(["--cgroup", scene.cgroup.as_str()]),
    );
    drop(other);
    assert!(weir.wait().success());
}

#[test]
fn a_container_comes_and_goes_by_its_name() {
    let scene = Scene::create();
    let (weir, container) = (
        waiting(&scene),
        Container::start(&scene.network.client, &[]),
    );
    succeed(
        weir.client("attach")
            .args(["--container", container.name()]),
    );
    assert_eq!(workloads(&weir)[0]["container"], container.name());
    succeed(
        weir.client("detach")
            .args(["--container", container.name()]),
    );
    assert!(workloads(&weir).is_empty());
}

#[test]
fn inbound_ports_are_steered_for_as_long_as_they_are_attached() {
    let scene = Scene::create();
    let (weir, address) = (waiting(&scene), SocketAddr::new(Network::CLIENT_V4, 8080));
    let app = scene.agent.socket(Domain::IPV4, Type::STREAM);
    app.set_read_timeout(Some(PATIENCE)).unwrap();
    app.bind(&address.into()).unwrap();
    app.listen(8).unwrap();
    let app = TcpListener::from(app);
    let connect = || {
        let caller = scene
            .network
            .server
            .run(|| TcpStream::connect(address).unwrap());
        let server = app.accept().unwrap().0;
        assert_connected(&caller, &server);
        (is_proxied(&caller, &server), caller, server)
    };
    for _ in 0..2 {
        let target = ["--cgroup", scene.cgroup.as_str()];
        succeed(weir.client("attach").args(target).arg("--inbound=8080"));
        assert_eq!(workloads(&weir)[0]["inbound"], json!([8080]));
        let (is_steered, caller, server) = connect();
        succeed(weir.client("detach").args(target));
        assert!(is_steered && !connect().0);
        assert_connected(&caller, &server);
    }
}

/// An agent that serves users cannot name a session for itself, even before its first caller.
#[test]
fn whether_a_workload_expects_callers_goes_by_its_own_ports() {
    for (first, later, has_session) in [
        (Some("--inbound=80"), None, true),
        (None, Some("--inbound=80"), false),
    ] {
        let (scene, cgroup) = (Scene::create(), Cgroup::create());
        let agent = Agent::start(&cgroup, &scene.network.client);
        let weir = scene.weir(first.as_slice());
        succeed(
            weir.client("attach")
                .args(["--cgroup", cgroup.as_str()])
                .args(later),
        );
        call(&scene, &agent, "/", "session-id: own\r\n");
        assert_eq!(weir.event("response")["session"] == "own", has_session);
    }
}
