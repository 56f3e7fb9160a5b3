//! A node: a scripted API server, and a cgroup of the test's own below which pods get theirs.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use weir_tests::{Agent, Cgroup, Namespace, Network, Weir, assert_connected, is_proxied, put};

use super::server::ApiServer;

pub(super) struct Node {
    pub(super) api: ApiServer,
    pub(super) root: Cgroup,
    pub(super) network: Network,
    pub(super) host: Namespace,
    /// Weir sees its `run` as `/run`.
    pub(super) files: TempDir,
    pub(super) upstream: TcpListener,
}

impl Node {
    pub(super) fn create() -> Self {
        let (host, network) = (Namespace::create(), Network::create());
        let (api, files) = (ApiServer::start(&host), TempDir::new().unwrap());
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", api.address)}}],
        });
        put(files.path(), "kubeconfig", kubeconfig.to_string());
        fs::create_dir(files.path().join("run")).unwrap();
        Self {
            upstream: network.server.listen(Network::SERVER_V4),
            root: Cgroup::create(),
            api,
            network,
            host,
            files,
        }
    }

    /// `weir run --kubernetes`, with nothing of this machine's environment.
    pub(super) fn command(&self) -> Command {
        self.complete(self.host.command("unshare"))
    }

    pub(super) fn complete(&self, mut unshare: Command) -> Command {
        let script = r#"mount -n --bind "$0" /run && exec "$@""#;
        unshare.args(["--mount", "sh", "-c", script]);
        unshare.arg(self.files.path().join("run"));
        unshare.arg(Weir::binary());
        unshare.args(["run", "--log-format=json", "--kubernetes"]);
        unshare.args(["--cgroup-root", self.root.as_str()]);
        unshare.env_clear().env("NODE_NAME", "worker-1");
        unshare.env("PATH", std::env::var_os("PATH").unwrap());
        unshare.env("KUBECONFIG", self.files.path().join("kubeconfig"));
        unshare
    }

    #[track_caller]
    pub(super) fn weir(&self, arguments: &[&str]) -> Weir {
        let weir = Weir::spawn(self.command().args(arguments));
        weir.event("ready");
        weir
    }

    /// Makes the cgroup at `path` below the root, and those that lead to it.
    pub(super) fn cgroup(&self, path: &str) -> Cgroup {
        let parent = Path::new(path).parent().unwrap();
        fs::create_dir_all(self.root.path().join(parent)).unwrap();
        self.root.child(path)
    }

    /// Starts a process in the cgroup of [`pod`]`(name)`. The API server is not told.
    pub(super) fn start(&self, name: &str) -> Running {
        let cgroup = self.cgroup(&format!("kubepods/pod{name}-uid"));
        let network = Network::create();
        Running {
            agent: Agent::start(&cgroup, &network.client),
            upstream: network.server.listen(Network::SERVER_V4),
            cgroup,
            network,
        }
    }
}

/// A pod that has a process, and a network of its own.
pub(super) struct Running {
    pub(super) agent: Agent,
    pub(super) cgroup: Cgroup,
    pub(super) network: Network,
    upstream: TcpListener,
}

impl Running {
    #[track_caller]
    pub(super) fn is_captured(&self) -> bool {
        let (client, server) = self.open_tunnel();
        is_proxied(&client, &server)
    }

    /// Gives both ends of a connection that has carried bytes.
    #[track_caller]
    pub(super) fn open_tunnel(&self) -> (TcpStream, TcpStream) {
        let client = self.agent.connect(self.upstream.local_addr().unwrap());
        let (client, server) = (client.unwrap(), self.upstream.accept().unwrap().0);
        assert_connected(&client, &server);
        (client, server)
    }

    /// Asks what `weir wait` asks.
    #[track_caller]
    pub(super) fn is_told_yes(&self) -> bool {
        let (address, mut answer) = ("127.87.69.73:82".parse().unwrap(), String::new());
        let mut client = self.agent.connect(address).unwrap();
        client.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        client.read_to_string(&mut answer).unwrap();
        answer.ends_with("\ncovered\n")
    }
}

pub(super) fn pod(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "shop", "uid": format!("{name}-uid")},
        "spec": {"nodeName": "worker-1", "containers": [{"name": "app"}]},
        "status": {"phase": "Pending"},
    })
}

/// Waits for an event about the pod `name` whose reason has `text`.
#[track_caller]
pub(super) fn said(weir: &Weir, kind: &str, name: &str, text: &str) -> Value {
    weir.event_where(kind, |event| is_about(event, name, text))
}

/// Returns once Weir has acted on all that the API server has said.
pub(super) fn catch_up(node: &Node, weir: &Weir, marker: &str) {
    let cgroup = node.cgroup(&format!("kubepods/pod{marker}-uid"));
    node.api.apply(&pod(marker));
    said(weir, "attached", marker, "");
    drop(cgroup);
    said(weir, "detached", marker, "");
}

/// How many such events there have been.
pub(super) fn count(weir: &Weir, kind: &str, name: &str, text: &str) -> usize {
    let is_it = |event: &&Value| event["type"] == kind && is_about(event, name, text);
    weir.log().iter().filter(is_it).count()
}

fn is_about(event: &Value, name: &str, text: &str) -> bool {
    event["workload"]["pod"] == name && event["reason"].as_str().unwrap_or("").contains(text)
}
