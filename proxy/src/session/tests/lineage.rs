//! Which turn of its session a call is for.

use super::*;

#[test]
fn calls_follow_the_turns_of_a_session_one_after_another() {
    let scene = Scene::new();
    let first = scene.turn("ann", PARIS);
    let (number, outlasting) = (first.number(), scene.ask(PARIS));
    assert_eq!(scene.turn_of(&first), Some(number));
    first.answer();
    let second = scene.turn("ann", TABLE);
    let history = scene.chat(json!([user(PARIS), user(TABLE)]));
    assert_eq!(scene.turn_of(&history), Some(second.number()));
    assert_eq!(scene.turn_of(&scene.fetch(&[])), Some(second.number()));
    assert_eq!(scene.turn_of(&outlasting), Some(number));
    // It has only the message of the turn that is over.
    let late = scene.ask(PARIS);
    assert_eq!((late.session(), scene.turn_of(&late)), ("ann", None));
}

#[test]
fn open_turns_of_one_session_are_told_apart_by_message_and_then_by_tool_call() {
    for headers in [&[][..], &[("x-session-id", "ann")]] {
        let scene = Scene::new();
        let turns = [(PARIS, "forecast"), (TABLE, "book")].map(|it| (scene.turn("ann", it.0), it));
        for (turn, (text, tool)) in &turns {
            let body = json!({"model": "m", "messages": [user(text)]});
            let line = "POST /v1/chat/completions";
            let call = scene.send(Direction::Outbound, line, headers, &body);
            assert_eq!(scene.turn_of(&call), Some(turn.number()));
            call.propose(tool, tool, &json!({}));
        }
        for (turn, (_, tool)) in &turns {
            let call = scene.tool(tool, json!({}));
            assert_eq!(scene.turn_of(&call), Some(turn.number()));
            let proposal = proposal(tool, tool, &json!({}));
            let call = scene.chat(json!([user(PARIS), user(TABLE), proposal, result(tool)]));
            assert_eq!(scene.turn_of(&call), Some(turn.number()));
        }
        for call in [
            scene.fetch(&[]),
            scene.chat(json!([user(PARIS), user(TABLE)])),
        ] {
            assert_eq!((call.session(), scene.turn_of(&call)), ("ann", None));
        }
    }
}

#[test]
fn a_trace_tells_turns_apart_and_keeps_a_late_call_from_the_next() {
    let scene = Scene::new();
    let first = scene.send(
        Direction::Inbound,
        "POST /",
        &[TRACE],
        &message("ann", PARIS),
    );
    let _second = scene.turn("ann", TABLE);
    let lineage = Lineage::Turn(first.number(), Caller::parse(TRACE.1));
    assert_eq!(scene.lineage_of(&scene.fetch(&[TRACE])), lineage);
    first.answer();
    assert_eq!(scene.turn_of(&scene.fetch(&[TRACE])), None);
}

#[test]
fn a_turn_keeps_its_calls_through_a_rename_and_after_its_answer() {
    let scene = Scene::new();
    scene.turn("old", TABLE).answer();
    let turn = scene.turn("", PARIS);
    let (number, before) = (turn.number(), scene.ask(PARIS));
    turn.reply(task("old", "t", "working"));
    let after = scene.ask(PARIS);
    assert_ne!(before.session(), after.session());
    assert_eq!(
        [before, after].map(|it| scene.turn_of(&it)),
        [Some(number); 2]
    );
}

#[test]
fn a_turn_whose_caller_has_left_gets_no_call_but_may_have_made_one() {
    let scene = Scene::new();
    drop(scene.turn("ann", PARIS));
    let second = scene.turn("ann", TABLE);
    assert_eq!(scene.turn_of(&scene.fetch(&[])), None);
    assert_eq!(scene.turn_of(&scene.ask(PARIS)), None);
    assert_eq!(scene.turn_of(&scene.ask(TABLE)), Some(second.number()));
}

#[test]
fn the_caller_in_an_mcp_message_comes_before_that_of_its_transport() {
    let scene = Scene::new();
    let inner = TRACE.1.replace("b7ad", "0000");
    let mut body = tool_call("ask", json!({}));
    body["params"]["_meta"] = json!({"traceparent": inner});
    let turn = scene.send(Direction::Inbound, "POST /mcp", &[TRACE], &body);
    let lineage = Lineage::Turn(turn.number(), Caller::parse(&inner));
    assert_eq!(scene.lineage_of(&turn), lineage);
    let twice = scene.send(Direction::Inbound, "GET /", &[TRACE, TRACE], &Value::Null);
    assert_eq!(
        scene.lineage_of(&twice),
        Lineage::Turn(twice.number(), None)
    );
}

#[test]
fn only_a_valid_traceparent_names_a_caller() {
    let caller = Caller::parse(TRACE.1).unwrap();
    assert_eq!(
        caller.trace,
        0x0af7651916cd43dd8448eb211c80319c_u128.to_be_bytes()
    );
    assert_eq!(caller.span, 0xb7ad6b7169203331_u64.to_be_bytes());
    assert!(
        caller.is_sampled
            && !Caller::parse(&TRACE.1.replace("-01", "-02"))
                .unwrap()
                .is_sampled
    );
    assert_eq!(
        Caller::parse(&format!("01{}-more", &TRACE.1[2..])),
        Some(caller)
    );
    for invalid in [
        format!("{}-more", TRACE.1),
        format!("ff{}", &TRACE.1[2..]),
        TRACE.1.to_uppercase(),
        TRACE.1.replace("b7ad6b7169203331", &"0".repeat(16)),
        TRACE
            .1
            .replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
        TRACE.1.replace("-0a", "-+a"),
        TRACE.1.replace("-01", "-é"),
        TRACE.1.replace("-01", ""),
    ] {
        assert_eq!(Caller::parse(&invalid), None, "{invalid}");
    }
}

impl Scene {
    /// As of its latest event.
    fn lineage_of(&self, call: &Open) -> Lineage {
        self.log.1.lock().unwrap()[&call.number()]
    }

    fn turn_of(&self, call: &Open) -> Option<u64> {
        match self.lineage_of(call) {
            Lineage::Turn(number, _) => Some(number),
            _ => None,
        }
    }
}

impl Open {
    fn number(&self) -> u64 {
        self.request["exchange"].as_u64().unwrap()
    }
}
