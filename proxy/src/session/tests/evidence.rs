//! Each kind of evidence, and what makes it none.

use super::*;
use crate::pipeline::{Exchange, Mode, Plugin, Request, Verdict};

#[test]
fn a_header_or_a_context_joins_a_session_only_while_it_has_a_turn() {
    let scene = Scene::new();
    let (ann, _bob) = (scene.turn("ann", PARIS), scene.turn("bob", TABLE));
    let by_header = || scene.fetch(&[("x-session-id", "ann")]).place();
    let by_context = |direction| {
        scene
            .send(direction, "POST /", &[], &message("ann", ""))
            .place()
    };
    assert_eq!(by_header(), "ann header");
    assert_eq!(by_context(Direction::Outbound), "ann header");
    assert_eq!(scene.fetch(&[("x-session-id", "made-up")]).place(), NONE);
    ann.answer();
    // Nor does it fall to the only turn that is left.
    assert_eq!(by_header(), NONE);
    assert_eq!(by_context(Direction::Outbound), NONE);
    assert_eq!(by_context(Direction::Looped), NONE);
}

#[test]
fn a_trace_joins_its_turn_unless_two_users_share_it() {
    let scene = Scene::new();
    let traced = |who| scene.send(Direction::Inbound, "POST /", &[TRACE], &message(who, who));
    let _open = (traced("ann"), scene.turn("bob", TABLE));
    let mut call = tool_call("add", json!({}));
    call["params"]["_meta"] = json!({"traceparent": TRACE.1.replace("b7ad", "0000")});
    let in_meta = || scene.send(Direction::Outbound, "POST /mcp", &[], &call);
    assert_eq!(scene.fetch(&[TRACE]).place(), "ann header");
    assert_eq!(in_meta().place(), "ann header");

    let unread = scene.begin(Direction::Inbound, "POST /", &[TRACE]);
    assert_eq!(scene.fetch(&[TRACE]).place(), NONE);
    drop(unread);
    let _cy = traced("cy");
    assert_eq!(in_meta().place(), NONE);
}

#[test]
fn a_proposal_leads_to_its_call_and_on_to_the_next_prompt() {
    let scene = Scene::new();
    let _open = (scene.turn("ann", PARIS), scene.turn("bob", TABLE));
    let arguments = json!({"city": "Paris", "days": 1.0});
    (scene.ask(PARIS)).propose("call_0", "mcp__sky__get_forecast", &arguments);
    scene.ask(TABLE).propose("call_0", "book", &json!({}));

    let call = scene.tool("get.forecast", json!({"days": 1, "city": "Paris"}));
    assert_eq!(call.place(), "ann tool_call");
    assert_eq!(call.request["mcp"]["proposed_by"], "call_0");
    assert_eq!(scene.tool("cast", arguments.clone()).place(), NONE);
    assert_eq!(scene.tool("get_forecast", json!({})).place(), NONE);
    assert_eq!(scene.tool("book", Value::Null).place(), "bob tool_call");

    let echo = proposal("call_0", "mcp__sky__get_forecast", &arguments);
    let next = scene.chat(json!([echo, result("call_0")]));
    assert_eq!(next.place(), "ann tool_call");
    assert_eq!(scene.chat(json!([result("call_0")])).place(), NONE);
    // In a history that users share, an old result says nothing of who asks now.
    let shared = scene.chat(json!([echo, result("call_0"), user(TABLE)]));
    assert_eq!(shared.place(), "bob content");
}

#[test]
fn identical_proposals_are_ambiguous_even_after_one_is_carried_out() {
    let scene = Scene::new();
    let _open = (scene.turn("ann", PARIS), scene.turn("bob", TABLE));
    scene.ask(PARIS).propose("a", "now", &json!({}));
    assert_eq!(scene.tool("now", json!({})).place(), "ann tool_call");
    scene.ask(TABLE).propose("b", "now", &json!({}));
    let retry = scene.tool("now", json!({}));
    assert_eq!(retry.place(), NONE);
    assert_eq!(retry.request["mcp"]["proposed_by"], Value::Null);

    assert_eq!(scene.chat(json!([result("a")])).place(), "ann tool_call");
    assert_eq!(scene.tool("now", json!({})).place(), "bob tool_call");
}

#[test]
fn a_proposal_counts_before_its_stream_has_ended() {
    let scene = Scene::new();
    let _open = (scene.turn("ann", PARIS), scene.turn("bob", TABLE));
    let reply = scene.ask(PARIS);
    for fragment in [r#"{"city": "Par"#, r#"is"}"#] {
        let call =
            json!({"index": 0, "id": "a", "function": {"name": "sky", "arguments": fragment}});
        reply.stream(&json!({"choices": [{"delta": {"tool_calls": [call]}}]}));
    }
    let call = scene.tool("sky", json!({"city": "Paris"}));
    assert_eq!(call.place(), "ann tool_call");
}

#[test]
fn results_are_followed_in_every_api() {
    let scene = Scene::new();
    let _open = (scene.turn("ann", PARIS), scene.turn("bob", TABLE));
    let post =
        |path: &str, body| scene.send(Direction::Outbound, &format!("POST {path}"), &[], &body);

    let gemini = |contents| {
        post(
            "/v1/models/m:generateContent",
            json!({"contents": contents}),
        )
    };
    let call = json!({"parts": [{"functionCall": {"name": "sky", "args": {"n": 1}}}]});
    gemini(json!([{"parts": [{"text": PARIS}]}])).reply(json!({"candidates": [{"content": call}]}));
    let next = gemini(json!([call, {"parts": [{"functionResponse": {"name": "sky"}}]}]));
    assert_eq!(next.place(), "ann tool_call");

    let claude = |messages| post("/v1/messages", json!({"model": "m", "messages": messages}));
    let call = json!({"content": [{"type": "tool_use", "id": "t", "name": "book", "input": {}}]});
    claude(json!([user(TABLE)])).reply(call.clone());
    let next = claude(json!([call, {"content": [{"type": "tool_result", "tool_use_id": "t"}]}]));
    assert_eq!(next.place(), "bob tool_call");

    let call = json!({"type": "function_call", "call_id": "c", "name": "sky", "arguments": "{}"});
    post("/v1/responses", json!({"input": PARIS})).reply(json!({"id": "r", "output": [call]}));
    let output = json!({"type": "function_call_output", "call_id": "c"});
    for next in [
        json!({"previous_response_id": "r"}),
        json!({"input": [call, output]}),
    ] {
        assert_eq!(post("/v1/responses", next).place(), "ann tool_call");
    }
}

#[test]
fn content_needs_exactly_one_message_that_is_long_enough() {
    let scene = Scene::new();
    let _open = [
        scene.turn("ann", PARIS),
        scene.turn("bob", TABLE),
        scene.turn("cy", "Book a table for two in Rome"),
        scene.turn("di", "yes"),
        scene.turn("ed", "Tell me a joke"),
        scene.turn("flo", "Tell me a joke"),
    ];
    for (prompt, expected) in [
        (
            "Eyes open.\nQuestion: What is the\n  weather in Paris?\nAnswer:",
            "ann content",
        ),
        (TABLE, "bob content"),
        ("Book a table for two in Rome", NONE),
        ("Book a table for twofold", NONE),
        ("yes", NONE),
        ("What is the weather in Paris? Shall I look? yes", NONE),
        ("Tell me a joke", NONE),
    ] {
        assert_eq!(scene.ask(prompt).place(), expected, "{prompt}");
    }
}

#[test]
fn ambiguous_evidence_still_rules_out_whom_it_does_not_fit() {
    let scene = Scene::new();
    let traced =
        |who, text| scene.send(Direction::Inbound, "POST /", &[TRACE], &message(who, text));
    let _open = (
        traced("ann", PARIS),
        traced("cy", ""),
        scene.turn("bob", TABLE),
    );
    let ask = |headers, text| {
        let body = json!({"messages": [user(text)]});
        (scene.send(
            Direction::Outbound,
            "POST /chat/completions",
            headers,
            &body,
        ))
        .place()
    };
    assert_eq!(ask(&[TRACE], PARIS), "ann content");
    assert_eq!(ask(&[TRACE], TABLE), NONE);
    assert_eq!(ask(&[("session-id", "bob")], PARIS), "bob header");
}

#[test]
fn a_plugin_after_the_parsers_sees_the_session_and_its_message() {
    struct Judge(Arc<Mutex<Vec<String>>>);
    impl Plugin for Judge {
        type State = ();
        fn request(&self, (): &mut (), _: &Request<'_>, exchange: &mut Exchange) -> Verdict {
            let (session, why) = (exchange.session(), exchange.attribution());
            let seen = format!("{session} {why:?} {:?}", exchange.user_message());
            self.0.lock().unwrap().push(seen);
            Verdict::pass()
        }
    }
    let seen = Arc::new(Mutex::new(Vec::new()));
    let judge = Stage::new("judge", Mode::Enforce, Judge(seen.clone()));
    let scene = Scene::with(SessionSettings::default(), [judge]);
    let ann = scene.turn("ann", "a secret");
    let logged = [ann.request.clone(), scene.fetch(&[]).request];
    ann.answer();
    scene.fetch(&[]);
    let expected = [
        r#"ann Turn Some("a secret")"#,
        r#"ann SoleTurn Some("a secret")"#,
        "own None None",
    ];
    assert_eq!(*seen.lock().unwrap(), expected);
    scene.sessions.close();
    assert!(
        !json!([logged, *scene.log.0.lock().unwrap()])
            .to_string()
            .contains("secret")
    );
}
