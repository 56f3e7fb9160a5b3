//! Trust for a workload that is attached while Weir runs.

use std::process::Stdio;

use serde_json::json;
use weir_tests::{Cgroup, hang, succeed, wait_until};

use crate::{DEBIAN, Stage, copies, read, trust_threads};

#[test]
fn trust_comes_with_each_attach_and_goes_with_a_detach() {
    let stage = Stage::create();
    let weir = stage.weir("--admin", &stage.pki.path("weir.sock"));
    let container = stage.container(|_, _| {});
    let target = ["--container", container.name()];
    for _ in 0..3 {
        succeed(weir.client("attach").args(target));
        assert!(stage.is_injected(&read(&container, DEBIAN)));
        succeed(weir.client("detach").args(target));
    }
    wait_until("the CA is out", || copies(container.pid()).is_empty());
}

#[test]
fn the_thread_that_carries_traffic_does_not_wait_for_a_hung_injection() {
    let (stage, cgroup) = (Stage::create(), Cgroup::create());
    let _workload = stage.unshared(&cgroup, &hang(&stage.pki.path("hung")));
    let weir = stage.weir("--admin", &stage.pki.path("weir.sock"));
    let mut attach = weir.client("attach");
    attach.args(["--cgroup", cgroup.as_str()]);
    let mut attach = attach.stdout(Stdio::null()).spawn().unwrap();
    wait_until("the injection has begun", || trust_threads(&weir) > 0);
    // Only that thread can answer this.
    assert_eq!(weir.get("/v1/workloads").1, json!({"workloads": []}));
    assert!(attach.wait().unwrap().success());
    weir.event("attached");
}
