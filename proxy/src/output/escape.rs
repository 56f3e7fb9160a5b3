//! Makes untrusted text safe to show.

use std::fmt::{self, Write};

/// Displays text so that it cannot forge a line, drive a terminal or reorder what is around it.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            if is_unsafe(character) {
                character.escape_default().fmt(f)
            } else {
                f.write_char(character)
            }
        })
    }
}

pub(crate) fn is_unsafe(character: char) -> bool {
    // C0, DEL and C1; the directional marks; the line separators, embeddings and overrides; the isolates.
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}
