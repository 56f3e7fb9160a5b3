//! One JSON value, as it was written, and what it can be read as.

use std::borrow::Cow;

use memchr::memchr;

use super::{Cursor, List, Malformed, Shape};
use crate::session::escape;

/// The bytes of a well-formed value, or none if the value is absent.
#[derive(Clone, Copy, Default)]
pub(in crate::plugins) struct Json<'a>(pub(super) &'a [u8]);

impl<'a> Json<'a> {
    pub(in crate::plugins) fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether the key was there, even with `null`.
    pub(in crate::plugins) fn is_present(self) -> bool {
        !self.0.is_empty()
    }

    /// Whether it is neither absent nor `null`.
    pub(in crate::plugins) fn is_some(self) -> bool {
        !matches!(self.0, [] | [b'n', ..])
    }

    pub(in crate::plugins) fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    pub(in crate::plugins) fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub(in crate::plugins) fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    /// Whether it is this string, however that is escaped.
    #[inline]
    pub(in crate::plugins) fn is(self, expected: &str) -> bool {
        let [b'"', inside @ .., _] = self.0 else {
            return false;
        };
        // An escape is longer than what it stands for.
        inside == expected.as_bytes()
            || (inside.len() > expected.len()
                && memchr(b'\\', inside).is_some()
                && unescape(inside, expected.len()) == expected)
    }

    /// A string. Of one that is longer than `limit` bytes, only a little more than that is read.
    pub(in crate::plugins) fn text(self, limit: usize) -> Option<Cow<'a, str>> {
        match self.0 {
            [b'"', inside @ .., _] => Some(unescape(inside, limit)),
            _ => None,
        }
    }

    /// A string, however long.
    pub(in crate::plugins) fn whole_text(self) -> Option<Cow<'a, str>> {
        // Each invalid byte becomes three.
        self.text(self.0.len() * 3)
    }

    pub(in crate::plugins) fn bool(self) -> Option<bool> {
        match self.0 {
            b"true" => Some(true),
            b"false" => Some(false),
            _ => None,
        }
    }

    /// A whole number that is not negative. Some gateways write those as `12.0`.
    pub(in crate::plugins) fn count(self) -> Option<u64> {
        let digits = self.0.strip_suffix(b".0").unwrap_or(self.0);
        let value = digits.iter().try_fold(0u64, |value, digit| {
            let digit = char::from(*digit).to_digit(10)?;
            value.checked_mul(10)?.checked_add(digit.into())
        });
        value.filter(|_| !digits.is_empty())
    }

    pub(in crate::plugins) fn number(self) -> Option<serde_json::Number> {
        match (self.count(), self.0) {
            (Some(count), _) => Some(count.into()),
            (None, [b'-' | b'0'..=b'9', ..]) => serde_json::from_slice(self.0).ok(),
            (None, _) => None,
        }
    }

    /// Reads it again, for its fields.
    pub(in crate::plugins) fn shape<T: Shape<'a>>(self) -> T {
        let mut shape = T::default();
        // Only an absent value fails, and the default is the shape of that.
        let _ = shape.read(&mut Cursor::new(self.0));
        shape
    }

    /// Reads it again, for its elements.
    pub(in crate::plugins) fn list<T: Shape<'a>>(self) -> List<'a, T> {
        self.shape()
    }
}

impl<'a> Shape<'a> for Json<'a> {
    #[inline]
    fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        self.0 = cursor.span(Cursor::skip)?;
        Ok(())
    }
}

/// Decodes the inside of a string, or enough of it to have more than `limit` good bytes.
///
/// Invalid UTF-8, a lone surrogate and an unknown escape each become U+FFFD.
pub(in crate::plugins) fn unescape(mut inside: &[u8], limit: usize) -> Cow<'_, str> {
    let mut text = String::new();
    loop {
        // A character that this window splits starts past the limit, where callers cut.
        let window = &inside[..inside.len().min(limit + 4 - text.len())];
        let Some(backslash) = memchr(b'\\', window) else {
            let plain = str::from_utf8(window)
                .map_or_else(|_| String::from_utf8_lossy(window), Cow::Borrowed);
            return if text.is_empty() {
                plain
            } else {
                Cow::Owned(text + &plain)
            };
        };
        text.push_str(&String::from_utf8_lossy(&inside[..backslash]));
        inside = &inside[backslash + 1..];
        text.push(escape(&mut inside).unwrap_or(char::REPLACEMENT_CHARACTER));
        if text.len() > limit {
            return Cow::Owned(text);
        }
    }
}
