use serde_json::{Value, json};

use super::*;
use crate::view::History;
use crate::view::tests::{ROOMY, event};

#[test]
fn each_tool_call_is_under_the_model_call_that_proposed_it() {
    let proposals = json!([{"id": "call_0", "name": "add"}, {"id": "call_1", "name": "shell"}]);
    let shadow = json!([{"plugin": "policy", "action": "deny", "rule": "sums", "shadow": true}]);
    let mut doubted = tool("add", Some("call_0"));
    doubted["verdicts"] = shadow;
    let turn = json!({"attribution": "turn", "protocol": "a2a", "a2a": {"method": "SendMessage"}});
    let responses = [
        turn.clone(),
        model(json!([{"id": "call_0", "name": "add"}])),
        tool("add", Some("call_0")),
        model(proposals),
        doubted,
        // As Gemini's, it has no id.
        model(json!([{"name": "mcp__sky__get-forecast"}])),
        tool("get_forecast", None),
        tool("unasked", None),
    ];
    let responses = (1..).zip(responses);
    let mut events = Vec::from_iter(responses.map(|(at, it)| event("response", at, "s", it)));
    events.push(event("request", 9, "s", turn));
    let expected = "\
Session s of agent

2026-01-02, UTC
03:04:01  Turn 1: SendMessage  ok                         500 ms
03:04:02  ├─ small             ok            9 in, 2 out  500 ms
03:04:03  │  └─ add            ok                         500 ms
03:04:04  ├─ small             ok            9 in, 2 out  500 ms
03:04:05  │  ├─ add            ok                         500 ms
          │  │     policy: would deny sums
          │  └─ shell          no call seen
03:04:06  ├─ small             ok            9 in, 2 out  500 ms
03:04:07  │  └─ get_forecast   ok                         500 ms
03:04:08  └─ unasked           ok                         500 ms

03:04:09  Turn 2: SendMessage  unfinished

2 turns, 8 calls, 0 errors, in 8.5 s, and more under way
small: 27 tokens in, 6 out
";
    let (_, timeline) = show(events, None);
    assert_eq!(timeline, expected, "\n{timeline}");
}

#[test]
fn the_calls_of_a_turn_under_way_are_not_put_under_the_one_before() {
    let (turn, call) = (json!({"attribution": "turn"}), tool("add", None));
    let responses = (1..).zip([turn.clone(), call.clone(), turn, call]);
    let events = Vec::from_iter(responses.map(|(at, it)| event("response", at, "s", it)));
    assert_eq!(tree::Tree::of(&events, false).roots, [0, 2]);
    assert_eq!(tree::Tree::of(&events, true).roots, [0, 2, 3]);
}

#[test]
fn no_text_drives_the_terminal_or_overflows_it() {
    let hostile = "谢\r\n\x1b[2J\u{9b}\u{202e} ".repeat(50);
    let mut call = tool(&hostile, None);
    call["workload"] = json!({"id": "w1", "name": hostile});
    call["mcp"]["arguments"] = json!(hostile);
    call["mcp"]["error"] = json!({"code": hostile, "message": hostile});
    call["verdicts"] = json!([{"plugin": hostile, "action": hostile}]);
    let mut prompt = model(json!([{"name": hostile}]));
    prompt["inference"]["model"] = json!(hostile);
    prompt["inference"]["messages"] = json!([{"role": "user", "content": hostile}]);
    let events = (1..).zip([call, prompt]);
    let events = events.map(|(at, it)| event("response", at, &hostile, it));
    let (table, timeline) = show(events.collect(), Some(80));
    assert!(timeline.contains(r"user: 谢 \u{1b}[2J\u{9b}\u{202e}"));
    for line in table.lines().chain(timeline.lines()) {
        assert!(!line.contains(crate::output::is_unsafe), "{line:?}");
        assert!(ratatui::text::Span::raw(line).width() <= 80, "{line}");
    }
}

#[test]
fn a_session_is_found_by_its_id_its_label_or_the_start_of_either() {
    let long = "70d9c9a0-8ca5-4399-a448-b6e5728ecbe5";
    let ids = ["weir-turn-1", "weir-turn-12", "Bob", "Bobby", long];
    let choose = |typed| {
        let summary = |id: &str| Summary {
            id: id.to_owned(),
            ..Summary::default()
        };
        let chosen = choice::choose(ids.map(summary).into(), typed);
        chosen.map_or_else(|error| error.to_string(), |session| session.id)
    };
    for (typed, expected) in [
        ("Bob", "Bob"),
        ("turn-1", "weir-turn-1"),
        ("70d", long),
        ("70d9c9a0-…5728ecbe5", long),
        ("70d9c9a0-...5728ecbe5", long),
        (
            "Bo",
            "`Bo` fits 2 sessions\n  help: give more of its id: `Bob` or `Bobby`",
        ),
        (
            "Bobbi",
            "there is no session `Bobbi`\n  help: did you mean `Bobby`?",
        ),
    ] {
        assert_eq!(choose(typed), expected);
    }
}

fn model(proposals: Value) -> Value {
    let usage = json!({"input_tokens": 9, "output_tokens": 2});
    let inference = json!({"model": "small", "tool_calls": proposals, "usage": usage});
    json!({"protocol": "inference", "inference": inference})
}

fn tool(name: &str, proposed_by: Option<&str>) -> Value {
    let mcp = json!({"method": "tools/call", "tool": name, "proposed_by": proposed_by});
    json!({"attribution": "tool_call", "protocol": "mcp", "mcp": mcp})
}

/// The table and the timeline of the one session that `events` are of.
fn show(events: Vec<Record>, width: Option<usize>) -> (String, String) {
    let mut history = History::new(ROOMY);
    events.into_iter().for_each(|event| history.add(event));
    let sessions = Vec::from_iter(history.sessions().map(Summary::of));
    let events = Vec::from_iter(
        history
            .into_exchanges()
            .filter_map(|it| std::rc::Rc::into_inner(it.record)),
    );
    let (look, mut table, mut timeline) = (
        Look {
            colour: false,
            width,
        },
        Vec::new(),
        Vec::new(),
    );
    table::print(&sessions, look, &mut table).unwrap();
    timeline::print(&sessions[0], &events, look, &mut timeline).unwrap();
    [table, timeline]
        .map(|it| String::from_utf8(it).unwrap())
        .into()
}
