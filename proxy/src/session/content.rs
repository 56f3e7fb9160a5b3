//! Prompts, arguments and results, in a form that is bounded and safe to put on a line of the log.

use std::fmt;

use serde::Serialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Part of a prompt, an argument or a result. Parsers make one only under `--content`.
///
/// Each constructor takes the `room` that there is for it, which is at most [`Content::LIMIT`].
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Content {
    /// Whole, and on one line.
    Json(Box<RawValue>),
    Text(String),
    /// As much of either as there was room for.
    Cut(String),
}

impl Content {
    /// The most bytes that one field holds.
    pub(crate) const LIMIT: usize = 64 * 1024;

    pub(crate) fn text(text: &str, room: usize) -> Self {
        if text.len() > room {
            return Self::Cut(text[..text.floor_char_boundary(room)].to_owned());
        }
        Self::Text(text.to_owned())
    }

    /// JSON without its white space. What a strict reader of the log would refuse is kept as text.
    pub(crate) fn json(json: &[u8], room: usize) -> Self {
        // One more character than fits shows that it is cut.
        let compact = compact(json, room + 4);
        let compact = String::from_utf8_lossy(&compact);
        if compact.len() <= room
            && is_strict(&compact)
            && let Ok(json) = RawValue::from_string(compact.as_ref().to_owned())
        {
            return Self::Json(json);
        }
        Self::text(&compact, room)
    }

    /// Adds to text. It replaces JSON, which in a stream is a placeholder for the text to come.
    pub(crate) fn push(&mut self, more: &str, room: usize) {
        match self {
            Self::Cut(_) => {}
            _ if more.is_empty() => {}
            Self::Json(_) => *self = Self::text(more, room),
            Self::Text(text) => {
                let fits = more.floor_char_boundary(room.saturating_sub(text.len()));
                let length = text.len() + fits;
                if length > text.capacity() {
                    text.reserve_exact((length * 2).min(room) - text.len());
                }
                text.push_str(&more[..fits]);
                if fits < more.len() {
                    *self = Self::Cut(std::mem::take(text));
                }
            }
        }
    }

    /// Adds other content to text, which is cut from there on if the other is.
    pub(crate) fn extend(&mut self, more: &Self) {
        self.push(more.as_str(), Self::LIMIT);
        if let (Self::Text(text), Self::Cut(_)) = (&mut *self, more) {
            *self = Self::Cut(std::mem::take(text));
        }
    }

    /// Turns text into JSON, if that is what its fragments add up to.
    pub(crate) fn settle(&mut self) {
        if let Self::Text(text) = self
            && is_strict(text)
        {
            *self = Self::json(text.as_bytes(), Self::LIMIT);
        }
    }

    /// The text, or the JSON as text.
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Json(json) => json.get(),
            Self::Text(text) | Self::Cut(text) => text,
        }
    }
}

/// The first `limit` bytes that are not white space between tokens.
fn compact(json: &[u8], limit: usize) -> Vec<u8> {
    let (mut in_string, mut escaped) = (false, false);
    let mut compact = Vec::with_capacity(json.len().min(limit));
    let significant = json.iter().filter(|&&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = in_string && byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    });
    compact.extend(significant.take(limit));
    compact
}

fn is_strict(json: &str) -> bool {
    let mut reader = serde_json::Deserializer::from_str(json);
    Strict { depth: MAX_DEPTH }.deserialize(&mut reader).is_ok() && reader.end().is_ok()
}

/// Reads every value and keeps none. Unlike `IgnoredAny`, it refuses lone surrogates, numbers out
/// of range and deep nesting.
#[derive(Clone, Copy)]
struct Strict {
    depth: u8,
}

impl Strict {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        match self.depth.checked_sub(1) {
            Some(depth) => Ok(Self { depth }),
            None => Err(E::custom("nested too deep")),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let inner = self.deeper()?;
        while array.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let inner = self.deeper()?;
        while object.next_entry_seed(inner, inner)?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

/// Common readers stop at 128 levels, and the event around the content needs a few.
const MAX_DEPTH: u8 = 64;
