//! Finds the messages in a streamed body: bytes in, frames out, no I/O.
//!
//! A splitter never looks at a byte twice, and gives the same frames however its input is cut.

mod array;
mod events;
#[cfg(test)]
mod tests;

use self::array::Elements;
use self::events::Events;
use crate::budget::Share;
use crate::session::Uninspected;

/// Splits one body into frames.
pub(crate) enum Splitter {
    Events(Events),
    Elements(Elements),
}

impl Splitter {
    /// For `text/event-stream`. A frame whose fields pass `limit` bytes is skipped.
    pub(crate) fn events(limit: usize, memory: &Share) -> Self {
        Self::Events(Events::new(limit, memory))
    }

    /// For a JSON array of objects. An object that passes `limit` bytes is skipped.
    pub(crate) fn elements(limit: usize, memory: &Share) -> Self {
        Self::Elements(Elements::new(limit, memory))
    }

    /// Consumes `input` up to the end of the next frame, or all of it if no frame ends there.
    ///
    /// An error is given once for a frame that is being skipped, as soon as that is known.
    pub(crate) fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Option<Found<'a>> {
        match self {
            Self::Events(events) => events.next(input),
            Self::Elements(elements) => elements.next(input),
        }
    }

    /// The frame that a clean end of the body cut short.
    pub(crate) fn finish(&mut self) -> Option<Found<'_>> {
        match self {
            Self::Events(events) => events.finish(),
            Self::Elements(elements) => elements.finish(),
        }
    }

    /// Whether any line has had a byte order mark, or has been neither a field nor a comment. Clients
    /// differ on those: some skip the line, and some read a frame in it.
    pub(crate) fn has_stray_line(&self) -> bool {
        matches!(self, Self::Events(events) if events.has_stray_line)
    }

    /// Whether bytes already consumed may belong to a frame that is still to be given.
    pub(crate) fn is_mid_frame(&self) -> bool {
        match self {
            Self::Events(events) => events.is_mid_frame(),
            Self::Elements(elements) => elements.is_mid_frame(),
        }
    }
}

/// A frame, or why one is skipped.
pub(crate) type Found<'a> = Result<Frame<'a>, Uninspected>;

/// An SSE event, or an element of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub(crate) data: &'a [u8],
    pub(crate) event: Option<&'a [u8]>,
    pub(crate) id: Option<&'a [u8]>,
    pub(crate) terminated: bool,
}
