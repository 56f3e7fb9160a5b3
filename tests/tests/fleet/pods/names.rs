//! What events and rules know of a pod and its containers.

use std::io::{BufRead, BufReader, Write};
use std::thread;

use serde_json::{Value, json};
use weir_tests::{Agent, Cgroup, Weir, put, succeed, wait_until};

use super::node::{Node, pod};

#[test]
fn events_and_rules_name_the_pod_and_the_calling_container() {
    let node = Node::create();
    let cgroup = node.cgroup("kubepods/podagent-uid");
    let [sandbox, recorded, listed] = ["0", "a", "b"].map(|digit| digit.repeat(64));
    let sandbox = cgroup.child(&sandbox);
    let _pause = Agent::start(&sandbox, &node.network.client);
    let rule = "workload.namespace == 'shop' && workload.pod == 'agent' \
                && workload.container_name == 'sidecar'";
    let rules = json!({"rules": [{"name": "no-sidecar", "deny": rule}]});
    let config =
        json!({"plugins": ["mcp", "a2a", "inference", {"name": "policy", "config": rules}]});
    put(node.files.path(), "weir.yaml", config.to_string());
    node.api.apply(&pod("agent"));
    let config = node.files.path().join("weir.yaml");
    let weir = node.weir(&["--config", config.to_str().unwrap()]);
    let id = weir.event("attached")["workload"]["id"].clone();
    let mut workload = json!({"id": id, "name": "shop/agent", "namespace": "shop", "pod": "agent"});
    assert_eq!(weir.event("attached")["workload"], workload);
    assert_eq!(weir.get("/v1/workloads").1["workloads"][0]["pod"], "agent");
    answer(&node);

    // Nothing names this one yet, and so neither does Weir.
    let sidecar = cgroup.child(&listed);
    workload["container"] = json!(listed);
    assert_eq!(call(&node, &weir, &sidecar, "/1")["workload"], workload);

    // The API has not heard of this one, but its runtime has. It names a cgroup inside itself.
    let bundle = format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{recorded}");
    let spec = json!({"annotations": {"io.kubernetes.cri.container-name": "app"}});
    let path = format!("{bundle}/config.json");
    put(node.files.path(), &path, spec.to_string());
    let app = cgroup.child(&format!("cri-containerd-{recorded}.scope"));
    let response = call(&node, &weir, &app.child(&listed), "/2");
    (workload["container"], workload["container_name"]) = (json!(recorded), json!("app"));
    assert_eq!(response["workload"], workload);
    assert_eq!(response["end"], "complete");
    weir.event_where("connection", |it| it["workload"] == workload);

    let mut reported = pod("agent");
    reported["status"]["containerStatuses"] =
        json!([{"name": "sidecar", "containerID": format!("containerd://{listed}")}]);
    node.api.apply(&reported);
    let mut paths = (3..).map(|number| format!("/{number}"));
    wait_until("the rule knows the sidecar", || {
        let response = call(&node, &weir, &sidecar, &paths.next().unwrap());
        response["end"] == "denied" && response["workload"]["container_name"] == "sidecar"
    });
}

/// Makes a request from a new process in `container`, and returns its `response` event.
fn call(node: &Node, weir: &Weir, container: &Cgroup, path: &str) -> Value {
    let url = format!("http://{}{path}", node.upstream.local_addr().unwrap());
    let mut curl = container.command(&node.network.client, "curl");
    succeed(curl.args(["-s", "--noproxy", "*", "--max-time", "60", &url]));
    weir.event_where("response", |it| it["http"]["path"] == path)
}

fn answer(node: &Node) {
    let upstream = node.upstream.try_clone().unwrap();
    thread::spawn(move || {
        while let Ok((mut client, _)) = upstream.accept() {
            let mut lines = BufReader::new(&client).lines().map_while(Result::ok);
            if lines.any(|line| line.is_empty()) {
                let _ = client.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
            }
        }
    });
}
