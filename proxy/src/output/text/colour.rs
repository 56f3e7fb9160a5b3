//! When there is colour, and which.

use std::borrow::Cow;
use std::io::IsTerminal;

use crate::view::Style;

pub(crate) fn takes_colour(output: &impl IsTerminal) -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    output.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

/// `text` must be escaped already.
pub(crate) fn paint(text: &str, style: Style, colour: bool) -> Cow<'_, str> {
    match code(style).filter(|_| colour && !text.is_empty()) {
        Some(code) => [code, text, "\x1b[0m"].concat().into(),
        None => text.into(),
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
