//! Runs the three parsers over exchanges that a test or a fuzzer writes out, with no sockets.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::{Value, json};

use super::{A2aParser, InferenceParser, McpParser};
use crate::pipeline::{Chain, Claim, EVERY_STAGE, Head, Message, Mode, Pipeline, Response, Stage};
use crate::session::{
    Direction, Event, Peers, Protocol, SessionSettings, Sessions, Sink, Workload,
};
use crate::sse::Frame;

/// The default plugins, and the events that they have caused.
pub(crate) struct Rig {
    pipeline: Arc<Pipeline>,
    records: Arc<Records>,
}

impl Rig {
    pub(crate) fn new(content: bool) -> Self {
        Self::with(content, [])
    }

    /// With `more` plugins after the parsers.
    pub(crate) fn with(content: bool, more: impl IntoIterator<Item = Stage>) -> Self {
        let stages = parsers().into_iter().chain(more).collect();
        Self {
            pipeline: Arc::new(Pipeline::new(stages, content).unwrap()),
            records: Arc::default(),
        }
    }

    /// Begins an exchange with a request as it is on the wire. An empty body is one that is unread.
    pub(crate) fn try_open(&self, workload: &str, request: &[u8]) -> Option<Talk> {
        let end = memchr::memmem::find(request, b"\r\n\r\n")?;
        let mut lines = str::from_utf8(&request[..end]).ok()?.lines();
        let mut start = lines.next()?.split(' ');
        let mut headers = HeaderMap::new();
        for (name, value) in lines.filter_map(|line| line.split_once(':')) {
            let name = HeaderName::try_from(name).ok()?;
            headers.append(name, HeaderValue::try_from(value.trim()).ok()?);
        }
        let head = Head {
            method: start.next()?.parse().ok()?,
            uri: start.next()?.parse().ok()?,
            headers,
        };
        let peers = peers(workload);
        let sessions = Sessions::new(SessionSettings::default(), self.records.clone());
        let chain = Chain::new(
            self.pipeline.clone(),
            self.records.clone(),
            sessions.ledger(&peers.workload),
            Arc::new(peers),
            head,
        );
        now(chain.request(Some(&request[end + 4..]).filter(|body| !body.is_empty())));
        Some(Talk(chain))
    }

    /// Takes the events so far, each as [`summary`] gives it.
    pub(crate) fn events(&self) -> Vec<Value> {
        std::mem::take(&mut self.records.0.lock().unwrap())
    }
}

/// An open exchange. Dropping it ends it.
pub(crate) struct Talk(pub(crate) Chain);

impl Talk {
    pub(crate) fn status(&self, status: u16) -> Claim {
        now(self.0.response(Response {
            status: StatusCode::from_u16(status).unwrap(),
            headers: &HeaderMap::new(),
        }))
    }

    pub(crate) fn reply(&self, status: u16, body: &[u8]) {
        self.status(status);
        now(self.0.message(Message::whole(body), EVERY_STAGE));
    }

    pub(crate) fn frame(
        &self,
        Frame {
            data,
            event,
            id,
            terminated,
        }: Frame<'_>,
    ) {
        let message = Message {
            data,
            event,
            id,
            streamed: true,
            terminated,
        };
        now(self.0.message(message, EVERY_STAGE));
    }
}

pub(crate) fn peers(workload: &str) -> Peers {
    Peers {
        workload: Arc::new(Workload {
            id: workload.to_owned(),
            ..Workload::default()
        }),
        direction: Direction::Outbound,
        source: ([127, 0, 0, 1], 1).into(),
        destination: ([127, 0, 0, 1], 2).into(),
        pid: None,
        process: None,
        container: None,
    }
}

pub(crate) fn parsers() -> Vec<Stage> {
    vec![
        Stage::new("mcp", Mode::Enforce, McpParser::default()),
        Stage::new("a2a", Mode::Enforce, A2aParser::default()),
        Stage::new("inference", Mode::Enforce, InferenceParser),
    ]
}

/// The parts of an exchange's event that parsers decide. It panics if a record is not valid JSON
/// on one line.
fn summary(event: Event<'_>) -> Option<Value> {
    let (kind, protocol, outcome) = match event {
        Event::Request(call) => ("request", call.protocol.as_ref(), None),
        Event::Message(_, message) => ("message", Some(message), None),
        Event::Response(call, outcome) => ("response", call.protocol.as_ref(), Some(outcome)),
        _ => return None,
    };
    let mut summary = json!({"type": kind});
    if let Some(protocol) = protocol {
        let line = serde_json::to_string(protocol).unwrap();
        assert!(!line.contains(['\n', '\r']));
        summary[protocol.name()] = serde_json::from_str(&line).unwrap();
    }
    if let Some(cut) = protocol
        .map(Protocol::truncated)
        .filter(|cut| !cut.is_empty())
    {
        summary["truncated"] = json!(cut);
    }
    if let Some(reason) = outcome.and_then(|outcome| outcome.uninspected) {
        summary["uninspected"] = json!(reason.as_str());
    }
    if let Some(omitted @ 1..) = outcome.map(|outcome| outcome.messages_omitted) {
        summary["messages_omitted"] = json!(omitted);
    }
    Some(summary)
}

/// Removes all that `--content` adds.
pub(crate) fn without_content(value: Value) -> Value {
    const CONTENT: [&str; 7] = [
        "arguments",
        "result",
        "message",
        "artifact",
        "messages",
        "completion",
        "truncated",
    ];
    match value {
        Value::Array(items) => items.into_iter().map(without_content).collect(),
        Value::Object(fields) => {
            let kept = fields
                .into_iter()
                .filter(|(key, _)| !CONTENT.contains(&key.as_str()));
            kept.map(|(key, value)| (key, without_content(value)))
                .collect()
        }
        other => other,
    }
}

#[derive(Default)]
struct Records(Mutex<Vec<Value>>);

impl Sink for Records {
    fn emit(&self, event: Event<'_>) {
        let summary = summary(event);
        self.0.lock().unwrap().extend(summary);
    }
}

pub(crate) fn now<T, E>(dispatch: impl Future<Output = Result<T, E>>) -> T {
    match pin!(dispatch).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(value)) => value,
        _ => unreachable!("parsers neither wait nor deny"),
    }
}
