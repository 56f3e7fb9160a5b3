//! A reply that clients would read in different ways is judged in each, or refused.

use serde_json::json;

use super::calls::{chat, finish, piece, proposed, proposed_in};
use super::*;

const MALFORMED: &str = "malformed";

/// Each case's stream is refused.
async fn assert_refused(path: &str, cases: &[String]) {
    let mut passed = Vec::new();
    for stream in cases {
        if proposed_in(path, stream).await != Err(MALFORMED.to_owned()) {
            passed.push(stream);
        }
    }
    assert!(passed.is_empty(), "{passed:#?}");
}

fn stream(sent: &[Value]) -> String {
    sent.iter().map(frame).collect()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn chat_fragments_that_are_joined_otherwise_by_position_are_refused() {
    let call = |choice, index| chat(choice, &piece(index, "a", "{}"));
    let opening = |index: u8| json!({"index": index, "delta": {"role": "assistant"}});
    let open = |index| json!({"choices": [opening(index)]});
    let unnumbered = chat(0, &json!({"function": {"name": "a", "arguments": "{}"}}));
    let twice = json!({"choices": [call(0, 0)["choices"][0], opening(0)]});
    let cases = [
        stream(&[call(0, 1), call(0, 0)]),
        stream(&[call(0, 0), call(0, 2)]),
        stream(&[chat(0, &json!({"index": 1, "id": "c"})), call(0, 0)]),
        stream(&[unnumbered.clone(), call(0, 0)]),
        stream(&[call(0, 0), unnumbered]),
        stream(&[open(0), call(2, 0)]),
        stream(&[open(0), open(2), call(1, 0)]),
        stream(&[twice]),
    ];
    assert_refused(CHAT, &cases).await;

    let announced = chat(0, &json!({"index": 0, "id": "c"}));
    let sent = [open(0), open(2), open(1), announced, call(0, 1)];
    assert_eq!(proposed(CHAT, &sent).await.unwrap(), ["a {}"]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_chat_fragment_that_an_sdk_would_add_to_a_whole_message_is_refused() {
    let delta = |name, arguments| chat(0, &piece(0, name, arguments));
    let with = |mut chunk: Value, message: &Value| {
        chunk["choices"][0]["message"] = message.clone();
        chunk
    };
    let calls = json!({"tool_calls": [piece(0, "a", "[1")]});
    let words = json!({"content": "so"});
    let alone = |message| with(json!({"choices": [{"index": 0}]}), message);
    let cases = [
        stream(&[with(delta("", "]"), &calls), finish(0)]),
        stream(&[alone(&calls), delta("", "]"), finish(0)]),
        stream(&[delta("a", "["), alone(&words), delta("a", "1"), finish(0)]),
    ];
    assert_refused(CHAT, &cases).await;

    let sent = [with(delta("b", "{}"), &words), with(finish(0), &calls)];
    assert_eq!(proposed(CHAT, &sent).await.unwrap(), ["b {}", "a [1"]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_chat_fragment_that_an_sdk_would_skip_is_refused() {
    let fragment = |object: &str, arguments: Value| {
        let function = json!({"name": "pay", "arguments": arguments});
        let mut chunk = chat(0, &json!({"index": 0, "function": function}));
        chunk["object"] = json!(object);
        chunk
    };
    let usual = |arguments| fragment("chat.completion.chunk", arguments);
    let around = |odd| stream(&[usual(json!("[1")), odd, usual(json!("]")), finish(0)]);
    let cases = [around(fragment("", json!("0"))), around(usual(json!(0)))];
    assert_refused(CHAT, &cases).await;

    let sent = [usual(json!({"x": 1})), finish(0)];
    assert_eq!(proposed(CHAT, &sent).await.unwrap(), [r#"pay {"x":1}"#]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn anthropic_frames_that_an_sdk_would_skip_cannot_shift_or_pad_a_call() {
    let named = |name: &str, json: &Value| format!("event: {name}\n{}", frame(json));
    let usual = |json: &Value| named(json["type"].as_str().unwrap(), json);
    let text = json!({"type": "text", "text": ""});
    let tool = json!({"type": "tool_use", "name": "a", "input": {}});
    let block =
        |kind, index: u8, block| json!({"type": kind, "index": index, "content_block": block});
    let start = |index, content| block("content_block_start", index, content);
    let message = |content| json!({"type": "message_start", "message": {"content": content}});
    let delta = json!({"type": "input_json_delta", "partial_json": "[1]"});
    let untyped = json!({"index": 0, "delta": delta});
    let delta = json!({"type": "content_block_delta", "index": 0, "delta": delta});
    let whole = |middle: String| {
        usual(&message(json!([]))) + &middle + &usual(&json!({"type": "message_stop"}))
    };

    // To the SDK the call is the first block, and the fragment is its input.
    let shifted = |odd: String| whole(odd + &usual(&start(1, &tool)) + &usual(&delta));
    let padded = |odd: String| whole(usual(&start(0, &tool)) + &odd);
    let cases = [
        shifted(usual(&block("ping", 0, &text))),
        shifted(named("ping", &start(0, &text))),
        shifted(frame(&start(0, &text))),
        shifted(usual(&json!({"type": "ping", "content": [text]}))),
        shifted(usual(&message(json!([text])))),
        padded(frame(&delta)),
        padded(named("content_block_delta", &untyped)),
    ];
    assert_refused(MESSAGES, &cases).await;

    let calls = proposed_in(MESSAGES, &padded(usual(&delta))).await;
    assert_eq!(calls.unwrap(), ["a [1]"]);
    let calls = proposed_in(MESSAGES, &whole(frame(&start(0, &text)))).await;
    assert_eq!(calls, Ok(Vec::new()));

    let filled = json!({"type": "tool_use", "name": "a", "input": {"x": 1}});
    let replaced = whole(usual(&start(0, &filled)) + &usual(&delta));
    let calls = proposed_in(MESSAGES, &replaced).await;
    assert_eq!(calls.unwrap(), [r#"a {"x":1}"#, "a [1]"]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_a_responses_call_is_announced_as_is_judged_too() {
    let event = |stage: &str, index: u8, name: &str, arguments: &str| {
        let id = index.to_string();
        let item = json!({"type": "function_call", "id": id, "call_id": id, "name": name, "arguments": arguments});
        json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item})
    };
    let sent = [event("added", 0, "a", ""), event("done", 0, "b", "[1]")];
    let calls = proposed(RESPONSES, &sent).await;
    assert_eq!(calls.unwrap(), ["a [1]", "b [1]"]);
    let sent = [event("added", 0, "a", "[1]"), event("done", 0, "a", "[2]")];
    let calls = proposed(RESPONSES, &sent).await;
    assert_eq!(calls.unwrap(), ["a [1]", "a [2]"]);

    let crossed = stream(&[
        event("added", 0, "a", ""),
        event("added", 1, "b", ""),
        json!({"type": "response.function_call_arguments.delta", "output_index": 0, "item_id": "1", "delta": "[1]"}),
        json!({"type": "response.completed"}),
    ]);
    assert_refused(RESPONSES, &[crossed]).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_line_that_is_no_field_cannot_hide_a_call() {
    let call = chat(0, &piece(0, "hidden", "{}"));
    let words = frame(&json!({"choices": []}));
    for stream in [
        format!(" {call}"),
        format!("\u{feff}{}", frame(&call)),
        format!("{words}\u{feff}{}", frame(&call)),
        format!("{words}{call}\n{words}"),
    ] {
        for size in [1, usize::MAX] {
            let rig = Judge::of("nothing").rig();
            let response = reframed(SSE, stream.as_bytes(), size);
            let body = text(play(&rig, &ask(CHAT), &response).await.1);
            assert!(
                body.contains("cannot inspect it") && !body.contains("hidden"),
                "{body}"
            );
        }
    }
    let harmless = format!(": {{}}\nretry: 5\nid: 1\n \n\n{words}");
    assert_eq!(proposed_in(CHAT, &harmless).await, Ok(Vec::new()));
}
