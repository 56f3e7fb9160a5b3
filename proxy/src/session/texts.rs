//! Finds the messages of any number of turns in a prompt, in one pass.
//!
//! Text is read as tokens: a run of ASCII letters and digits, or any other byte but white space. So
//! `order 1` is not in `order 10`, and wrapping or indenting a message does not hide it. A rolling
//! hash of the last few tokens says which lengths of message may end here, and one subtraction
//! checks each. Adding or removing a message touches two entries.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::LazyLock;

use super::{Digest, strings};

/// The messages that are looked for.
#[derive(Clone, Debug, Default)]
pub(super) struct Texts {
    /// By a message's last tokens: each length, and how many messages have it.
    endings: Table<Vec<(Span, usize)>>,
    /// By a whole message: the turns that have it.
    turns: Table<Vec<u64>>,
    /// How many messages have an ending of one token, of two, and so on.
    ending_lengths: [usize; ENDING],
}

impl Texts {
    pub(super) fn insert(&mut self, needle: Needle, turn: u64) {
        self.ending_lengths[needle.span.tokens.min(ENDING) - 1] += 1;
        self.turns.entry(needle.whole).or_default().push(turn);
        let spans = self.endings.entry(needle.ending).or_default();
        match spans.iter_mut().find(|(span, _)| *span == needle.span) {
            Some((_, count)) => *count += 1,
            None => spans.push((needle.span, 1)),
        }
    }

    pub(super) fn remove(&mut self, needle: Needle, turn: u64) {
        self.ending_lengths[needle.span.tokens.min(ENDING) - 1] -= 1;
        retain(&mut self.turns, needle.whole, |other| *other != turn);
        retain(&mut self.endings, needle.ending, |(span, count)| {
            *count -= usize::from(*span == needle.span);
            *count > 0
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// The turns whose message is in some string of `json`. `None` if the messages are so alike, and
    /// the prompt so repetitive, that the search would not be linear.
    pub(super) fn find(&self, json: &[u8]) -> Option<Vec<u64>> {
        let endings: Vec<Span> = (1..=ENDING)
            .filter(|tokens| self.ending_lengths[tokens - 1] > 0)
            .map(Span::of)
            .collect();
        let mut found = Table::<&[u64]>::default();
        let mut allowance = Some(json.len() + FREE_CHECKS);
        let mut window = Window::default();
        strings::for_each(json, |_, text| {
            window.clear();
            for token in tokens(text) {
                window.push(token);
                let hashes = endings.iter().filter_map(|&span| window.last(span));
                for spans in hashes.filter_map(|ending| self.endings.get(&ending)) {
                    allowance = allowance.and_then(|left| left.checked_sub(spans.len()));
                    if allowance.is_none() {
                        return;
                    }
                    for whole in spans.iter().filter_map(|&(span, _)| window.last(span)) {
                        if let Some(turns) = self.turns.get(&whole) {
                            found.insert(whole, turns);
                        }
                    }
                }
            }
        });
        allowance.map(|_| found.into_values().flatten().copied().collect())
    }
}

/// What a message is recognised by. It holds none of the text.
#[derive(Clone, Copy, Debug)]
pub(super) struct Needle {
    whole: u64,
    ending: u64,
    span: Span,
    /// So short that any prompt may have it by chance.
    pub(super) is_weak: bool,
}

impl Needle {
    /// `None` for a blank message.
    pub(super) fn of(text: &str) -> Option<Self> {
        let (mut window, mut bytes) = (Window::default(), 0);
        for token in tokens(text.as_bytes()) {
            window.push(token);
            bytes += token.len();
        }
        let span = Span::of(window.count.min(WINDOW - 1));
        Some(Self {
            whole: window.last(span).filter(|_| bytes > 0)?,
            ending: window.last(Span::of(span.tokens.min(ENDING)))?,
            span,
            is_weak: bytes < SHORTEST_STRONG,
        })
    }
}

/// The hashes of a text up to each of its latest tokens.
struct Window {
    prefixes: Vec<u64>,
    count: usize,
    seed: u64,
}

impl Default for Window {
    fn default() -> Self {
        static SEED: LazyLock<Digest> = LazyLock::new(|| Digest::of("tokens"));
        Self {
            prefixes: vec![0],
            count: 0,
            seed: SEED.0,
        }
    }
}

impl Window {
    fn clear(&mut self) {
        self.prefixes.truncate(1);
        self.count = 0;
    }

    fn push(&mut self, token: &[u8]) {
        let mix = |hash, &byte| fold(hash ^ u64::from(byte));
        let before = self.prefixes[self.count % WINDOW].wrapping_mul(BASE);
        let hash = before.wrapping_add(token.iter().fold(self.seed, mix));
        self.count += 1;
        match self.prefixes.get_mut(self.count % WINDOW) {
            Some(oldest) => *oldest = hash,
            None => self.prefixes.push(hash),
        }
    }

    /// The hash of the latest tokens, if there are that many.
    fn last(&self, span: Span) -> Option<u64> {
        let before = self.prefixes[self.count.checked_sub(span.tokens)? % WINDOW];
        Some(self.prefixes[self.count % WINDOW].wrapping_sub(before.wrapping_mul(span.power)))
    }
}

/// A number of tokens, and [`BASE`] to that power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Span {
    tokens: usize,
    power: u64,
}

impl Span {
    fn of(tokens: usize) -> Self {
        let power = BASE.wrapping_pow(tokens as u32);
        Self { tokens, power }
    }
}

fn tokens(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|one, next| one.is_ascii_alphanumeric() && next.is_ascii_alphanumeric())
        .filter(|token| !token[0].is_ascii_whitespace())
}

fn retain<T>(table: &mut Table<Vec<T>>, key: u64, keep: impl FnMut(&mut T) -> bool) {
    if let Some(list) = table.get_mut(&key) {
        list.retain_mut(keep);
        if list.is_empty() {
            table.remove(&key);
        }
    }
}

/// Its keys are seeded hashes already, and one is looked up for each token of a prompt.
type Table<T> = HashMap<u64, T, BuildHasherDefault<Folding>>;

#[derive(Default)]
struct Folding(u64);

impl Hasher for Folding {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, value: u64) {
        self.0 = fold(self.0 ^ value);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

fn fold(value: u64) -> u64 {
    let product = u128::from(value) * u128::from(BASE);
    (product >> 64) as u64 ^ product as u64
}

/// Odd, so that no token is ever shifted out of a hash.
const BASE: u64 = 0x9E37_79B9_7F4A_7C15;
/// A message of more tokens is known by its end.
const WINDOW: usize = 4096;
/// Enough tokens to be rare in a prompt.
const ENDING: usize = 4;
/// In bytes: more than `yes`, `go on` and `thanks!` have.
const SHORTEST_STRONG: usize = 8;
/// Lets a short prompt be checked against many messages that end alike.
const FREE_CHECKS: usize = 1 << 14;
