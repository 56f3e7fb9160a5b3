//! The events of the first release are still written with all their fields, and judged alike when read back.

use serde_json::Value;

use super::*;
use crate::output::json::{Envelope, encode};
use crate::session::{
    A2a, Action, Attribution, Carried, Closed, Content, End, Event, Evicted, Failure, Inference,
    Reloaded, Retired, Ruling, ToolCall, Totals, Uninspected, Usage, has_failed,
};
use crate::view::Record;

#[test]
fn no_type_or_field_is_gone() {
    let released = include_str!("../../../../tests/released/0.1/every-field.jsonl");
    let (mut released, mut number) = (released.lines(), 0);
    every_event(|event| {
        number += if let Event::Dropped(count) = event {
            count
        } else {
            1
        };
        let line = line(number, event);
        let [now, mut then] =
            [&line, released.next().unwrap()].map(|it| it.parse::<Value>().unwrap());
        then["run"] = now["run"].clone();
        assert!(includes(&now, &then), "{now} lacks some of {then}");
    });
}

#[test]
fn a_call_read_back_has_failed_if_it_had_failed_live() {
    for (call, _) in exchanges() {
        for end in [End::Complete, End::ClientDisconnected, End::IdleTimeout] {
            let outcome = Outcome { end, ..success() };
            let record = Record::parse(&line(1, Event::Response(&call, &outcome))).unwrap();
            assert_eq!(record.has_failed(), has_failed(&call, &outcome), "{call:?}");
        }
    }
}

/// Later releases may add fields.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(then)) => then.iter().all(|(key, it)| includes(&now[key], it)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, it)| includes(now, it))
        }
        _ => now == then,
    }
}

fn line(number: u64, event: Event<'_>) -> String {
    let mut line = Vec::new();
    Envelope::new().begin(number, &mut line);
    encode(event, time(), &mut line);
    String::from_utf8(line).unwrap()
}

fn every_event(mut emit: impl FnMut(Event<'_>)) {
    let (container, pod) = (peers().workload, peers_in_pod());
    let (workload, mut totals) = (&*pod.workload, Totals::default());
    emit(Event::Attached(&container, "named"));
    emit(Event::Ready);
    emit(Event::Uncovered(workload, "older than the attach"));
    emit(Event::Dropped(3));
    let needs_restart = vec!["limits.memory".into()];
    emit(Event::Reload(&Reloaded::Applied { needs_restart }));
    let (reason, help) = ("unknown key".into(), Some("remove it".into()));
    emit(Event::Reload(&Reloaded::Rejected { reason, help }));
    emit(Event::SessionRenamed(workload, "weir-turn-1", "alice"));
    for (call, outcome) in exchanges() {
        emit(Event::Request(&call));
        if let Some(message @ (Protocol::Mcp(_) | Protocol::A2a(_))) = &call.protocol {
            emit(Event::Message(&call, message));
        }
        emit(Event::Response(&call, &outcome));
        let is_model = matches!(call.protocol, Some(Protocol::Inference(_)));
        totals.add(
            has_failed(&call, &outcome),
            Some("m"),
            is_model.then_some(USAGE),
        );
    }
    let closed = Closed {
        outcome: Carried::Refused,
        reason: Some("denied".into()),
        help: Some("allow it".into()),
        sni: Some("tools".into()),
        intercepted: true,
        bytes_sent: 1,
        bytes_received: 2,
        verdicts: vec![denial()],
        ..Closed::default()
    };
    emit(Event::Connection(&pod, &closed));
    emit(Event::Detached(workload, "ended"));
    emit(Event::SessionEnded(
        workload,
        "alice",
        Retired::Detached,
        &totals,
    ));
    let evicted = Evicted {
        sessions: 1,
        events: 2,
    };
    emit(Event::WorkloadTotals(workload, &totals, evicted));
}

fn exchanges() -> impl Iterator<Item = (Call, Outcome)> {
    let text = |text: &str| Some(text.to_owned());
    let json = || Some(Content::json(br#"{"a":1}"#, Content::LIMIT));
    let cut = || Some(Content::text("long", 2));
    let error = |code| {
        Some(Failure {
            code: Some(code),
            message: cut(),
        })
    };
    let tool = Mcp {
        version: text("2025-11-25"),
        is_error: Some(false),
        proposed_by: text("call-1"),
        arguments: json(),
        result: cut(),
        ..tool_call()
    };
    let read = Mcp {
        method: text("resources/read"),
        id: Some(Scalar::Text("r".into())),
        resource: text("file:///a"),
        error: error(Scalar::Number((-32002).into())),
        ..Mcp::default()
    };
    let prompt = Mcp {
        method: text("prompts/get"),
        prompt: text("greet"),
        ..Mcp::default()
    };
    let batch = Mcp {
        batch: vec![read, prompt],
        ..Mcp::default()
    };
    let a2a = A2a {
        method: text("SendMessage"),
        version: text("1.0"),
        context_id: text("alice"),
        task_id: text("task-1"),
        state: text("failed"),
        error: error(Scalar::Number((-32001).into())),
        message: cut(),
        artifact: cut(),
    };
    let inference = Inference {
        api: "openai-chat",
        model: text("m"),
        stream: Some(true),
        finish_reason: text("tool_calls"),
        tool_calls: vec![ToolCall {
            id: text("call-1"),
            name: text("add"),
            arguments: cut(),
        }],
        usage: Some(USAGE),
        error: error(Scalar::Text("busy".into())),
        messages: json(),
        completion: cut(),
    };
    let denied = Outcome {
        frames: Some(60),
        messages_omitted: 9,
        uninspected: Some(Uninspected::TooLarge),
        first_byte: Some(Duration::from_micros(89)),
        end: End::Denied,
        verdicts: vec![denial()],
        ..success()
    };
    let parts = [
        (Some(Protocol::A2a(a2a)), Attribution::Turn, success()),
        (
            Some(Protocol::Inference(inference)),
            Attribution::Content,
            success(),
        ),
        (Some(Protocol::Mcp(tool)), Attribution::ToolCall, success()),
        (Some(Protocol::Mcp(batch)), Attribution::Header, success()),
        (None, Attribution::SoleTurn, denied),
    ];
    (1..)
        .zip(parts)
        .map(|(exchange, (protocol, attribution, outcome))| {
            let mut call = call(protocol);
            (call.exchange, call.peers) = (exchange, Arc::new(peers_in_pod()));
            (call.placement.session, call.placement.attribution) =
                (Some("alice".into()), attribution);
            (call, outcome)
        })
}

fn denial() -> Ruling {
    Ruling {
        plugin: "policy".into(),
        action: Action::Deny,
        rule: Some("no".into()),
        reason: Some("because".into()),
        shadow: false,
    }
}

const USAGE: Usage = Usage {
    input_tokens: Some(5),
    output_tokens: Some(4),
    cache_read_tokens: Some(3),
    cache_write_tokens: Some(2),
    reasoning_tokens: Some(1),
};
