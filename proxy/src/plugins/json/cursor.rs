//! The grammar of JSON. It checks structure, and leaves the insides of strings to their readers.

use memchr::memchr;

use super::value::unescape;

/// The input is not JSON, even to a lenient server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::plugins) struct Malformed;

/// A position in a document.
pub(in crate::plugins) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// Consumes a value. If it is an object, `member` gets each key and consumes that key's value.
    #[inline]
    pub(in crate::plugins) fn object(
        &mut self,
        mut member: impl FnMut(&[u8], &mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if !self.eat(b'{') {
            return self.skip();
        }
        if self.eat(b'}') {
            return Ok(());
        }
        let mut unescaped;
        loop {
            self.expect(b'"')?;
            let start = self.at;
            let is_plain = self.string()?;
            let mut key = &self.bytes[start..self.at - 1];
            if !is_plain {
                unescaped = unescape(key, LONGEST_KEY);
                key = unescaped.as_bytes();
            }
            self.expect(b':')?;
            member(key, self)?;
            if !self.eat(b',') {
                return self.expect(b'}');
            }
        }
    }

    /// Consumes a value.
    #[inline]
    pub(in crate::plugins) fn skip(&mut self) -> Result<(), Malformed> {
        match self.peek() {
            Some(b'"') => {
                self.at += 1;
                self.string().map(drop)
            }
            Some(b'{' | b'[') => self.skip_nested(),
            _ => self.literal(),
        }
    }

    pub(in crate::plugins) fn is_at_null(&mut self) -> bool {
        self.peek() == Some(b'n')
    }

    /// The value that `read` consumes.
    #[inline]
    pub(super) fn span(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<(), Malformed>,
    ) -> Result<&'a [u8], Malformed> {
        self.peek();
        let start = self.at;
        read(self)?;
        Ok(&self.bytes[start..self.at])
    }

    /// Consumes white space, and gives the byte after it.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.bytes.get(self.at)?;
            if byte > b' ' || !byte.is_ascii_whitespace() {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    /// Consumes `token` if it is next.
    #[inline(always)]
    pub(super) fn eat(&mut self, token: u8) -> bool {
        if self.bytes.get(self.at) == Some(&token) || self.peek() == Some(token) {
            self.at += 1;
            return true;
        }
        false
    }

    #[inline(always)]
    pub(super) fn expect(&mut self, token: u8) -> Result<(), Malformed> {
        self.eat(token).then_some(()).ok_or(Malformed)
    }

    pub(super) fn end(&mut self) -> Result<(), Malformed> {
        self.peek().map_or(Ok(()), |_| Err(Malformed))
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// A loop with a stack of its own, so that no depth can overflow the thread's.
    fn skip_nested(&mut self) -> Result<(), Malformed> {
        let mut open = Brackets::default();
        loop {
            match self.peek() {
                Some(bracket @ (b'{' | b'[')) => {
                    self.at += 1;
                    let is_object = bracket == b'{';
                    if !self.eat(if is_object { b'}' } else { b']' }) {
                        open.push(is_object);
                        if is_object {
                            self.skip_key()?;
                        }
                        continue;
                    }
                }
                Some(b'"') => {
                    self.at += 1;
                    self.string()?;
                }
                _ => self.literal()?,
            }
            loop {
                let Some(is_object) = open.last() else {
                    return Ok(());
                };
                if self.eat(b',') {
                    if is_object {
                        self.skip_key()?;
                    }
                    break;
                }
                self.expect(if is_object { b'}' } else { b']' })?;
                open.pop();
            }
        }
    }

    #[inline(always)]
    fn skip_key(&mut self) -> Result<(), Malformed> {
        self.expect(b'"')?;
        self.string()?;
        self.expect(b':')
    }

    /// Consumes the rest of a string, and says whether it is known to have no escape.
    ///
    /// Most strings end within a few words, sooner than a call to `memchr` would begin.
    #[inline(always)]
    fn string(&mut self) -> Result<bool, Malformed> {
        let mut at = self.at;
        for _ in 0..SHORT_WORDS {
            let Some(word) = self.bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) else {
                break;
            };
            let word = u64::from_le_bytes(*word);
            let found = first_of(word, b'"') | first_of(word, b'\\');
            if found != 0 {
                at += found.trailing_zeros() as usize / 8;
                if self.bytes[at] == b'\\' {
                    break;
                }
                self.at = at + 1;
                return Ok(true);
            }
            at += 8;
        }
        self.long_string(at)
    }

    /// A quote ends a string unless an odd number of backslashes is before it, so other escapes
    /// cost nothing. The string has no backslash before `from`.
    #[inline(never)]
    fn long_string(&mut self, from: usize) -> Result<bool, Malformed> {
        let mut at = from;
        loop {
            let quote = at + memchr(b'"', &self.bytes[at..]).ok_or(Malformed)?;
            let before = self.bytes[from..quote].iter().rev();
            if before.take_while(|&&byte| byte == b'\\').count() % 2 == 0 {
                self.at = quote + 1;
                let tail = &self.bytes[from..quote];
                return Ok(tail.len() < 8 && tail.iter().all(|&byte| byte != b'\\'));
            }
            at = quote + 1;
            // JSON inside a string has a quote every few bytes, too many to stop at each.
            while (self.bytes[at - 2..].first_chunk()).is_some_and(|block| !may_end_string(block)) {
                at += BLOCK;
            }
        }
    }

    /// Consumes a word or a number. Python writes `NaN` and `Infinity`, and reads them back.
    #[inline]
    fn literal(&mut self) -> Result<(), Malformed> {
        self.at += match self.rest() {
            [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => {
                let is_numeric =
                    |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                self.rest().iter().take_while(is_numeric).count()
            }
            rest => {
                let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
                let word = words.find(|word| rest.starts_with(word.as_bytes()));
                word.ok_or(Malformed)?.len()
            }
        };
        Ok(())
    }
}

/// Whether a quote after the first two bytes lacks exactly one backslash before it. It has no
/// branch, so that it compiles to vector instructions.
#[inline(always)]
fn may_end_string(block: &[u8; BLOCK + 2]) -> bool {
    (0..BLOCK).fold(false, |found, at| {
        found | ((block[at + 2] == b'"') & ((block[at + 1] != b'\\') | (block[at] == b'\\')))
    })
}

/// A mask whose lowest set bit is in the first byte of `word` that equals `byte`.
#[inline(always)]
fn first_of(word: u64, byte: u8) -> u64 {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let zeroed = word ^ (ONES * u64::from(byte));
    zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
}

/// A bit for each open bracket, set for an object. It allocates only past 64 levels.
#[derive(Default)]
struct Brackets {
    depth: usize,
    inner: u64,
    outer: Vec<u64>,
}

impl Brackets {
    fn push(&mut self, is_object: bool) {
        if self.is_at_boundary() {
            self.outer.push(self.inner);
        }
        self.inner = self.inner << 1 | u64::from(is_object);
        self.depth += 1;
    }

    fn pop(&mut self) {
        self.inner >>= 1;
        self.depth -= 1;
        if self.is_at_boundary() {
            self.inner = self.outer.pop().unwrap_or_default();
        }
    }

    fn last(&self) -> Option<bool> {
        (self.depth > 0).then_some(self.inner & 1 == 1)
    }

    fn is_at_boundary(&self) -> bool {
        self.depth > 0 && self.depth.is_multiple_of(64)
    }
}

const BLOCK: usize = 32;

/// Enough for a UUID, and for any key that a parser knows.
const SHORT_WORDS: usize = LONGEST_KEY / 8;
const LONGEST_KEY: usize = 64;
