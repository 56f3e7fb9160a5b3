//! The lines above and below the panes.

use ratatui::layout::Rect;

use super::Status;
use super::canvas::{Canvas, Text};
use crate::cli::top::app::{Choices, Pane};
use crate::cli::top::listing::Listing;
use crate::cli::top::model::Link;
use crate::view::Style;
use crate::view::units::plural;

pub(super) fn header(
    canvas: &mut Canvas<'_>,
    area: Rect,
    listing: &Listing<'_>,
    choices: &Choices,
    status: &Status<'_>,
) {
    let (link, style) = match status.live.link {
        Link::Loading => ("○ loading", Style::Warning),
        Link::Live => ("● live", Style::Good),
        Link::Lost(_) => ("✗ reconnecting", Style::Bad),
        Link::Reading => ("reading log", Style::Plain),
        Link::Read => ("end of log", Style::Plain),
    };
    let mut left = Text::new(" weir top  ", Style::Bold).and(link, style);
    if let Some(waiting) = status.waiting {
        left = left.and(
            format!("  PAUSED, {} since", plural(waiting, "event")),
            Style::Bold,
        );
    }
    if status.live.has_gaps {
        left = left.and("  ! events missed", Style::Warning);
    }
    if let Some(scope) = &choices.scope {
        left = left
            .and("  only ", Style::Dim)
            .and(&scope.name, Style::Bold);
    }
    if !choices.search.is_empty() && !choices.is_typing {
        left = left
            .and("  /", Style::Dim)
            .and(&choices.search, Style::Bold);
    }
    let sessions = plural(listing.sessions.len() as u64, "session");
    let right = format!("  {sessions}, {} in flight ", listing.in_flight.len());
    ends(canvas, area, &left, &Text::new(right, Style::Dim));
}

/// What has gone wrong, if anything has.
pub(super) fn notice(status: &Status<'_>) -> Option<(String, Style)> {
    match (&status.live.link, &status.live.warning) {
        (Link::Lost(why), _) => Some((why.clone(), Style::Bad)),
        (_, warning) => Some((warning.clone()?, Style::Warning)),
    }
}

pub(super) fn footer(canvas: &mut Canvas<'_>, area: Rect, choices: &Choices, status: &Status<'_>) {
    if choices.is_typing {
        let typed = Text::new(" /", Style::Bold).and(&choices.search, Style::Plain);
        let hints = hints(&[("Enter", "keep"), ("Esc", "clear")]);
        return ends(canvas, area, &typed.and("█", Style::Plain), &hints);
    }
    let pause = (
        "p",
        if status.waiting.is_some() {
            "resume"
        } else {
            "pause"
        },
    );
    let (pane, search, back) = (("Tab", "pane"), ("/", "search"), ("Esc", "back"));
    let keys: &[_] = match choices.focus {
        _ if choices.help.is_some() => &[("Esc", "close")],
        Pane::Detail => &[("↑↓", "scroll"), back, pane, pause],
        Pane::Workloads => &[("Enter", "only this"), back, pane, search, pause],
        Pane::Waterfall => &[("Enter", "detail"), back, pane, search, pause],
        Pane::InFlight => &[("Enter", "open"), back, pane, search, pause],
        Pane::Sessions => &[("↑↓", "select"), ("Enter", "open"), pane, search, pause],
    };
    // The way to help and the way out are the last to go.
    let always = hints(&[("?", "help"), ("q", "quit")]);
    let width = area.width.saturating_sub(always.width() as u16);
    canvas.write(Rect { width, ..area }, &hints(keys));
    canvas.write_right(area, &always);
}

fn hints(keys: &[(&str, &str)]) -> Text {
    keys.iter().fold(Text::default(), |text, (key, action)| {
        text.and(format!(" {key}"), Style::Bold)
            .and(format!(" {action} "), Style::Dim)
    })
}

/// `right` is left out if there is no room for both.
fn ends(canvas: &mut Canvas<'_>, area: Rect, left: &Text, right: &Text) {
    canvas.write(area, left);
    if left.width() + right.width() <= area.width.into() {
        canvas.write_right(area, right);
    }
}
