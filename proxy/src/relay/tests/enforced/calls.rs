//! Each call that an SDK could assemble from a stream is judged.

use serde_json::json;

use super::*;

pub(super) fn chat(choice: u8, piece: &Value) -> Value {
    json!({"choices": [{"index": choice, "delta": {"tool_calls": [piece]}}]})
}

pub(super) fn piece(index: i32, name: &str, arguments: &str) -> Value {
    json!({"index": index, "function": {"name": name, "arguments": arguments}})
}

/// The calls that are proposed in these frames, which pass unchanged; or why they are refused.
pub(super) async fn proposed(path: &str, sent: &[Value]) -> Result<Vec<String>, String> {
    proposed_in(path, &sent.iter().map(frame).collect::<String>()).await
}

pub(super) async fn proposed_in(path: &str, stream: &str) -> Result<Vec<String>, String> {
    let judge = Judge::of("nothing");
    let rig = judge.rig();
    let (_, body) = play(&rig, &ask(path), &reframed(SSE, stream.as_bytes(), 99)).await;
    match rig.event("response").await["uninspected"].as_str() {
        Some(reason) => {
            assert!(text(body).contains("cannot inspect it"));
            Err(reason.to_owned())
        }
        None => {
            assert_eq!(text(body), stream);
            Ok(judge.proposed())
        }
    }
}

pub(super) fn finish(choice: u8) -> Value {
    json!({"choices": [{"index": choice, "finish_reason": "tool_calls"}]})
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn chat_calls_are_followed_by_choice_and_index() {
    let sent = [
        chat(0, &piece(0, "a", r#"{"x":"#)),
        chat(1, &piece(0, "b", r#"{"y":"#)),
        chat(0, &piece(1, "c", "")),
        chat(1, &piece(0, "", "2}")),
        chat(0, &piece(0, "", "1}")),
        chat(
            1,
            &json!({"index": 1, "custom": {"name": "d", "input": "{} or"}}),
        ),
        finish(0),
        chat(1, &json!({"index": 1, "custom": {"input": " not"}})),
        json!({"choices": [{"index": 1, "delta": {"function_call": {"name": "e"}}}]}),
        finish(1),
    ];
    let expected = [r#"b {"y":2}"#, r#"a {"x":1}"#, "c ", "d {} or not", "e "];
    assert_eq!(proposed(CHAT, &sent).await.unwrap(), expected);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_chat_call_is_judged_in_each_form_that_a_client_may_give_it() {
    type Pieces = &'static [(&'static str, &'static str)];
    let cases: [(Pieces, &[&str]); 6] = [
        (
            &[("run", "{"), ("run", "}"), ("", "\n")],
            &["runrun {}", "run {}"],
        ),
        (
            &[("run", "{}"), ("run", "")],
            &["run {}", "runrun {}", "run {}"],
        ),
        (
            &[("delete_", ""), ("repo", "{}")],
            &["delete_repo {}", "delete_ {}", "repo {}"],
        ),
        (
            &[("a", ""), ("a", ""), ("b", "{}")],
            &["aab {}", "a {}", "b {}"],
        ),
        (
            &[("get", "{}"), ("_key", "")],
            &["get {}", "get_key {}", "get {}", "_key {}"],
        ),
        (
            &[("run", "{}"), ("", "{"), ("", "}")],
            &["run {}", "run {}{}"],
        ),
    ];
    for (pieces, expected) in cases {
        let pieces = pieces
            .iter()
            .map(|(name, more)| chat(0, &piece(0, name, more)));
        let sent: Vec<_> = pieces.chain([finish(0)]).collect();
        assert_eq!(proposed(CHAT, &sent).await.unwrap(), expected);
    }

    let mut sent = vec![chat(0, &piece(0, "run", " ")); 1000];
    sent.push(finish(0));
    let forms = proposed(CHAT, &sent).await.unwrap();
    let names: Vec<_> = forms.iter().map(|form| form.trim_end()).collect();
    assert_eq!(names, [&"run".repeat(86), "run"]);

    let call = |id, name, arguments| {
        chat(
            0,
            &json!({"id": id, "function": {"name": name, "arguments": arguments}}),
        )
    };
    let sent = [call("1", "a", "{}"), call("2", "b", "{}")];
    assert_eq!(proposed(CHAT, &sent).await.unwrap(), ["a {}", "b {}"]);
    let sent = [call("1", "delete_", "{}"), call("2", "repo", ""), finish(0)];
    assert_eq!(proposed(CHAT, &sent).await.unwrap_err(), "malformed");
    let sent = [chat(0, &piece(-1, "a", "{}"))];
    assert_eq!(proposed(CHAT, &sent).await.unwrap_err(), "malformed");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn frames_that_repeat_are_all_part_of_a_call_and_too_many_calls_are_refused() {
    let delta = |text| json!({"type": "response.custom_tool_call_input.delta", "output_index": 0, "delta": text});
    let item = json!({"type": "custom_tool_call", "call_id": "c", "name": "sh", "input": ""});
    let mut sent =
        vec![json!({"type": "response.output_item.added", "output_index": 0, "item": item})];
    sent.extend(["r", "m", " ", "-", "r", "f"].map(delta));
    sent.push(json!({"type": "response.completed"}));
    assert_eq!(proposed(RESPONSES, &sent).await.unwrap(), ["sh rm -rf"]);

    let many: Vec<_> = (0..129)
        .map(|index| chat(0, &piece(index, "a", "{}")))
        .collect();
    assert_eq!(proposed(CHAT, &many[..128]).await.unwrap().len(), 128);
    assert_eq!(proposed(CHAT, &many).await.unwrap_err(), "too_large");

    let changes: Vec<_> = (0..20)
        .flat_map(|_| [chat(0, &piece(0, "a", "x")), finish(0)])
        .collect();
    assert_eq!(proposed(CHAT, &changes).await.unwrap_err(), "too_large");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn each_version_of_a_responses_call_is_judged() {
    let item = |arguments| json!({"type": "function_call", "call_id": "c", "name": "run", "arguments": arguments});
    let shell =
        |commands| json!({"type": "shell_call", "call_id": "s", "action": {"commands": commands}});
    let event = |kind: &str, index: u8, key: &str, value: Value| json!({"type": format!("response.{kind}"), "output_index": index, key: value});
    let sent = [
        event("output_item.added", 0, "item", item("")),
        event("function_call_arguments.delta", 0, "delta", json!("[1]")),
        event("function_call_arguments.done", 0, "arguments", json!("[2]")),
        event("output_item.done", 0, "item", item("[3]")),
        event("output_item.added", 1, "item", shell(json!([]))),
        event("output_item.done", 1, "item", shell(json!(["ls"]))),
        event(
            "output_item.done",
            2,
            "item",
            json!({"type": "web_search_call"}),
        ),
        event(
            "completed",
            0,
            "response",
            json!({"output": [item("[4]"), shell(json!(["ls"]))]}),
        ),
    ];
    let expected = [
        "run [1]",
        "run [2]",
        "run [3]",
        r#"shell_call {"commands":["ls"]}"#,
        "run [4]",
    ];
    assert_eq!(proposed(RESPONSES, &sent).await.unwrap(), expected);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_anthropic_call_is_its_block_with_all_its_fragments() {
    let start = |index: u8, kind, name| {
        let block = json!({"type": kind, "name": name, "input": {}});
        json!({"type": "content_block_start", "index": index, "content_block": block})
    };
    let delta = |index: u8, json| {
        let delta = json!({"type": "input_json_delta", "partial_json": json});
        json!({"type": "content_block_delta", "index": index, "delta": delta})
    };
    let stop = |index: u8| json!({"type": "content_block_stop", "index": index});
    let sent = [
        start(0, "server_tool_use", "search"),
        delta(0, "{}"),
        start(1, "tool_use", "a"),
        start(2, "tool_use", "b"),
        delta(1, "[1"),
        stop(2),
        delta(1, "]"),
        stop(1),
        delta(2, "[2]"),
        json!({"type": "message_stop"}),
    ];
    assert_eq!(
        proposed(MESSAGES, &sent).await.unwrap(),
        ["b {}", "a [1]", "b [2]"]
    );
    let sent = [start(5, "tool_use", "a"), delta(0, "[1]"), stop(5)];
    assert_eq!(proposed(MESSAGES, &sent).await.unwrap_err(), "malformed");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn every_candidate_of_gemini_counts_and_a_call_in_parts_is_refused() {
    let candidate = |call| json!({"content": {"parts": [{"text": "so"}, {"functionCall": call}]}});
    let calls = [json!({"name": "a"}), json!({"name": "b", "args": {"x": 1}})];
    let sent = [json!({"candidates": calls.map(candidate)})];
    assert_eq!(
        proposed(GEMINI, &sent).await.unwrap(),
        ["a ", r#"b {"x":1}"#]
    );
    let sent = [json!({"candidates": [candidate(json!({"name": "a", "willContinue": true}))]})];
    assert_eq!(proposed(GEMINI, &sent).await.unwrap_err(), "malformed");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_error_that_ends_a_responses_stream_is_numbered_after_what_passed() {
    let words = json!({"type": "response.output_text.delta", "sequence_number": 41, "delta": "so"});
    let item = json!({"type": "function_call", "call_id": "c", "name": "secret"});
    let call = json!({"type": "response.output_item.done", "sequence_number": 42, "item": item});
    for (stream, number) in [(frame(&words) + &frame(&call), 42), (frame(&call), 0)] {
        let (rig, response) = (
            Judge::of("secret").rig(),
            reframed(SSE, stream.as_bytes(), 99),
        );
        let (_, body) = play(&rig, &ask(RESPONSES), &response).await;
        let error = frames(&text(body)).pop().unwrap();
        assert_eq!(
            (&error["type"], &error["sequence_number"]),
            (&json!("error"), &json!(number))
        );
    }
}
