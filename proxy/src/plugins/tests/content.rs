//! The rules of `--content`, and what a plugin of someone else's can read.

use super::*;
use crate::session::{Content, Protocol};

const LIMIT: usize = Content::LIMIT;

fn arguments(json: &str) -> Value {
    let body = format!(r#"{{"method":"tools/call","params":{{"arguments":{json}}}}}"#);
    Rig::new(true).request("POST /", body)["mcp"]["arguments"].clone()
}

#[test]
fn json_is_embedded_on_one_line() {
    assert_eq!(
        arguments("{\r\n \"a b\" : [ 1, \"\\\\\", \" \\\" \" ]\n}"),
        json!({"a b": [1, "\\", " \" "]})
    );
}

#[test]
fn json_that_a_reader_would_refuse_is_kept_as_text() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(arguments(&nested(64)).is_array());
    for json in [
        &nested(65),
        "[NaN]",
        "[1e999]",
        "[01]",
        r#"["\ud800"]"#,
        "[\"a\nb\"]",
    ] {
        assert_eq!(arguments(json), json);
    }
}

#[test]
fn content_is_cut_only_past_the_limit_and_on_a_character_boundary() {
    for padding in LIMIT - 8..=LIMIT {
        let json = format!("[\"{}世\"]", "x".repeat(padding));
        let fits = &json[..json.floor_char_boundary(LIMIT)];
        let mut pushed = Content::text("", LIMIT);
        pushed.push(&json[..9], LIMIT);
        pushed.push(&json[9..], LIMIT);
        for content in [
            Content::json(json.as_bytes(), LIMIT),
            Content::text(&json, LIMIT),
            pushed,
        ] {
            assert_eq!(content.as_str(), fits);
            assert_eq!(matches!(content, Content::Cut(_)), json.len() > LIMIT);
        }
    }
    assert_eq!(
        Content::json(&[0xff; LIMIT], LIMIT).as_str().len(),
        LIMIT - 1
    );
}

#[test]
fn every_field_that_is_cut_is_named() {
    let (rig, long) = (Rig::new(true), "x".repeat(LIMIT + 1));
    let error = json!({"message": long});

    let call = rpc(1, "tools/call", json!({"arguments": [long]}));
    let event = rig.whole("POST /", &call, 200, result(1, json!([long])));
    assert_eq!(event["truncated"], json!(["mcp.arguments", "mcp.result"]));
    let event = rig.whole(
        "POST /",
        json!([call, call]),
        200,
        json!([{"id": 1, "error": error}]),
    );
    assert_eq!(
        event["truncated"],
        json!(["mcp.arguments", "error.message"])
    );

    let message = json!({"message": {"parts": [{"text": long}]}});
    let event = rig.whole("POST /message:send", &message, 200, &message);
    assert_eq!(event["truncated"], json!(["a2a.message", "a2a.artifact"]));

    let answer = json!({"content": long, "tool_calls": [{"function": {"arguments": long}}]});
    let reply = json!({"choices": [{"message": answer}], "error": error});
    let event = rig.whole(
        "POST /chat/completions",
        json!({"messages": [long]}),
        200,
        reply,
    );
    let paths = [
        "inference.messages",
        "inference.completion",
        "tool_calls[].arguments",
        "error.message",
    ];
    assert_eq!(event["truncated"], json!(paths));
}

#[test]
fn lists_are_bounded_in_length_and_in_content() {
    let (rig, long) = (Rig::new(true), "x".repeat(LIMIT / 8));
    let held = |list: &Value| -> usize {
        let entries = list.as_array().unwrap().iter();
        let fields = entries.flat_map(|entry| [&entry["arguments"], &entry["result"]]);
        fields.filter_map(Value::as_str).map(str::len).sum()
    };

    let call = |index| json!({"choices": [{"delta": {"tool_calls": [{"index": index, "function": {"name": "f", "arguments": long}}]}}]});
    let frames: Vec<_> = (0..200).map(call).collect();
    let (_, event) = rig.stream("POST /chat/completions", "{}", &frames);
    let calls = &event["inference"]["tool_calls"];
    assert_eq!(
        (calls.as_array().unwrap().len(), held(calls)),
        (128, 4 * LIMIT)
    );
    assert_eq!(event["uninspected"], "too_large");

    let batch: Value = (0..20)
        .map(|id| rpc(id, "tools/call", json!({"arguments": long})))
        .collect();
    let results: Value = (0..20).map(|id| result(id, json!(long))).collect();
    assert_eq!(
        held(&rig.whole("POST /", batch, 200, results)["mcp"]["batch"]),
        4 * LIMIT
    );
}

#[test]
fn a_later_plugin_reads_the_record_as_it_grows() {
    use std::sync::{Arc, Mutex};

    use crate::pipeline::{Mode, Stage};
    use crate::plugin::{Exchange, Message, Needs, Plugin, Verdict};

    struct Reader(Arc<Mutex<Vec<Value>>>);

    impl Plugin for Reader {
        type State = ();

        fn needs(&self) -> Needs {
            Needs::new().json_bodies().after("inference")
        }

        fn message(&self, (): &mut (), _: &Message<'_>, exchange: &mut Exchange) -> Verdict {
            if let Some(Protocol::Inference(inference)) = exchange.protocol() {
                let call = &inference.tool_calls()[0];
                let tokens = inference.usage().and_then(|usage| usage.output_tokens());
                self.0
                    .lock()
                    .unwrap()
                    .push(json!([call.name(), call.arguments(), tokens]));
            }
            Verdict::pass()
        }
    }

    let seen = Arc::default();
    let rig = Rig::with(
        true,
        [Stage::new(
            "reader",
            Mode::Enforce,
            Reader(Arc::clone(&seen)),
        )],
    );
    rig.stream(
        "POST /messages\nanthropic-version: 1",
        "{}",
        &[
            json!({"content_block": {"type": "tool_use", "name": "f"}}),
            json!({"delta": {"partial_json": "{"}}),
            json!({"usage": {"output_tokens": 3}}),
        ],
    );
    assert_eq!(
        json!(*seen.lock().unwrap()),
        json!([["f", null, null], ["f", "{", null], ["f", "{", 3]])
    );
}
