//! The columns of a line, and how they are laid out.

use crate::output::Escaped;
use crate::view::{Style, brief};

/// What there is to say about an event. Any part may be untrusted.
#[derive(Default)]
pub(super) struct Row<'a> {
    pub(super) workload: &'a str,
    /// Empty for the workload's own.
    pub(super) session: &'a str,
    pub(super) exchange: Option<u64>,
    pub(super) mark: char,
    pub(super) kind: &'a str,
    pub(super) kind_style: Style,
    pub(super) subject: String,
    pub(super) subject_style: Style,
    pub(super) outcome: String,
    pub(super) outcome_style: Style,
    /// Tokens, or bytes.
    pub(super) amount: String,
    pub(super) duration: String,
    pub(super) notes: Vec<(String, Style)>,
}

/// Writes cells at fixed stops. One that is too wide pushes the next along only as far as it must.
pub(super) struct Line<'a> {
    output: &'a mut Vec<u8>,
    colour: bool,
    column: usize,
    stop: usize,
}

impl<'a> Line<'a> {
    pub(super) fn new(output: &'a mut Vec<u8>, colour: bool) -> Self {
        Self {
            output,
            colour,
            column: 0,
            stop: 0,
        }
    }

    /// The only way onto a line, so all text is escaped and bounded.
    pub(super) fn cell(&mut self, text: &str, width: usize, style: Style) {
        let stop = self.stop;
        self.stop += width + GAP;
        if text.is_empty() {
            return;
        }
        let gap = if self.column == 0 { 0 } else { GAP };
        let padding = stop.saturating_sub(self.column).max(gap);
        self.output.extend(std::iter::repeat_n(b' ', padding));

        let text = Escaped(&brief(text, MAX_CELL)).to_string();
        self.column += padding + text.chars().count();
        match code(style).filter(|_| self.colour) {
            Some(code) => self
                .output
                .extend([code, &text, "\x1b[0m"].concat().bytes()),
            None => self.output.extend(text.bytes()),
        }
    }

    pub(super) fn end(self) {
        self.output.push(b'\n');
    }
}

/// Only the terminal's own palette, which suits its background.
fn code(style: Style) -> Option<&'static str> {
    Some(match style {
        Style::Plain => return None,
        Style::Dim => "\x1b[2m",
        Style::Bold => "\x1b[1m",
        Style::Good => "\x1b[32m",
        Style::Warning => "\x1b[33m",
        Style::Bad => "\x1b[1;31m",
        Style::Mcp => "\x1b[36m",
        Style::A2a => "\x1b[34m",
        Style::Inference => "\x1b[35m",
    })
}

const GAP: usize = 2;
/// Room for a fix that names a host.
const MAX_CELL: usize = 500;
