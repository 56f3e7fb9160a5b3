//! A request's way to upstream.

use http::HeaderMap;
use http::header::TE;

use super::coding::Coding;
use super::text::{has_foreign_charset, is_wide_json};
use super::whole::{Copied, Whole};
use super::{Following, Pipe, Side, Stop, Transit, is_json, media_type, relay};
use crate::pipeline::{Bodies, Pipeline};
use crate::session::Uninspected;

/// What is to be done with a request's body.
pub(in crate::relay) struct RequestBody {
    wanted: Bodies,
    /// What its type says that it is.
    kind: Option<Bodies>,
    coding: Coding,
    /// It claims to be gRPC's, whose server may speak first, so the head cannot wait for it.
    is_grpc: bool,
}

impl RequestBody {
    pub(in crate::relay) fn plan(pipeline: &Pipeline, headers: &HeaderMap, is_empty: bool) -> Self {
        let media_type = media_type(headers);
        let is_stream = |stream: &&[u8]| {
            media_type
                .get(..stream.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(stream))
        };
        let wanted = match pipeline.bodies() {
            _ if is_empty => Bodies::None,
            Bodies::Json if !pipeline.enforces() && STREAMS.iter().any(is_stream) => Bodies::None,
            wanted => wanted,
        };
        let enforces = pipeline.enforces();
        let coding = match enforces && has_foreign_charset(headers) {
            true => Coding::Unknown,
            false => Coding::of(headers),
        };
        Self {
            wanted,
            kind: is_json(media_type).then_some(Bodies::Json),
            coding,
            is_grpc: enforces
                && (wanted, coding) == (Bodies::Json, Coding::Identity)
                && (media_type == b"application/grpc" || is_stream(&&b"application/grpc+"[..]))
                && headers.contains_key(TE),
        }
    }

    /// Whether the body is read before upstream is sent the head.
    pub(in crate::relay) fn is_held(&self, pipeline: &Pipeline) -> bool {
        pipeline.holds() && self.wanted != Bodies::None && !self.is_grpc
    }

    /// Dispatches the request and passes it on.
    pub(in crate::relay) async fn carry(
        self,
        transit: &Transit<'_>,
        pipe: &mut impl Pipe,
    ) -> Result<(), Stop> {
        if self.wanted == Bodies::None {
            transit.chain.request(None).await?;
            pipe.start(Following::Original).await?;
            return relay(pipe).await;
        }
        if self.is_grpc {
            return Box::pin(carry_grpc(transit, pipe)).await;
        }
        let mut whole = Whole::new(transit, Side::Request, self.coding, self.wanted);
        let rewritten = match whole.copy(pipe, self.kind).await? {
            Copied::All(body) => transit.chain.request(Some(&body)).await?,
            Copied::Unwanted => transit.chain.request(None).await?,
            Copied::Missed(kind, reason) => {
                (transit.chain).record(|outcome| outcome.uninspected = Some(reason));
                let seen = transit.chain.request(None).await;
                transit.chain.cannot_inspect(kind, reason)?;
                seen?
            }
        };
        whole.pass_on(pipe, rewritten).await
    }
}

/// Has the request judged by its head, and then lets no body follow that a server could read as JSON.
async fn carry_grpc(transit: &Transit<'_>, pipe: &mut impl Pipe) -> Result<(), Stop> {
    transit.chain.request(None).await?;
    pipe.start(Following::Released).await?;
    let mut beginning = Vec::new();
    while is_wide_json(&beginning).is_none()
        && let Some(data) = pipe.read().await?
    {
        beginning.extend_from_slice(&data);
    }
    // A message begins with a flag that says whether it is compressed.
    if beginning.first() > Some(&1) || is_wide_json(&beginning) == Some(true) {
        (transit.chain).cannot_inspect(Bodies::Json, Uninspected::Malformed)?;
    }
    pipe.release(beginning.into()).await?;
    relay(pipe).await
}

/// These go on for as long as the client likes, and may wait for answers as they go.
const STREAMS: &[&[u8]] = &[
    b"application/grpc",
    b"application/x-ndjson",
    b"application/jsonl",
];
