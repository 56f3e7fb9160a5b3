//! What is shown.

use ratatui::crossterm::event::KeyCode::{self, *};
use ratatui::style::Color;
use serde_json::json;

use super::*;
use crate::session::Totals;
use crate::view::{Identity, Summary};

#[test]
fn all_four_panes_fit_in_80_by_24() {
    let mut scene = Scene::shop();
    scene.press([Down]);
    let screen = scene.screen();
    assert_eq!(screen, include_str!("80x24.txt"), "\n{screen}");
}

#[test]
fn a_wide_screen_shows_the_detail_too() {
    let mut scene = Scene::shop();
    scene.assert_lacks("mcp.tool");
    scene.size = (160, 40);
    assert!(scene.line_with("mcp.tool").ends_with("find_order"));
    assert!(scene.line_with("Sessions").contains("Waterfall bo"));
}

#[test]
fn ages_run_with_the_clock_and_in_a_file_stop_at_its_last_event() {
    for (link, age) in [(Link::Live, "1m 05s"), (Link::Read, "700 ms")] {
        let mut scene = Scene::new(link);
        scene.add([
            request(1, "ana", 0, tool("slow")),
            request(2, "ana", 700, turn()),
        ]);
        scene.now = 65_000;
        assert!(scene.line_with("slow").contains(age));
    }
}

#[test]
fn each_turn_has_its_own_scale_which_a_listening_stream_leaves_alone() {
    let mut scene = Scene::new(Link::Live);
    let listening = json!({"protocol": "mcp", "mcp": {}, "http": {"method": "GET"}});
    scene.add([
        response(1, "ana", [0, 0, 10], turn()),
        request(2, "ana", 5, listening),
        response(3, "ana", [600_000, 600_000, 660_000], turn()),
    ]);
    scene.now = 700_000;
    let bar = |line: String| line.matches('■').count();
    let (short, long) = (
        bar(scene.line_with("10 ms")),
        bar(scene.line_with("1m 00s")),
    );
    assert!(short == long && short > 12, "{short} and {long}");
}

#[test]
fn held_sessions_and_the_replay_show_and_count_each_call_once() {
    let mut scene = Scene::new(Link::Live);
    let call = |number: u64, session| {
        response(
            number,
            session,
            [number * 100; 3],
            tool(&format!("step_{number}")),
        )
    };
    let summary = Summary {
        id: "ana".into(),
        run: "a".into(),
        workload: Identity {
            id: "7".into(),
            ..Identity::default()
        },
        last_active: Some(at(300)),
        totals: Totals {
            calls: 40,
            ..Totals::default()
        },
        ..Summary::default()
    };
    // Weir no longer holds the first. The fourth ended after the summary was made.
    let held = [call(2, "weir-turn-1"), call(3, "ana"), call(4, "ana")];
    let held = held.map(|event| record(&with(event, json!({"run": null}))));
    scene
        .app
        .update(Update::Session(summary.into(), held.into()));
    scene.add([
        call(1, "weir-turn-1"),
        call(2, "weir-turn-1"),
        request(
            0,
            "",
            250,
            json!({"type": "session_renamed", "from": "weir-turn-1", "to": "ana"}),
        ),
        request(3, "ana", 300, tool("step_3")),
    ]);
    scene.line_with("1 session, 0 in flight");
    scene.add([call(3, "ana"), call(4, "ana"), call(5, "ana")]);
    for number in 1..=5 {
        assert_eq!(scene.screen().matches(&format!("step_{number}")).count(), 1);
    }
    assert!(scene.line_with("▸ ana").contains(" 42 "));
}

#[test]
fn a_log_gives_coverage_and_says_what_is_uncovered() {
    let mut scene = Scene::new(Link::Read);
    let outcomes = ["http", "http", "http", "tunnel", "tunnel", "refused"];
    scene.add(outcomes.map(|it| request(0, "", 0, json!({"type": "connection", "outcome": it}))));
    scene.add([request(
        0,
        "",
        0,
        json!({"type": "uncovered", "reason": "2 older connections"}),
    )]);
    let row = scene.line_with("  shop");
    assert_eq!(
        Vec::from_iter(row.split_whitespace())[..6],
        ["shop", "3", "2", "1", "0", "1"]
    );
    scene.line_with("12:00:00 shop is not fully covered: 2 older connections");
    scene.press([Esc]);
    scene.assert_lacks("fully covered");
}

#[test]
fn a_call_whose_end_may_have_been_missed_is_not_in_flight() {
    let event = |event| Update::Event(record(&event).into());
    let losses = [
        (
            event(json!({"type": "feed_notice", "reason": "gap", "count": 9})),
            "missed 9 events",
        ),
        (
            event(json!({"type": "dropped", "count": 1})),
            "! events missed",
        ),
        (event(json!({"type": "ready", "run": "b"})), "● live"),
        (
            Update::Link(Link::Lost("Weir has stopped".into())),
            "Weir has stopped",
        ),
    ];
    for (loss, notice) in losses {
        let mut scene = Scene::shop();
        scene.app.update(loss);
        scene.line_with(notice);
        scene.line_with("0 in flight");
        assert!(scene.line_with("find_order").ends_with("? end unseen"));
        scene.add([response(6, "bo", [1600, 1700, 1800], tool("find_order"))]);
        assert!(scene.line_with("find_order").ends_with("✓ ok"));
    }
}

#[test]
fn empty_panes_say_what_to_do() {
    let mut scene = Scene::new(Link::Live);
    scene.line_with("weir attach --container NAME");
    scene.add([request(0, "7", 0, json!({"type": "session_ended"}))]);
    scene.line_with("--intercept HOST");
    Scene::new(Link::Read).line_with("This log has no calls.");
}

#[test]
fn colours_are_the_terminals_own_and_can_be_done_without() {
    let (mut coloured, mut plain) = (Scene::shop(), Scene::new(Link::Live));
    coloured.press([Down]);
    let cells = coloured.buffer().content;
    assert!(cells.iter().any(|cell| cell.fg == Color::Red));
    for cell in cells {
        use Color::*;
        assert!(matches!(
            cell.fg,
            Reset | Red | Green | Yellow | Blue | Magenta | Cyan
        ));
        assert_eq!(cell.bg, Reset);
    }
    plain.app = App::new(Model::new(Link::Live), false);
    plain.add([response(
        1,
        "ana",
        [0; 3],
        with(tool("refund"), json!({"end": "denied"})),
    )]);
    assert!(plain.line_with("refund").ends_with("⊘ denied"));
    assert!(
        plain
            .buffer()
            .content
            .iter()
            .all(|cell| cell.fg == Color::Reset)
    );
}

#[test]
fn wide_characters_keep_the_columns_straight() {
    let mut scene = Scene::new(Link::Live);
    let names = [
        "plain".to_owned(),
        "注文".repeat(30),
        "x".to_owned() + &"👩‍🔬".repeat(30),
    ];
    for (number, name) in (0..).zip(&names) {
        scene.add([response(number, "ana", [0, 1, 2], tool(name))]);
    }
    let column = |line: String| line.split("✓").next().unwrap().cell_width();
    let expected = column(scene.line_with("plain"));
    assert_eq!(column(scene.line_with("注文注文")), expected);
    assert_eq!(column(scene.line_with("👩‍🔬…")), expected);
}

/// Text from traffic in every place that shows some, and times and counts at their limits.
fn awkward() -> Scene {
    let text = "\x1b]0;x\x07\u{9b}2J\u{202e}\r\n\t注文e\u{301}\u{200b}".repeat(9);
    let mut scene = Scene::shop();
    let call = json!({
        "workload": {"id": "8", "name": text}, "protocol": text, "end": text, &text: {&text: [text]},
        "mcp": {"method": text, "arguments": text}, "verdicts": [{"plugin": text}],
    });
    let extremes =
        json!({"duration_ms": 1e300, "first_byte_ms": 1e300, "time": "9999-12-31T23:59:59Z"});
    scene.add([
        request(7, &text, 1700, call.clone()),
        response(8, &text, [1700, 1800, 1900], call.clone()),
        response(9, &text, [0; 3], with(call.clone(), extremes)),
        request(10, &text, 0, with(call.clone(), json!({"time": null}))),
        request(
            0,
            "",
            0,
            with(call, json!({"type": "uncovered", "reason": text})),
        ),
    ]);
    scene
}

#[test]
fn no_size_key_or_text_breaks_it_or_reaches_the_terminal_raw() {
    const KEYS: [KeyCode; 16] = [
        Up,
        Down,
        Down,
        PageUp,
        PageDown,
        Home,
        End,
        Tab,
        BackTab,
        Enter,
        Enter,
        Esc,
        Char('?'),
        Char('/'),
        Char('p'),
        Char('注'),
    ];
    let mut random = fastrand::Rng::with_seed(8);
    let (mut scene, mut escapes) = (awkward(), 0);
    for _ in 0..500 {
        let limit = random.choice([4, 30, 200]).unwrap();
        scene.size = (random.u16(..limit), random.u16(..limit.min(45)));
        scene.press(random.choice(KEYS));
        let screen = scene.screen();
        let is_raw = |it: char| it != '\n' && (it.is_control() || it == '\u{202e}');
        assert!(!screen.contains(is_raw), "{screen:?}");
        escapes += usize::from(screen.contains(r"\u{1b}]0;x"));
    }
    assert!(escapes > 30, "{escapes}");
}
