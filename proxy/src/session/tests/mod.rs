//! Sessions as the log shows them, with exchanges played straight through the parsers.

mod bounds;
mod conversations;
mod evidence;
mod lineage;
mod matching;
mod simulation;
mod turns;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::pipeline::{Chain, Head, Pipeline, Stage};
use crate::plugins::rig::{Talk, now, parsers, peers};
use crate::sse::Frame;

/// One workload.
struct Scene {
    _workload: Arc<Workload>,
    ledger: Arc<Ledger>,
    sessions: Arc<Sessions>,
    pipeline: Arc<Pipeline>,
    log: Arc<Log>,
}

impl Scene {
    fn new() -> Self {
        Self::with(SessionSettings::default(), [])
    }

    fn with(settings: SessionSettings, more: impl IntoIterator<Item = Stage>) -> Self {
        let log = Arc::new(Log::default());
        let sessions = Sessions::new(settings, log.clone());
        let stages = parsers().into_iter().chain(more).collect();
        let workload = peers("own").workload;
        Self {
            ledger: sessions.ledger(&workload),
            pipeline: Arc::new(Pipeline::new(stages, false).unwrap()),
            _workload: workload,
            sessions,
            log,
        }
    }

    /// Another workload in the same store.
    fn neighbour(&self) -> Self {
        let workload = peers("neighbour").workload;
        Self {
            ledger: self.sessions.ledger(&workload),
            _workload: workload,
            sessions: self.sessions.clone(),
            pipeline: self.pipeline.clone(),
            log: self.log.clone(),
        }
    }

    /// An exchange of which only the head has come.
    fn begin(&self, direction: Direction, line: &str, headers: &[(&str, &str)]) -> Talk {
        let (method, uri) = line.split_once(' ').unwrap();
        let header = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let head = Head {
            method: method.parse().unwrap(),
            uri: uri.parse().unwrap(),
            headers: headers.iter().map(header).collect(),
        };
        let peers = Arc::new(Peers {
            workload: self.ledger.workload.clone(),
            direction,
            ..peers("")
        });
        let (pipeline, ledger) = (self.pipeline.clone(), self.ledger.clone());
        Talk(Chain::new(pipeline, self.log.clone(), ledger, peers, head))
    }

    fn send(
        &self,
        direction: Direction,
        line: &str,
        headers: &[(&str, &str)],
        body: &Value,
    ) -> Open {
        let talk = self.begin(direction, line, headers);
        let body = (!body.is_null()).then(|| body.to_string());
        now(talk.0.request(body.as_deref().map(str::as_bytes)));
        let request = self.log.0.lock().unwrap().pop().unwrap();
        Open { talk, request }
    }

    /// An inbound A2A message. An empty context is none.
    fn turn(&self, context: &str, text: &str) -> Open {
        self.send(Direction::Inbound, "POST /", &[], &message(context, text))
    }

    fn chat(&self, messages: Value) -> Open {
        let body = json!({"model": "m", "messages": messages});
        self.send(Direction::Outbound, "POST /v1/chat/completions", &[], &body)
    }

    fn ask(&self, prompt: &str) -> Open {
        self.chat(json!([user(prompt)]))
    }

    fn tool(&self, name: &str, arguments: Value) -> Open {
        self.send(
            Direction::Outbound,
            "POST /mcp",
            &[],
            &tool_call(name, arguments),
        )
    }

    /// An outbound call with nothing to go by but its headers.
    fn fetch(&self, headers: &[(&str, &str)]) -> Open {
        self.send(Direction::Outbound, "GET /data", headers, &Value::Null)
    }

    /// Takes the events of this type so far.
    fn events(&self, kind: &str) -> Vec<Value> {
        let mut events = self.log.0.lock().unwrap();
        events.extract_if(.., |it| it["type"] == kind).collect()
    }

    /// Needs a paused clock.
    async fn wait(&self, seconds: u64) {
        let time = Duration::from_millis(seconds * 1000 + 1);
        let _ = tokio::time::timeout(time, self.sessions.clone().tend()).await;
    }
}

/// An open exchange, and its `request` event. If it is dropped, its client has left.
struct Open {
    talk: Talk,
    request: Value,
}

impl Open {
    /// Its session and its attribution.
    fn place(&self) -> String {
        place(&self.request)
    }

    fn session(&self) -> &str {
        self.request["session"].as_str().unwrap()
    }

    fn stream(&self, data: &Value) {
        self.talk.frame(Frame {
            data: data.to_string().as_bytes(),
            event: None,
            id: None,
            terminated: true,
        });
    }

    fn reply(self, body: Value) {
        self.talk.reply(200, body.to_string().as_bytes());
        self.talk.0.finish(End::Complete);
    }

    /// Ends an A2A turn.
    fn answer(self) {
        self.reply(json!({"result": {"kind": "message", "parts": []}}));
    }

    fn propose(self, id: &str, name: &str, arguments: &Value) {
        let message = proposal(id, name, arguments);
        self.reply(json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]}));
    }
}

/// The events, and each exchange's lineage, which they do not show.
#[derive(Default)]
struct Log(Mutex<Vec<Value>>, Mutex<HashMap<u64, Lineage>>);

impl Sink for Log {
    fn emit(&self, event: Event<'_>) {
        if let Event::Request(call) | Event::Response(call, _) = event {
            let mut lineages = self.1.lock().unwrap();
            lineages.insert(call.exchange, call.placement.lineage);
        }
        self.0.lock().unwrap().push(crate::output::as_json(event));
    }
}

fn place(event: &Value) -> String {
    let [session, attribution] = ["session", "attribution"].map(|key| event[key].as_str().unwrap());
    format!("{session} {attribution}")
}

fn message(context: &str, text: &str) -> Value {
    let message = json!({"contextId": context, "parts": [{"text": text}]});
    json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}})
}

fn task(context: &str, id: &str, state: &str) -> Value {
    json!({"result": {"id": id, "contextId": context, "status": {"state": state}}})
}

fn tool_call(name: &str, arguments: Value) -> Value {
    let params = json!({"name": name, "arguments": arguments});
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn proposal(id: &str, name: &str, arguments: &Value) -> Value {
    let function = json!({"name": name, "arguments": arguments.to_string()});
    json!({"role": "assistant", "tool_calls": [{"id": id, "function": function}]})
}

fn result(id: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": "done"})
}

const PARIS: &str = "What is the weather in Paris?";
const TABLE: &str = "Book a table for two";
const NONE: &str = "own none";
const TRACE: (&str, &str) = (
    "traceparent",
    "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
);
