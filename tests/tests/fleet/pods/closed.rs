//! Pods under `--fail-closed`.

use std::io::ErrorKind;
use std::net::TcpStream;

use nix::sys::signal::Signal;
use serde_json::json;
use weir_tests::{Bpffs, Network, Weir, succeed, wait_until};

use super::node::{Node, Running, count, pod};
use super::ports::{annotated, inbound, is_steered, serve};

#[test]
fn after_a_crash_a_pod_is_captured_again_or_released_as_its_label_says() {
    let (node, bpffs) = node();
    let [kept, unlabelled] = ["kept", "unlabelled"].map(|name| {
        node.api.apply(&pod(name));
        node.start(name)
    });
    let mut weir = start(&node, &bpffs);
    weir.signal(Signal::SIGKILL);
    weir.wait();
    assert!(is_refused(&kept) && is_refused(&unlabelled));

    let mut plain = bpffs.command(&node.host, Weir::binary());
    plain.args(["run", "--log-format=json", "--forward=127.0.0.1:3128"]);
    let mut plain = Weir::spawn(plain.arg("--state-dir").arg(node.files.path()));
    plain.event("ready");
    plain.diagnostic("shop/kept stay refused");
    plain.stop();
    assert!(is_refused(&kept));

    node.api.remove(&pod("unlabelled"));
    let weir = start(&node, &bpffs);
    weir.diagnostic("shop/unlabelled was pinned and is no longer selected");
    assert!(kept.is_captured() && !unlabelled.is_captured());
    assert_eq!(count(&weir, "uncovered", "kept", ""), 0);
    assert_eq!(bpffs.sets(&node.host).len(), 1);

    node.api.remove(&pod("kept"));
    weir.event("detached");
    assert!(!kept.is_captured());
    assert_eq!(bpffs.sets(&node.host).len(), 0);
}

#[test]
fn the_ports_that_are_refused_after_a_stop_are_the_pods_latest() {
    let (node, bpffs) = node();
    let running = node.start("agent");
    let [former, latest] = [8080, 9000].map(|port| serve(&running, port));
    node.api.apply(&annotated("8080"));
    let mut weir = start(&node, &bpffs);
    for (list, ports) in [
        ("", json!([])),
        ("8080", json!([8080])),
        ("9000", json!([9000])),
    ] {
        node.api.apply(&annotated(list));
        wait_until("the ports have changed", || {
            assert!(running.is_captured());
            inbound(&weir) == ports
        });
    }
    weir.stop();
    assert_eq!(bpffs.sets(&node.host).len(), 1);
    assert!(is_refused(&running) && !is_steered(&running, &former));
    let call = || TcpStream::connect(latest.local_addr().unwrap());
    let refusal = running.network.server.run(call).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
}

fn node() -> (Node, Bpffs) {
    let (node, bpffs) = (Node::create(), Bpffs::create());
    let mut mount = bpffs.command(&node.host, "mount");
    succeed(mount.args(["-t", "bpf", "bpf", "/sys/fs/bpf"]));
    (node, bpffs)
}

fn start(node: &Node, bpffs: &Bpffs) -> Weir {
    let mut command = node.complete(bpffs.command(&node.host, "unshare"));
    command.args(["--fail-closed", "--state-dir"]);
    let weir = Weir::spawn(command.arg(node.files.path()));
    weir.event("ready");
    weir
}

fn is_refused(pod: &Running) -> bool {
    let connected = pod.agent.connect((Network::SERVER_V4, 9).into());
    connected.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}
