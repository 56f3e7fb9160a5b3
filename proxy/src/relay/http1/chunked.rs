//! Finds the data in a chunked body, and where the body ends (RFC 9112, 7.1). No I/O.
//!
//! hyper's decoder cannot be had without a connection's two 8 KiB buffers, which a stream would
//! hold for its whole life. Sizes and trailers are parsed by `httparse`, as hyper's heads are.

use httparse::Status;
use memchr::memchr;

#[derive(Default)]
pub(crate) struct Chunked {
    state: State,
    /// What there is of a line that is cut, or of the trailers.
    text: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Size,
    Data(u64),
    DataEnd,
    Trailers,
    Ended,
    Malformed,
}

impl Chunked {
    /// Appends the data in `input` to `data`, and says how much of `input` is the body's. That is
    /// all of it, unless the body ends or proves malformed.
    pub(crate) fn decode(&mut self, input: &[u8], data: &mut Vec<u8>) -> usize {
        let mut rest = input;
        while !rest.is_empty() && !matches!(self.state, State::Ended | State::Malformed) {
            if let State::Data(left) = self.state {
                let count = rest.len().min(usize::try_from(left).unwrap_or(usize::MAX));
                data.extend_from_slice(&rest[..count]);
                rest = &rest[count..];
                self.state = match left - count as u64 {
                    0 => State::DataEnd,
                    left => State::Data(left),
                };
                continue;
            }
            let end = memchr(b'\n', rest);
            let (piece, after) = rest.split_at(end.map_or(rest.len(), |end| end + 1));
            rest = after;
            self.state = self.read(piece, end.is_some()).unwrap_or(State::Malformed);
        }
        input.len() - rest.len()
    }

    pub(crate) fn is_malformed(&self) -> bool {
        self.state == State::Malformed
    }

    /// Once the body has ended: its trailers as they were written, with the empty line after them.
    pub(crate) fn trailers(&self) -> Option<&[u8]> {
        (self.state == State::Ended).then_some(&self.text)
    }

    /// The state after a piece of a line.
    fn read(&mut self, piece: &[u8], ends_line: bool) -> Option<State> {
        if self.text.len() + piece.len() > LONGEST_TEXT {
            return None;
        }
        if !ends_line || !self.text.is_empty() || self.state == State::Trailers {
            self.text.extend_from_slice(piece);
        }
        if !ends_line {
            return Some(self.state);
        }
        let text = if self.text.is_empty() {
            piece
        } else {
            &self.text
        };
        // Servers disagree about a bare LF, which is how requests are smuggled.
        let line = text.strip_suffix(b"\r\n")?;
        let next = match self.state {
            State::Trailers if line.is_empty() || line.ends_with(b"\n") => {
                let mut fields = [httparse::EMPTY_HEADER; 100];
                let parsed = httparse::parse_headers(text, &mut fields).ok()?;
                return parsed.is_complete().then_some(State::Ended);
            }
            State::Trailers => return Some(State::Trailers),
            State::DataEnd => line.is_empty().then_some(State::Size)?,
            _ => match httparse::parse_chunk_size(text) {
                _ if !line.first()?.is_ascii_hexdigit() => return None,
                Ok(Status::Complete((_, 0))) => State::Trailers,
                Ok(Status::Complete((_, size))) => State::Data(size),
                _ => return None,
            },
        };
        self.text = Vec::new();
        Some(next)
    }
}

/// A size with its extensions, or all the trailers. It is hyper's limit on each.
const LONGEST_TEXT: usize = 16 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    /// The data, and then the trailers and what follows the body, or `malformed`.
    fn decode<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> String {
        let (mut chunked, mut data, mut rest) = (Chunked::default(), Vec::new(), Vec::new());
        for piece in pieces {
            rest.extend(&piece[chunked.decode(piece, &mut data)..]);
        }
        match chunked.trailers() {
            Some(trailers) => data.extend([b"|", trailers, b"|", &rest].concat()),
            None if chunked.is_malformed() => data.extend(b"|malformed"),
            None => {}
        }
        String::from_utf8(data).unwrap()
    }

    #[test]
    fn bodies_are_decoded_however_they_are_cut() {
        let long = format!("1;{}\r\nx\r\n", "e".repeat(LONGEST_TEXT));
        let cases = [
            (
                "2\r\nab\r\n00A;x=\"y\"\r\n01234\n\r\n89\r\n0\r\n\r\nGET",
                "ab01234\n\r\n89|\r\n|GET",
            ),
            (
                "1 \r\na\r\n0\r\nX-Sum: 1\r\nb:2\r\n\r\n\r\n",
                "a|X-Sum: 1\r\nb:2\r\n\r\n|\r\n",
            ),
            ("ffffffffffffffff\r\nabc", "abc"),
            ("10000000000000000\r\n", "|malformed"),
            ("1\r\nab\r\n", "a|malformed"),
            ("1\na\r\n", "|malformed"),
            ("1;a\nb\r\n", "|malformed"),
            ("1;a\rb\r\n", "|malformed"),
            ("\r\n\r\n", "|malformed"),
            ("+1\r\n", "|malformed"),
            ("0x1\r\n", "|malformed"),
            ("0\r\n\n", "|malformed"),
            ("0\r\na: 1\n\r\n", "|malformed"),
            ("0\r\nGET / HTTP/1.1\r\n\r\n", "|malformed"),
            (&long, "|malformed"),
        ];
        for (body, expected) in cases {
            for size in [1, 2, 3, 7, usize::MAX] {
                assert_eq!(
                    decode(body.as_bytes().chunks(size)),
                    expected,
                    "{body:?} in pieces of {size}"
                );
            }
        }
    }
}
