//! What the keys do, and what the signs mean.

use super::canvas::{Canvas, Text};
use super::table::Table;
use crate::cli::top::cursor::Scroll;
use crate::view::Style;

pub(super) fn draw(canvas: &mut Canvas<'_>, table: &Table, scroll: &mut Scroll) {
    let line =
        |(term, meaning)| Text::new(format!("{term:19}"), Style::Bold).and(meaning, Style::Plain);
    let lines = HELP.map(line);
    let window = scroll.window(lines.len(), table.body().height.into());
    table.page(canvas, Text::new("Help", Style::Bold), &lines, window);
}

const HELP: [(&str, &str); 20] = [
    (
        "↑ ↓  j k",
        "Move or scroll; also PgUp, PgDn, Home (g) and End (G)",
    ),
    ("Tab  Shift-Tab", "The next pane, or the one before"),
    (
        "Enter  →",
        "Open: a workload's sessions, a session's calls, a call",
    ),
    (
        "Esc  ←",
        "Back; then clear the search, and follow the newest again",
    ),
    ("/", "Search names, outcomes, rules, hosts and content"),
    ("p  Space", "Pause the screen. Events are still taken in"),
    ("q  Ctrl-C", "Quit"),
    ("", ""),
    ("────■■■■", "Waiting for the first byte, then receiving"),
    ("", "Each turn, or burst of calls, has its own scale"),
    ("▶  ✓", "In flight; succeeded"),
    ("⊘  ✗", "Denied by a plugin; failed"),
    (
        "!",
        "Cut short, or a plugin that only observes would deny it",
    ),
    ("?", "Events were missed, and its end may be among them"),
    ("", ""),
    (
        "parsed  tunnelled",
        "Ended connections: read as HTTP; passed on unread",
    ),
    (
        "refused  failed",
        "Refused by Weir; the destination was not reached",
    ),
    (
        "uncovered",
        "Reports of traffic that did not pass through Weir",
    ),
    (
        "(workload's own)",
        "The session of the calls that fit no other",
    ),
    ("", "Times are in UTC"),
];
