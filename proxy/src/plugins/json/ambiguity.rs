//! Finds what makes JSON mean one thing to one server and something else to another.

use std::hash::{BuildHasher, RandomState};

use memchr::memchr;

use super::{BYTE_ORDER_MARK, Cursor, Json, Malformed, Shape, unescape};

/// How much of a document must be beyond doubt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::plugins) enum Reach {
    /// The objects that say what a request is: the outermost, and those under the known keys.
    Envelope,
    Everything,
}

/// Why servers could disagree about `document`, in whose envelope a parser reads the `known` keys.
pub(in crate::plugins) fn ambiguity(
    document: &[u8],
    known: &[&str],
    reach: Reach,
) -> Option<&'static str> {
    let mut walk = Walk {
        cursor: Cursor::new(document.strip_prefix(BYTE_ORDER_MARK).unwrap_or(document)),
        known,
        reach,
        hasher: RandomState::new(),
        keys: Vec::new(),
    };
    if let Err(Doubt(reason)) = walk.value(0, true) {
        Some(reason)
    } else if walk.cursor.end().is_err() {
        Some("more follows its JSON")
    } else if str::from_utf8(document).is_err() {
        Some("its JSON is not UTF-8")
    } else {
        has_unknown_escape(document).then_some("its JSON has an unknown escape")
    }
}

/// The whole of `document`, with its escapes decoded as JSON5 decodes them.
pub(in crate::plugins) fn loosely_unescaped(mut document: &[u8]) -> String {
    let mut strict = Vec::with_capacity(document.len());
    while let Some(backslash) = memchr(b'\\', document) {
        strict.extend(&document[..backslash]);
        let (escape, rest): (&[u8], _) = match &document[backslash + 1..] {
            [b'x', rest @ ..] => (br"\u00", rest),
            [b'\r', b'\n', rest @ ..] | [b'\r' | b'\n', rest @ ..] => (b"", rest),
            [b'\\' | b'b' | b'f' | b'n' | b'r' | b't' | b'u', rest @ ..] => {
                (&document[backslash..][..2], rest)
            }
            rest => (b"", rest),
        };
        strict.extend(escape);
        document = rest;
    }
    strict.extend(document);
    unescape(&strict, strict.len() * 3).into_owned()
}

struct Walk<'a> {
    cursor: Cursor<'a>,
    known: &'a [&'a str],
    reach: Reach,
    hasher: RandomState,
    /// The hash of each key of the open objects, with its case folded and as it is.
    keys: Vec<[u64; 2]>,
}

struct Doubt(&'static str);

impl From<Malformed> for Doubt {
    fn from(Malformed: Malformed) -> Self {
        Self("its JSON is malformed")
    }
}

impl Walk<'_> {
    fn value(&mut self, depth: usize, is_envelope: bool) -> Result<(), Doubt> {
        if !is_envelope && self.reach == Reach::Envelope {
            Ok(self.cursor.skip()?)
        } else if depth > DEEPEST {
            Err(Doubt("its JSON is nested too deeply"))
        } else if self.cursor.eat(b'{') {
            self.members(depth + 1, is_envelope)
        } else if self.cursor.eat(b'[') {
            // The outermost is a batch.
            self.elements(depth + 1, depth == 0)
        } else {
            Ok(self.cursor.skip()?)
        }
    }

    fn elements(&mut self, depth: usize, is_envelope: bool) -> Result<(), Doubt> {
        let mut has_more = self.cursor.peek() != Some(b']');
        while has_more {
            self.value(depth, is_envelope)?;
            has_more = self.cursor.eat(b',');
        }
        Ok(self.cursor.expect(b']')?)
    }

    fn members(&mut self, depth: usize, is_envelope: bool) -> Result<(), Doubt> {
        let first = self.keys.len();
        let mut has_more = self.cursor.peek() != Some(b'}');
        while has_more {
            let mut key = Json::default();
            key.read(&mut self.cursor)?;
            let key = key.whole_text().ok_or(Malformed)?;
            let folded: String = key.chars().map(fold).collect();
            let known = (self.known.iter().filter(|_| is_envelope))
                .find(|known| known.eq_ignore_ascii_case(&folded));
            if known.is_some_and(|known| *known != key) {
                return Err(Doubt("a key differs only in case from one of its protocol"));
            }
            (self.keys).push([&*folded, &*key].map(|key| self.hasher.hash_one(key)));
            self.cursor.expect(b':')?;
            self.value(depth, known.is_some_and(|key| CARRIERS.contains(key)))?;
            has_more = self.cursor.eat(b',');
        }
        self.cursor.expect(b'}')?;
        let keys = &mut self.keys[first..];
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0][0] == pair[1][0]) {
            Some(pair) if pair[0] == pair[1] => return Err(Doubt("a key is repeated")),
            Some(_) => return Err(Doubt("two keys differ only in case")),
            None => self.keys.truncate(first),
        }
        Ok(())
    }
}

/// Go's JSON matches keys so, which makes the Kelvin sign a `k` and the long s an `s`.
fn fold(letter: char) -> char {
    let mut upper = letter.to_uppercase();
    let upper = upper.next().filter(|_| upper.len() == 0).unwrap_or(letter);
    upper.to_lowercase().next().unwrap_or(upper)
}

/// Lenient servers read `\x64` or `\d` as `d`.
fn has_unknown_escape(mut rest: &[u8]) -> bool {
    while let Some(backslash) = memchr(b'\\', rest) {
        rest = match &rest[backslash + 1..] {
            [
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                rest @ ..,
            ] => rest,
            [b'u', a, b, c, d, rest @ ..]
                if [a, b, c, d].map(u8::is_ascii_hexdigit) == [true; 4] =>
            {
                rest
            }
            _ => return true,
        };
    }
    false
}

/// The keys whose objects are part of the envelope, and not the caller's own data.
const CARRIERS: [&str; 2] = ["params", "message"];

/// As deep as serde_json reads, and shallow enough to recurse.
const DEEPEST: usize = 128;
