//! A workload with no inbound side.

use super::*;

#[test]
fn a_header_names_a_conversation_and_its_tool_calls_follow() {
    let scene = Scene::new();
    let headers = [("x-claude-code-session-id", "4f2a")];
    let ask = scene.send(
        Direction::Outbound,
        "POST /chat/completions",
        &headers,
        &json!({}),
    );
    assert_eq!(ask.place(), "4f2a header");
    ask.propose("a", "ls", &json!({}));
    assert_eq!(scene.tool("ls", json!({})).place(), "4f2a tool_call");
    assert_eq!(scene.fetch(&[]).place(), NONE);
}

#[test]
fn chains_stay_apart_though_their_ids_repeat() {
    let scene = Scene::new();
    let chains = ["a", "b"].map(|file| {
        let first = scene.ask("Fix it");
        assert_eq!(first.place(), NONE);
        let expected = format!("weir-conversation-{} tool_call", first.request["exchange"]);
        let arguments = json!({"file": file});
        first.propose("call_0", "read", &arguments);
        assert_eq!(place(&scene.events("response").pop().unwrap()), expected);
        (
            expected,
            vec![proposal("call_0", "read", &arguments), result("call_0")],
        )
    });
    let chains = chains.map(|(expected, mut history)| {
        let next = scene.chat(json!(history));
        assert_eq!(next.place(), expected);
        next.propose("call_0", "test", &json!({}));
        history.extend([proposal("call_0", "test", &json!({})), result("call_0")]);
        (expected, history)
    });
    for (expected, mut history) in chains {
        history.push(user("Thanks. Now the docs."));
        assert_eq!(scene.chat(json!(history)).place(), expected);
    }
}

#[test]
fn a_previous_response_leads_back_to_the_first_call() {
    let scene = Scene::new();
    let post = |body| scene.send(Direction::Outbound, "POST /v1/responses", &[], &body);
    let first = post(json!({"input": "Hello"}));
    let expected = format!("weir-conversation-{} tool_call", first.request["exchange"]);
    first.reply(json!({"id": "r0"}));
    for step in 0..2 {
        let next = post(json!({"previous_response_id": format!("r{step}")}));
        assert_eq!(next.place(), expected);
        next.reply(json!({"id": format!("r{}", step + 1)}));
    }
}

#[test]
fn a_user_inherits_nothing_from_a_conversation_of_the_same_name() {
    let scene = Scene::new();
    scene.fetch(&[("session-id", "ann")]);
    scene.turn("ann", PARIS).answer();
    scene.sessions.close();
    let mut ended = scene.events("session_ended");
    ended.retain(|event| event["session"] == "ann");
    let ended: Vec<_> = ended
        .iter()
        .map(|it| json!([it["reason"], it["totals"]["calls"]]))
        .collect();
    assert_eq!(json!(ended), json!([["replaced", 1], ["shutdown", 1]]));
}
