//! Pods under `--fail-closed`.

use std::io::ErrorKind;

use nix::sys::signal::Signal;
use serde_json::json;
use weir_tests::{Bpffs, Network, Weir, succeed, wait_until};

use super::node::{Node, Running, pod};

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
    assert_eq!(bpffs.sets(&node.host).len(), 1);

    node.api.remove(&pod("kept"));
    weir.event("detached");
    assert!(!kept.is_captured());
    assert_eq!(bpffs.sets(&node.host).len(), 0);
}

#[test]
fn a_pod_never_goes_direct_while_its_inbound_ports_change() {
    let (node, bpffs) = node();
    let (running, mut pod) = (node.start("agent"), pod("agent"));
    node.api.apply(&pod);
    let mut weir = start(&node, &bpffs);
    let server = running.network.server.listen(Network::SERVER_V4);
    server.set_nonblocking(true).unwrap();
    for (round, ports) in [(2, "8080"), (3, "9000")] {
        pod["metadata"]["annotations"] = json!({"weir/inbound-ports": ports});
        node.api.apply(&pod);
        wait_until("it is attached anew", || {
            // A connection that is redirected comes from loopback.
            if let Ok(client) = running.agent.connect(server.local_addr().unwrap()) {
                assert!(client.local_addr().unwrap().ip().is_loopback());
            }
            while server.accept().is_ok() {}
            weir.log()
                .iter()
                .filter(|it| it["type"] == "attached")
                .count()
                == round
        });
    }
    weir.stop();
    assert_eq!(bpffs.sets(&node.host).len(), 1);
    assert!(is_refused(&running));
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
