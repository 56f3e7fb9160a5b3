//! Real clients through the listeners.

use std::net::Ipv4Addr;
use std::path::Path;

use serde_json::{Value, json};
use weir_tests::{Python, Server};

use super::*;

impl Pod {
    /// The SDKs' servers, at `url`, which names their port.
    fn serve(&self, url: &str) -> Server {
        let (certificate, key) = (self.pki.path("server.pem"), self.pki.path("server.key"));
        let mut flags = vec!["--public-url", url];
        if url.starts_with("https") {
            flags.extend(["--cert", &certificate, "--key", &key]);
        }
        let port = url.rsplit(':').next().unwrap().parse().unwrap();
        let address = SocketAddr::new(Network::SERVER_V4, port);
        let script = Path::new(AGENTS).join("servers.py");
        Python::current().serve(&self.network.server, &script, address, &flags)
    }

    /// A forward proxy that intercepts `api.test`. Its CA is in `ca.pem`.
    fn intercepting(&self) -> Weir {
        let options = self.pki.options("intercept: [api.test]").join(" ");
        let weir = self.weir(&format!("--forward {PROXY} {options}"));
        std::fs::write(self.pki.path("ca.pem"), self.pki.weirs_ca()).unwrap();
        weir
    }

    /// A program that knows of the proxy from its environment, and cannot resolve the servers' names.
    fn client(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.network.client.command(program);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        // curl ignores HTTP_PROXY in upper case.
        for name in ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY"] {
            command.env(name, format!("http://{PROXY}"));
        }
        command.env("SSL_CERT_FILE", self.pki.path("ca.pem"));
        command
    }
}

#[test]
fn the_sdks_work_through_the_proxy_variables_and_are_seen_in_both_schemes() {
    let pod = Pod::create();
    let seen = [PLAIN, SECURE].map(|url| {
        let (_server, mut weir) = (pod.serve(url), pod.intercepting());
        let mut agent = pod.client(Python::current().interpreter());
        agent.arg("-B").arg(Path::new(AGENTS).join("agent.py"));
        agent.args(["--mcp", "--a2a", "--llm"].map(|flag| format!("{flag}={url}")));
        // It fails on any surprise.
        assert_eq!(succeed(&mut agent).lines().count(), 59);
        assert!(weir.stop().success());

        let responses = weir.events("response", 59);
        assert_eq!(responses.len(), weir.events("request", 59).len());
        let destination = format!("{}:{}", Network::SERVER_V4, &url[url.len() - 4..]);
        for response in &responses {
            assert_eq!(response["destination"], destination);
            assert!(response["uninspected"].is_null(), "{response}");
        }
        let posts = responses
            .iter()
            .filter(|event| event["http"]["method"] == "POST");
        let outline = |event: &Value| {
            json!([
                event["protocol"],
                event["mcp"]["tool"],
                event["inference"]["usage"]
            ])
        };
        let mut outline: Vec<_> = posts.map(|event| outline(event).to_string()).collect();
        outline.sort();
        outline
    });
    assert_eq!(seen[0], seen[1]);
    for found in ["\"mcp\",\"big\"", "\"a2a\"", "output_tokens"] {
        assert!(seen[0].iter().any(|call| call.contains(found)), "{found}");
    }
}

#[test]
fn curl_is_relayed_intercepted_or_tunnelled() {
    let pod = Pod::create();
    let (_servers, weir) = (
        [PLAIN, SECURE].map(|url| pod.serve(url)),
        pod.intercepting(),
    );
    for (number, (url, flag, ca, expected)) in [
        (PLAIN, "--no-proxytunnel", "ca.pem", json!(["http", null])),
        (PLAIN, "--proxytunnel", "ca.pem", json!(["http", null])),
        (
            SECURE,
            "--proxytunnel",
            "ca.pem",
            json!(["http", "api.test"]),
        ),
        (
            "https://pinned.test:8443",
            "--proxytunnel",
            "origin.pem",
            json!(["tunnel", "pinned.test"]),
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let mut curl = pod.client("curl");
        curl.args(["-q", "-sSf", "-m60", flag, "--cacert", &pod.pki.path(ca)]);
        let card = succeed(curl.arg(format!("{url}/.well-known/agent-card.json")));
        assert!(card.contains("kit-echo"));
        let connection = &weir.events("connection", number + 1)[number];
        assert_eq!(json!([connection["outcome"], connection["sni"]]), expected);
    }
    assert_eq!(weir.events("response", 3).len(), 3);
}

#[test]
fn requests_and_urllib_are_seen_in_both_schemes() {
    let pod = Pod::create();
    let _servers = [PLAIN, SECURE].map(|url| pod.serve(url));
    let weir = pod.intercepting();
    let script = "import requests, sys, urllib.request
session = requests.Session()
for url in [origin + '/.well-known/agent-card.json' for origin in sys.argv[1:]] * 2:
    print(session.get(url, timeout=60).json()['name'])
    print(urllib.request.urlopen(url, timeout=60).read().decode())";
    let mut python = pod.client(Python::current().interpreter());
    python.env("REQUESTS_CA_BUNDLE", pod.pki.path("ca.pem"));
    let cards = succeed(python.args(["-B", "-c", script, PLAIN, SECURE]));
    assert_eq!(
        cards.lines().filter(|it| it.contains("kit-echo")).count(),
        8
    );
    let responses = weir.events("response", 8);
    assert!(responses.iter().all(|event| event["http"]["status"] == 200));
}

#[test]
fn a_sidecars_a2a_stream_goes_frame_by_frame_and_its_calls_are_the_same_workloads() {
    let pod = Pod::create();
    let Network { client, server } = &pod.network;
    let (app, tool) = (
        client.listen(Ipv4Addr::LOCALHOST.into()),
        server.listen(Network::SERVER_V4),
    );
    let port = app.local_addr().unwrap().port();
    let weir = pod.weir(&format!(
        "--reverse [::]:8080=self.test:{port} --forward {PROXY}"
    ));

    let mut caller = connect(server, "192.0.2.2:8080");
    let mut agent = app.accept().unwrap().0;
    pass(
        &mut caller,
        &mut agent,
        include_str!("../../wire/a2a-1.0-jsonrpc-stream.request.http"),
    );
    let inbound = weir.event("request");
    assert_eq!(inbound["direction"], "inbound");
    assert_eq!(inbound["source"], caller.local_addr().unwrap().to_string());
    assert_eq!(inbound["destination"], "192.0.2.2:8080");

    let (mut call, _) = tunnel(client, PROXY, &address(&tool));
    pass(
        &mut call,
        &mut tool.accept().unwrap().0,
        "GET / HTTP/1.1\r\n\r\n",
    );
    let outbound = weir.event_where("request", |event| event["direction"] == "outbound");
    assert_eq!(outbound["workload"], inbound["workload"]);
    assert_eq!(outbound["attribution"], "sole_turn");
    assert_eq!(outbound["session"], inbound["session"]);

    let recorded = include_str!("../../wire/a2a-1.0-jsonrpc-stream.response.http");
    let (head, body) = recorded.split_once("\r\n\r\n").unwrap();
    pass(&mut agent, &mut caller, &format!("{head}\r\n\r\n"));
    for frame in body.lines().filter(|line| !line.is_empty()) {
        let chunk = format!("{:x}\r\n{frame}\n\n\r\n", frame.len() + 2);
        pass(&mut agent, &mut caller, &chunk);
    }
    pass(&mut agent, &mut caller, "0\r\n\r\n");
    let response = weir.event_where("response", |event| event["direction"] == "inbound");
    assert_eq!(
        json!([response["frames"], response["a2a"]["state"]]),
        json!([6, "completed"])
    );
}

const AGENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/agents");
const PLAIN: &str = "http://api.test:8100";
const SECURE: &str = "https://api.test:8443";
