//! One request and its response on their way through the plugins, whatever carries them.
//!
//! While every plugin only observes, bodies move on as they arrive and plugins read a copy. Only a
//! plugin that enforces or rewrites makes traffic wait.

mod coding;
mod frames;
mod judged;
mod request;
mod response;
mod text;
mod whole;

use std::cell::Cell;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_TYPE, EXPECT};

pub(super) use self::request::RequestBody;
pub(super) use self::response::ResponseBody;
use super::Settings;
use super::backlog::Backlog;
use super::link::Link;
use crate::load::STREAMS;
use crate::pipeline::{Chain, Denial, Head, Notice};
use crate::session::End;

/// An exchange in flight. If nothing else ends it, dropping it does.
pub(super) struct Transit<'a> {
    pub(super) chain: Chain,
    link: &'a Link,
    settings: &'a Settings,
    /// For the request and the response: whether it is being read under the idle timer.
    listening: [Cell<bool>; 2],
    heard: Cell<u64>,
    is_stream: Cell<bool>,
}

impl<'a> Transit<'a> {
    pub(super) fn new(link: &'a Link, settings: &'a Settings, head: Head) -> Self {
        let Settings {
            pipeline, events, ..
        } = settings;
        let chain = Chain::new(
            pipeline.clone(),
            events.clone(),
            link.shares.ledger.clone(),
            link.peers.clone(),
            head,
        );
        // The built-in parsers have no use for them.
        if pipeline.watches_tunnels()
            && let Some(names) = link.names()
        {
            chain.name(names);
        }
        Self {
            chain,
            link,
            settings,
            listening: Default::default(),
            heard: Cell::new(0),
            is_stream: Cell::new(false),
        }
    }

    /// If the idle timer applies now: a count that any byte of a body raises.
    ///
    /// A body that is not being read, because its receiver is behind, is not idle.
    pub(super) fn listening(&self, to_upstream: &Backlog, to_client: &Backlog) -> Option<u64> {
        let mut sides = self.listening.iter().zip([to_upstream, to_client]);
        let listens = sides.any(|(side, backlog)| side.get() && backlog.room() > 0);
        listens.then_some(self.heard.get())
    }

    /// The answer to a denial, in place of any response of upstream's. Its status is recorded.
    pub(super) fn answer(&self, denial: &Denial) -> Notice {
        let notice = self.chain.notice(denial);
        self.chain
            .record(|outcome| outcome.status = Some(notice.status.as_u16()));
        notice
    }

    /// Counts it among the open streams, until it is dropped.
    fn count_as_stream(&self) {
        if !self.is_stream.replace(true) {
            STREAMS.set(STREAMS.get() + 1);
        }
    }

    /// Reads the next piece of a body, under the idle timer.
    async fn listen(&self, side: Side, pipe: &mut impl Pipe) -> Result<Option<Bytes>, Stop> {
        self.listening[side as usize].set(true);
        let read = pipe.read().await;
        self.listening[side as usize].set(false);
        self.heard.update(|heard| heard + 1);
        read
    }

    /// Those that it began with, whatever has been reloaded since.
    pub(super) fn settings(&self) -> &'a Settings {
        self.settings
    }
}

impl Drop for Transit<'_> {
    fn drop(&mut self) {
        STREAMS.set(STREAMS.get() - usize::from(self.is_stream.get()));
        if self.link.worker.is_stopping() {
            self.chain.finish(End::Shutdown);
        }
    }
}

/// One direction of an exchange: a head and a body, coming from one peer and going to the other.
pub(super) trait Pipe {
    /// The next piece of the body, or `None` after the last. It waits while the receiver is behind.
    async fn read(&mut self) -> Result<Option<Bytes>, Stop>;

    /// Whether it is known that the next read will bring no more of the body.
    fn is_read(&self) -> bool;

    /// Sends the head, and says what will follow it.
    async fn start(&mut self, body: Following) -> Result<(), Stop>;

    /// Sends a piece of the body, which holds this many events.
    fn write(&mut self, data: Bytes, events: usize);

    /// Waits until the receiver has room, and says for how many bytes.
    async fn room(&mut self) -> Result<usize, Stop>;

    /// Ends the body, with its trailers.
    fn finish(&mut self);

    /// Ends the body though the sender has not, and is rid of the rest.
    async fn finish_early(&mut self);

    /// Sends what was held back, no faster than the receiver takes it.
    async fn release(&mut self, mut data: Bytes) -> Result<(), Stop> {
        while !data.is_empty() {
            let room = self.room().await?;
            self.write(data.split_to(room.min(data.len())), 0);
        }
        Ok(())
    }
}

/// What follows a head.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Following {
    /// Each piece as it is read, so the pipe may pass on the very bytes that carried it.
    Original,
    /// The same body, but only as much of it as is written.
    Released,
    /// What is written, which is uncompressed and of no known length.
    Reframed,
    /// Another body, of this length and uncompressed.
    Replacement(usize),
}

/// Why a direction did not reach its end.
pub(super) enum Stop {
    /// The peer closed, failed, or broke HTTP's framing.
    Broken,
    Denied(Box<Denial>),
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Denied(Box::new(denial))
    }
}

#[derive(Clone, Copy)]
enum Side {
    Request,
    Response,
}

/// Whether the client sends its body only when it is told to continue.
pub(super) fn expects_continue(headers: &HeaderMap) -> bool {
    let expectation = headers.get(EXPECT);
    expectation.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
}

/// Passes on the rest of a body that no plugin reads.
async fn relay(pipe: &mut impl Pipe) -> Result<(), Stop> {
    while let Some(data) = pipe.read().await? {
        pipe.write(data, 0);
    }
    pipe.finish();
    Ok(())
}

/// The type and subtype of `Content-Type`, in whatever case the peer chose.
fn media_type(headers: &HeaderMap) -> &[u8] {
    let value = headers
        .get(CONTENT_TYPE)
        .map_or(&[][..], |value| value.as_bytes());
    let end = value.iter().position(|byte| matches!(byte, b';' | b','));
    value[..end.unwrap_or(value.len())].trim_ascii()
}

fn is_json(media_type: &[u8]) -> bool {
    let suffix = media_type
        .last_chunk::<5>()
        .map(|suffix| suffix.map(|byte| byte.to_ascii_lowercase()));
    matches!(suffix.as_ref(), Some(b"/json" | b"+json"))
}

/// Headers that describe a body, and are false of its replacement.
pub(super) const OF_THE_ORIGINAL: &[&str] = &[
    "content-digest",
    "content-encoding",
    "content-length",
    "content-md5",
    "etag",
    "trailer",
    "transfer-encoding",
];
