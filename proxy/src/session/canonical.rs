//! Digests JSON by its value, as its fragments arrive, and keeps none of it.

use std::hash::{DefaultHasher, Hasher};

use memchr::memchr2;

use super::{Digest, escape};

/// Reads one object or array. Key order, spacing, escapes and a number's spelling do not count.
#[derive(Default)]
pub(crate) struct Canonical {
    open: Vec<Container>,
    state: State,
    /// Of the string that is being read.
    string: DefaultHasher,
    /// A word, a number or an escape, as far as it has come.
    partial: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Between,
    String,
    Escape,
    Done(Digest),
    Broken,
}

struct Container {
    is_object: bool,
    members: u64,
    key: Option<Digest>,
}

impl Canonical {
    /// The digest of a call's arguments. To have none is to have `{}`.
    pub(crate) fn arguments(json: &[u8]) -> Option<Digest> {
        let mut canonical = Self::default();
        canonical.push(if matches!(json, b"" | b"null") {
            b"{}"
        } else {
            json
        });
        canonical.digest()
    }

    /// `None` until the value has ended.
    pub(crate) fn digest(&self) -> Option<Digest> {
        match self.state {
            State::Done(digest) => Some(digest),
            _ => None,
        }
    }

    pub(crate) fn push(&mut self, mut json: &[u8]) {
        while let Some((&byte, rest)) = json.split_first() {
            match self.state {
                State::Done(_) | State::Broken => return,
                State::String => {
                    json = self.read_string(json);
                    continue;
                }
                State::Escape => self.read_escape(byte),
                State::Between => self.read_structure(byte),
            }
            json = rest;
        }
    }

    fn read_string<'a>(&mut self, json: &'a [u8]) -> &'a [u8] {
        let Some(stop) = memchr2(b'"', b'\\', json) else {
            self.string.write(json);
            return &[];
        };
        self.string.write(&json[..stop]);
        if json[stop] == b'"' {
            self.state = State::Between;
            self.add(Digest(self.string.finish()));
        } else {
            self.state = State::Escape;
        }
        &json[stop + 1..]
    }

    fn read_escape(&mut self, byte: u8) {
        self.partial.push(byte);
        let length = match self.partial[..] {
            // The first half of a surrogate pair.
            [
                b'u',
                b'd' | b'D',
                b'8' | b'9' | b'a' | b'b' | b'A' | b'B',
                ..,
            ] => 11,
            [b'u', ..] => 5,
            _ => 1,
        };
        if self.partial.len() == length {
            self.state = escape(&mut &self.partial[..]).map_or(State::Broken, |character| {
                (self.string).write(character.encode_utf8(&mut [0; 4]).as_bytes());
                State::String
            });
            self.partial.clear();
        }
    }

    fn read_structure(&mut self, byte: u8) {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.') {
            self.partial.push(byte);
            if self.partial.len() > LONGEST_NUMBER {
                self.state = State::Broken;
            }
            return;
        }
        if !self.partial.is_empty() {
            self.add(literal(&self.partial));
            self.partial.clear();
        }
        match byte {
            _ if self.state == State::Broken || byte.is_ascii_whitespace() => {}
            b',' | b':' => {}
            b'"' => (self.state, self.string) = (State::String, Digest::hasher()),
            b'{' | b'[' if self.open.len() < MAX_DEPTH => self.open.push(Container {
                is_object: byte == b'{',
                members: 0,
                key: None,
            }),
            b'}' | b']' => {
                let closed = self.open.pop();
                match closed.map(|it| Digest::of((it.is_object, it.members))) {
                    Some(digest) if self.open.is_empty() => self.state = State::Done(digest),
                    Some(digest) => self.add(digest),
                    None => self.state = State::Broken,
                }
            }
            _ => self.state = State::Broken,
        }
    }

    fn add(&mut self, value: Digest) {
        match self.open.last_mut() {
            None => self.state = State::Broken,
            Some(array) if !array.is_object => array.members = Digest::of((array.members, value)).0,
            Some(object) => match object.key.take() {
                None => object.key = Some(value),
                // A sum is the same in any order.
                Some(key) => {
                    object.members = object.members.wrapping_add(Digest::of((key, value)).0);
                }
            },
        }
    }
}

fn literal(word: &[u8]) -> Digest {
    let word = String::from_utf8_lossy(word);
    match (word.parse::<i128>(), word.parse::<f64>()) {
        (Ok(whole), _) => Digest::of(("whole", whole)),
        (_, Ok(number)) if number as i128 as f64 == number => Digest::of(("whole", number as i128)),
        (_, Ok(number)) => Digest::of(("number", number.to_bits())),
        _ => Digest::of(("word", word)),
    }
}

const MAX_DEPTH: usize = 32;
const LONGEST_NUMBER: usize = 64;
