//! The parsers, through the pipeline.

mod a2a;
mod ambiguity;
mod content;
mod inference;
mod mcp;
mod recordings;
mod repeats;
mod replay;

use serde_json::{Value, json};

use super::rig::{Rig, Talk};
use crate::sse::Frame;

impl Rig {
    /// `head` is a method and a target, then any headers, a line each.
    fn open(&self, head: &str, body: impl ToString) -> Talk {
        self.open_as("workload", head, body)
    }

    fn open_as(&self, workload: &str, head: &str, body: impl ToString) -> Talk {
        let mut lines = head.lines();
        let start = lines.next().unwrap();
        let headers: String = lines.flat_map(|line| [line, "\r\n"]).collect();
        let request = format!("{start} HTTP/1.1\r\n{headers}\r\n{}", body.to_string());
        self.try_open(workload, request.as_bytes()).unwrap()
    }

    /// The `response` event of an exchange that has a whole body.
    fn whole(&self, head: &str, body: impl ToString, status: u16, reply: impl ToString) -> Value {
        self.open(head, body)
            .reply(status, reply.to_string().as_bytes());
        self.last()
    }

    /// The `message` events and the `response` event of an exchange that streams these frames.
    fn stream(
        &self,
        head: &str,
        body: impl ToString,
        frames: &[impl ToString],
    ) -> (Vec<Value>, Value) {
        let talk = self.open(head, body);
        talk.status(200);
        frames
            .iter()
            .for_each(|frame| talk.send(None, frame.to_string()));
        drop(talk);
        let mut events = self.events();
        let response = events.pop().unwrap();
        (messages(events), response)
    }

    /// The `response` event of a request that gets no response.
    fn request(&self, head: &str, body: impl ToString) -> Value {
        drop(self.open(head, body));
        self.last()
    }

    fn last(&self) -> Value {
        self.events().pop().unwrap()
    }
}

impl Talk {
    fn send(&self, event: Option<&str>, data: impl ToString) {
        self.frame(Frame {
            data: data.to_string().as_bytes(),
            event: event.map(str::as_bytes),
            id: None,
            terminated: true,
        });
    }
}

/// The protocol's object of each `message` event.
fn messages(events: Vec<Value>) -> Vec<Value> {
    let messages = events
        .into_iter()
        .filter(|event| event["type"] == "message");
    messages
        .map(|event| event[protocol(&event)].clone())
        .collect()
}

fn protocol(event: &Value) -> &'static str {
    let mut names = ["mcp", "a2a", "inference"].into_iter();
    names
        .find(|name| event.get(name).is_some())
        .unwrap_or("http")
}

fn rpc(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

fn result(id: impl Into<Value>, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result})
}

#[test]
fn p1_json_rpc_is_told_apart_by_headers_and_shape() {
    let message = json!({"message": {"parts": []}});
    for (header, method, params, expected) in [
        ("", "tasks/get", json!({"id": "t"}), "a2a"),
        ("", "tasks/get", json!({"taskId": "t"}), "mcp"),
        ("mcp-session-id: s", "tasks/get", json!({"id": "t"}), "mcp"),
        ("a2a-version: 0.3", "tasks/get", json!({"taskId": 1}), "a2a"),
        ("", "tasks/get", json!([1]), "http"),
        ("", "tasks/list", json!({}), "http"),
        ("", "eth_blockNumber", json!([]), "http"),
        ("", "ping", json!({}), "http"),
        ("mcp-protocol-version: 2025-06-18", "ping", json!({}), "mcp"),
        (
            "",
            "initialize",
            json!({"processId": 1, "capabilities": {}}),
            "http",
        ),
        ("", "initialize", json!({"protocolVersion": 1}), "http"),
        (
            "",
            "initialize",
            json!({"protocolVersion": "2024-11-05"}),
            "mcp",
        ),
        ("", "SendMessage", json!({"message": {"to": "me"}}), "http"),
        ("", "SendMessage", message.clone(), "a2a"),
        ("", "GetTask", json!({"id": "t"}), "http"),
        ("a2a-version: 1.0", "GetTask", json!({"id": "t"}), "a2a"),
        (
            "",
            "tasks/pushNotificationConfig/list",
            json!({"id": "t"}),
            "a2a",
        ),
    ] {
        let call = rpc(1, method, params);
        let event = Rig::new(false).request(&format!("POST /\n{header}"), &call);
        assert_eq!(protocol(&event), expected, "{header} {call}");
    }
}

#[test]
fn neighbours_and_lookalikes_are_neither_claimed_nor_marked() {
    let prompt = r#"{"model":"m","messages":[],"input":"x"}"#;
    for (head, body) in [
        ("GET /tasks/1", ""),
        ("GET /v1/tasks/1", ""),
        ("GET /tasks", ""),
        ("POST /v1/tasks/1:cancel", "{}"),
        ("POST /v1/projects/p/messages:send", r#"{"message":{}}"#),
        ("POST /message:send", r#"{"to":"me"}"#),
        ("POST /messages", r#"{"text":"hi"}"#),
        ("POST /v1/messages", ""),
        (
            "POST /v1/threads/t/messages",
            r#"{"role":"user","content":"x"}"#,
        ),
        (
            "POST /v1/messages/count_tokens\nanthropic-version: 1",
            prompt,
        ),
        ("POST /v1/messages/batches\nanthropic-version: 1", prompt),
        ("POST /survey/responses", r#"{"model":"Civic"}"#),
        ("POST /v1/responses/input_tokens", prompt),
        ("POST /v1/responses/resp_1/cancel", ""),
        ("GET /v1/responses/resp_1", ""),
        ("GET /v1/chat/completions", ""),
        ("POST /v1/embeddings", prompt),
        ("POST /v1beta/models/g:countTokens", "{}"),
        (
            "POST /v1/publishers/anthropic/models/count-tokens:rawPredict",
            prompt,
        ),
        ("POST /v1/endpoints/1:rawPredict", prompt),
        (
            "GET /.well-known/oauth-protected-resource\nmcp-protocol-version: 1",
            "",
        ),
        (
            "POST /register\nmcp-protocol-version: 1",
            r#"{"client_name":"x"}"#,
        ),
        (
            "POST /token\nmcp-protocol-version: 1\ncontent-type: application/x-www-form-urlencoded",
            "",
        ),
        (
            "POST /a2a.v1.A2AService/GetTask\na2a-version: 1.0\ncontent-type: application/grpc",
            "",
        ),
        ("POST /anything", r#"{"method":"broken"#),
    ] {
        let rig = Rig::new(true);
        let talk = rig.open(head, body);
        assert_eq!(talk.status(200), crate::pipeline::Claim::None, "{head}");
        talk.send(None, "not JSON");
        drop(talk);
        assert_eq!(
            rig.events(),
            [json!({"type": "request"}), json!({"type": "response"})],
            "{head}"
        );
    }
}

#[test]
fn a_model_call_that_passes_on_an_mcp_header_is_still_inference() {
    let head = "POST /v1/chat/completions\nmcp-session-id: s";
    assert_eq!(
        protocol(&Rig::new(false).request(head, json!({"model": "m"}))),
        "inference"
    );
}

#[test]
fn the_first_claim_stands() {
    let mut body = rpc(1, "tools/list", json!({}));
    body["model"] = json!("m");
    let head = "POST /v1/chat/completions\na2a-version: 1.0";
    let event = Rig::new(false).whole(head, body, 200, json!({"usage": {"prompt_tokens": 1}}));
    assert_eq!(
        event,
        json!({"type": "response", "mcp": {"method": "tools/list", "id": 1}})
    );
}

#[test]
fn only_what_should_be_json_and_is_not_is_malformed() {
    let call = rpc(1, "ping", json!({}));
    for head in [
        "POST /\nmcp-session-id: s",
        "POST /message:send\na2a-version: 1.0",
        "POST /chat/completions",
    ] {
        let rig = Rig::new(false);
        let (messages, event) = rig.stream(
            head,
            &call,
            &["", " ", "[DONE]", "ping", "null", "{}", "[]"],
        );
        assert_eq!(
            (messages.len(), &event["uninspected"]),
            (0, &Value::Null),
            "{head}"
        );
        assert_eq!(
            rig.whole(head, &call, 502, "<html>")["uninspected"],
            Value::Null
        );
        assert_eq!(
            rig.whole(head, &call, 202, "Accepted")["uninspected"],
            Value::Null
        );
        assert_eq!(
            rig.whole(head, &call, 200, "<html>")["uninspected"],
            "malformed"
        );
        assert_eq!(
            rig.stream(head, &call, &[r#"{"a":"#]).1["uninspected"],
            "malformed"
        );
        assert_eq!(rig.request(head, r#"{"a":"#)["uninspected"], "malformed");
    }
}
