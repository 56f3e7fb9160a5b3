//! Server-sent events, by the parsing rules of the WHATWG HTML standard.

use memchr::memchr2;

use super::{Found, Frame};
use crate::budget::{Buffer, Share};
use crate::session::Uninspected;

pub(crate) struct Events {
    line: Line,
    frame: Fields,
    /// A CR may be half of a CRLF, but waiting for the next byte would delay the frame.
    /// End the line now, and skip an LF if it comes next.
    skip_line_feed: bool,
    /// The stream's first line, the only one that may begin with a byte order mark, has not ended.
    first_line: bool,
    /// `frame` holds what was last given out, and is cleared on the next call.
    given: bool,
    /// See [`Splitter::has_stray_line`](super::Splitter::has_stray_line).
    pub(super) has_stray_line: bool,
}

impl Events {
    pub(super) fn new(limit: usize, memory: &Share) -> Self {
        Self {
            line: Line::START,
            frame: Fields {
                data: Buffer::new(memory),
                event: Buffer::new(memory),
                id: Buffer::new(memory),
                has_data: false,
                size: 0,
                skipped: false,
                limit,
            },
            skip_line_feed: false,
            first_line: true,
            given: false,
            has_stray_line: false,
        }
    }

    pub(super) fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Option<Found<'a>> {
        self.forget_given();
        // Nearly every frame has one `data` line and arrives whole: its data is never copied.
        let mut borrowed: Option<&'i [u8]> = None;
        while !input.is_empty() {
            let (piece, ended) = self.take_line(input);
            let stored = match self.read_line(piece, ended) {
                Read::Nothing => Ok(()),
                Read::Blank if self.frame.has_data && !self.frame.skipped => {
                    self.given = true;
                    return Some(Ok(self.frame.view(borrowed, true)));
                }
                Read::Blank => {
                    self.frame.clear();
                    Ok(())
                }
                Read::Value(Field::Data, value, true) if ended && !self.frame.has_data => {
                    self.frame.has_data = true;
                    let admitted = self.frame.admit(value.len());
                    borrowed = Some(value).filter(|_| !self.frame.skipped);
                    admitted
                }
                Read::Value(field, value, begins) => (self.frame.keep(borrowed.take()))
                    .and_then(|()| self.frame.push(field, value, begins)),
            };
            if let Err(reason) = stored {
                return Some(Err(self.frame.skip(reason)));
            }
        }
        let kept = self.frame.keep(borrowed);
        kept.err().map(|reason| Err(self.frame.skip(reason)))
    }

    pub(super) fn finish(&mut self) -> Option<Found<'_>> {
        self.forget_given();
        if let Read::Value(field, value, begins) = self.read_line(b"", true)
            && let Err(reason) = self.frame.push(field, value, begins)
        {
            return Some(Err(self.frame.skip(reason)));
        }
        self.given = true;
        (self.frame.has_data && !self.frame.skipped).then(|| Ok(self.frame.view(None, false)))
    }

    pub(super) fn is_mid_frame(&self) -> bool {
        let in_field = !matches!(self.line, Line::Name { length: 0, .. } | Line::Ignored);
        !self.given
            && !self.frame.skipped
            && (in_field || self.frame.has_data || self.frame.size > 0)
    }

    fn forget_given(&mut self) {
        if std::mem::take(&mut self.given) {
            self.frame.clear();
        }
    }

    /// Takes what `input` has of the current line, and says whether the line ends there.
    fn take_line<'i>(&mut self, input: &mut &'i [u8]) -> (&'i [u8], bool) {
        if std::mem::take(&mut self.skip_line_feed) {
            *input = input.strip_prefix(b"\n").unwrap_or(input);
        }
        let end = match input {
            [b'\n', ..] => Some(0),
            _ => memchr2(b'\n', b'\r', input),
        };
        let Some(end) = end else {
            return (std::mem::take(input), false);
        };
        let (piece, rest) = input.split_at(end);
        self.skip_line_feed = rest == b"\r";
        *input = rest.strip_prefix(b"\r\n").unwrap_or(&rest[1..]);
        (piece, true)
    }

    fn read_line<'i>(&mut self, piece: &'i [u8], ended: bool) -> Read<'i> {
        let read = match self.line {
            Line::Name { length: 0, .. } if piece.is_empty() && ended => Read::Blank,
            Line::Name { length: 0, .. } if piece.starts_with(b"data:") => {
                self.read_value(Field::Data, &piece[5..], true, true)
            }
            Line::Name { bytes, length } => self.read_name(bytes, length, piece, ended),
            Line::Value { field, at_start } => self.read_value(field, piece, at_start, false),
            Line::Ignored => Read::Nothing,
        };
        if ended {
            self.line = Line::START;
            self.first_line = false;
        }
        read
    }

    fn read_name<'i>(
        &mut self,
        mut bytes: [u8; LONGEST_NAME],
        known: u8,
        piece: &'i [u8],
        ended: bool,
    ) -> Read<'i> {
        let colon = piece.iter().take(LONGEST_NAME + 1).position(|&b| b == b':');
        let (more, rest) = piece.split_at(colon.unwrap_or(piece.len()));
        let length = usize::from(known) + more.len();
        self.line = Line::Ignored;
        let Some(room) = bytes.get_mut(usize::from(known)..length) else {
            self.has_stray_line = true;
            return Read::Nothing;
        };
        room.copy_from_slice(more);
        if colon.is_none() && !ended {
            let length = length as u8;
            self.line = Line::Name { bytes, length };
            return Read::Nothing;
        }
        let name = match bytes[..length].strip_prefix(BYTE_ORDER_MARK) {
            Some(name) if self.first_line => {
                self.has_stray_line = true;
                name
            }
            _ => &bytes[..length],
        };
        let field = match name {
            b"data" => Field::Data,
            b"event" => Field::Event,
            b"id" => Field::Id,
            _ => {
                self.has_stray_line |= !matches!(name.trim_ascii(), b"" | b"retry");
                return Read::Nothing;
            }
        };
        self.read_value(field, rest.get(1..).unwrap_or_default(), true, true)
    }

    fn read_value<'i>(
        &mut self,
        field: Field,
        piece: &'i [u8],
        at_start: bool,
        begins: bool,
    ) -> Read<'i> {
        self.line = Line::Value {
            field,
            at_start: at_start && piece.is_empty(),
        };
        match piece {
            [b' ', value @ ..] if at_start => Read::Value(field, value, begins),
            value => Read::Value(field, value, begins),
        }
    }
}

/// Where in a line the input stopped.
#[derive(Clone, Copy)]
enum Line {
    Name {
        bytes: [u8; LONGEST_NAME],
        length: u8,
    },
    /// `at_start` is true while the one space that may follow the colon can still come.
    Value { field: Field, at_start: bool },
    /// A comment, or a field that plugins are not given. It costs no memory, however long.
    Ignored,
}

impl Line {
    const START: Self = Self::Name {
        bytes: [0; LONGEST_NAME],
        length: 0,
    };
}

/// What a piece of a line adds to the frame.
enum Read<'i> {
    Nothing,
    Blank,
    /// Part of a value, and whether it is the first part.
    Value(Field, &'i [u8], bool),
}

#[derive(Clone, Copy)]
enum Field {
    Data,
    Event,
    Id,
}

/// The frame being read.
struct Fields {
    data: Buffer,
    event: Buffer,
    id: Buffer,
    /// Empty data makes an event too; no `data` line makes none.
    has_data: bool,
    size: usize,
    skipped: bool,
    limit: usize,
}

impl Fields {
    fn push(&mut self, field: Field, value: &[u8], begins: bool) -> Result<(), Uninspected> {
        let joins = matches!(field, Field::Data) && begins && self.has_data;
        self.admit(value.len() + usize::from(joins))?;
        if self.skipped {
            return Ok(());
        }
        let buffer = match field {
            Field::Data => {
                self.has_data = true;
                &mut self.data
            }
            Field::Event => &mut self.event,
            Field::Id => &mut self.id,
        };
        if joins {
            buffer.extend(b"\n")?;
        } else if begins {
            buffer.clear();
        }
        Ok(buffer.extend(value)?)
    }

    /// Copies data that was admitted while it was only borrowed.
    fn keep(&mut self, borrowed: Option<&[u8]>) -> Result<(), Uninspected> {
        Ok(borrowed.map_or(Ok(()), |data| self.data.extend(data))?)
    }

    fn admit(&mut self, bytes: usize) -> Result<(), Uninspected> {
        self.size = self.size.saturating_add(bytes);
        if self.size > self.limit && !self.skipped {
            return Err(Uninspected::TooLarge);
        }
        Ok(())
    }

    fn skip(&mut self, reason: Uninspected) -> Uninspected {
        self.clear();
        self.skipped = true;
        reason
    }

    fn clear(&mut self) {
        self.data.clear();
        self.event.clear();
        self.id.clear();
        (self.has_data, self.size, self.skipped) = (false, 0, false);
    }

    fn view<'a>(&'a self, borrowed: Option<&'a [u8]>, terminated: bool) -> Frame<'a> {
        Frame {
            data: borrowed.unwrap_or(&self.data),
            event: Some(&*self.event).filter(|event| !event.is_empty()),
            id: Some(&*self.id).filter(|id| !id.is_empty()),
            terminated,
        }
    }
}

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// `event`, after a byte order mark.
const LONGEST_NAME: usize = 8;
