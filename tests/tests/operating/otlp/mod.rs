//! Trace export, as a collector sees it. The tests play the users, the agent and its servers.

mod collector;
mod delivery;
mod traces;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;

use collector::{Collector, Reply, attributes};
use serde_json::{Value, json};
use weir_tests::{Namespace, Network, PATIENCE, Weir};

/// Weir, its collector and the agent share the network's client side.
struct Pod {
    network: Network,
    agent: TcpListener,
    servers: TcpListener,
    collector: Collector,
    endpoint: String,
    protocol: &'static str,
}

impl Pod {
    fn create(protocol: &'static str, tls: bool, script: &[Reply]) -> Self {
        let network = Network::create();
        let collector = Collector::start(&network.client, protocol, tls, script);
        let scheme = if tls { "https" } else { "http" };
        Self {
            agent: network.client.listen(Ipv4Addr::LOCALHOST.into()),
            servers: network.server.listen(Network::SERVER_V4),
            endpoint: format!("{scheme}://{}", collector.address),
            network,
            collector,
            protocol,
        }
    }

    /// A Weir that exports each span at once, and has no arguments yet.
    fn command(&self) -> Command {
        let mut command = Weir::command(&self.network.client);
        command.envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*self.endpoint),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hush"),
            ("OTEL_BSP_SCHEDULE_DELAY", "0"),
        ]);
        command
    }

    #[track_caller]
    fn weir(&self, flags: &[&str], variables: &[(&str, &str)]) -> Weir {
        let mut command = self.command();
        command.args(["run", "--log-format=json", "--forward", FORWARD]);
        let weir = Weir::spawn(command.args(flags).envs(variables.iter().copied()));
        weir.event("ready");
        weir
    }

    /// The flag that gives the agent an inbound side.
    fn reverse(&self) -> String {
        format!("--reverse={REVERSE}={}", self.agent.local_addr().unwrap())
    }

    /// A user's A2A message. An empty context is none.
    fn turn(&self, context: &str, text: &str, headers: &str) -> Open {
        let message = json!({"contextId": context, "parts": [{"text": text}]});
        let body = rpc("message/send", json!({"message": message}));
        Open::send(
            &self.network.client,
            REVERSE,
            &self.agent,
            "/",
            headers,
            &body,
        )
    }

    /// A call of the agent's.
    fn call(&self, path: &str, body: &Value) -> Open {
        let url = format!("http://{}{path}", self.servers.local_addr().unwrap());
        Open::send(&self.network.client, FORWARD, &self.servers, &url, "", body)
    }

    fn chat(&self, model: &str, messages: Value) -> Open {
        self.call(
            "/v1/chat/completions",
            &json!({"model": model, "messages": messages}),
        )
    }

    fn tool(&self, name: &str, arguments: Value) -> Open {
        self.call(
            "/mcp",
            &rpc("tools/call", json!({"name": name, "arguments": arguments})),
        )
    }
}

/// A request that has reached its server.
struct Open {
    client: TcpStream,
    server: TcpStream,
}

impl Open {
    fn send(
        from: &Namespace,
        weir: &str,
        to: &TcpListener,
        url: &str,
        headers: &str,
        body: &Value,
    ) -> Self {
        let mut client = from.run(|| TcpStream::connect(weir)).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let (host, rest) = (to.local_addr().unwrap(), content(body));
        let request = format!("POST {url} HTTP/1.1\r\nHost: {host}\r\n{headers}{rest}");
        client.write_all(request.as_bytes()).unwrap();
        let mut server = to.accept().unwrap().0;
        let got = read_until(&mut server, &body.to_string());
        assert_eq!(
            got.matches("traceparent").count(),
            headers.matches("traceparent").count()
        );
        Self { client, server }
    }

    /// Answers, and waits until Weir has closed the connection, so the exchange has ended.
    fn reply(mut self, body: Value) {
        let response = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{}", content(&body));
        self.server.write_all(response.as_bytes()).unwrap();
        drop(self.server);
        let mut got = String::new();
        self.client.read_to_string(&mut got).unwrap();
        assert!(got.ends_with(&body.to_string()), "{got}");
    }
}

/// The end of a head, and its body.
fn content(body: &Value) -> String {
    let length = body.to_string().len();
    format!("Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}")
}

fn read_until(stream: &mut TcpStream, end: &str) -> String {
    let (mut got, mut buffer) = (Vec::new(), [0; 4096]);
    while !got.ends_with(end.as_bytes()) {
        let read = stream.read(&mut buffer).unwrap();
        assert_ne!(read, 0);
        got.extend(&buffer[..read]);
    }
    String::from_utf8(got).unwrap()
}

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn result(result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "result": result})
}

const PROTOCOLS: [&str; 2] = ["http/protobuf", "grpc"];
const FORWARD: &str = "127.0.0.1:3128";
const REVERSE: &str = "127.0.0.1:8080";
