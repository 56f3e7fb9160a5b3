//! `weir/inbound-ports`.

use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use socket2::SockRef;
use weir_tests::{
    Agent, Namespace, Network, PATIENCE, Weir, assert_connected, is_proxied, succeed, wait_until,
};

use super::node::{Node, Running, catch_up, count, pod, said};

#[test]
fn ports_follow_the_annotation_and_nothing_that_stays_is_let_go_meanwhile() {
    let node = Node::create();
    let running = node.start("agent");
    let [kept, added] = [8080, 9000].map(|port| serve(&running, port));
    node.api.apply(&annotated("8080"));
    let weir = node.weir(&[]);

    for _ in 0..3 {
        for (list, ports) in [("8080,9000", json!([8080, 9000])), ("8080", json!([8080]))] {
            node.api.apply(&annotated(list));
            wait_until("the ports have changed", || {
                assert!(running.is_captured() && is_steered(&running, &kept));
                inbound(&weir) == ports
            });
            assert_eq!(is_steered(&running, &added), list.contains("9000"));
        }
    }
    for (list, ports) in [("", json!([])), ("9000", json!([9000]))] {
        node.api.apply(&annotated(list));
        wait_until("the ports have changed", || {
            assert!(running.is_captured());
            inbound(&weir) == ports
        });
        assert!(!is_steered(&running, &kept));
        assert_eq!(is_steered(&running, &added), !list.is_empty());
    }
    assert_eq!(count(&weir, "attached", "agent", ""), 1);
    assert_eq!(count(&weir, "detached", "agent", ""), 0);
}

#[test]
fn a_pod_with_many_namespaces_is_steered_in_the_oldest_and_reported() {
    let node = Node::create();
    let running = node.start("agent");
    let app = serve(&running, 8080);
    let namespaces = [(); 4].map(|()| Namespace::create());
    let _inside = (namespaces.each_ref()).map(|it| Agent::start(&running.cgroup, it));
    node.api.apply(&annotated("8080"));
    let weir = node.weir(&[]);
    said(&weir, "uncovered", "agent", "it has over 4 of them");
    assert!(running.is_captured() && is_steered(&running, &app));
}

#[test]
fn a_bad_annotation_takes_no_port_away_and_holds_the_wait_back() {
    let node = Node::create();
    let running = node.start("agent");
    let apps = [7000, 8080].map(|port| serve(&running, port));
    let steered = || apps.each_ref().map(|app| is_steered(&running, app));
    node.api.apply(&annotated("http"));
    let weir = node.weir(&["--inbound=7000"]);
    said(&weir, "uncovered", "agent", "`http` in its annotation");
    assert!(running.is_captured() && !running.is_told_yes());
    assert_eq!(steered(), [true, false]);

    node.api.apply(&annotated("8080"));
    wait_until("it is covered", || running.is_told_yes());
    node.api.apply(&annotated("0"));
    said(&weir, "uncovered", "agent", "`0` in its annotation");
    assert_eq!(steered(), [true, true]);
    assert!(!running.is_told_yes());
}

#[test]
fn a_port_on_which_weir_itself_listens_is_not_steered() {
    let node = Node::create();
    let running = node.start("agent");
    let app = serve(&running, 8080);
    node.api.apply(&annotated("8080"));
    let weir = node.weir(&[]);
    let sockets = succeed(running.network.client.command("ss").arg("-Hltn4"));
    let ports = sockets
        .split_whitespace()
        .filter_map(|it| it.strip_prefix("127.0.0.1:"));
    let ports: Vec<_> = ports.collect();
    assert_eq!(ports.len(), 2, "{sockets}");
    for port in ports {
        node.api.apply(&annotated(&format!("8080,{port}")));
        said(
            &weir,
            "uncovered",
            "agent",
            &format!("listens on port {port}"),
        );
        assert!(running.is_captured() && is_steered(&running, &app) && !running.is_told_yes());
    }
    node.api.apply(&annotated("8080"));
    wait_until("it is covered", || running.is_told_yes());
}

#[test]
fn a_runtimes_process_in_the_hosts_namespace_is_no_fault() {
    let node = Node::create();
    let cgroup = node.cgroup("kubepods/podagent-uid");
    let _monitor = Agent::start(&cgroup, &node.host);
    node.api.apply(&annotated("8080"));
    let weir = node.weir(&[]);
    assert_eq!(inbound(&weir), json!([8080]));
    catch_up(&node, &weir, "later");
    assert_eq!(count(&weir, "uncovered", "agent", "host"), 0);
}

#[test]
fn a_pod_that_an_operator_has_detached_stays_so_when_its_ports_change() {
    let node = Node::create();
    let running = node.start("agent");
    node.api.apply(&pod("agent"));
    let weir = node.weir(&[]);
    succeed(weir.client("detach").arg("shop/agent"));
    node.api.apply(&annotated("8080"));
    catch_up(&node, &weir, "later");
    assert!(!running.is_captured());
}

pub(super) fn annotated(ports: &str) -> Value {
    let mut pod = pod("agent");
    pod["metadata"]["annotations"] = json!({"weir/inbound-ports": ports});
    pod
}

/// The ports of the only workload.
pub(super) fn inbound(weir: &Weir) -> Value {
    weir.get("/v1/workloads").1["workloads"][0]["inbound"].take()
}

pub(super) fn serve(running: &Running, port: u16) -> TcpListener {
    let bind = || TcpListener::bind((Network::CLIENT_V4, port));
    let app = running.network.client.run(bind).unwrap();
    SockRef::from(&app)
        .set_read_timeout(Some(PATIENCE))
        .unwrap();
    app
}

#[track_caller]
pub(super) fn is_steered(running: &Running, app: &TcpListener) -> bool {
    let address = app.local_addr().unwrap();
    let caller = (running.network.server).run(|| TcpStream::connect(address).unwrap());
    let served = app.accept().unwrap().0;
    assert_connected(&caller, &served);
    is_proxied(&caller, &served)
}
