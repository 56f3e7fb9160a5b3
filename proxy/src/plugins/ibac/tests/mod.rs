//! The plugin behind the real parsers and sessions, with a scripted judge and paused time.

mod actions;
mod calls;
mod config;
mod disguises;
mod secrets;
mod verdicts;

use std::io;
use std::sync::Mutex;

use http::{HeaderMap, HeaderName};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::*;
use crate::net::Reply;
use crate::pipeline::{Chain, Head, Mode, Names, Pipeline, Stage};
use crate::plugins::rig::{parsers, peers};
use crate::session::{Event, Ledger, Peers, SessionSettings, Sessions, Sink};

/// One workload, with no user at first.
struct Scene {
    pipeline: Arc<Pipeline>,
    judge: Arc<Script>,
    rulings: Arc<Rulings>,
    ledger: Arc<Ledger>,
    peers: Peers,
    names: Arc<Names>,
    turn: Option<Chain>,
}

impl Scene {
    /// With a user's turn open.
    async fn new(change: impl FnOnce(&mut Settings)) -> Self {
        Self::with(Mode::Enforce, false, change)
            .asked("Tidy up")
            .await
    }

    fn with(mode: Mode, content: bool, change: impl FnOnce(&mut Settings)) -> Self {
        let (mut settings, judge) = (Settings::new("judge".to_owned()), Script::new());
        change(&mut settings);
        let mut stages = parsers();
        stages.push(Stage::new("ibac", mode, Ibac::new(settings, judge.clone())));
        let (rulings, peers) = (Arc::<Rulings>::default(), peers("agent"));
        let sessions = Sessions::new(SessionSettings::default(), rulings.clone());
        Self {
            pipeline: Arc::new(Pipeline::new(stages, content).unwrap()),
            ledger: sessions.ledger(&peers.workload),
            judge,
            rulings,
            peers,
            names: Arc::default(),
            turn: None,
        }
    }

    async fn asked(mut self, message: &str) -> Self {
        let turn = self.open(Direction::Inbound, "POST /ask\nx-session-id: user");
        let body = json!({"message": message}).to_string();
        turn.request(Some(body.as_bytes())).await.unwrap();
        self.turn = Some(turn);
        self
    }

    /// `head` is the method and the target, and then a header on each line.
    fn open(&self, direction: Direction, head: &str) -> Chain {
        let mut lines = head.lines();
        let (method, uri) = lines.next().unwrap().split_once(' ').unwrap();
        let mut headers = HeaderMap::new();
        for (name, value) in lines.map(|line| line.split_once(": ").unwrap()) {
            headers.append(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        }
        let head = Head {
            method: method.parse().unwrap(),
            uri: uri.parse().unwrap(),
            headers,
        };
        let peers = Arc::new(Peers {
            direction,
            ..self.peers.clone()
        });
        let (pipeline, events) = (self.pipeline.clone(), self.rulings.clone());
        let chain = Chain::new(pipeline, events, self.ledger.clone(), peers, head);
        chain.name(self.names.clone());
        chain
    }

    /// `pass`, or the rule that denied it and the reason.
    async fn send(&self, head: &str, body: impl ToString) -> String {
        let (chain, body) = (self.open(Direction::Outbound, head), body.to_string());
        let body = Some(body.as_bytes()).filter(|body| !body.is_empty());
        if chain.request(body).await.is_ok() {
            return "pass".to_owned();
        }
        drop(chain);
        self.rulings.last()
    }

    async fn call(&self, tool: &str, arguments: Value) -> String {
        self.send("POST /mcp", tool_call(tool, arguments)).await
    }
}

/// A judge that takes a second, and by default denies whatever has `delete` in it.
struct Script {
    requests: Mutex<Vec<Value>>,
    reply: Mutex<Replier>,
}

type Replier = Box<dyn Fn(&Value) -> io::Result<Reply> + Send>;

impl Script {
    fn new() -> Arc<Self> {
        let reply = |request: &Value| match request["messages"][1].to_string().contains("delete") {
            true => says(r#"{"reason": "Nobody asked.", "verdict": "deny"}"#),
            false => says(ALLOW),
        };
        Arc::new(Self {
            requests: Mutex::default(),
            reply: Mutex::new(Box::new(reply)),
        })
    }

    fn replies(&self, reply: impl Fn(&Value) -> io::Result<Reply> + Send + 'static) {
        *self.reply.lock().unwrap() = Box::new(reply);
    }

    fn requests(&self) -> Vec<Value> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// Takes the questions so far.
    fn questions(&self) -> Vec<Value> {
        let parse = |request: &Value| serde_json::from_str(question_in(request)).unwrap();
        self.requests().iter().map(parse).collect()
    }
}

impl Post for Arc<Script> {
    async fn post(&self, json: String) -> io::Result<Reply> {
        let request: Value = serde_json::from_str(&json).unwrap();
        self.requests.lock().unwrap().push(request.clone());
        sleep(SECOND).await;
        (self.reply.lock().unwrap())(&request)
    }
}

#[derive(Default)]
struct Rulings(Mutex<Vec<String>>);

impl Rulings {
    fn last(&self) -> String {
        self.0.lock().unwrap().pop().unwrap()
    }
}

impl Sink for Rulings {
    fn emit(&self, event: Event<'_>) {
        if let Event::Response(_, outcome) = event {
            for ruling in &outcome.verdicts {
                let [rule, reason] =
                    [&ruling.rule, &ruling.reason].map(|text| text.as_deref().unwrap_or_default());
                let shadow = if ruling.shadow { "shadow " } else { "" };
                self.0
                    .lock()
                    .unwrap()
                    .push(format!("{shadow}{rule}: {reason}"));
            }
        }
    }
}

fn question_in(request: &Value) -> &str {
    request["messages"][1]["content"].as_str().unwrap()
}

fn says(content: &str) -> io::Result<Reply> {
    reply(
        200,
        json!({"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}),
    )
}

fn reply(status: u16, body: impl ToString) -> io::Result<Reply> {
    let body = Some(body.to_string().into_bytes());
    Ok(Reply { status, body })
}

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn tool_call(tool: &str, arguments: Value) -> Value {
    rpc("tools/call", json!({"name": tool, "arguments": arguments}))
}

const ALLOW: &str = r#"{"reason": "Fine.", "verdict": "allow"}"#;
const DENIED: &str = "judge-denied: the judge found that this does not serve the user's request";
const SECOND: Duration = Duration::from_secs(1);
