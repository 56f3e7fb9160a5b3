use std::time::Duration;

use serde_json::{Value, json};

use super::*;

#[test]
fn what_is_unknown_or_of_another_kind_costs_only_itself() {
    let line = r#"{"v":2,"type":"response","new":[{"a":1}],"exchange":"x","session":"s","time":7,
        "http":[],"duration_ms":1.5,"end":"melted","verdicts":[3,{"plugin":"p","shadow":"yes"}],
        "mcp":{"m\u0065thod":"tools/call","tool":{},"arguments":{"z":1,"a":2},"result":"a\nb"}}"#;
    let record = Record::parse(line).unwrap();
    assert_eq!((record.exchange, record.time), (None, None));
    assert_eq!(record.duration, Some(Duration::from_micros(1500)));
    assert_eq!((&*record.line, &*record.session), (line, "s"));
    assert_eq!(record.verdicts.len(), 1);
    assert_eq!(record.question(), Some(r#"{"z":1,"a":2}"#));
    assert_eq!(record.answer(), Some("a\nb"));
    let description = Description::of(&record);
    assert_eq!(description.subject, "tools/call");
    assert_eq!(description.outcome, "melted");
}

#[test]
fn what_is_no_event_is_refused() {
    let batches = r#"{"batch":["#.repeat(100_000);
    let deep = format!(r#"{{"type":"request","mcp":{batches}"#);
    for line in ["", "[]", "7", "{}", r#"{"type":"ready""#, &deep] {
        assert!(Record::parse(line).is_none(), "{line:.40}");
    }
}

#[test]
fn a_rename_is_followed_and_may_merge_two_sessions() {
    let mut history = History::new(ROOMY).only(named("alice"));
    for turn in [1, 3] {
        let unnamed = format!("weir-turn-{turn}");
        history.add(event("request", turn, &unnamed, json!({})));
        history.add(event("response", turn + 1, &unnamed, json!({})));
        let names = json!({"from": unnamed, "to": "alice"});
        history.add(event("session_renamed", 0, "", names));
        assert_eq!(history.sessions().next().unwrap().open, 1);
        history.add(event("response", turn, "alice", json!({"end": "denied"})));
    }
    assert_eq!(counts(&history), [("alice", 0, 4, 2)]);
    let alice = history.sessions().next().unwrap();
    let numbers = history.exchanges_of(alice).map(|it| it.record.exchange);
    assert!(numbers.flatten().eq(1..=4));
}

#[test]
fn a_response_takes_its_exchange_to_its_own_session() {
    let mut history = History::new(ROOMY);
    history.add(event("request", 1, "w1", json!({})));
    assert_eq!(counts(&history), [("w1", 1, 0, 0)]);
    history.add(event("response", 1, "talk", json!({})));
    assert_eq!(counts(&history), [("talk", 0, 1, 0)]);
}

#[test]
fn a_session_belongs_to_a_pod_and_not_to_the_container_that_spoke_first() {
    let mut history = History::new(ROOMY);
    let workload =
        json!({"id": "w1", "pod": "agent", "container": "c0ffee", "container_name": "app"});
    history.add(event("response", 1, "s", json!({"workload": workload})));
    let pod = Identity {
        id: "w1".into(),
        pod: Some("agent".into()),
        ..Identity::default()
    };
    assert_eq!(history.sessions().next().unwrap().workload, pod);
}

#[test]
fn runs_and_workloads_never_mix() {
    let mut history = History::new(ROOMY);
    history.add(event("request", 1, "s", json!({})));
    history.add(event("response", 1, "s", json!({"run": "other"})));
    history.add(event("response", 2, "s", json!({"workload": {"id": "w2"}})));
    let expected = [("s", 1, 0, 0), ("s", 0, 1, 0), ("s", 0, 1, 0)];
    assert_eq!(counts(&history), expected);
}

#[test]
fn totals_outlive_exchanges_and_a_wanted_session_outlives_others() {
    let bounds = Bounds {
        sessions: 16,
        bytes: 64 << 10,
    };
    let mut history = History::new(bounds).only(named("wanted"));
    history.add(event("request", 0, "wanted", json!({})));
    (1..=500).for_each(|number| history.add(event("response", number, "wanted", json!({}))));
    (501..1000).for_each(|it| history.add(event("response", it, &it.to_string(), json!({}))));

    assert_eq!(counts(&history)[0], ("wanted", 1, 500, 0));
    let sessions = history.sessions().count() as u64;
    assert!(sessions <= 16);
    assert_eq!(sessions + history.forgotten_sessions(), 500);
    let kept = Vec::from_iter(history.exchanges().filter_map(|it| it.record.exchange));
    assert!(kept.len() < 50 && kept[0] == 0 && kept.ends_with(&[499, 500]));
}

#[test]
fn neither_unnamed_turns_nor_similar_ids_cost_the_wanted_session_its_calls() {
    let bounds = Bounds {
        bytes: 64 << 10,
        ..ROOMY
    };
    let mut history = History::new(bounds).only(named("user-1"));
    history.add(event("response", 1, "user-1", json!({})));
    history.add(event("request", 2, "weir-turn-2", json!({})));
    for (number, session) in (3..500).zip(["weir-turn-2", "user-12"].iter().cycle()) {
        history.add(event("response", number, session, json!({})));
    }
    assert!(history.exchanges().count() < 50);
    assert_eq!(history.exchanges().next().unwrap().record.session, "user-1");
}

#[test]
fn events_in_any_order_keep_the_books_straight() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut history = History::new(Bounds {
        sessions: 4,
        bytes: 16 << 10,
    });
    for _ in 0..5000 {
        let kinds = ["request", "response", "session_renamed", "session_ended"];
        let [session, from, to] = [(); 3].map(|()| random.u8(..6).to_string());
        let more = json!({"from": from, "to": to, "totals": {"calls": u64::MAX}});
        let kind = random.choice(kinds).unwrap();
        history.add(event(kind, random.u64(..20), &session, more));
        let mut all = 0;
        for session in history.sessions() {
            let its = Vec::from_iter(history.exchanges_of(session));
            assert!(its.iter().all(|it| it.session == session.key));
            assert_eq!(session.open, its.iter().filter(|it| it.is_open()).count());
            all += its.len();
        }
        assert_eq!(all, history.exchanges().count());
    }
}

/// Exchange N ends at second N, and takes half of one.
pub(crate) fn event(kind: &str, exchange: u64, session: &str, more: Value) -> Record {
    let mut event = json!({
        "v": 1,
        "run": "r1",
        "time": format!("2026-01-02T03:04:{:02}.500000Z", exchange % 60),
        "type": kind,
        "workload": {"id": "w1", "name": "agent"},
        "exchange": exchange,
        "session": session,
        "duration_ms": (kind == "response").then_some(500),
    });
    for (key, value) in more.as_object().unwrap() {
        event[key] = value.clone();
    }
    Record::parse(&event.to_string()).unwrap()
}

fn named(wanted: &'static str) -> impl Fn(&str) -> Interest {
    move |id| match id.strip_prefix(wanted) {
        Some("") => Interest::Certain,
        Some(_) => Interest::Possible,
        None => Interest::Unwanted,
    }
}

/// Each session's id, and how many of its exchanges are open, have ended and have failed.
fn counts(history: &History) -> Vec<(&str, usize, u64, u64)> {
    let sessions = history.sessions();
    let counts = sessions.map(|it| (&*it.id, it.open, it.totals.calls, it.totals.errors));
    counts.collect()
}

pub(crate) const ROOMY: Bounds = Bounds {
    sessions: 100,
    bytes: 1 << 20,
};
