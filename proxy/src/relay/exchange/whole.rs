//! A body that plugins get in one piece.

use bytes::Bytes;

use super::coding::{Coding, Decoder};
use super::text::{TELLING, is_bare_json, is_wide_json};
use super::{Following, Pipe, Side, Stop, Transit, relay};
use crate::budget::Buffer;
use crate::pipeline::{Bodies, Lead};
use crate::session::Uninspected;

/// Copies a body as it passes, or holds it back if plugins must judge it first.
pub(super) struct Whole<'a> {
    transit: &'a Transit<'a>,
    side: Side,
    coding: Coding,
    wanted: Bodies,
    holds: bool,
    lead: Lead,
    /// What has been read and not written.
    held: Vec<Bytes>,
}

pub(super) enum Copied {
    /// The body, decoded.
    All(Bytes),
    /// It is empty, or of a kind that no plugin wants.
    Unwanted,
    /// It cannot be inspected. Plugins that want this kind of body have missed it.
    Missed(Bodies, Uninspected),
}

impl<'a> Whole<'a> {
    pub(super) fn new(
        transit: &'a Transit<'a>,
        side: Side,
        coding: Coding,
        wanted: Bodies,
    ) -> Self {
        Self {
            transit,
            side,
            coding,
            wanted,
            holds: transit.settings().pipeline.holds(),
            lead: Lead::default(),
            held: Vec::new(),
        }
    }

    /// Reads the body to its end, or to where a copy is of no more use. If `kind` is not given,
    /// the body's first byte that is not white space gives it.
    pub(super) async fn copy(
        &mut self,
        pipe: &mut impl Pipe,
        mut kind: Option<Bodies>,
    ) -> Result<Copied, Stop> {
        if !self.holds {
            pipe.start(Following::Original).await?;
        }
        let mut copy = Buffer::new(&self.transit.link.shares.memory);

        // Most bodies come in one piece, which is read where it is.
        let mut only = None;
        let given_up = loop {
            let Some(data) = self.read(pipe, &copy).await? else {
                break None;
            };
            if matches!(self.side, Side::Request) && copy.is_empty() {
                self.transit.chain.body_begins();
            }
            if self.coding == Coding::Identity {
                kind = kind.or_else(|| self.kind_of(&copy, &data));
            }
            let mut given_up = self.refuse(copy.len() + data.len(), kind);
            if given_up.is_none() && copy.is_empty() && pipe.is_read() {
                only = Some(data.clone());
            } else if given_up.is_none()
                && let Err(exhausted) = copy.extend(&data)
            {
                given_up = Some(Copied::Missed(
                    kind.unwrap_or(Bodies::Json),
                    exhausted.into(),
                ));
            }
            if !self.holds {
                pipe.write(data, 0);
            } else if given_up.is_some() {
                self.held.push(data);
            }
            if given_up.is_some() {
                break given_up;
            }
        };
        let body = only.unwrap_or_else(|| Bytes::from_owner(copy));
        if self.holds {
            self.held.insert(0, body.clone());
        }
        Ok(given_up.unwrap_or_else(|| self.decode(body, kind)))
    }

    /// Sends what is held, or its replacement, and relays what has not been read.
    pub(super) async fn pass_on(
        self,
        pipe: &mut impl Pipe,
        rewritten: Option<Bytes>,
    ) -> Result<(), Stop> {
        if self.holds {
            let length = rewritten.as_ref().map(Bytes::len);
            pipe.start(length.map_or(Following::Released, Following::Replacement))
                .await?;
            for piece in rewritten.map_or(self.held, |body| vec![body]) {
                pipe.release(piece).await?;
            }
        }
        if let Side::Response = self.side {
            while let Some(data) = self.transit.listen(Side::Response, pipe).await? {
                pipe.write(data, 0);
            }
        }
        relay(pipe).await
    }

    pub(super) fn into_held(self) -> Vec<Bytes> {
        self.held
    }

    async fn read(&self, pipe: &mut impl Pipe, copy: &[u8]) -> Result<Option<Bytes>, Stop> {
        // A request that costs nothing yet may take its time, as it could without Weir.
        if matches!(self.side, Side::Request) && copy.is_empty() && !self.holds {
            return pipe.read().await;
        }
        self.transit.listen(self.side, pipe).await
    }

    /// The kind of a body whose bytes `before` this piece did not tell it.
    fn kind_of(&mut self, before: &[u8], piece: &[u8]) -> Option<Bodies> {
        if !self.transit.settings().pipeline.enforces() {
            return kind_of(piece);
        }
        let narrow = self.lead.read(piece);
        let beginning: Vec<u8> = before.iter().chain(piece).take(TELLING).copied().collect();
        match is_wide_json(&beginning)? {
            true => Some(Bodies::Json),
            false => narrow,
        }
    }

    /// Why a body of this length and kind is not kept, if it is not.
    fn refuse(&self, length: usize, kind: Option<Bodies>) -> Option<Copied> {
        let kind = kind.unwrap_or(Bodies::Json);
        let is_late = matches!(self.side, Side::Request) && !self.transit.chain.awaits_request();
        if kind > self.wanted || is_late {
            Some(Copied::Unwanted)
        } else if self.coding == Coding::Unknown {
            Some(Copied::Missed(kind, Uninspected::UnknownCoding))
        } else {
            let is_over = length > self.transit.settings().limits.body;
            is_over.then_some(Copied::Missed(kind, Uninspected::TooLarge))
        }
    }

    fn decode(&mut self, body: Bytes, mut kind: Option<Bodies>) -> Copied {
        if body.is_empty() {
            return Copied::Unwanted;
        }
        // Many servers ignore a request's `Content-Encoding`, and JSON can be valid deflate too.
        if self.coding != Coding::Identity
            && matches!(self.side, Side::Request)
            && self.transit.settings().pipeline.enforces()
            && is_bare_json(&body)
        {
            return Copied::Missed(Bodies::Json, Uninspected::Malformed);
        }
        match self.decompress(body, &mut kind) {
            _ if kind > Some(self.wanted) => Copied::Unwanted,
            // Some servers detect UTF-16 and UTF-32 by these zeros, and plugins read only UTF-8.
            Ok(body)
                if kind == Some(Bodies::Json) && body.iter().take(4).any(|&byte| byte == 0) =>
            {
                Copied::Missed(Bodies::Json, Uninspected::UnknownCoding)
            }
            Ok(body) => Copied::All(body),
            Err(reason) => Copied::Missed(kind.unwrap_or(Bodies::Json), reason),
        }
    }

    /// Stops as soon as the body shows itself to be of a `kind` that is not wanted.
    fn decompress(&mut self, body: Bytes, kind: &mut Option<Bodies>) -> Result<Bytes, Uninspected> {
        let memory = &self.transit.link.shares.memory;
        let limit = self.transit.settings().limits.body;
        let Some(mut decoder) = Decoder::new(self.coding, memory, limit)? else {
            return Ok(body);
        };
        let (mut input, mut decoded) = (&body[..], Buffer::new(memory));
        while *kind <= Some(self.wanted)
            && let Some(block) = decoder.next(&mut input)?
        {
            *kind = kind.or_else(|| self.kind_of(&decoded, block));
            if decoded.len() + block.len() > limit {
                return Err(Uninspected::TooLarge);
            }
            decoded.extend(block)?;
        }
        decoder
            .is_ended()
            .then(|| Bytes::from_owner(decoded))
            .ok_or(Uninspected::Malformed)
    }
}

/// The narrowest need that covers a body with this beginning.
pub(super) fn kind_of(beginning: &[u8]) -> Option<Bodies> {
    // Some servers skip a byte order mark, so it must not hide JSON.
    let is_padding = |byte: &&u8| byte.is_ascii_whitespace() || matches!(byte, 0xEF | 0xBB | 0xBF);
    let first = beginning.iter().find(|byte| !is_padding(byte))?;
    Some(if matches!(first, b'{' | b'[') {
        Bodies::Json
    } else {
        Bodies::All
    })
}
