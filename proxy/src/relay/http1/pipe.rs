//! One direction of an HTTP/1 exchange.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::task::coop;
use tokio::time::timeout;

use super::head;
use super::parse::Framing;
use crate::pipeline::Pipeline;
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
    /// Plugins must have their say first.
    is_guarded: bool,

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
    /// The receiver speaks HTTP/1.0, which has no chunks.
    pub(super) lacks_chunks: Cell<bool>,
    /// The receiver takes a close for the end of the body.
    pub(super) is_close_delimited: Cell<bool>,
}

impl Progress {
    /// Whether the message has been passed on in a way that no other can follow.
    pub(super) fn needs_close(&self) -> bool {
        let is_reframed = self.following.get() == Some(Following::Reframed);
        !self.is_read.get() || (is_reframed && self.is_close_delimited.get())
    }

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
        pipeline: &Pipeline,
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
            is_guarded: pipeline.holds(),
            framing,
            role,
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Stop>> {
        loop {
            if matches!(&self.framing, Framing::Chunked(chunked) if chunked.is_malformed()) {
                return Poll::Ready(Err(Stop::Broken));
            } else if self.is_read() {
                self.progress.is_read.set(true);
                return Poll::Ready(Ok(None));
            }
            match (ready!(self.poll_input(cx)), &self.framing) {
                (Ok(()), _) => {}
                (Err(Ending::Fin), Framing::UntilClose) => self.framing = Framing::Length(0),
                (Err(_), _) => return Poll::Ready(Err(Stop::Broken)),
            }
            let data = self.take_data();
            // A turn is counted in reads, but parsing a large one costs as much as many small ones.
            for _ in 0..data.len() / 4096 {
                let _ = coop::poll_proceed(cx).map(|turn| turn.made_progress());
            }
            if !data.is_empty() {
                return Poll::Ready(Ok(Some(data)));
            }
        }
    }

    /// Ready when the wire has input.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Ending>> {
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
        Poll::Ready(Ok(()))
    }

    /// Takes the body's part of the input, and passes it on if it is to go as it is.
    fn take_data(&mut self) -> Bytes {
        let input = self.from.input();
        let (count, decoded) = match &mut self.framing {
            Framing::UntilClose => (input.len(), None),
            Framing::Length(left) => {
                let count = input
                    .len()
                    .min(usize::try_from(*left).unwrap_or(usize::MAX));
                *left -= count as u64;
                (count, None)
            }
            Framing::Chunked(chunked) => {
                let mut data = Vec::with_capacity(input.len());
                (chunked.decode(&input, &mut data), Some(data))
            }
        };
        let is_all = count == input.len();
        drop(input);
        match (decoded, self.progress.is_verbatim()) {
            (Some(data), true) if is_all => {
                self.from.hand_over(self.to);
                data.into()
            }
            (decoded, is_verbatim) => {
                if is_verbatim {
                    self.from.pass(self.to, count);
                }
                let bytes = self.from.take(count);
                decoded.map_or(bytes, Bytes::from)
            }
        }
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
        match self.progress.following.get() {
            Some(Following::Released) => matches!(self.framing, Framing::Chunked(_)),
            Some(Following::Reframed) => !self.progress.is_close_delimited.get(),
            _ => false,
        }
    }
}

impl Pipe for Message<'_> {
    fn read(&mut self) -> impl Future<Output = Result<Option<Bytes>, Stop>> {
        poll_fn(|cx| self.poll_read(cx))
    }

    fn is_read(&self) -> bool {
        match &self.framing {
            Framing::Chunked(chunked) => chunked.trailers().is_some(),
            framing => matches!(framing, Framing::Length(0)),
        }
    }

    async fn start(&mut self, mut body: Following) -> Result<(), Stop> {
        // A peer may read malformed chunks differently from hyper, and find a message that no plugin saw.
        if body == Following::Original
            && self.is_guarded
            && matches!(self.framing, Framing::Chunked(_))
        {
            body = Following::Released;
        }
        let head = std::mem::take(&mut self.head);
        match body {
            Following::Replacement(length) => {
                let field = format!("Content-Length: {length}");
                self.to.queue(&head::for_replacement(&head, &field));
            }
            Following::Reframed => {
                let Progress {
                    lacks_chunks,
                    is_close_delimited,
                    ..
                } = self.progress;
                let is_old = lacks_chunks.get() || !head.starts_with(b"HTTP/1.1");
                is_close_delimited.update(|is| is || is_old);
                let field = match is_close_delimited.get() {
                    true => "Connection: close",
                    false => "Transfer-Encoding: chunked",
                };
                self.to.queue(&head::for_replacement(&head, field));
            }
            Following::Original | Following::Released => self.to.queue(&head),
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
        if !self.frames_chunks() {
            return;
        }
        let is_released = self.progress.following.get() == Some(Following::Released);
        self.to.queue(b"0\r\n");
        self.to.queue(match &self.framing {
            Framing::Chunked(chunked) if is_released => chunked.trailers().unwrap_or_default(),
            _ => b"\r\n",
        });
    }

    async fn finish_early(&mut self) {
        if !self.frames_chunks() {
            return;
        }
        // If the rest comes soon, the connection can be used again. The client must not try that
        // before it is known, so the last chunk waits.
        let discard = async { while let Ok(Some(_)) = self.read().await {} };
        let _ = timeout(DRAIN, discard).await;
        self.to.queue(b"0\r\n\r\n");
    }
}

/// A tool call is mostly the last thing in a reply, so little of it is left.
const DRAIN: Duration = Duration::from_millis(500);
