//! The text form of events: one aligned line each, for people. Programs read the JSON form.

mod describe;
mod repeats;
mod row;
mod units;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use repeats::Repeats;
use row::{Line, Row, Style};

use crate::session::Event;

pub(super) struct Text {
    colour: bool,
    /// The longest name so far. Workloads are attached before they talk, so it settles early.
    workload_width: AtomicUsize,
    /// Zero until there is a session other than a workload's own.
    session_width: AtomicUsize,
    repeats: Repeats,
}

impl Text {
    pub(super) fn new(colour: bool) -> Self {
        Self {
            colour,
            workload_width: AtomicUsize::new("weir".len()),
            session_width: AtomicUsize::new(0),
            repeats: Repeats::default(),
        }
    }

    /// Appends a line, unless it would only repeat advice.
    pub(super) fn encode(&self, event: Event<'_>, time: SystemTime, output: &mut Vec<u8>) {
        if self.repeats.is_repeat(event) {
            return;
        }
        let row = Row::of(event);
        let width = row.workload.chars().count().min(MAX_WORKLOAD_WIDTH);
        let width = width.max(self.workload_width.fetch_max(width, Relaxed));
        let time = humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string();
        let exchange = row.exchange.map(|number| format!("#{number}"));

        let mut line = Line::new(output, self.colour);
        line.cell(&time["1970-01-01T".len()..time.len() - 1], 12, Style::Dim);
        line.cell(row.workload, width, Style::Plain);
        let session = label(row.session);
        let width = session.chars().count();
        let width = width.max(self.session_width.fetch_max(width, Relaxed));
        if width > 0 {
            line.cell(&session, width, Style::Plain);
        }
        line.cell(&exchange.unwrap_or_default(), 4, Style::Dim);
        line.cell(&format!("{} {}", row.mark, row.kind), 11, row.kind_style);
        line.cell(&row.subject, 32, row.subject_style);
        let results = [
            (&row.outcome, 12, row.outcome_style),
            (&row.amount, 16, Style::Plain),
            (&row.duration, 7, Style::Dim),
        ];
        // Notes begin at the first of these columns that the row has no more use for.
        let last = results.iter().rposition(|(text, ..)| !text.is_empty());
        for (text, width, style) in &results[..last.map_or(0, |last| last + 1)] {
            line.cell(text, *width, *style);
        }
        for (note, style) in &row.notes {
            line.cell(note, 0, *style);
        }
        line.end();
    }
}

/// A long id loses its middle, since ids may differ at either end alone.
fn label(session: &str) -> String {
    let session = session.strip_prefix("weir-").unwrap_or(session);
    let Some(excess @ 1..) = session.chars().count().checked_sub(MAX_SESSION_WIDTH) else {
        return session.to_owned();
    };
    let start = session.chars().take(MAX_SESSION_WIDTH / 2);
    let end = session.chars().skip(MAX_SESSION_WIDTH / 2 + excess + 1);
    start.chain(['…']).chain(end).collect()
}

const MAX_SESSION_WIDTH: usize = 19;
const MAX_WORKLOAD_WIDTH: usize = 32;
