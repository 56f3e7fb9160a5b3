//! HTTP/2: one upstream connection for the client's, and a stream for each stream.
//!
//! It uses `h2`, hyper's own HTTP/2, directly: a proxy needs its flow control and reset codes.

mod io;
mod outlet;
mod pipe;
mod stream;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use h2::{Reason, client, server};
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;

use self::io::Io;
use self::outlet::Chunk;
use super::backlog::ENOUGH;
use super::http1::Next;
use super::link::Legs;
use super::sniff::could_be_settings;
use super::wire::Ending;
use crate::limits::Limits;

/// Serves a client whose input begins with the preface.
pub(super) async fn serve(legs: &Rc<Legs>) -> Next {
    let mut carrying = pin!(carry(legs));
    let carried = poll_fn(|cx| {
        let carried = carrying.as_mut().poll(cx);
        let _ = legs.upstream.poll_flush(cx);
        let _ = legs.client.poll_flush(cx);
        carried
    });
    match carried.await {
        Ok(Next::Close) if legs.upstream.ending() == Some(Ending::Reset) => Next::Cut,
        Ok(next) => next,
        Err(error) if error.is_io() => Next::Abort,
        Err(error) => {
            legs.link.note(format!(
                "HTTP/2 error: {}",
                error.reason().unwrap_or(Reason::INTERNAL_ERROR)
            ));
            Next::Close
        }
    }
}

async fn carry(legs: &Rc<Legs>) -> Result<Next, h2::Error> {
    // Windows and the size of heads are agreed once, for the whole connection.
    let limits = legs.link.settings().limits;
    let upstream_io = Io::gated(&legs.upstream, legs.client.passed());
    let gate = upstream_io.gate();
    let (sender, mut upstream) = client_builder(&limits)
        .handshake::<_, Chunk>(upstream_io)
        .await?;

    // The client is offered what upstream offers, so upstream's settings come first.
    let settings = poll_fn(|cx| {
        let _ = Pin::new(&mut upstream).poll(cx);
        while could_be_settings(&legs.upstream.input()) {
            if let Some(offer) = Offer::read(&legs.upstream.input()) {
                return Poll::Ready(Some(offer));
            } else if ready!(legs.upstream.poll_read(cx, ENOUGH)).is_err() {
                break;
            }
        }
        Poll::Ready(None)
    });
    let Some(offer) = timeout(PREFACE_WAIT, settings)
        .await
        .unwrap_or(Some(Offer::default()))
    else {
        legs.link.note("upstream does not speak HTTP/2");
        legs.client.take(usize::MAX);
        return Ok(Next::Unparsed);
    };
    gate.set(true);
    let mut client = server_builder(&limits, &offer)
        .handshake::<_, Chunk>(Io::new(&legs.client))
        .await?;

    let mut upstream = Some(upstream);
    let mut streams = JoinSet::new();
    let mut draining = pin!(legs.link.worker.draining());
    let mut is_closing = false;
    let served = poll_fn(|cx| {
        let mut should_close = !is_closing && draining.as_mut().poll(cx).is_ready();
        if upstream
            .as_mut()
            .is_some_and(|upstream| Pin::new(upstream).poll(cx).is_ready())
        {
            upstream = None;
        }
        while let Poll::Ready(Some(_)) = streams.poll_join_next(cx) {}
        // This is how `h2` shows that upstream has sent GOAWAY.
        should_close |=
            upstream.is_none() || matches!(sender.clone().poll_ready(cx), Poll::Ready(Err(_)));
        if should_close && !std::mem::replace(&mut is_closing, true) {
            client.graceful_shutdown();
        }
        while let Poll::Ready(accepted) = client.poll_accept(cx) {
            let Some((request, mut respond)) = accepted.transpose()? else {
                return Poll::Ready(Ok(()));
            };
            match legs.link.shares.admit(&legs.link.settings().limits) {
                Some(place) => {
                    streams.spawn_local(stream::carry(
                        legs.clone(),
                        place,
                        sender.clone(),
                        request,
                        respond,
                    ));
                    // The set wakes this task only for streams that it had when it was last polled.
                    let _ = streams.poll_join_next(cx);
                }
                None => {
                    legs.link
                        .note("streams were refused: too many connections and streams");
                    respond.send_reset(Reason::REFUSED_STREAM);
                }
            }
        }
        // With upstream gone there is nothing to wait for, not even the client's acknowledgement.
        match upstream.is_none() && streams.is_empty() && legs.client.poll_flush(cx).is_ready() {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    })
    .await;

    // Streams whose last bytes have just been written get a turn to see that they are complete.
    yield_now().await;
    // With its streams and senders gone, the upstream connection resets them and says goodbye.
    streams.shutdown().await;
    drop(sender);
    if let Some(upstream) = upstream {
        let _ = timeout(PREFACE_WAIT, upstream).await;
    }
    served.map(|()| Next::Close)
}

/// The settings of upstream's that the client must know of.
#[derive(Default)]
struct Offer {
    most_streams: Option<u32>,
    extended_connect: bool,
}

impl Offer {
    /// `None` until the SETTINGS frame at the start of `bytes` is whole.
    fn read(bytes: &[u8]) -> Option<Self> {
        let payload = bytes.get(9..)?.get(..usize::from(bytes[2]))?;
        let mut offer = Self::default();
        for &[high, low, a, b, c, d] in payload.as_chunks().0 {
            match (
                u16::from_be_bytes([high, low]),
                u32::from_be_bytes([a, b, c, d]),
            ) {
                (3, streams) => offer.most_streams = Some(streams).filter(|&streams| streams > 0),
                (8, enabled) => offer.extended_connect = enabled == 1,
                _ => {}
            }
        }
        Some(offer)
    }
}

/// The two builders have the same methods, but no trait in common.
macro_rules! bounded {
    ($builder:expr, $limits:expr) => {{
        let mut builder = $builder;
        let window = $limits.pending_bytes.clamp(DEFAULT_WINDOW, STREAM_WINDOW);
        builder
            .initial_window_size(window as u32)
            // Each stream is bounded by its own window, so that stalled ones cannot use up this one.
            .initial_connection_window_size(1 << 30)
            .max_header_list_size(u32::try_from($limits.headers).unwrap_or(u32::MAX))
            .data_frame_budget(SMALL_FRAME_BUDGET);
        builder
    }};
}

fn client_builder(limits: &Limits) -> client::Builder {
    let mut builder = bounded!(client::Builder::new(), limits);
    builder.enable_push(false);
    builder
}

fn server_builder(limits: &Limits, offer: &Offer) -> server::Builder {
    let mut builder = bounded!(server::Builder::new(), limits);
    if let Some(streams) = offer.most_streams {
        builder.max_concurrent_streams(streams);
    }
    if offer.extended_connect {
        builder.enable_connect_protocol();
    }
    // A client may cancel all its calls at once. Upstream has its own guard against abuse of that.
    builder.max_pending_accept_reset_streams(1024);
    builder
}

/// How long one peer's preface is awaited once the other's has come. Both are sent unprompted.
pub(super) const PREFACE_WAIT: Duration = Duration::from_secs(1);

/// A peer may use this much before it has read any setting.
const DEFAULT_WINDOW: usize = 65_535;

/// What a stalled stream holds. It lets a stream run at 2 MB/s over a round trip of 100 ms.
const STREAM_WINDOW: usize = 256 << 10;

/// `h2` ends a connection whose queued frames are many and small, as a burst of tokens is. Streams
/// empty that queue as it fills, so this is reached only by what arrives in one turn.
const SMALL_FRAME_BUDGET: usize = 32 << 20;
