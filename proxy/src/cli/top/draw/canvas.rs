//! The only way onto the screen, so all text is escaped and stays inside its area.

use ratatui::buffer::{Buffer, CellWidth};
use ratatui::layout::Rect;
use ratatui::style::{self, Color, Modifier};
use ratatui::text::Span;

use crate::output::Escaped;
use crate::view::Style;

pub(super) struct Canvas<'a> {
    pub(super) buffer: &'a mut Buffer,
    pub(super) has_colour: bool,
}

/// A line of text in several styles.
#[derive(Clone, Default)]
pub(super) struct Text(Vec<(String, Style)>);

impl Canvas<'_> {
    /// Writes on the first line of `area`, with an ellipsis if there is more than fits.
    pub(super) fn write(&mut self, area: Rect, text: &Text) {
        let area = area.intersection(self.buffer.area);
        if area.is_empty() {
            return;
        }
        let is_cut = text.width() > usize::from(area.width);
        let (mut x, end) = (area.x, area.right() - u16::from(is_cut));
        for (piece, style) in &text.0 {
            let (style, room) = (self.look(*style), usize::from(end - x));
            x = self.buffer.set_stringn(x, area.y, piece, room, style).0;
            if width(piece) > room {
                return self.buffer.set_string(x, area.y, "…", style);
            }
        }
    }

    pub(super) fn write_right(&mut self, area: Rect, text: &Text) {
        let width = u16::try_from(text.width()).map_or(area.width, |it| it.min(area.width));
        let x = area.right() - width;
        self.write(Rect { x, width, ..area }, text);
    }

    /// Makes a bar in the terminal's own two colours, which is legible on any theme.
    pub(super) fn highlight(&mut self, area: Rect) {
        let plain = style::Style::new().fg(Color::Reset);
        let bar = plain.remove_modifier(Modifier::DIM).reversed();
        self.buffer.set_style(area, bar);
    }

    /// Only the terminal's own palette, and no background, so it suits light and dark alike.
    fn look(&self, style: Style) -> style::Style {
        let (colour, modifier) = match style {
            Style::Plain => (Color::Reset, Modifier::empty()),
            Style::Dim => (Color::Reset, Modifier::DIM),
            Style::Bold => (Color::Reset, Modifier::BOLD),
            Style::Good => (Color::Green, Modifier::empty()),
            Style::Warning => (Color::Yellow, Modifier::empty()),
            Style::Bad => (Color::Red, Modifier::BOLD),
            Style::Mcp => (Color::Cyan, Modifier::empty()),
            Style::A2a => (Color::Blue, Modifier::empty()),
            Style::Inference => (Color::Magenta, Modifier::empty()),
        };
        let colour = if self.has_colour {
            colour
        } else {
            Color::Reset
        };
        let cleared = style::Style::reset();
        cleared.fg(colour).add_modifier(modifier)
    }
}

impl Text {
    pub(super) fn new(text: impl AsRef<str>, style: Style) -> Self {
        Self::default().and(text, style)
    }

    #[must_use]
    pub(super) fn and(mut self, text: impl AsRef<str>, style: Style) -> Self {
        self.0.push((Escaped(text.as_ref()).to_string(), style));
        self
    }

    #[must_use]
    pub(super) fn then(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub(super) fn width(&self) -> usize {
        self.0.iter().map(|(piece, _)| width(piece)).sum()
    }
}

/// Breaks text into lines of `columns` cells: at its own line ends, and else at a space if it can.
pub(super) fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.split('\n') {
        let paragraph = Span::raw(Escaped(paragraph).to_string());
        let (mut line, mut used) = (String::new(), 0);
        for grapheme in paragraph.styled_graphemes(style::Style::new()) {
            let cells = usize::from(grapheme.symbol.cell_width());
            if used + cells > columns && used > 0 {
                let space = line.rfind(' ').filter(|space| *space > line.len() / 2);
                let rest = line.split_off(space.map_or(line.len(), |space| space + 1));
                used = width(&rest);
                lines.push(std::mem::replace(&mut line, rest));
            }
            line.push_str(grapheme.symbol);
            used += cells;
        }
        lines.push(line);
    }
    lines
}

/// As the buffer counts it.
fn width(text: &str) -> usize {
    let span = Span::raw(text);
    let graphemes = span.styled_graphemes(style::Style::new());
    graphemes
        .map(|it| usize::from(it.symbol.cell_width()))
        .sum()
}
