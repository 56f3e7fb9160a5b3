//! Tells whether a lenient server could read a body as JSON, from how it begins. No I/O.

use super::Bodies;

/// Skips what such servers skip before a value: white space, a byte order mark and comments.
#[derive(Clone, Copy, Default)]
pub(crate) enum Lead {
    #[default]
    Blank,
    Slash,
    Line,
    /// After a CR in a line comment.
    Return,
    Block,
    /// After a `*` in a block comment.
    Star,
    Told(Bodies),
}

impl Lead {
    /// Reads the next piece, and gives the narrowest need that covers the body once that is known.
    pub(crate) fn read(&mut self, piece: &[u8]) -> Option<Bodies> {
        let mut bytes = piece.iter();
        loop {
            if let Self::Told(kind) = *self {
                return Some(kind);
            }
            *self = self.after(*bytes.next()?);
        }
    }

    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Blank, b'\t'..=b'\r' | b' ' | 0xEF | 0xBB | 0xBF)
            | (Self::Line | Self::Return, b'\n')
            | (Self::Star, b'/') => Self::Blank,
            // Servers disagree on whether a CR alone ends a comment.
            (Self::Blank, b'{' | b'[') | (Self::Return, _) => Self::Told(Bodies::Json),
            (Self::Blank, b'/') => Self::Slash,
            (Self::Line, b'\r') => Self::Return,
            // Gson skips a first line of `)]}'`.
            (Self::Blank, b'#' | b')') | (Self::Slash, b'/') | (Self::Line, _) => Self::Line,
            (Self::Block | Self::Star, b'*') => Self::Star,
            (Self::Slash, b'*') | (Self::Block | Self::Star, _) => Self::Block,
            (Self::Blank | Self::Slash, _) => Self::Told(Bodies::All),
            (Self::Told(_), _) => self,
        }
    }
}
