use super::replay::replay;
use super::*;
use crate::pipeline::Claim;

const CHAT: &str = "POST /v1/chat/completions";
const RESPONSES: &str = "POST /v1/responses";
const MESSAGES: &str = "POST /v1/messages\nanthropic-version: 2023-06-01";
const GEMINI: &str = "POST /v1beta/models/g:streamGenerateContent?key=secret";

/// The record after these frames, with content.
fn streamed(head: &str, frames: &[Value]) -> Value {
    let (messages, event) = Rig::new(true).stream(head, json!({"model": "m"}), frames);
    assert_eq!((messages.len(), &event["uninspected"]), (0, &Value::Null));
    event["inference"].clone()
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

#[test]
fn p7_prefixed_paths_are_claimed_with_their_model() {
    let vertex = "/v1/projects/p/locations/l/publishers";
    let prompt = r#"{"model":"m","messages":[],"input":"x"}"#;
    for (path, body, api, model, stream) in [
        (
            "/openai/deployments/d/chat/completions?api-version=1",
            "{}",
            "openai-chat",
            "d",
            json!(false),
        ),
        (
            "/gateway/team/chat/completions/",
            r#"{"model":"m","stream":true}"#,
            "openai-chat",
            "m",
            json!(true),
        ),
        (
            "/openai/deployments/d/chat/completions",
            "",
            "openai-chat",
            "d",
            Value::Null,
        ),
        (
            "/openai/responses?api-version=1",
            r#"{"model":"m"}"#,
            "openai-responses",
            "m",
            json!(false),
        ),
        (
            "/gateway/responses",
            prompt,
            "openai-responses",
            "m",
            json!(false),
        ),
        (
            "/anthropic/v1/messages?beta=true",
            prompt,
            "anthropic-messages",
            "m",
            json!(false),
        ),
        (
            &format!("{vertex}/anthropic/models/c@1:streamRawPredict"),
            r#"{"stream":true}"#,
            "anthropic-messages",
            "c@1",
            json!(true),
        ),
        (
            &format!("{vertex}/google/models/g:generateContent"),
            "",
            "gemini",
            "g",
            json!(false),
        ),
    ] {
        let event = Rig::new(false).request(&format!("POST {path}"), body);
        let record = &event["inference"];
        assert_eq!(
            [&record["api"], &record["model"], &record["stream"]],
            [&json!(api), &json!(model), &stream],
            "{path}"
        );
    }
}

#[test]
fn a_body_that_was_not_read_gets_its_model_from_the_response() {
    for head in [CHAT, RESPONSES, MESSAGES] {
        assert_eq!(
            Rig::new(false).whole(head, "", 200, json!({"model": "m"}))["inference"]["model"],
            "m"
        );
    }
}

#[test]
fn p7_a_field_of_the_wrong_type_loses_only_itself() {
    let record = streamed(
        CHAT,
        &[
            json!({"choices": null, "usage": 3, "error": null, "new": [{}]}),
            json!({"choices": [7, {"delta": {"content": "a", "tool_calls": {}}, "finish_reason": ""}]}),
            delta(json!({"content": [{"type": "text", "text": "b"}, null], "tool_calls": [null]})),
            json!({"choices": [{"index": 1, "delta": {"content": "other"}, "finish_reason": "length"}]}),
            json!({"choices": [{"delta": [], "finish_reason": "stop"}], "usage": {"prompt_tokens": "3", "completion_tokens": 2.0}}),
        ],
    );
    let expected = json!({"api": "openai-chat", "model": "m", "stream": false, "completion": "ab", "finish_reason": "stop", "usage": {"output_tokens": 2}});
    assert_eq!(record, expected);
}

#[test]
fn p4_usage_that_is_not_given_is_absent() {
    for head in [CHAT, RESPONSES, MESSAGES, GEMINI] {
        let frames = [
            json!({"usage": null}),
            json!({"usage": {}, "usageMetadata": {}, "response": {"usage": {}}}),
        ];
        assert_eq!(streamed(head, &frames).get("usage"), None);
    }
}

#[test]
fn p5_input_includes_cached_tokens_for_every_api() {
    let expected = json!({"input_tokens": 100, "output_tokens": 9, "cache_read_tokens": 60, "cache_write_tokens": 30, "reasoning_tokens": 4});
    let (input, output) = (
        json!({"cached_tokens": 60, "cache_write_tokens": 30}),
        json!({"reasoning_tokens": 4}),
    );
    let chat = json!({"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": input, "completion_tokens_details": output});
    assert_eq!(streamed(CHAT, &[json!({"usage": chat})])["usage"], expected);
    let responses = json!({"input_tokens": 100, "output_tokens": 9, "input_tokens_details": input, "output_tokens_details": output});
    assert_eq!(
        streamed(RESPONSES, &[json!({"response": {"usage": responses}})])["usage"],
        expected
    );

    let start = json!({"message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 60, "output_tokens": 1}}});
    let end = json!({"usage": {"input_tokens": null, "cache_creation_input_tokens": 30, "output_tokens": 9, "output_tokens_details": {"thinking_tokens": 4}}});
    assert_eq!(
        streamed(MESSAGES, &[start.clone(), end.clone(), end])["usage"],
        expected
    );
    // The stream breaks off: how much was written is unknown.
    assert_eq!(
        streamed(MESSAGES, &[start])["usage"],
        json!({"input_tokens": 70, "cache_read_tokens": 60})
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn p6_gemini_streams_an_array_and_its_last_usage_counts() {
    let rig = Rig::new(true);
    assert_eq!(rig.open(GEMINI, "{}").status(200), Claim::Elements);
    assert_eq!(
        rig.open("POST /models/g:generateContent", "{}").status(200),
        Claim::Whole
    );

    let usage = json!({"promptTokenCount": 10, "cachedContentTokenCount": 4, "toolUsePromptTokenCount": 1, "candidatesTokenCount": 5, "thoughtsTokenCount": 7});
    let parts = json!([{"text": "b"}, {"functionCall": {"name": "f", "args": {"a": 1}}}, {"functionCall": {"id": "i", "name": "f"}}]);
    let chunks = [
        json!({"candidates": [{"content": {"parts": [{"text": "hm", "thought": true}, {"text": "a"}]}}], "usageMetadata": {"promptTokenCount": 99}}),
        json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage}),
        json!({"usageMetadata": {"trafficType": "ON_DEMAND"}}),
    ];
    let expected = json!({
        "api": "gemini", "model": "g", "stream": true, "finish_reason": "STOP", "completion": "ab",
        "tool_calls": [{"name": "f", "arguments": {"a": 1}}, {"id": "i", "name": "f"}],
        "usage": {"input_tokens": 11, "output_tokens": 12, "cache_read_tokens": 4, "reasoning_tokens": 7},
    });
    assert_eq!(streamed(GEMINI, &chunks), expected);
    assert_eq!(
        rig.whole(GEMINI, "{}", 200, json!(chunks))["inference"],
        expected
    );

    let request = format!("{GEMINI} HTTP/1.1\r\ncontent-length: 2\r\n\r\n{{}}");
    let (head, array) = (
        "HTTP/1.1 200 OK\ncontent-type: application/json",
        format!("{:#}", json!(chunks)),
    );
    for size in [1, usize::MAX] {
        let events = replay(true, request.as_bytes(), head, array.as_bytes(), size).await;
        assert_eq!(events, json!([{"type": "response", "inference": expected}]));
    }

    let refused = rig.whole(
        GEMINI,
        "{}",
        429,
        json!([{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}]),
    );
    assert_eq!(refused["inference"]["error"], json!({"code": 429}));
    let blocked = json!({"promptFeedback": {"blockReason": "SAFETY"}});
    assert_eq!(streamed(GEMINI, &[blocked])["finish_reason"], "SAFETY");
}

#[test]
fn p2_an_error_frame_is_a_failure() {
    for (head, frame) in [
        (
            CHAT,
            json!({"error": {"message": "no", "type": "c", "code": null}}),
        ),
        (
            MESSAGES,
            json!({"type": "error", "error": {"type": "c", "message": "no"}}),
        ),
        (
            RESPONSES,
            json!({"type": "error", "code": "c", "message": "no"}),
        ),
        (
            RESPONSES,
            json!({"type": "error", "error": {"code": "c", "message": "no"}}),
        ),
        (
            RESPONSES,
            json!({"type": "response.failed", "response": {"status": "failed", "error": {"code": "c", "message": "no"}}}),
        ),
        (GEMINI, json!({"error": {"status": "c", "message": "no"}})),
    ] {
        assert_eq!(
            streamed(head, &[frame])["error"],
            json!({"code": "c", "message": "no"}),
            "{head}"
        );
    }
    assert_eq!(
        streamed(CHAT, &[json!({"error": "no"})])["error"],
        json!({"message": "no"})
    );

    let rig = Rig::new(true);
    rig.open(CHAT, "{}").send(Some("error"), "plain words");
    let event = rig.last();
    assert_eq!(
        (&event["inference"]["error"], &event["uninspected"]),
        (&json!({"message": "plain words"}), &Value::Null)
    );
}

#[test]
fn an_incomplete_response_gives_its_reason() {
    let response = json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output": []});
    let record = streamed(
        RESPONSES,
        &[
            json!({"type": "response.output_text.delta", "delta": "a"}),
            json!({"type": "response.reasoning_summary_text.delta", "delta": "hm"}),
            json!({"type": "response.incomplete", "response": response}),
        ],
    );
    assert_eq!(
        [&record["finish_reason"], &record["completion"]],
        ["max_output_tokens", "a"]
    );
    let begun = json!({"type": "response.created", "response": {"status": "in_progress"}});
    assert_eq!(streamed(RESPONSES, &[begun]).get("finish_reason"), None);
}

#[test]
fn interleaved_tool_calls_are_assembled() {
    let expected = json!([{"id": "1", "name": "add", "arguments": {"a": 1}}, {"id": "2", "name": "now", "arguments": {}}]);

    let chat = |index, id, name, arguments| {
        delta(
            json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
        )
    };
    let frames = [
        chat(0, "1", "a", "{\"a\""),
        chat(1, "2", "now", "{"),
        chat(0, "", "dd", ": 1}"),
        chat(1, "2", "now", "}"),
    ];
    assert_eq!(streamed(CHAT, &frames)["tool_calls"], expected);
    let one_index = [chat(0, "1", "add", "{\"a\":1}"), chat(0, "2", "now", "{}")];
    assert_eq!(streamed(CHAT, &one_index)["tool_calls"], expected);

    let item = |index, kind, id, name| json!({"output_index": index, "item": {"type": kind, "call_id": id, "name": name, "arguments": ""}});
    let more = |index, delta| json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": delta});
    let frames = [
        item(0, "mcp_call", None, "theirs"),
        item(1, "function_call", Some("1"), "add"),
        item(2, "function_call", Some("2"), "now"),
        more(1, "{\"a\""),
        more(2, "{}"),
        more(1, ":1}"),
    ];
    assert_eq!(streamed(RESPONSES, &frames)["tool_calls"], expected);

    let block = |index, kind, id, name| json!({"index": index, "content_block": {"type": kind, "id": id, "name": name, "input": {}}});
    let more = |index, json| json!({"index": index, "delta": {"partial_json": json}});
    let frames = [
        block(0, "tool_use", "1", "add"),
        more(0, "{\"a\":1}"),
        block(1, "server_tool_use", "s", "web_search"),
        more(1, "{\"query\":1}"),
        block(2, "tool_use", "2", "now"),
        more(2, ""),
    ];
    assert_eq!(streamed(MESSAGES, &frames)["tool_calls"], expected);
}

#[test]
fn arguments_that_never_become_json_stay_text() {
    let frames = [delta(
        json!({"function_call": {"name": "f", "arguments": "{\"a\": "}}),
    )];
    assert_eq!(
        streamed(CHAT, &frames)["tool_calls"],
        json!([{"name": "f", "arguments": "{\"a\": "}])
    );
}
