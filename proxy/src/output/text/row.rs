//! The columns of a line, and how they are laid out.

use super::paint;
use crate::output::Escaped;
use crate::view::{Style, brief};

/// What there is to say about an event. Any part may be untrusted.
#[derive(Default)]
pub(super) struct Row<'a> {
    pub(super) workload: &'a str,
    /// The name of a pod's container.
    pub(super) container: Option<&'a str>,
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
        let text = paint(&text, style, self.colour);
        self.output.extend(text.as_bytes());
    }

    pub(super) fn end(self) {
        self.output.push(b'\n');
    }
}

const GAP: usize = 2;
/// Room for a fix that names a host.
const MAX_CELL: usize = 500;
