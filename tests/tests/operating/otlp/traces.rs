//! The shape of traces, and what their spans say.

use std::collections::BTreeSet;

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;

use super::*;

#[test]
fn a_turn_is_a_trace_and_its_calls_are_its_spans() {
    for protocol in PROTOCOLS {
        let pod = Pod::create(protocol, false, &[]);
        let variables = [
            ("OTEL_SERVICE_NAME", "shop"),
            ("OTEL_RESOURCE_ATTRIBUTES", "team=a%20b"),
        ];
        let mut weir = pod.weir(&[&pod.reverse()], &variables);
        play_turn(&pod, "");
        let spans = pod.collector.spans(4);
        let [turn, first, tool, last] =
            ["SendMessage", "chat first", "tools/call find", "chat last"]
                .map(|name| named(&spans, name));
        assert_eq!(
            (turn.kind(), turn.trace_id.len(), turn.span_id.len()),
            (SpanKind::Server, 16, 8)
        );
        assert!(turn.parent_span_id.is_empty() && turn.status.is_none());
        for call in [first, tool, last] {
            assert_child(call, turn);
            assert!(call.start_time_unix_nano < call.end_time_unix_nano);
        }
        assert_has(
            turn,
            json!({
                "a2a.method.name": "SendMessage",
                "a2a.task.id": "t",
                "a2a.task.state": "TASK_STATE_COMPLETED",
                "gen_ai.conversation.id": "ann",
                "client.address": "127.0.0.1",
                "http.response.status_code": 200,
            }),
        );
        assert_has(
            first,
            json!({
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "openai",
                "gen_ai.request.model": "first",
                "gen_ai.response.finish_reasons": ["tool_calls"],
                "gen_ai.usage.input_tokens": 12,
                "gen_ai.usage.output_tokens": 0,
                "gen_ai.usage.cache_read.input_tokens": null,
                "gen_ai.conversation.id": "ann",
                "server.address": "192.0.2.1",
                "error.type": null,
            }),
        );
        assert_has(
            tool,
            json!({
                "mcp.method.name": "tools/call",
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "find",
                "gen_ai.tool.call.id": "call-find",
                "jsonrpc.request.id": "1",
                "error.type": "tool_error",
            }),
        );
        assert_eq!(tool.status.as_ref().unwrap().code(), StatusCode::Error);
        assert_has(last, json!({"gen_ai.usage.input_tokens": null}));

        let export = pod.collector.exports(1).remove(0);
        let path = match protocol {
            "grpc" => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            _ => "/v1/traces",
        };
        assert_eq!(export.path, path);
        assert_eq!(export.headers["authorization"], "Bearer hush");
        let resource = attributes(
            &export.request.resource_spans[0]
                .resource
                .as_ref()
                .unwrap()
                .attributes,
        );
        assert_eq!(
            [&resource["service.name"], &resource["team"]],
            ["shop", "a b"]
        );
        assert!(weir.stop().success());
        assert!(!format!("{spans:?}").contains("private"));
        assert!(!weir.diagnostics().contains("dropped"));
    }
}

#[test]
fn content_is_there_when_it_is_asked_for() {
    let pod = Pod::create("grpc", false, &[]);
    let _weir = pod.weir(&[&pod.reverse(), "--content"], &[]);
    play_turn(&pod, "");
    // More than HTTP/2's first window.
    pod.tool("large", json!(["a".repeat(70_000)]))
        .reply(result(json!({"content": ["b".repeat(70_000)]})));
    let spans = pod.collector.spans(5);
    let last = attributes(&named(&spans, "chat last").attributes);
    let [input, output] = ["input", "output"].map(|side| {
        let text = last[format!("gen_ai.{side}.messages")].as_str().unwrap();
        serde_json::from_str::<Value>(text).unwrap()
    });
    assert_eq!(
        input[0],
        json!({"role": "user", "parts": [{"type": "text", "content": QUESTION}]})
    );
    assert_eq!(output[0]["parts"][0]["content"], "a private answer");
    assert_has(
        named(&spans, "SendMessage"),
        json!({"weir.a2a.message": QUESTION}),
    );
    assert_has(
        named(&spans, "tools/call find"),
        json!({"gen_ai.tool.call.arguments": r#"{"q":"private"}"#}),
    );
    assert_has(
        named(&spans, "tools/call large"),
        json!({"weir.truncated": ["mcp.arguments", "mcp.result"]}),
    );
}

/// Two users share each session, and the agent names half of the sessions only when it answers.
#[test]
fn concurrent_turns_keep_their_own_calls_even_those_that_outlast_them() {
    let pod = Pod::create("http/protobuf", false, &[]);
    let weir = pod.weir(&[&pod.reverse(), "--threads=2"], &[]);
    let question = |user: usize| format!("Where is order {user} of mine?");
    let context = |user: usize| format!("context-{}", user / 2);
    let mut users: Vec<usize> = (0..16).collect();
    let open = |user: &usize| {
        let known = if user % 4 < 2 {
            context(*user)
        } else {
            String::new()
        };
        Some(pod.turn(&known, &question(*user), ""))
    };
    let mut turns: Vec<_> = users.iter().map(open).collect();
    weir.events("request", users.len());
    let mut chance = fastrand::Rng::with_seed(8);
    chance.shuffle(&mut users);
    for &user in &users {
        let call = pod.chat(&format!("m{user}"), json!([said(&question(user))]));
        call.reply(choice(proposal(&format!("t{user}")), "tool_calls"));
    }
    chance.shuffle(&mut users);
    let tools = Vec::from_iter(
        users
            .iter()
            .map(|user| pod.tool(&format!("t{user}"), arguments())),
    );
    let stray = pod.call("/stray", &json!({}));
    weir.events("request", 3 * users.len() + 1);
    for &user in &users {
        turns[user]
            .take()
            .unwrap()
            .reply(task(&context(user), &format!("task-{user}")));
    }
    tools
        .into_iter()
        .chain([stray])
        .for_each(|call| call.reply(result(json!({}))));

    let spans = pod.collector.spans(3 * users.len() + 1);
    for user in &users {
        let is_it =
            |span: &&Span| attributes(&span.attributes)["a2a.task.id"] == format!("task-{user}");
        let turn = spans.iter().find(is_it).unwrap();
        assert_child(named(&spans, &format!("chat m{user}")), turn);
        assert_child(named(&spans, &format!("tools/call t{user}")), turn);
    }
    assert!(named(&spans, "POST").parent_span_id.is_empty());
    let traces = BTreeSet::from_iter(spans.iter().map(|span| &span.trace_id));
    let ids = BTreeSet::from_iter(spans.iter().map(|span| &span.span_id));
    assert_eq!((traces.len(), ids.len()), (users.len() + 1, spans.len()));
}

#[test]
fn a_turn_joins_its_callers_trace_and_follows_its_sampling() {
    let header = |flags| {
        format!(
            "traceparent: 00-{}-{}-{flags}\r\n",
            "ab".repeat(16),
            "cd".repeat(8)
        )
    };
    for (flags, count, joins) in [("01", 4, true), ("00", 0, false), ("1", 4, false)] {
        let pod = Pod::create("http/protobuf", false, &[]);
        let mut weir = pod.weir(&[&pod.reverse()], &[]);
        play_turn(&pod, &header(flags));
        pod.call("/stray", &json!({})).reply(json!({}));
        let spans = pod.collector.spans(count + 1);
        assert!(weir.stop().success());
        assert_eq!(pod.collector.spans(0).len(), count + 1);
        if count > 0 {
            let turn = named(&spans, "SendMessage");
            assert_eq!(turn.trace_id == [0xab; 16], joins);
            assert_eq!(
                (turn.parent_span_id == [0xcd; 8], turn.flags & 0x200 != 0),
                (joins, joins)
            );
            assert_child(named(&spans, "chat last"), turn);
        }
    }
}

#[test]
fn a_conversation_has_a_root_that_arrives_with_its_first_call() {
    let pod = Pod::create("grpc", false, &[]);
    let _weir = pod.weir(&[], &[]);
    for (done, tool) in [(0, "find"), (4, "book")] {
        play_calls(&pod, tool);
        let spans = &pod.collector.spans(done + 4)[done..];
        assert_eq!(
            (&*spans[0].name, spans[0].kind()),
            ("conversation", SpanKind::Internal)
        );
        assert!(spans[0].parent_span_id.is_empty());
        spans[1..]
            .iter()
            .for_each(|call| assert_child(call, &spans[0]));
    }
    let spans = pod.collector.spans(8);
    assert_ne!(spans[0].trace_id, spans[4].trace_id);
}

#[test]
fn a_verdict_is_an_event_of_its_span() {
    let (pod, directory) = (
        Pod::create("grpc", false, &[]),
        tempfile::tempdir().unwrap(),
    );
    let config = directory.path().join("weir.yaml");
    let policy =
        r#"{name: policy, mode: observe, config: {rules: [{name: r, deny: 'tool.name == "rm"'}]}}"#;
    std::fs::write(&config, format!("plugins: [mcp, a2a, inference, {policy}]")).unwrap();
    let _weir = pod.weir(&["--config", config.to_str().unwrap()], &[]);
    pod.tool("rm", json!({})).reply(result(json!({})));
    let span = pod.collector.spans(1).remove(0);
    let verdict = attributes(&span.events[0].attributes);
    assert_eq!(span.events[0].name, "weir.verdict");
    assert_eq!(
        [
            &verdict["weir.verdict.action"],
            &verdict["weir.verdict.rule"]
        ],
        ["deny", "r"]
    );
    assert!(verdict["weir.verdict.shadow"] == true && span.status.is_none());
}

fn play_turn(pod: &Pod, headers: &str) {
    let turn = pod.turn("ann", QUESTION, headers);
    play_calls(pod, "find");
    turn.reply(task("ann", "t"));
}

/// A model proposes a tool, which fails, and is told so.
fn play_calls(pod: &Pod, tool: &str) {
    let mut reply = choice(proposal(tool), "tool_calls");
    reply["usage"] = json!({"prompt_tokens": 12, "completion_tokens": 0});
    pod.chat("first", json!([said(QUESTION)])).reply(reply);
    pod.tool(tool, arguments())
        .reply(result(json!({"isError": true, "content": ["private"]})));
    let told =
        json!({"role": "tool", "tool_call_id": format!("call-{tool}"), "content": "private"});
    let last = pod.chat("last", json!([said(QUESTION), proposal(tool), told]));
    last.reply(choice(json!({"content": "a private answer"}), "stop"));
}

fn said(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn arguments() -> Value {
    json!({"q": "private"})
}

fn proposal(tool: &str) -> Value {
    let function = json!({"name": tool, "arguments": arguments().to_string()});
    json!({"role": "assistant", "tool_calls": [{"id": format!("call-{tool}"), "function": function}]})
}

fn choice(message: Value, finish_reason: &str) -> Value {
    json!({"choices": [{"message": message, "finish_reason": finish_reason}]})
}

fn task(context: &str, id: &str) -> Value {
    result(json!({"id": id, "contextId": context, "status": {"state": "completed"}}))
}

#[track_caller]
fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    let found = Vec::from_iter(spans.iter().filter(|span| span.name == name));
    assert_eq!(found.len(), 1, "{name} in {spans:?}");
    found[0]
}

#[track_caller]
fn assert_child(call: &Span, parent: &Span) {
    assert_eq!(
        (&call.trace_id, &call.parent_span_id),
        (&parent.trace_id, &parent.span_id),
        "{call:?}"
    );
    assert_eq!((call.kind(), call.flags), (SpanKind::Client, 0x101));
}

/// A null is an attribute that it must not have.
#[track_caller]
fn assert_has(span: &Span, expected: Value) {
    let found = attributes(&span.attributes);
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key} in {found}");
    }
}

const QUESTION: &str = "Where is my private order?";
