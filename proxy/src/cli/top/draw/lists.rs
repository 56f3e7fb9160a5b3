//! The panes of workloads, sessions and calls in flight.

use super::canvas::{Canvas, Text};
use super::table::{Column, Table};
use super::waterfall::subject;
use crate::cli::top::app::Choices;
use crate::cli::top::listing::Listing;
use crate::cli::top::model::Link;
use crate::view::{Session, Style, label, units};

pub(super) fn workloads(
    canvas: &mut Canvas<'_>,
    table: &Table,
    listing: &Listing<'_>,
    choices: &mut Choices,
) {
    let columns = [
        Column::text("", 14).grows(1, 40),
        Column::number("parsed", 6),
        Column::number("tunnelled", 9).spare(1),
        Column::number("refused", 7).spare(2),
        Column::number("failed", 6).spare(3),
        Column::number("uncovered", 9),
        Column::number("calls", 5).spare(4),
        Column::number("errors", 6).spare(5),
        Column::text("tokens", 20).grows(1, 30).spare(6),
    ];
    let title = (Text::new("Workloads", Style::Bold), listing.workloads.len());
    let scope = &choices.scope;
    table.draw(
        canvas,
        title,
        columns,
        (&mut choices.workloads, false),
        |index, _| {
            let workload = &listing.workloads[index];
            let (coverage, totals) = (&workload.coverage, &workload.totals);
            let is_scope = scope.as_ref() == Some(&workload.identity());
            let name = Text::new(
                &workload.name,
                if is_scope { Style::Bold } else { Style::Plain },
            );
            [
                name,
                count(coverage.parsed, Style::Plain),
                count(coverage.tunnelled, Style::Plain),
                count(coverage.refused, Style::Bad),
                count(coverage.failed, Style::Bad),
                count(coverage.uncovered, Style::Warning),
                count(totals.calls, Style::Plain),
                count(totals.errors, Style::Bad),
                Text::new(units::tokens(totals.usage()), Style::Plain),
            ]
        },
    );
    if listing.workloads.is_empty() && listing.model.link == Link::Live {
        table.explain(
            canvas,
            "None is attached. Add one with `weir attach --container NAME`.",
        );
    }
}

pub(super) fn sessions(
    canvas: &mut Canvas<'_>,
    table: &Table,
    listing: &Listing<'_>,
    choices: &mut Choices,
) {
    let columns = [
        Column::text("", 19),
        workload_column(listing, choices),
        Column::number("open", 4).spare(1),
        Column::number("calls", 5),
        Column::number("errors", 6),
        Column::text("active", 8).spare(3),
        Column::text("tokens", 13).grows(2, 26).spare(4),
    ];
    let title = (Text::new("Sessions", Style::Bold), listing.sessions.len());
    table.draw(
        canvas,
        title,
        columns,
        (&mut choices.sessions, true),
        |index, _| {
            let session = listing.sessions[index];
            let open = listing.open.get(&session.key).copied().unwrap_or_default();
            let active = session.last_active.map(units::clock).unwrap_or_default();
            [
                name(session),
                Text::new(&session.workload.name, Style::Plain),
                count(open as u64, Style::Good),
                count(session.totals.calls, Style::Plain),
                count(session.totals.errors, Style::Bad),
                Text::new(format!("{active:.8}"), Style::Dim),
                Text::new(units::tokens(session.totals.usage()), Style::Plain),
            ]
        },
    );
    if listing.sessions.is_empty() {
        table.explain(canvas, match listing.model.link {
            _ if !choices.search.is_empty() => "Nothing matches. Esc clears the search.",
            _ if choices.scope.is_some() => "This workload has made no calls. Esc shows all.",
            Link::Loading | Link::Reading => "Reading…",
            Link::Read => "This log has no calls.",
            Link::Live | Link::Lost(_) => {
                "No calls yet. They appear as soon as an agent makes one. If its connections are \
                 tunnelled, run Weir with `--intercept HOST` to see inside HTTPS."
            }
        });
    }
}

pub(super) fn in_flight(
    canvas: &mut Canvas<'_>,
    table: &Table,
    listing: &Listing<'_>,
    choices: &mut Choices,
) {
    let columns = [
        Column::text("", 15).grows(4, 36),
        Column::number("age", 7),
        Column::text("session", 19).spare(1),
        workload_column(listing, choices),
    ];
    let title = (Text::new("In flight", Style::Bold), listing.in_flight.len());
    table.draw(
        canvas,
        title,
        columns,
        (&mut choices.in_flight, false),
        |index, _| {
            let call = listing.in_flight[index];
            let session = listing.model.history.session(call.session);
            [
                subject(&call.record),
                Text::new(units::duration(listing.age(call)), Style::Plain),
                session.map(name).unwrap_or_default(),
                Text::new(&call.record.workload.name, Style::Plain),
            ]
        },
    );
    if listing.in_flight.is_empty() {
        table.explain(canvas, "None.");
    }
}

pub(super) fn name(session: &Session) -> Text {
    match session.ended {
        _ if session.id == session.workload.id => Text::new("(workload's own)", Style::Dim),
        Some(_) => Text::new(label(&session.id), Style::Dim),
        None => Text::new(label(&session.id), Style::Plain),
    }
}

/// It takes no room when every row would say the same.
fn workload_column(listing: &Listing<'_>, choices: &Choices) -> Column {
    let mut names = listing
        .sessions
        .iter()
        .map(|session| &session.workload.name);
    let first = names.next();
    let differ = listing.workloads.len() > 1 || names.any(|name| Some(name) != first);
    let width = if differ && choices.scope.is_none() {
        10
    } else {
        0
    };
    Column::text("workload", width).grows(1, 24).spare(2)
}

/// At most five characters. A zero is faint, so that the rest stand out.
fn count(number: u64, style: Style) -> Text {
    match number {
        0 => Text::new("0", Style::Dim),
        1..100_000 => Text::new(number.to_string(), style),
        100_000..10_000_000 => Text::new(format!("{}k", number / 1000), style),
        _ => Text::new(format!("{}M", number / 1_000_000), style),
    }
}
