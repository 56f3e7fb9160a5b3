//! The pane of one session's calls, each with a bar for when it ran.

use std::time::Duration;

use super::canvas::{Canvas, Text};
use super::lists;
use super::table::{Column, Table};
use crate::cli::top::app::Choices;
use crate::cli::top::listing::Listing;
use crate::cli::top::waterfall::{Place, Step, kind};
use crate::view::{Description, Exchange, Record, Style, units};

pub(super) fn draw(
    canvas: &mut Canvas<'_>,
    table: &Table,
    listing: &Listing<'_>,
    choices: &mut Choices,
) {
    let width = table.area.width;
    let columns = [
        Column::text("", 8).spare(3),
        Column::text("", (width / 3).clamp(12, 26)).grows(1, 40),
        Column::text("", (width / 4).clamp(8, 24))
            .grows(4, u16::MAX)
            .spare(1),
        Column::number("took", 7).spare(2),
        Column::text("outcome", 14),
        Column::text("tokens", if width >= 110 { 20 } else { 0 }),
    ];
    let session = listing.sessions.get(choices.sessions.index());
    let mut title = Text::new("Waterfall", Style::Bold);
    if let Some(session) = session {
        title = title.and(" ", Style::Plain).then(lists::name(session));
    }
    let title = (title, listing.steps.len());
    table.draw(
        canvas,
        title,
        columns,
        (&mut choices.calls, true),
        |index, widths| {
            let step = &listing.steps[index];
            let record = &step.call.record;
            let began = record.started().map(units::clock).unwrap_or_default();
            let (began, branch) = match step.place {
                Place::First => (format!("{began:.8}"), ""),
                Place::Next => (String::new(), ""),
                Place::InTurn => (String::new(), "├ "),
                Place::LastInTurn => (String::new(), "└ "),
            };
            let is_in_flight = listing.model.is_in_flight(step.call);
            let took = is_in_flight
                .then(|| listing.age(step.call))
                .or(record.duration);
            [
                Text::new(began, Style::Dim),
                Text::new(branch, Style::Dim).then(subject(record)),
                bar(step, is_in_flight, widths[2].into()),
                Text::new(took.map(units::duration).unwrap_or_default(), Style::Plain),
                outcome(listing, step.call),
                Text::new(Description::of(record).tokens, Style::Dim),
            ]
        },
    );
    if listing.steps.is_empty() {
        table.explain(
            canvas,
            match session {
                Some(_) => {
                    "Its calls have made room for newer ones. `weir sessions ID` may have them."
                }
                None => "The selected session's turns and calls are drawn here.",
            },
        );
    }
}

/// As in `tool get_forecast`.
pub(super) fn subject(record: &Record) -> Text {
    let (kind, description) = (kind(record), Description::of(record));
    let subject = match kind {
        "tool" => description.subject.trim_start_matches("tools/call "),
        _ => &description.subject,
    };
    let style = if record.is_turn() {
        Style::Bold
    } else {
        Style::Plain
    };
    Text::new(format!("{kind:5} "), description.protocol_style).and(subject, style)
}

/// Its sign tells denials, failures and the rest apart where there is no colour.
pub(super) fn outcome(listing: &Listing<'_>, call: &Exchange) -> Text {
    let (record, description) = (&call.record, Description::of(&call.record));
    let would_deny = || {
        record
            .verdicts
            .iter()
            .any(|it| it.shadow && it.action == "deny")
    };
    let sign = match description.outcome_style {
        _ if listing.model.is_in_flight(call) => return Text::new("▶ in flight", Style::Bold),
        _ if call.is_open() => return Text::new("? end unseen", Style::Warning),
        _ if record.end.as_deref() == Some("denied") => "⊘",
        Style::Bad => "✗",
        _ if would_deny() => return Text::new("! would deny", Style::Warning),
        Style::Warning => "!",
        _ => "✓",
    };
    Text::new(
        format!("{sign} {}", description.outcome),
        description.outcome_style,
    )
}

/// Every call gets at least one cell, however short it was.
fn bar(step: &Step<'_>, is_in_flight: bool, width: usize) -> Text {
    let Some(last) = width.checked_sub(1) else {
        return Text::default();
    };
    let scale = step.scale.max(Duration::from_micros(1));
    let cell = |time: Duration| (time.div_duration_f64(scale) * width as f64).round() as usize;
    let start = cell(step.span.start).min(last);
    let end = cell(step.span.end).clamp(start + 1, width);
    let first_byte = step.first_byte.map_or(end, cell).clamp(start, end - 1);

    let (record, description) = (&step.call.record, Description::of(&step.call.record));
    let (body, tip, style) = match description.outcome_style {
        _ if is_in_flight => (WAITING, "▶", description.protocol_style),
        _ if step.call.is_open() => (WAITING, "?", Style::Warning),
        _ if record.end.as_deref() == Some("denied") => (RECEIVING, "⊘", Style::Bad),
        Style::Bad => (RECEIVING, "✗", Style::Bad),
        _ => (RECEIVING, RECEIVING, description.protocol_style),
    };
    let bar = WAITING.repeat(first_byte - start) + &body.repeat(end - 1 - first_byte) + tip;
    Text::new(" ".repeat(start) + &bar, style)
}

const WAITING: &str = "─";
const RECEIVING: &str = "■";
