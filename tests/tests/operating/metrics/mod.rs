//! `--metrics`, scraped as Prometheus would.

mod counters;
mod listener;
mod outputs;
mod probes;

use std::io::{Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use weir_tests::{Network, PATIENCE, Python, Scene, Weir, succeed, wait_until};

/// A captured agent, its server, and a Weir with `--metrics`.
struct Watched {
    weir: Weir,
    server: TcpListener,
    scene: Scene,
}

impl Watched {
    fn start(arguments: &[&str]) -> Self {
        Self::in_scene(Scene::create(), arguments)
    }

    fn in_scene(scene: Scene, arguments: &[&str]) -> Self {
        Self {
            weir: scene.weir(&[&["--metrics", METRICS], arguments].concat()),
            server: scene.listen(Network::SERVER_V4),
            scene,
        }
    }

    /// Sends a POST from the agent, and gives both ends once the server has it.
    fn post(&self, path: &str, body: &str) -> (TcpStream, TcpStream) {
        let (mut client, mut server) = self.scene.connect(&self.server);
        pass(&mut client, &mut server, &post(path, body));
        (client, server)
    }

    /// A whole exchange of JSON.
    fn call(&self, path: &str, request: &Value, response: &Value) {
        let (mut client, mut server) = self.post(path, &request.to_string());
        let body = response.to_string();
        let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length";
        let response = format!("{head}: {}\r\n\r\n{body}", body.len());
        pass(&mut server, &mut client, &response);
    }

    fn get(&self, path: &str) -> (u16, String) {
        ask(&self.scene, "GET", path)
    }

    fn value(&self, series: &str) -> Option<f64> {
        value(&self.scene, series)
    }

    #[track_caller]
    fn awaits(&self, series: &str, wanted: f64) {
        wait_until(&format!("{series} is {wanted}"), || {
            self.value(series) == Some(wanted)
        });
    }

    /// A scrape's families, as Prometheus's Python library reads them.
    fn families(&self) -> Vec<Value> {
        let mut page = tempfile::tempfile().unwrap();
        page.write_all(self.get("/metrics").1.as_bytes()).unwrap();
        page.rewind().unwrap();
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("prometheus/parse.py");
        let mut parser = Command::new(Python::prometheus().interpreter());
        serde_json::from_str(&succeed(parser.arg("-B").arg(script).stdin(page))).unwrap()
    }
}

fn connect(scene: &Scene) -> TcpStream {
    let stream = scene.host.run(|| TcpStream::connect(METRICS)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// The status and the body.
fn ask(scene: &Scene, method: &str, path: &str) -> (u16, String) {
    let (mut stream, mut response) = (connect(scene), String::new());
    let request = format!("{method} {path} HTTP/1.1\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.to_owned())
}

/// `series` is a name and its labels, as a scrape has them.
fn value(scene: &Scene, series: &str) -> Option<f64> {
    let (_, page) = ask(scene, "GET", "/metrics");
    let mut lines = page.lines();
    lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn post(path: &str, body: &str) -> String {
    let fields = "host: api\r\ncontent-type: application/json\r\ncontent-length";
    let length = body.len();
    format!("POST {path} HTTP/1.1\r\n{fields}: {length}\r\n\r\n{body}")
}

fn pass(from: &mut TcpStream, to: &mut TcpStream, text: &str) {
    from.write_all(text.as_bytes()).unwrap();
    to.set_read_timeout(Some(PATIENCE)).unwrap();
    to.read_exact(&mut vec![0; text.len()]).unwrap();
}

fn tool_call(name: &str) -> Value {
    let parameters = json!({"name": name, "arguments": {"text": "a secret"}});
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters})
}

fn result(is_error: bool) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "result": {"content": [], "isError": is_error}})
}

/// In the scene's own namespace for Weir.
const METRICS: &str = "127.0.0.1:9464";
/// It ends when the server closes.
const STREAM: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
