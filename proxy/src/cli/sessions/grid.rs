//! Columns that are as wide as their text, unless the terminal is narrower.

use std::io::{self, Write};

use ratatui::text::Span;

use crate::output::{Escaped, paint};
use crate::view::{Style, brief};

/// What the output can show.
#[derive(Clone, Copy, Default)]
pub(super) struct Look {
    pub(super) colour: bool,
    pub(super) width: Option<usize>,
}

/// The only way onto a line, so all text is escaped and bounded.
pub(super) struct Cell {
    /// Drawn before the text, and never cut.
    branch: String,
    text: String,
    style: Style,
    is_number: bool,
}

impl Cell {
    pub(super) fn new(text: &str, style: Style) -> Self {
        Self {
            branch: String::new(),
            text: Escaped(&brief(text, MAX_CELL)).to_string(),
            style,
            is_number: false,
        }
    }

    /// Aligned to the right.
    pub(super) fn number(text: &str, style: Style) -> Self {
        Self {
            is_number: true,
            ..Self::new(text, style)
        }
    }

    #[must_use]
    pub(super) fn on(mut self, branch: &str) -> Self {
        branch.clone_into(&mut self.branch);
        self
    }

    /// A copy that is cut to so many columns.
    pub(super) fn within(&self, room: Option<usize>) -> Self {
        let room = room.unwrap_or(usize::MAX);
        Self {
            branch: self.branch.clone(),
            text: cut(&self.text, room.saturating_sub(width(&self.branch))),
            ..*self
        }
    }

    fn width(&self) -> usize {
        width(&self.branch) + width(&self.text)
    }
}

pub(super) struct Grid {
    colour: bool,
    /// Zero for a column with nothing in it, which takes no room.
    widths: Vec<usize>,
}

impl Grid {
    pub(super) fn new<'a>(rows: impl IntoIterator<Item = &'a [Cell]>, look: Look) -> Self {
        let mut widths = Vec::new();
        for row in rows {
            widths.resize(widths.len().max(row.len()), 0);
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        let colour = look.colour;
        Self { colour, widths }
    }

    pub(super) fn width(&self) -> usize {
        let used = self.widths.iter().filter(|width| **width > 0);
        (used.map(|width| width + GAP).sum::<usize>()).saturating_sub(GAP)
    }

    /// Narrows a column, to no less than `least`, for as long as the whole is wider than `room`.
    pub(super) fn narrow(&mut self, column: usize, least: usize, room: Option<usize>) {
        let excess = room.map_or(0, |room| self.width().saturating_sub(room));
        if let Some(width) = self.widths.get_mut(column) {
            *width -= excess.min(width.saturating_sub(least));
        }
    }

    pub(super) fn print(&self, row: &[Cell], output: &mut impl Write) -> io::Result<()> {
        // Written only before text, so that no line ends in spaces.
        let mut padding = 0;
        for (cell, &room) in row.iter().zip(&self.widths).filter(|(_, room)| **room > 0) {
            let text = cut(&cell.text, room.saturating_sub(width(&cell.branch)));
            let spare = room.saturating_sub(width(&cell.branch) + width(&text));
            let before = if cell.is_number { spare } else { 0 };
            padding += before;
            if cell.width() > 0 {
                let branch = paint(&cell.branch, Style::Dim, self.colour);
                let text = paint(&text, cell.style, self.colour);
                write!(output, "{:padding$}{branch}{text}", "")?;
                padding = 0;
            }
            padding += spare - before + GAP;
        }
        writeln!(output)
    }
}

/// Prints a cell by itself, after `indent` spaces, on as many lines as it needs.
pub(super) fn paragraph(
    indent: usize,
    cell: &Cell,
    look: Look,
    output: &mut impl Write,
) -> io::Result<()> {
    let room = look.width.unwrap_or(usize::MAX);
    let room = room.saturating_sub(indent + width(&cell.branch));
    let branch = paint(&cell.branch, Style::Dim, look.colour);
    let mut rest = cell.text.as_str();
    while !rest.is_empty() {
        let mut end = fitting(rest, room.max(LEAST_ROOM));
        if end < rest.len() && !rest[end..].starts_with(' ') {
            let space = rest[..end].rfind(' ');
            end = space.filter(|space| *space > end / 2).unwrap_or(end);
        }
        let text = paint(rest[..end].trim_end(), cell.style, look.colour);
        writeln!(output, "{:indent$}{branch}{text}", "")?;
        rest = rest[end..].trim_start();
    }
    Ok(())
}

fn cut(text: &str, room: usize) -> String {
    match width(text) <= room {
        true => text.to_owned(),
        false => format!("{}…", &text[..fitting(text, room.saturating_sub(1))]),
    }
}

/// How many bytes of `text` fit into so many columns.
fn fitting(text: &str, room: usize) -> usize {
    let mut used = 0;
    let overflow = text.char_indices().find(|(_, character)| {
        used += width(character.encode_utf8(&mut [0; 4]));
        used > room
    });
    overflow.map_or(text.len(), |(index, _)| index)
}

fn width(text: &str) -> usize {
    Span::raw(text).width()
}

pub(super) const GAP: usize = 2;
const MAX_CELL: usize = 500;
const LEAST_ROOM: usize = 20;
