//! The objects of a JSON array that arrives over time, as Gemini streams without `alt=sse`.

use memchr::{memchr, memchr2};

use super::{Found, Frame};
use crate::budget::{Buffer, Share};
use crate::session::Uninspected;

/// Finds outermost objects by their braces. Whether each is valid JSON is for its reader to say.
pub(crate) struct Elements {
    object: Buffer,
    depth: usize,
    in_string: bool,
    escaped: bool,
    skipped: bool,
    limit: usize,
}

impl Elements {
    pub(super) fn new(limit: usize, memory: &Share) -> Self {
        Self {
            object: Buffer::new(memory),
            depth: 0,
            in_string: false,
            escaped: false,
            skipped: false,
            limit,
        }
    }

    pub(super) fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Option<Found<'a>> {
        loop {
            if self.depth == 0 {
                self.object.clear();
                self.skipped = false;
                *input = &input[memchr(b'{', input).unwrap_or(input.len())..];
            }
            if input.is_empty() {
                return None;
            }
            let (piece, rest) = input.split_at(self.scan(input));
            *input = rest;
            if self.skipped {
                continue;
            }
            if let Err(reason) = self.store(piece) {
                self.object.clear();
                self.skipped = true;
                return Some(Err(reason));
            }
            if self.depth == 0 {
                return Some(Ok(self.view()));
            }
        }
    }

    pub(super) fn finish(&mut self) -> Option<Found<'_>> {
        self.is_mid_frame().then(|| Ok(self.view()))
    }

    pub(super) fn is_mid_frame(&self) -> bool {
        self.depth > 0 && !self.skipped
    }

    /// How much of `input` belongs to the current object.
    fn scan(&mut self, input: &[u8]) -> usize {
        let mut at = 0;
        while let Some(&byte) = input.get(at) {
            at += 1;
            match (self.in_string, byte) {
                _ if self.escaped => self.escaped = false,
                (_, b'"') => self.in_string = !self.in_string,
                (true, b'\\') => self.escaped = true,
                (true, _) => at += memchr2(b'"', b'\\', &input[at..]).unwrap_or(input.len() - at),
                (false, b'{') => self.depth += 1,
                (false, b'}') if self.depth == 1 => {
                    self.depth = 0;
                    break;
                }
                (false, b'}') => self.depth -= 1,
                (false, _) => {}
            }
        }
        at
    }

    fn store(&mut self, piece: &[u8]) -> Result<(), Uninspected> {
        if self.object.len() + piece.len() > self.limit {
            return Err(Uninspected::TooLarge);
        }
        Ok(self.object.extend(piece)?)
    }

    fn view(&self) -> Frame<'_> {
        Frame {
            data: &self.object,
            event: None,
            id: None,
            terminated: self.depth == 0,
        }
    }
}
