//! One direction of an HTTP/1 exchange.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use memchr::memmem;
use tokio::task::coop;

use super::head;
use super::parse::Framing;
use crate::relay::exchange::{Following, Pipe, Stop};
use crate::relay::link::Legs;
use crate::relay::wire::{Ending, Wire};

/// Moves a message from one wire to the other. Its owner flushes them.
pub(super) struct Message<'a> {
    from: &'a Wire,
    to: &'a Wire,
    progress: &'a Progress,
    /// What `to` has not been sent of the head.
    head: Bytes,
    framing: Framing,
    is_chunked: bool,
    /// Plugins must have their say first.
    is_guarded: bool,
    /// The last two bytes taken of a chunked request.
    tail: [u8; 2],
    trailers: Option<Box<HeaderMap>>,
    role: Role,
}

/// What is particular to a direction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Request,
    /// The client sends the body only when it is told to continue.
    ExpectantRequest,
    Response,
}

/// How far a message has got.
#[derive(Default)]
pub(super) struct Progress {
    /// Set when the head has been sent.
    pub(super) following: Cell<Option<Following>>,
    pub(super) is_read: Cell<bool>,
    /// Weir has told the client to continue, because it must see the body before upstream is asked.
    pub(super) is_continued: Cell<bool>,
}

impl Progress {
    /// Whether the receiver has the very bytes that have been read, so that a tunnel could go on.
    pub(super) fn is_verbatim(&self) -> bool {
        self.following.get() == Some(Following::Original)
    }
}

impl<'a> Message<'a> {
    pub(super) fn new(
        role: Role,
        legs: &'a Legs,
        progress: &'a Progress,
        head: Bytes,
        framing: Framing,
    ) -> Self {
        let (from, to) = match role {
            Role::Response => (&legs.upstream, &legs.client),
            _ => (&legs.client, &legs.upstream),
        };
        progress.is_read.set(matches!(framing, Framing::Length(0)));
        Self {
            from,
            to,
            progress,
            head,
            is_chunked: matches!(framing, Framing::Chunked(_)),
            is_guarded: legs.link.settings().pipeline.holds(),
            tail: [0; 2],
            framing,
            trailers: None,
            role,
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Stop>> {
        loop {
            // One read can hold thousands of chunks, and other connections need their turn.
            let turn = ready!(coop::poll_proceed(cx));
            turn.made_progress();
            let most = match &mut self.framing {
                Framing::Length(0) => {
                    self.progress.is_read.set(true);
                    return Poll::Ready(Ok(None));
                }
                Framing::Length(left) => usize::try_from(*left).unwrap_or(usize::MAX),
                Framing::UntilClose => usize::MAX,
                Framing::Chunked(chunked) => match chunked.next() {
                    Poll::Pending => usize::MAX,
                    Poll::Ready(Some(Err(_))) => return Poll::Ready(Err(Stop::Broken)),
                    Poll::Ready(frame) => {
                        match frame.and_then(Result::ok).map(|frame| frame.into_data()) {
                            Some(Ok(data)) => return Poll::Ready(Ok(Some(data))),
                            Some(Err(frame)) => {
                                self.trailers = frame.into_trailers().ok().map(Box::new)
                            }
                            None => {}
                        }
                        self.framing = Framing::Length(0);
                        continue;
                    }
                },
            };
            match (ready!(self.poll_bytes(cx, most)), &mut self.framing) {
                (Ok(bytes), Framing::Chunked(chunked)) => chunked.feed(bytes),
                (Ok(bytes), framing) => {
                    if let Framing::Length(left) = framing {
                        *left -= bytes.len() as u64;
                    }
                    return Poll::Ready(Ok(Some(bytes)));
                }
                (Err(Ending::Fin), Framing::UntilClose) => self.framing = Framing::Length(0),
                (Err(_), _) => return Poll::Ready(Err(Stop::Broken)),
            }
        }
    }

    /// Takes bytes of the body off the wire, and passes them on if they are to go as they are.
    fn poll_bytes(&mut self, cx: &mut Context<'_>, mut most: usize) -> Poll<Result<Bytes, Ending>> {
        if self.role == Role::ExpectantRequest {
            self.role = Role::Request;
            if self.progress.following.get().is_none() {
                self.from.queue(b"HTTP/1.1 100 Continue\r\n\r\n");
                self.progress.is_continued.set(true);
            }
        }
        if self.from.input().is_empty() {
            let room = ready!(self.poll_room());
            ready!(self.from.poll_read(cx, room))?;
        }
        if self.is_chunked && self.role == Role::Request {
            most = up_to_possible_end(&mut self.tail, &self.from.input());
        }
        let bytes = self.from.take(most);
        if self.progress.is_verbatim() {
            self.to.queue(&bytes);
        }
        Poll::Ready(Ok(bytes))
    }

    /// No waker is needed: the owner polls again whenever a flush makes room.
    fn poll_room(&self) -> Poll<usize> {
        match self.to.backlog.room() {
            0 => Poll::Pending,
            room => Poll::Ready(room),
        }
    }

    /// Whether what is written needs chunked framing from here.
    fn frames_chunks(&self) -> bool {
        self.is_chunked && self.progress.following.get() == Some(Following::Released)
    }
}

impl Pipe for Message<'_> {
    fn read(&mut self) -> impl Future<Output = Result<Option<Bytes>, Stop>> {
        poll_fn(|cx| self.poll_read(cx))
    }

    async fn start(&mut self, mut body: Following) -> Result<(), Stop> {
        // A peer may read malformed chunks differently from hyper, and find a message that no plugin saw.
        if body == Following::Original && self.is_guarded && self.is_chunked {
            body = Following::Released;
        }
        let head = std::mem::take(&mut self.head);
        match body {
            Following::Replacement(length) => self.to.queue(&head::for_replacement(&head, length)),
            Following::Original | Following::Released => {
                self.to.reserve(head.len() + self.from.input().len());
                self.to.queue(&head);
            }
        }
        self.progress.following.set(Some(body));
        Ok(())
    }

    fn write(&mut self, data: Bytes, events: usize) {
        if self.frames_chunks() && !data.is_empty() {
            self.to.queue(format!("{:x}\r\n", data.len()).as_bytes());
            self.to.queue(&data);
            self.to.queue(b"\r\n");
        } else if !self.progress.is_verbatim() {
            self.to.queue(&data);
        }
        self.to.backlog.add_events(events);
    }

    fn room(&mut self) -> impl Future<Output = Result<usize, Stop>> {
        poll_fn(|_| self.poll_room().map(Ok))
    }

    fn finish(&mut self) {
        if self.frames_chunks() {
            self.to.queue(b"0\r\n");
            for (name, value) in self.trailers.iter().flat_map(|trailers| trailers.iter()) {
                self.to
                    .queue(&[name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
            }
            self.to.queue(b"\r\n");
        }
    }
}

/// How much of a chunked request can be taken without touching the next request.
///
/// A chunked body ends in an empty line, which may have begun in the `tail` of what came before.
fn up_to_possible_end(tail: &mut [u8; 2], input: &[u8]) -> usize {
    let count = match (*tail, input) {
        ([b'\n', b'\r'], [b'\n', ..]) => 1,
        ([_, b'\n'], [b'\r', b'\n', ..]) => 2,
        _ => memmem::find(input, b"\n\r\n").map_or(input.len(), |at| at + 3),
    };
    for &byte in &input[count.saturating_sub(2)..count] {
        *tail = [tail[1], byte];
    }
    count
}
