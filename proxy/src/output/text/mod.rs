//! The text form of events: one aligned line each, for people. Programs read the JSON form.

mod colour;
mod describe;
mod repeats;
mod row;

pub(crate) use colour::{paint, takes_colour};
use repeats::Repeats;
use row::{Line, Row};

use crate::view::{Record, Style, label, units};

pub(crate) struct Text {
    colour: bool,
    /// The longest name so far. Workloads are attached before they talk, so it settles early.
    workload_width: usize,
    /// Zero until there is a session other than a workload's own.
    session_width: usize,
    repeats: Repeats,
}

impl Text {
    pub(crate) fn new(colour: bool) -> Self {
        Self {
            colour,
            workload_width: "weir".len(),
            session_width: 0,
            repeats: Repeats::default(),
        }
    }

    /// Appends a line, unless it would only repeat advice.
    pub(crate) fn render(&mut self, record: &Record, output: &mut Vec<u8>) {
        if self.repeats.is_repeat(record) {
            return;
        }
        let row = Row::of(record);
        let in_pod = row.container.map(|name| format!("{}/{name}", row.workload));
        let workload = in_pod.as_deref().unwrap_or(row.workload);
        let width = workload.chars().count().min(MAX_WORKLOAD_WIDTH);
        self.workload_width = self.workload_width.max(width);
        let session = label(row.session);
        self.session_width = self.session_width.max(session.chars().count());
        let time = record.time.map_or_else(|| "?".to_owned(), units::clock);
        let exchange = row.exchange.map(|number| format!("#{number}"));

        let mut line = Line::new(output, self.colour);
        line.cell(&time, 12, Style::Dim);
        line.cell(workload, self.workload_width, Style::Plain);
        if self.session_width > 0 {
            line.cell(&session, self.session_width, Style::Plain);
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

const MAX_WORKLOAD_WIDTH: usize = 32;
