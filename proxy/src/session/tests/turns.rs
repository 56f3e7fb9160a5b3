//! What is a turn, which session it is in, and how long it counts.

use super::*;

#[test]
fn probes_cards_and_polls_are_no_turns() {
    let scene = Scene::new();
    let get = |line, headers| scene.send(Direction::Inbound, line, headers, &Value::Null);
    let poll = json!({"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "t"}});
    let _open = [
        scene.turn("ann", PARIS),
        scene.turn("ann", TABLE),
        get("GET /healthz", &[]),
        get("GET /", &[("user-agent", "kube-probe/1.33")]),
        get("GET /.well-known/agent-card.json", &[]),
        scene.send(Direction::Inbound, "POST /", &[], &poll),
        scene.send(Direction::Looped, "POST /", &[], &message("bob", "")),
    ];
    assert_eq!(scene.fetch(&[]).place(), "ann sole_turn");
}

#[test]
fn a_request_of_no_known_protocol_keeps_its_calls_from_others() {
    let scene = Scene::new();
    let _ann = scene.turn("ann", PARIS);
    let chat = scene.send(
        Direction::Inbound,
        "POST /chat",
        &[],
        &json!({"message": TABLE}),
    );
    assert_eq!(scene.fetch(&[]).place(), NONE);
    assert_eq!(
        chat.session(),
        format!("weir-turn-{}", chat.request["exchange"])
    );
    assert_eq!(scene.ask(TABLE).session(), chat.session());
    assert_eq!(scene.ask(PARIS).place(), "ann content");
    chat.reply(json!({}));

    for (line, body) in [
        ("GET /ask?q=x", Value::Null),
        ("POST /ask", json!({"q": PARIS})),
    ] {
        let stranger = scene.send(Direction::Inbound, line, &[], &body);
        assert_eq!(scene.ask(PARIS).place(), NONE, "{line}");
        stranger.reply(json!({}));
    }
    assert_eq!(scene.fetch(&[]).place(), "ann sole_turn");
}

#[test]
fn inbound_tool_calls_share_a_session_that_hides_its_credential() {
    let scene = Scene::new();
    let call = |id| {
        let body = tool_call(
            "ask",
            json!({"lang": "en", "question": format!("{PARIS} {id}")}),
        );
        scene.send(
            Direction::Inbound,
            "POST /mcp",
            &[("mcp-session-id", id)],
            &body,
        )
    };
    let (one, again, other) = (call("hush"), call("hush"), call("other"));
    assert_eq!(one.session(), again.session());
    assert_ne!(one.session(), other.session());
    assert!(!one.request.to_string().contains("hush"));
    assert_eq!(
        scene.ask(&format!("{PARIS} other")).session(),
        other.session()
    );
}

#[test]
fn an_assigned_id_renames_the_session_or_merges_it() {
    let scene = Scene::new();
    scene.turn("old", TABLE).answer();
    for context in ["new", "old"] {
        let turn = scene.turn("", PARIS);
        let call = scene.ask(PARIS);
        assert_eq!(call.session(), turn.session());
        turn.stream(&task(context, context, "working"));
        let renamed = scene.events("session_renamed");
        assert_eq!(renamed.len(), 1);
        assert_eq!(
            (&renamed[0]["from"], &renamed[0]["to"]),
            (&json!(turn.session()), &json!(context))
        );
        drop(call);
        assert_eq!(scene.events("response").pop().unwrap()["session"], context);
        assert_eq!(scene.fetch(&[]).session(), context);
        turn.reply(task(context, context, "input-required"));
    }
    let mut follow_up = message("", "yes");
    follow_up["params"]["message"]["taskId"] = json!("new");
    let follow_up = scene.send(Direction::Inbound, "POST /", &[], &follow_up);
    assert_eq!(follow_up.place(), "new turn");
    follow_up.answer();

    scene.sessions.close();
    let ended = scene.events("session_ended");
    let calls: Vec<_> = ended
        .iter()
        .map(|it| json!([it["session"], it["totals"]["calls"]]))
        .collect();
    assert_eq!(json!(calls), json!([["own", 0], ["old", 4], ["new", 4]]));
}

#[test]
fn traffic_cannot_forge_an_id_or_make_two_one() {
    let scene = Scene::new();
    let long = "é".repeat(5000);
    let names = [
        "own",
        "~own",
        "weir-turn-1",
        &format!("{long}a"),
        &format!("{long}b"),
    ];
    let ids = names.map(|name| scene.turn(name, "").session().to_owned());
    assert_eq!(ids[..3], ["~own", "~~own", "~weir-turn-1"]);
    assert!(ids[3] != ids[4] && ids[3].len() <= 256);
}

#[tokio::test(start_paused = true)]
async fn the_late_calls_of_a_caller_who_left_go_to_nobody() {
    let scene = Scene::new();
    let _bob = scene.turn("bob", TABLE);
    drop(scene.turn("ann", PARIS));
    for _ in 0..3 {
        assert_eq!(scene.fetch(&[]).place(), NONE);
        assert_eq!(scene.ask(PARIS).place(), NONE);
        assert_eq!(scene.ask(TABLE).place(), "bob content");
        scene.wait(100).await;
    }
    scene.wait(21).await;
    assert_eq!(scene.fetch(&[]).place(), "bob sole_turn");
}

#[test]
fn a_late_call_that_quotes_an_answered_turn_goes_to_nobody() {
    let scene = Scene::new();
    let _bob = scene.turn("bob", TABLE);
    scene.turn("ann", PARIS).answer();
    assert_eq!(
        scene.ask(&format!("Give this a title: {PARIS}")).place(),
        NONE
    );
    assert_eq!(scene.ask("Plan the next step").place(), "bob sole_turn");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_goes_on_is_open_until_it_is_seen_to_end() {
    let scene = Scene::new();
    scene
        .turn("ann", PARIS)
        .reply(task("ann", "t", "submitted"));
    assert_eq!(scene.fetch(&[]).place(), NONE);
    let _bob = scene.turn("bob", TABLE);
    assert_eq!(scene.ask(PARIS).place(), "ann content");
    assert_eq!(scene.fetch(&[]).place(), NONE);

    let poll = json!({"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "t"}});
    let poll = scene.send(Direction::Inbound, "POST /", &[], &poll);
    assert_eq!(poll.place(), "ann header");
    poll.reply(task("ann", "t", "completed"));
    assert_eq!(scene.ask(PARIS).place(), NONE);
    assert_eq!(scene.fetch(&[]).place(), "bob sole_turn");

    scene.turn("cy", PARIS).reply(task("cy", "u", "working"));
    scene.wait(601).await;
    assert_eq!(scene.ask(PARIS).place(), "bob sole_turn");
}
