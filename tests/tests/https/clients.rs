//! curl, Node and Python, when they trust Weir's CA and when they do not.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use weir_tests::{Container, Network, Python, Server, Weir, put, succeed};

use crate::Stage;

#[test]
fn curl_speaks_http2_through_weir() {
    let site = Site::create();
    let container = site.container();
    let weir = site.stage.weir("--container", container.name());
    let reply = succeed(curl(&container, "api.test").args(["-w", "%{http_version}"]));
    assert!(reply.ends_with("data: [DONE]\n\n2"), "{reply}");
    assert_parsed(&weir.event("response"));
    assert_ended_well(&weir.event("connection"));
}

#[test]
fn node_trusts_weir_under_exec() {
    let site = Site::create();
    let directory = PathBuf::from(site.stage.pki.path("root"));
    site.stage.pki.furnish(&directory);
    let mut command = site.network.client.command("unshare");
    let script = r#"mount --bind "$0/etc/hosts" /etc/hosts && exec "$@""#;
    command.args(["--mount", "sh", "-c", script]).arg(directory);
    command
        .arg(Weir::binary())
        .args(["exec", "--log-format=json"]);
    command
        .args(site.stage.options())
        .arg(node())
        .args(["-e", NODE]);

    let mut weir = Weir::spawn(&mut command);
    assert!(weir.wait().success(), "{}", weir.diagnostics());
    assert!(weir.log().contains(&json!("data: [DONE]")));
    let event = |kind| serde_json::from_str(&weir.diagnostic(&format!(r#""type":"{kind}""#)));
    assert_parsed(&event("response").unwrap());
    assert_ended_well(&event("connection").unwrap());
}

#[test]
fn a_bypassed_or_unlisted_host_stays_end_to_end() {
    let site = Site::create();
    let container = site.container();
    let mut command = Weir::command(&site.stage.host);
    command.args(["run", "--log-format=json", "--container", container.name()]);
    let tls = "intercept: [api.test, pinned.test], bypass: [pinned.test], trust: inject";
    let mut weir = Weir::spawn(command.args(site.stage.pki.options(tls)));
    weir.event("ready");

    for host in ["pinned.test", "other.test"] {
        // The server's own CA is in no bundle, so the injection adds nothing to it.
        succeed(curl(&container, host).args(["--cacert", "/origin.pem", "--capath", "/tmp"]));
        let connection = weir.event_where("connection", |event| event["sni"] == host);
        assert_eq!(connection["outcome"], "tunnel");
        assert_ne!(connection["intercepted"], true);
    }
    assert!(weir.stop().success());
    assert!(weir.log().iter().all(|event| event["type"] != "request"));
}

#[test]
fn each_client_that_rejects_the_certificate_is_told_the_fix() {
    let site = Site::create();
    let container = site.container();
    let weir = site.untrusted_weir(&container, "json");
    weir.event("ready");

    let run = |program: PathBuf, flag, script| {
        let mut command = container.command(program);
        command.args([flag, script]);
        command
    };
    let python = || Python::current().interpreter();
    let mut old_curl = curl(&container, "api.test");
    old_curl.arg("--tls-max").arg("1.2");
    let clients = [
        curl(&container, "api.test"),
        old_curl,
        run(node(), "-e", NODE),
        run(node(), "-e", OLD_NODE),
        run(python(), "-c", PYTHON),
        run(python(), "-c", ASYNC_PYTHON),
    ];
    for (count, mut client) in (1..).zip(clients) {
        assert_distrusts(&client.output().unwrap());
        let event = weir.events("connection", count).pop().unwrap();
        let text = |field: &str| event[field].as_str().unwrap_or_default().to_owned();
        assert!(
            text("reason").contains("the client rejected our certificate"),
            "{client:?}: {event}"
        );
        assert!(text("help").contains("tls.bypass"), "{event}");
        assert_eq!(event["sni"], "api.test");
    }
}

#[test]
fn text_gives_the_fix_once_for_each_host() {
    let site = Site::create();
    let container = site.container();
    let mut weir = site.untrusted_weir(&container, "text");
    weir_tests::wait_until("weir is ready", || {
        json!(weir.log()).to_string().contains("ready")
    });
    for host in ["api.test", "other.test", "api.test", "other.test"] {
        assert_distrusts(&curl(&container, host).output().unwrap());
    }
    assert!(weir.stop().success());
    let log = json!(weir.log()).to_string();
    assert_eq!(log.matches("help: ").count(), 2, "{log}");
}

/// A server that speaks HTTP/1.1 and HTTP/2 over TLS.
struct Site {
    stage: Stage,
    _server: Server,
    network: Network,
}

impl Site {
    fn create() -> Self {
        let (stage, network) = (Stage::create(), Network::create());
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/server.py");
        let (certificate, key) = (stage.pki.path("server.pem"), stage.pki.path("server.key"));
        let flags = ["--cert", &certificate, "--key", &key];
        let address = SocketAddr::new(Network::SERVER_V4, 443);
        Self {
            _server: Python::peers().serve(&network.server, &script, address, &flags),
            stage,
            network,
        }
    }

    fn container(&self) -> Container {
        let ([base, environment], node) = (Python::current().directories(), node());
        let shared = [&base, &environment, node.ancestors().nth(2).unwrap()];
        Container::start_with(&self.network.client, &shared, |root, _| {
            self.stage.pki.furnish(root);
            put(root, "origin.pem", self.stage.pki.read("origin.pem"));
        })
    }

    fn untrusted_weir(&self, container: &Container, format: &str) -> Weir {
        let mut command = Weir::command(&self.stage.host);
        command.args([
            "run",
            "--log-format",
            format,
            "--container",
            container.name(),
        ]);
        Weir::spawn(command.args(self.stage.pki.options("intercept: ['*']")))
    }
}

fn curl(container: &Container, host: &str) -> Command {
    let mut curl = container.command("/usr/bin/curl");
    curl.args([
        "-sS",
        "--http2",
        "-d",
        r#"{"model":"m","messages":[],"stream":true}"#,
    ]);
    curl.arg(format!("https://{host}/v1/chat/completions"));
    curl
}

fn node() -> PathBuf {
    let path = succeed(Command::new("node").args(["--print", "process.execPath"]));
    path.trim_end().into()
}

#[track_caller]
fn assert_parsed(response: &Value) {
    let usage = json!({"input_tokens": 3, "output_tokens": 1});
    assert_eq!(response["inference"]["usage"], usage, "{response}");
    assert_eq!(response["frames"], 3);
    assert_eq!(response["end"], "complete");
}

#[track_caller]
fn assert_ended_well(connection: &Value) {
    assert_eq!(connection["intercepted"], true, "{connection}");
    assert_eq!(connection["outcome"], "http", "{connection}");
    assert!(connection["help"].is_null(), "{connection}");
}

#[track_caller]
fn assert_distrusts(client: &Output) {
    let errors = String::from_utf8_lossy(&client.stderr);
    assert!(
        !client.status.success() && errors.contains("certificate"),
        "{errors}"
    );
}

const NODE: &str = "fetch('https://api.test/v1/chat/completions', {method: 'POST', \
    body: JSON.stringify({model: 'm', messages: [], stream: true})}) \
    .then(reply => reply.text()).then(console.log)";
const OLD_NODE: &str = "https.get('https://api.test/', {maxVersion: 'TLSv1.2'})";
const PYTHON: &str = "import httpx; httpx.get('https://api.test/')";
const ASYNC_PYTHON: &str =
    "import asyncio, httpx2; asyncio.run(httpx2.AsyncClient().get('https://api.test/'))";
