//! What the keys do.

use ratatui::crossterm::event::KeyCode::*;
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};
use serde_json::json;

use super::*;
use crate::cli::top::app::Request;
use crate::cli::top::model::BOUNDS;

fn newcomers(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Value> {
    numbers.map(|it| response(100 + it, &format!("user-{it}"), [2000 + it; 3], turn()))
}

fn rename(from: &str, to: &str) -> Value {
    request(
        0,
        "",
        0,
        json!({"type": "session_renamed", "from": from, "to": to}),
    )
}

#[test]
fn the_selection_follows_the_newest_until_it_is_moved_and_then_stays() {
    let mut scene = Scene::shop();
    scene.add(newcomers(0..1));
    scene.line_with("▸ user-0");
    scene.press([Down]);
    scene.add(newcomers(1..50));
    scene.line_with("▸ bo");
    scene.line_with("Waterfall bo");
    scene.press([Esc]);
    scene.line_with("▸ user-49");
}

#[test]
fn the_selection_follows_a_session_that_is_renamed_or_merged() {
    let mut scene = Scene::shop();
    scene.add(newcomers(0..3));
    scene.press([Down]);
    scene.add([rename("user-1", "cy")]);
    scene.line_with("▸ cy");
    scene.add([rename("cy", "ana")]);
    scene.line_with("▸ ana");
}

#[test]
fn the_detail_stays_with_its_call_as_it_ends_in_another_session() {
    let mut scene = Scene::shop();
    scene.press([Tab, Enter, Enter]);
    scene.line_with("tool  find_order  ▶ in flight");
    scene.add([
        response(6, "ana", [1600, 1700, 1800], tool("find_order")),
        request(7, "ana", 1900, tool("later")),
    ]);
    scene.line_with("tool  find_order  ✓ ok");
    scene.press([Esc]);
    scene.line_with("Waterfall ana");
    assert!(scene.line_with("find_order").starts_with('▸'));
}

#[test]
fn the_detail_scrolls_through_every_field_even_unknown_ones() {
    let mut scene = Scene::new(Link::Live);
    let poem: String = (0..60).map(|line| format!("verse {line}\n")).collect();
    let event = response(
        1,
        "ana",
        [0; 3],
        json!({"mcp": {"result": poem}, "novel": [{"big": u64::MAX}]}),
    );
    scene.add([event]);
    scene.press([Enter, Enter]);
    assert!(scene.line_with("mcp.result").ends_with("verse 0"));
    scene.press([PageDown]);
    scene.line_with("lines 22–42 of");
    scene.press([End]);
    assert!(
        scene
            .line_with("novel[0].big")
            .ends_with("18446744073709551615")
    );
    scene.assert_lacks("verse 0");
}

#[test]
fn a_search_keeps_the_matching_calls_with_their_turns() {
    let mut scene = Scene::shop();
    scene.write("/NO-REFUNDS");
    scene.line_with("1 session, 0 in flight");
    scene.line_with("turn  SendMessage");
    scene.line_with("└ tool  refund");
    scene.assert_lacks("book_table");
    // Neither of these is a command, or a pattern, while it is being typed.
    scene.write("q(");
    scene.line_with("Nothing matches");
    scene.press([Backspace, Backspace, Enter]);
    scene.line_with("/NO-REFUNDS");
    scene.press([Esc]);
    scene.line_with("2 sessions, 2 in flight");
    scene.write("/ana");
    scene.line_with("book_table");
}

#[test]
fn a_workload_can_be_shown_alone() {
    let mut scene = Scene::shop();
    let other = json!({"workload": {"id": "8", "name": "mail"}});
    scene.add([request(7, "ana", 1900, with(tool("send"), other))]);
    scene.line_with("3 sessions, 3 in flight");
    scene.press([BackTab, Enter]);
    assert!(
        scene
            .line_with("only mail")
            .ends_with("1 session, 1 in flight")
    );
    scene.press([Esc]);
    scene.line_with("3 sessions");
}

#[test]
fn a_pause_holds_the_screen_and_loses_nothing() {
    let mut scene = Scene::shop();
    scene.write("p");
    let body = |screen: String| screen.split_once('\n').unwrap().1.to_owned();
    let before = body(scene.screen());
    scene.add(newcomers(0..300));
    scene.now = 9000;
    assert_eq!(body(scene.screen()), before);
    scene.line_with("PAUSED, 300 events since");
    scene.write("p");
    scene.line_with("302 sessions");
    scene.line_with("7.4 s");
}

#[test]
fn the_oldest_sessions_are_forgotten_even_if_selected() {
    let mut scene = Scene::new(Link::Live);
    scene.add(newcomers(0..1));
    scene.press([Enter, Enter]);
    scene.add(newcomers(1..3 * BOUNDS.sessions as u64));
    scene.press([Esc, Esc]);
    let header = scene.line_with(" sessions, ");
    let count: usize = header.split_whitespace().nth(4).unwrap().parse().unwrap();
    assert!(
        (BOUNDS.sessions / 2..=BOUNDS.sessions).contains(&count),
        "{header}"
    );
    scene.line_with("▸ user-");
}

#[test]
fn the_help_fits_and_any_other_key_closes_it() {
    let mut scene = Scene::shop();
    scene.write("?");
    scene.line_with("Times are in UTC");
    scene.assert_lacks("…");
    scene.write("x");
    scene.line_with("Waterfall");
}

#[test]
fn ctrl_c_quits_even_in_a_search() {
    let mut scene = Scene::shop();
    scene.write("/");
    assert!(scene.app.press(Char('q').into()).is_none());
    let interrupt = KeyEvent::new(Char('c'), KeyModifiers::CONTROL);
    assert!(matches!(scene.app.press(interrupt), Some(Request::Quit)));
}
