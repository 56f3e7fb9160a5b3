//! Sessions, one a line.

use std::io::{self, Write};

use super::grid::{Cell, Grid, Look, paragraph};
use crate::view::{Style, Summary, label, units};

pub(super) fn print(sessions: &[Summary], look: Look, output: &mut impl Write) -> io::Result<()> {
    let Some(first) = sessions.first() else {
        return writeln!(output, "No sessions.");
    };
    let day = |session: &Summary| session.last_active.map(units::date);
    let mut columns = Columns {
        has_runs: sessions.iter().any(|session| session.run != first.run),
        has_open: sessions.iter().any(Summary::is_open),
        day: day(first).filter(|_| sessions.iter().all(|it| day(it) == day(first))),
        has_labels: false,
    };
    let (mut rows, mut grid) = columns.lay_out(sessions, look);
    if look.width.is_some_and(|width| grid.width() > width) {
        columns.has_labels = true;
        (rows, grid) = columns.lay_out(sessions, look);
        grid.narrow(1, "WORKLOAD".len(), look.width);
        // A label outgrows its usual width if it has wide or escaped characters.
        grid.narrow(0, LEAST_LABEL, look.width);
    }
    rows.iter().try_for_each(|row| grid.print(row, output))?;

    let count = units::plural(sessions.len() as u64, "session");
    let day = columns.day.map(|day| format!(", on {day}"));
    let footer = format!("{count}. Times are in UTC{}.", day.unwrap_or_default());
    writeln!(output)?;
    paragraph(0, &Cell::new(&footer, Style::Dim), look, output)
}

/// A column that would say the same on every line is left out.
struct Columns {
    has_runs: bool,
    has_open: bool,
    /// The day of all of them.
    day: Option<String>,
    /// There is no room for whole ids.
    has_labels: bool,
}

impl Columns {
    fn lay_out(&self, sessions: &[Summary], look: Look) -> (Vec<Vec<Cell>>, Grid) {
        let run = if self.has_runs { "RUN" } else { "" };
        let open = if self.has_open { "STATE" } else { "" };
        let words = ["SESSION", "WORKLOAD", run, "ACTIVE"].map(|it| Cell::new(it, Style::Dim));
        let numbers = ["CALLS", "ERRORS", "IN", "OUT"].map(|it| Cell::number(it, Style::Dim));
        let head = words.into_iter().chain(numbers);
        let head = head.chain([Cell::new(open, Style::Dim)]).collect();
        let rows = sessions.iter().map(|session| self.row(session));
        let rows: Vec<_> = [head].into_iter().chain(rows).collect();
        let grid = Grid::new(rows.iter().map(Vec::as_slice), look);
        (rows, grid)
    }

    fn row(&self, session: &Summary) -> Vec<Cell> {
        let id = match self.has_labels {
            true => label(&session.id),
            false => session.id.clone(),
        };
        let own = if session.is_own() { " (own)" } else { "" };
        let run = session.run.chars().take(if self.has_runs { 6 } else { 0 });
        let active = session.last_active.map(|time| match self.day {
            Some(_) => units::clock(time)[.."00:00:00".len()].to_owned(),
            None => format!("{} {:.5}", units::date(time), units::clock(time)),
        });
        let (totals, usage) = (&session.totals, session.totals.usage());
        let errors = match totals.errors {
            0 => Style::Dim,
            _ => Style::Bad,
        };
        let tokens = |count: Option<u64>| match count {
            Some(count) => Cell::number(&count.to_string(), Style::Plain),
            None => Cell::number("-", Style::Dim),
        };
        let state = if session.is_open() { "open" } else { "" };
        vec![
            Cell::new(&(id + own), Style::Bold),
            Cell::new(&session.workload.name, Style::Plain),
            Cell::new(&run.collect::<String>(), Style::Dim),
            Cell::new(active.as_deref().unwrap_or("-"), Style::Plain),
            Cell::number(&totals.calls.to_string(), Style::Plain),
            Cell::number(&totals.errors.to_string(), errors),
            tokens(usage.input_tokens),
            tokens(usage.output_tokens),
            Cell::new(state, Style::Good),
        ]
    }
}

const LEAST_LABEL: usize = 19;
