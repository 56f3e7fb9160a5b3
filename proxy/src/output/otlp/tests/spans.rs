//! What a span says of an exchange.

use serde_json::{Value, json};

use super::*;
use crate::session::{A2a, Content, End, Failure, Inference, Mcp, Peers, Protocol, Scalar};

#[test]
fn a_container_of_a_pod_is_a_resource() {
    use crate::output::otlp::conventions::resource;

    let resource = resource(&crate::output::tests::peers_in_pod(), &Default::default());
    for (key, value) in [
        ("container.id", "c0ffee"),
        ("k8s.container.name", "app"),
        ("k8s.namespace.name", "shop"),
        ("k8s.pod.name", "agent"),
    ] {
        let found = resource.attributes.iter().find(|it| it.key == key);
        assert!(
            format!("{found:?}").contains(&format!("{value:?}")),
            "{key}"
        );
    }
}

#[test]
fn a_failure_has_the_type_that_the_conventions_give_it() {
    use Direction::{Inbound, Outbound};
    use End::{ClientDisconnected, Complete, Denied};
    let mcp = |code: Option<i32>, is_error| {
        let code = code.map(|code| Scalar::Number(code.into()));
        let error = code.map(|code| Failure {
            code: Some(code),
            message: None,
        });
        Some(Protocol::Mcp(Mcp {
            error,
            is_error,
            ..Mcp::default()
        }))
    };
    let failed = |method: &str| {
        let (method, state) = (Some(method.into()), Some("failed".into()));
        Some(Protocol::A2a(A2a {
            method,
            state,
            ..A2a::default()
        }))
    };
    let vague = || {
        Some(Protocol::Inference(Inference {
            error: Some(Failure::default()),
            ..Inference::default()
        }))
    };
    for (direction, protocol, status, end, kind) in [
        (Outbound, None, Some(404), Complete, Some("404")),
        (Inbound, None, Some(404), Complete, None),
        (Inbound, None, Some(500), Complete, Some("500")),
        (Outbound, None, Some(200), ClientDisconnected, None),
        (
            Outbound,
            None,
            None,
            ClientDisconnected,
            Some("client_disconnected"),
        ),
        (Outbound, None, Some(403), Denied, Some("denied")),
        (Outbound, mcp(None, Some(false)), Some(200), Complete, None),
        (
            Outbound,
            mcp(None, Some(true)),
            Some(200),
            Complete,
            Some("tool_error"),
        ),
        (
            Outbound,
            mcp(Some(-32602), None),
            Some(400),
            Complete,
            Some("-32602"),
        ),
        (Inbound, mcp(Some(-32602), None), Some(400), Complete, None),
        (
            Inbound,
            mcp(Some(-32603), None),
            Some(200),
            Complete,
            Some("-32603"),
        ),
        (
            Inbound,
            failed("message/send"),
            Some(200),
            Complete,
            Some("TASK_STATE_FAILED"),
        ),
        (Inbound, failed("tasks/get"), Some(200), Complete, None),
        (Outbound, vague(), Some(429), Complete, Some("429")),
        (Outbound, vague(), Some(200), Complete, Some("_OTHER")),
    ] {
        let peers = Arc::new(Peers {
            direction,
            ..peers("w1")
        });
        let call = Call {
            peers,
            protocol,
            ..call(1)
        };
        let span = span(
            &call,
            &Outcome {
                status,
                end,
                ..Outcome::default()
            },
        );
        assert_eq!(text(&span, "error.type"), kind, "{call:?}");
        assert_eq!(span.status.is_some(), kind.is_some());
        assert_eq!(text(&span, "server.address"), Some("::1"));
    }
}

#[test]
fn every_apis_prompt_becomes_the_same_messages() {
    let expected = |arguments: Value| {
        let call = json!({"type": "tool_call", "id": "c", "name": "f", "arguments": arguments});
        let result = json!({"type": "tool_call_response", "id": "c", "response": "ok"});
        json!([[{"type": "text", "content": "hi"}], [call], [result]])
    };
    for prompt in [
        r#"[{"role":"user","content":"hi"},
            {"role":"assistant","tool_calls":[{"id":"c","function":{"name":"f","arguments":"{}"}}]},
            {"role":"tool","tool_call_id":"c","content":"ok"}]"#,
        r#"[{"role":"user","content":[{"type":"input_text","text":"hi"}]},
            {"type":"function_call","call_id":"c","name":"f","arguments":"{}"},
            {"type":"function_call_output","call_id":"c","output":"ok"}]"#,
        r#"[{"role":"user","content":[{"type":"text","text":"hi"}]},
            {"role":"assistant","content":[{"type":"tool_use","id":"c","name":"f","input":"{}"}]},
            {"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":"ok"}]}]"#,
        r#"[{"parts":[{"text":"hi"}]},
            {"role":"model","parts":[{"functionCall":{"id":"c","name":"f","args":"{}"}}]},
            {"role":"user","parts":[{"functionResponse":{"id":"c","response":"ok"}}]}]"#,
    ] {
        let span = prompted(prompt, Content::LIMIT);
        let messages = text(&span, "gen_ai.input.messages").unwrap();
        let messages: Vec<Value> = serde_json::from_str(messages).unwrap();
        let parts: Value = messages.iter().map(|it| it["parts"].clone()).collect();
        assert_eq!(parts, expected("{}".into()), "{prompt}");
        assert_eq!(
            [&messages[0]["role"], &messages[1]["role"]],
            ["user", "assistant"]
        );
        assert_eq!(text(&span, "weir.inference.messages"), None);
    }
}

#[test]
fn a_prompt_that_is_cut_is_given_as_it_is() {
    let span = prompted(r#"[{"role":"user"}]"#, 4);
    assert_eq!(text(&span, "gen_ai.input.messages"), None);
    assert_eq!(text(&span, "weir.inference.messages"), Some(r#"[{"r"#));
    assert!(span.attributes.iter().any(|it| it.key == "weir.truncated"));
}

fn prompted(prompt: &str, room: usize) -> proto::Span {
    let messages = Some(Content::json(prompt.as_bytes(), room));
    let protocol = Some(Protocol::Inference(Inference {
        messages,
        ..Inference::default()
    }));
    span(
        &Call {
            protocol,
            ..call(1)
        },
        &Outcome::default(),
    )
}

fn span(call: &Call, outcome: &Outcome) -> proto::Span {
    let queue = Queue::new(1, 1);
    queue.push(call, outcome);
    conventions::span(&queue.take()[0], &Identity::of(call))
}

fn text<'a>(span: &'a proto::Span, key: &str) -> Option<&'a str> {
    let attribute = span.attributes.iter().find(|it| it.key == key)?;
    match &attribute.value.value {
        Some(proto::Value::Text(text)) => Some(text),
        other => panic!("{other:?}"),
    }
}
