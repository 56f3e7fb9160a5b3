//! Pins each field's name, type and place.

use serde_json::{Value, json};

use super::*;
use crate::output::json::{Envelope, encode};
use crate::session::{
    A2a, Action, Carried, Closed, Content, End, Event, Failure, Inference, Ruling, ToolCall,
    Uninspected, Usage,
};

#[test]
fn every_line_begins_with_the_same_five_fields() {
    let line = line(Event::Ready);
    let run = &line[r#"{"v":1,"run":""#.len()..][..16];
    assert!(run.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let rest = r#""seq":9,"time":"2026-09-21T14:13:20.123456Z","type":"ready"}"#;
    assert_eq!(line, format!("{{\"v\":1,\"run\":\"{run}\",{rest}\n"));
}

#[test]
fn notices() {
    let workload = Workload {
        id: "w2".into(),
        name: "a \"b\"\n".into(),
        ..Workload::default()
    };
    for (event, kind) in [
        (Event::Attached(&workload, "why"), "attached"),
        (Event::Detached(&workload, "why"), "detached"),
        (Event::Uncovered(&workload, "why"), "uncovered"),
    ] {
        let workload = json!({"id": "w2", "name": "a \"b\"\n"});
        assert_eq!(
            fields(event),
            json!({"type": kind, "workload": workload, "reason": "why"})
        );
    }
    assert_eq!(
        fields(Event::Dropped(5)),
        json!({"type": "dropped", "count": 5})
    );
}

#[test]
fn a_connection() {
    let closed = Closed {
        outcome: Carried::Tunnel,
        reason: Some("reset".into()),
        sni: Some("example.com".into()),
        bytes_sent: 0,
        bytes_received: u64::MAX,
        ..Closed::default()
    };
    let expected = json!({
        "type": "connection",
        "workload": {"id": "w1", "name": "agent", "container": "c0ffee"},
        "direction": "outbound", "source": "10.0.100.2:40000", "destination": "[2001:db8::1]:80",
        "pid": 42, "process": "python3",
        "outcome": "tunnel", "reason": "reset", "sni": "example.com",
        "bytes_sent": 0, "bytes_received": u64::MAX,
    });
    assert_eq!(fields(Event::Connection(&peers(), &closed)), expected);
}

#[test]
fn an_intercepted_connection_has_its_help_every_time() {
    let closed = Closed {
        help: Some("trust the CA".into()),
        intercepted: true,
        ..Closed::default()
    };
    for _ in 0..2 {
        let event = fields(Event::Connection(&peers(), &closed));
        assert_eq!(event["intercepted"], true);
        assert_eq!(event["help"], "trust the CA");
    }
}

#[test]
fn a_response_has_all_of_its_request_and_more() {
    let call = call(Some(Protocol::Mcp(tool_call())));
    let mut expected = json!({
        "type": "request",
        "workload": {"id": "w1", "name": "agent", "container": "c0ffee"},
        "exchange": 7, "session": "w1", "attribution": "none",
        "direction": "outbound", "source": "10.0.100.2:40000", "destination": "[2001:db8::1]:80",
        "pid": 42, "process": "python3",
        "http": {"method": "POST", "host": "tools", "path": "/mcp"},
        "protocol": "mcp", "mcp": {"method": "tools/call", "id": 3, "tool": "add"},
    });
    assert_eq!(fields(Event::Request(&call)), expected);

    let ruling = |action, rule: Option<&str>, shadow| Ruling {
        plugin: "gate".into(),
        action,
        rule: rule.map(Into::into),
        reason: rule.map(|_| "because".into()),
        shadow,
    };
    let outcome = Outcome {
        frames: Some(60),
        messages_omitted: 9,
        uninspected: Some(Uninspected::TooLarge),
        first_byte: Some(Duration::from_nanos(89_999)),
        end: End::Denied,
        verdicts: vec![
            ruling(Action::Rewrite, None, true),
            ruling(Action::Deny, Some("no"), false),
        ],
        ..success()
    };
    let more = json!({
        "type": "response",
        "http": {"method": "POST", "host": "tools", "path": "/mcp", "status": 200},
        "mode": "streamed", "frames": 60, "messages_omitted": 9, "uninspected": "too_large",
        "first_byte_ms": 0.089, "duration_ms": 1234.567, "end": "denied",
        "verdicts": [
            {"plugin": "gate", "action": "rewrite", "shadow": true},
            {"plugin": "gate", "action": "deny", "rule": "no", "reason": "because", "shadow": false},
        ],
    });
    for (key, value) in more.as_object().unwrap() {
        expected[key] = value.clone();
    }
    assert_eq!(fields(Event::Response(&call, &outcome)), expected);
}

#[test]
fn what_is_unknown_is_absent() {
    let call = Call {
        peers: Arc::new(Peers {
            pid: None,
            process: None,
            container: None,
            ..peers()
        }),
        host: None,
        ..call(None)
    };
    let outcome = Outcome {
        end: End::UpstreamError,
        ..Outcome::default()
    };
    let expected = json!({
        "type": "response",
        "workload": {"id": "w1", "name": "agent", "container": "c0ffee"},
        "exchange": 7, "session": "w1", "attribution": "none",
        "direction": "outbound", "source": "10.0.100.2:40000", "destination": "[2001:db8::1]:80",
        "http": {"method": "POST", "path": "/mcp"}, "protocol": "http",
        "duration_ms": 0.0, "end": "upstream_error",
    });
    assert_eq!(fields(Event::Response(&call, &outcome)), expected);
}

#[test]
fn a_message_names_the_content_that_was_cut() {
    let message = Protocol::A2a(A2a {
        method: Some("SendMessage".into()),
        version: Some("1.0".into()),
        context_id: Some("c".into()),
        task_id: Some("t".into()),
        state: Some("working".into()),
        error: None,
        message: Some(Content::text("hi", 2)),
        artifact: Some(Content::text("long", 2)),
    });
    let expected = json!({
        "type": "message",
        "workload": {"id": "w1", "name": "agent", "container": "c0ffee"},
        "exchange": 7, "session": "w1", "protocol": "a2a",
        "a2a": {
            "method": "SendMessage", "version": "1.0", "context_id": "c", "task_id": "t",
            "state": "working", "message": "hi", "artifact": "lo",
        },
        "truncated": ["a2a.artifact"],
    });
    assert_eq!(fields(Event::Message(&call(None), &message)), expected);
}

#[test]
fn a_call_to_a_model() {
    let call = call(Some(Protocol::Inference(Inference {
        api: "gemini",
        model: Some("m".into()),
        stream: Some(true),
        finish_reason: Some("STOP".into()),
        tool_calls: vec![ToolCall {
            id: Some("1".into()),
            name: Some("add".into()),
            arguments: Some(Content::json(b"{\n\"a\": 2}", Content::LIMIT)),
        }],
        usage: Some(Usage {
            input_tokens: Some(5),
            output_tokens: Some(4),
            cache_read_tokens: Some(3),
            cache_write_tokens: Some(2),
            reasoning_tokens: Some(1),
        }),
        error: Some(Failure {
            code: Some(Scalar::Text("busy".into())),
            message: None,
        }),
        ..Inference::default()
    })));
    let expected = json!({
        "api": "gemini", "model": "m", "stream": true, "finish_reason": "STOP",
        "tool_calls": [{"id": "1", "name": "add", "arguments": {"a": 2}}],
        "usage": {
            "input_tokens": 5, "output_tokens": 4,
            "cache_read_tokens": 3, "cache_write_tokens": 2, "reasoning_tokens": 1,
        },
        "error": {"code": "busy"},
    });
    assert_eq!(
        fields(Event::Response(&call, &success()))["inference"],
        expected
    );
}

fn line(event: Event<'_>) -> String {
    let mut line = Vec::new();
    Envelope::new().begin(9, &mut line);
    encode(event, time(), &mut line);
    String::from_utf8(line).unwrap()
}

/// All but the envelope and the time.
fn fields(event: Event<'_>) -> Value {
    let line = line(event);
    assert_eq!(line.find('\n'), Some(line.len() - 1));
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(&line).unwrap();
    fields.retain(|key, _| !["v", "run", "seq", "time"].contains(&key.as_str()));
    fields.into()
}
