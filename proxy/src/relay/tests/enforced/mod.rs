//! The parsers and an enforcer together: what a denied caller is told, and what is held.

mod ambiguity;
mod calls;
mod denials;
mod holding;

use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::*;
use crate::limits::Limits;
use crate::pipeline::{Exchange, Message, Mode, Needs, Pipeline, Plugin, Request, Stage, Verdict};
use crate::plugins::rig::parsers;
use crate::session::Protocol;

/// Denies each request whose `x-deny` header says so, each call that has this word in its name or
/// arguments, and each MCP or A2A message whose record has it. The word `panic` makes it do so.
#[derive(Clone)]
struct Judge {
    word: &'static str,
    proposed: Arc<Mutex<Vec<String>>>,
}

impl Judge {
    fn of(word: &'static str) -> Self {
        let proposed = Arc::default();
        Self { word, proposed }
    }

    fn rig(&self) -> Rig {
        self.rig_with(Mode::Enforce, Limits::default())
    }

    fn rig_with(&self, mode: Mode, limits: Limits) -> Rig {
        let mut stages = parsers();
        stages.push(Stage::new("judge", mode, self.clone()));
        Rig::with(Pipeline::new(stages, false).unwrap(), limits)
    }

    /// Takes the calls so far, each as its name and arguments.
    fn proposed(&self) -> Vec<String> {
        std::mem::take(&mut self.proposed.lock().unwrap())
    }

    fn verdict(denies: bool) -> Verdict {
        match denies {
            true => Verdict::deny("no", "as asked"),
            false => Verdict::pass(),
        }
    }
}

impl Plugin for Judge {
    type State = ();

    fn needs(&self) -> Needs {
        Needs::new().tool_calls().enforcement()
    }

    fn request(&self, (): &mut (), request: &Request<'_>, _: &mut Exchange) -> Verdict {
        Self::verdict(request.header("x-deny").is_some())
    }

    fn message(&self, (): &mut (), _: &Message<'_>, exchange: &mut Exchange) -> Verdict {
        let calls = exchange.proposals().iter();
        let mut seen: Vec<_> = calls
            .map(|call| format!("{} {}", call.name, call.arguments))
            .collect();
        self.proposed.lock().unwrap().extend(seen.clone());
        seen.extend(
            exchange
                .frame()
                .map(|frame: &Protocol| serde_json::to_string(frame).unwrap()),
        );
        assert!(!seen.iter().any(|seen| seen.contains("panic")));
        Self::verdict(seen.iter().any(|seen| seen.contains(self.word)))
    }
}

const DENIAL: &str = "denied by Weir (judge, rule no): as asked";

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const GEMINI: &str = "/v1beta/models/m:streamGenerateContent";

/// A request that any of the model APIs would take.
fn ask(path: &str) -> String {
    post(r#"{"model":"m","messages":[],"input":"hi"}"#).replace("/claimed", path)
}

fn to_deny(request: &str) -> String {
    request.replacen("\r\n", "\r\nx-deny: yes\r\n", 1)
}

/// A recording's request, and its response's head and body.
fn recording(name: &str) -> (String, String, Vec<u8>) {
    let wire = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/wire");
    let read = |half| std::fs::read(wire.join(format!("{name}.{half}.http"))).unwrap();
    let mut head = read("response");
    let body = head.split_off(memchr::memmem::find(&head, b"\r\n\r\n").unwrap() + 4);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (text(read("request")), text(head), body)
}

fn frame(json: &Value) -> String {
    format!("data: {json}\n\n")
}

/// The JSON in a body's frames.
fn frames(body: &str) -> Vec<Value> {
    let data = body.lines().filter_map(|line| line.strip_prefix("data: "));
    data.filter(|data| *data != "[DONE]")
        .map(|data| serde_json::from_str(data).unwrap())
        .collect()
}

/// A client and a server with an event stream open between them.
async fn open(rig: &Rig, request: &str) -> (Peer, Peer) {
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, request).await;
    server.pass(&mut client, SSE).await;
    (client, server)
}

/// What a client gets for a request and a response: the head in lower case, and the body. The
/// connection is then shown to be usable.
async fn play(rig: &Rig, request: &str, response: &[u8]) -> (String, Vec<u8>) {
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, request).await;
    let ((), received) = tokio::join!(server.send(response), receive(&mut client));
    client.pass(&mut server, GET).await;
    received
}

async fn receive(client: &mut Peer) -> (String, Vec<u8>) {
    let head = read_until(client, "\r\n\r\n").await.to_lowercase();
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let body = match length {
        Some(length) => read_exactly(client, length.parse().unwrap()).await,
        None => read_chunks(client).await,
    };
    (head, body)
}

/// The rest of a chunked body, which must end as it should.
async fn read_chunks(client: &mut Peer) -> Vec<u8> {
    let mut body = Vec::new();
    loop {
        let size = usize::from_str_radix(read_until(client, "\r\n").await.trim(), 16).unwrap();
        body.extend(read_exactly(client, size).await);
        client.expect("\r\n").await;
        if size == 0 {
            return body;
        }
    }
}

async fn read_exactly(client: &mut Peer, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    client.0.read_exact(&mut bytes).await.unwrap();
    bytes
}

async fn read_until(client: &mut Peer, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(client.0.read_u8().await.unwrap().into());
    }
    text
}

#[test]
fn an_enforcer_cannot_come_after_a_plugin_that_changes_what_it_judges() {
    struct Rewriter;
    impl Plugin for Rewriter {
        type State = ();

        fn needs(&self) -> Needs {
            Needs::new().rewriting()
        }
    }
    let stages = vec![
        Stage::new("rewriter", Mode::Enforce, Rewriter),
        Stage::new("judge", Mode::Enforce, Judge::of("nothing")),
    ];
    let error = Pipeline::new(stages, false).err().unwrap();
    assert_eq!(error.help, "list `judge` above `rewriter`");
}

fn text(body: Vec<u8>) -> String {
    String::from_utf8(body).unwrap()
}
