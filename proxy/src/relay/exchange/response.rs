//! A response's way to the client: streamed, buffered or relayed, as its `Content-Type` says.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, StatusCode};

use super::coding::Coding;
use super::frames::Frames;
use super::whole::{Copied, Whole};
use super::{Following, Pipe, Side, Stop, Transit, is_json, media_type, relay};
use crate::pipeline::{Bodies, Claim, EVERY_STAGE, Message, Response};
use crate::session::{Shape, Uninspected};

/// What is to be done with a response's body.
pub(in crate::relay) struct ResponseBody {
    reading: Reading,
    coding: Coding,
    has_length: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Events,
    /// A plugin rewrites whole bodies.
    BufferedEvents,
    Json,
    Elements,
    /// A claimed call succeeded with a type that no plugin reads, though a client may.
    Unknown,
    Not,
}

impl ResponseBody {
    /// Dispatches the response's head.
    pub(in crate::relay) async fn plan(
        transit: &Transit<'_>,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<Self, Stop> {
        let chain = &transit.chain;
        if chain.awaits_request() {
            transit.listening[Side::Request as usize].set(false);
            chain.request(None).await?;
            chain.cannot_inspect(Bodies::Json, Uninspected::Incomplete)?;
        }
        chain.allow(&transit.link.shares.memory, transit.settings().limits.body);
        let claim = chain.response(Response { status, headers }).await?;
        let media_type = media_type(headers);
        // A model's SDK reads the body of any success, where MCP's 202 has only a word.
        let is_result =
            || status == StatusCode::OK || (status.is_success() && chain.judges_calls());
        let (reading, shape) = if media_type.eq_ignore_ascii_case(b"text/event-stream") {
            transit.count_as_stream();
            match transit.settings().pipeline.rewrites() {
                true => (Reading::BufferedEvents, Shape::Buffered),
                false => (Reading::Events, Shape::Streamed),
            }
        } else if claim != Claim::None && !is_json(media_type) && is_result() {
            (Reading::Unknown, Shape::Relayed)
        } else if claim == Claim::None || !is_json(media_type) {
            (Reading::Not, Shape::Relayed)
        } else if claim == Claim::Elements && status.is_success() {
            (Reading::Elements, Shape::Relayed)
        } else {
            (Reading::Json, Shape::Buffered)
        };
        chain.record(|outcome| outcome.mode = Some(shape));
        let coding = Coding::of(headers);
        Ok(Self {
            reading,
            coding,
            has_length: headers.contains_key(CONTENT_LENGTH),
        })
    }

    pub(in crate::relay) fn is_event_stream(&self) -> bool {
        matches!(self.reading, Reading::Events | Reading::BufferedEvents)
    }

    /// Passes the response on, and dispatches its messages.
    pub(in crate::relay) async fn carry(
        self,
        transit: &Transit<'_>,
        pipe: &mut impl Pipe,
    ) -> Result<(), Stop> {
        // Each way is boxed, so that an exchange holds the state of the one that it takes.
        match self.reading {
            Reading::Events => {
                Box::pin(async {
                    Frames::events(transit, self.coding)?
                        .carry(pipe, Vec::new(), self.has_length)
                        .await
                })
                .await
            }
            Reading::Elements => {
                Box::pin(async {
                    Frames::elements(transit, self.coding)?
                        .carry(pipe, Vec::new(), self.has_length)
                        .await
                })
                .await
            }
            Reading::BufferedEvents => {
                Box::pin(buffer_events(transit, self.coding, self.has_length, pipe)).await
            }
            Reading::Json => Box::pin(buffer_json(transit, self.coding, pipe)).await,
            Reading::Unknown => Box::pin(relay_unknown(transit, pipe)).await,
            Reading::Not => {
                pipe.start(Following::Original).await?;
                relay(pipe).await
            }
        }
    }
}

/// Under enforcement the head waits for the body, so that a refusal can be an answer of its own.
async fn relay_unknown(transit: &Transit<'_>, pipe: &mut impl Pipe) -> Result<(), Stop> {
    let holds = transit.settings().pipeline.holds();
    if !holds {
        pipe.start(Following::Original).await?;
    }
    let first = pipe.read().await?;
    if first.is_some() {
        transit
            .chain
            .cannot_inspect(Bodies::Json, Uninspected::UnknownType)?;
    }
    if holds {
        pipe.start(Following::Released).await?;
    }
    pipe.write(first.unwrap_or_default(), 0);
    relay(pipe).await
}

async fn buffer_json(
    transit: &Transit<'_>,
    coding: Coding,
    pipe: &mut impl Pipe,
) -> Result<(), Stop> {
    let mut whole = Whole::new(transit, Side::Response, coding, Bodies::Json);
    let rewritten = match whole.copy(pipe, Some(Bodies::Json)).await? {
        Copied::All(body) => {
            transit
                .chain
                .message(Message::whole(&body), EVERY_STAGE)
                .await?
        }
        Copied::Unwanted => None,
        Copied::Missed(_, reason) => {
            transit.chain.cannot_inspect(Bodies::Json, reason)?;
            None
        }
    };
    whole.pass_on(pipe, rewritten).await
}

/// Gives an event stream whole to each plugin that rewrites, and in frames to those around them.
async fn buffer_events(
    transit: &Transit<'_>,
    coding: Coding,
    has_length: bool,
    pipe: &mut impl Pipe,
) -> Result<(), Stop> {
    let mut whole = Whole::new(transit, Side::Response, coding, Bodies::Json);
    let original = match whole.copy(pipe, Some(Bodies::Json)).await? {
        Copied::All(body) => body,
        Copied::Unwanted => return whole.pass_on(pipe, None).await,
        Copied::Missed(_, reason) => {
            transit.chain.cannot_inspect(Bodies::Json, reason)?;
            transit
                .chain
                .record(|outcome| outcome.mode = Some(Shape::Streamed));
            return Frames::events(transit, coding)?
                .carry(pipe, whole.into_held(), has_length)
                .await;
        }
    };
    let mut rewritten: Option<Bytes> = None;
    let mut first = 0;
    for rewriter in transit.settings().pipeline.rewriter_positions() {
        let body = rewritten.as_ref().unwrap_or(&original);
        Frames::replay(transit, body, first..rewriter).await?;
        first = rewriter + 1;
        let replacement = transit
            .chain
            .message(Message::whole(body), rewriter..first)
            .await?;
        rewritten = replacement.or(rewritten);
    }
    let body = rewritten.as_ref().unwrap_or(&original);
    Frames::replay(transit, body, first..EVERY_STAGE.end).await?;
    whole.pass_on(pipe, rewritten).await
}
