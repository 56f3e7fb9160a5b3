//! HTTP/1.0 and 1.1: one exchange at a time, with the original bytes passed on.

pub(crate) mod chunked;
mod drive;
mod head;
mod parse;
mod pipe;
pub(super) mod proxied;
mod refusal;

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};

use bytes::Bytes;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderName, Method, StatusCode, Version};
use socket2::SockRef;

use self::drive::{Answer, State};
use self::parse::{Framing, Request, Response};
use self::pipe::{Message, Role};
pub(super) use self::refusal::{Refusal, linger, refuse, reply};
use super::Settings;
use super::exchange::{RequestBody, ResponseBody, Stop, Transit, expects_continue};
use super::gate::{self, Objection};
use super::link::{HeadMemory, Legs};
use super::sniff::{Sniffed, Sniffer};
use super::watchdog::Watchdog;
use super::wire::Wire;
use crate::pipeline::{Head, Pipeline};
use crate::session::Direction;

/// What becomes of the connection.
pub(super) enum Next {
    /// It waits for another request.
    Exchange,
    /// It has stopped being HTTP that Weir can follow, or a peer has closed it.
    Unparsed,
    /// Another protocol follows: from the start, or because both peers have agreed on it.
    Opaque,
    Refuse(Refusal),
    /// It is closed in the orderly way.
    Close,
    /// It is reset, once the client has what it was sent.
    Cut,
    /// It is reset at once.
    Abort,
}

/// Carries the request whose head is the first `length` bytes of the client's input, and its
/// response.
pub(super) async fn exchange(
    legs: &Legs,
    settings: &Settings,
    watchdog: &mut Watchdog,
    length: usize,
) -> Next {
    let Legs {
        client,
        upstream,
        link,
    } = legs;
    client.backlog.limit(&settings.limits);
    upstream.backlog.limit(&settings.limits);
    // A task that is about to be stopped must not send a request that it would never log.
    // And an inbound one must count as a turn before the workload can act on it.
    let is_free = !settings.pipeline.holds()
        && !link.worker.is_stopping()
        && link.peers.direction != Direction::Inbound;
    let body = is_free
        .then(|| head::plain_length(&client.input()[..length]))
        .flatten();
    if let Some(body) = body {
        let body = usize::try_from(body).unwrap_or(usize::MAX);
        client.send_ahead(upstream, length.saturating_add(body));
        step_aside(upstream).await;
    }
    let state = State::default();
    let (head, body, mut request) = match open(legs, &settings.pipeline, &state, length) {
        Ok(opened) => opened,
        Err(next) => return next,
    };
    let method = head.method.clone();
    let transit = Transit::new(&legs.link, settings, head);
    // Boxed and owning its pipe, so that all of it is freed as soon as the request is sent.
    let sending = Box::pin(async {
        let sent = body.carry(&transit, &mut request).await;
        drop(request);
        sent
    });
    let answering = pin!(answer(legs, &transit, &state, &method));
    drive::drive(legs, &transit, &state, watchdog, sending, answering).await
}

/// Writes what has been passed to `wire`, and lets the other connections that are ready do the same.
///
/// So the peer is at work while Weir parses. And as all then parse in turn, that code stays in the
/// caches, which a system call between each two would empty.
async fn step_aside(wire: &Wire) {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        let _ = wire.poll_flush(cx);
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

fn open<'a>(
    legs: &'a Legs,
    pipeline: &Pipeline,
    state: &'a State,
    length: usize,
) -> Result<(Head, RequestBody, Message<'a>), Next> {
    let Legs {
        client,
        upstream,
        link,
    } = legs;
    let forwarded = client.passed().min(length);
    let mut bytes = client.take(length);
    if pipeline.enforces() {
        if head::has_fragment(&bytes) {
            let reason = "the request's target has a fragment";
            let objection = Objection(StatusCode::BAD_REQUEST, reason);
            return Err(Next::Refuse(Refusal::Head(objection)));
        }
        // Requests would follow that no plugin sees. Without the offer, the server answers in HTTP/1.
        bytes = head::without_h2c(bytes);
    }
    let parsed = parse::request(&bytes);
    // hyper rejects lengths that differ, so a request that it gives a length has only that one.
    let has_length = matches!(
        parsed,
        Some(Request {
            framing: Framing::Length(_),
            ..
        })
    );
    if !has_length && head::is_ambiguous(&bytes) {
        return Err(Next::Refuse(Refusal::AmbiguousLength));
    }
    let Some(Request {
        head,
        version,
        framing,
    }) = parsed
    else {
        if pipeline.holds() {
            return Err(Next::Refuse(Refusal::Malformed));
        }
        link.note("malformed request: the rest was not inspected");
        upstream.queue(&bytes[forwarded..]);
        return Err(Next::Unparsed);
    };
    gate::admit_head(link, pipeline, &head)
        .map_err(|objection| Next::Refuse(Refusal::Head(objection)))?;
    (state.may_switch).set(!pipeline.enforces() || head.asks_for_tunnel());
    let body = RequestBody::plan(
        pipeline,
        &head.headers,
        matches!(framing, Framing::Length(0)),
    );
    let role = match expects_continue(&head.headers) {
        true => Role::ExpectantRequest,
        false => Role::Request,
    };
    state.response.lacks_chunks.set(version == Version::HTTP_10);
    // A denial has a body, which the answer to a HEAD cannot have.
    let is_deniable = pipeline.enforces() && head.method != Method::HEAD;
    // Upstream has a head's first bytes if they came before a reload brought the enforcer.
    let goes_on = keeps_alive(&head, version) && !link.worker.has_successor();
    (state.may_outlive_denial).set(is_deniable && forwarded == 0 && goes_on);
    let message = Message::new(
        role,
        legs,
        &state.request,
        bytes.slice(forwarded..),
        framing,
        pipeline,
    );

    Ok((head, body, message))
}

async fn answer(
    legs: &Legs,
    transit: &Transit<'_>,
    state: &State,
    method: &Method,
) -> Result<Answer, Stop> {
    let (answer, body, mut message) = Box::pin(read_response(legs, transit, state, method)).await?;
    body.carry(transit, &mut message).await?;
    Ok(answer)
}

async fn read_response<'a>(
    legs: &'a Legs,
    transit: &Transit<'_>,
    state: &'a State,
    method: &Method,
) -> Result<(Answer, ResponseBody, Message<'a>), Stop> {
    let Legs {
        client,
        upstream,
        link,
    } = legs;
    let (is_guarded, is_last) = (
        link.holds_responses(transit.settings()),
        link.worker.has_successor(),
    );
    let holds = is_guarded || is_last;
    let bytes = read_final_head(legs, transit, state, holds).await?;
    if !holds && !transit.chain.may_propose() {
        state.is_yielding.set(true);
        step_aside(client).await;
    }
    let Some(response) = parse::response(&bytes, method) else {
        if is_last && !is_guarded {
            client.queue(&bytes);
        }
        return Err(Stop::Broken);
    };
    if let Some(asked) = &link.asked {
        proxied::admit_response(asked, &bytes, &response)?;
    }
    let Response {
        status,
        headers,
        framing,
    } = response;
    let is_upgrade = status == StatusCode::SWITCHING_PROTOCOLS
        || (method == Method::CONNECT && status.is_success());
    let pipeline = &transit.settings().pipeline;
    let is_h2c = is_upgrade && lists(&headers, UPGRADE, "h2c");
    if (is_upgrade && !state.may_switch.get()) || (is_h2c && pipeline.enforces()) {
        link.note("upstream switched to a protocol that it was not offered");
        return Err(Stop::Broken);
    }
    link.hides_requests.update(|hides| hides || is_h2c);
    state.may_outlive_denial.update(|may| may && !is_upgrade);
    state
        .response
        .is_close_delimited
        .set(matches!(framing, Framing::UntilClose));
    let unsent = match holds {
        true if is_last && !is_upgrade => head::with_close(&bytes),
        true => bytes,
        false => Bytes::new(),
    };
    let message = Message::new(
        Role::Response,
        legs,
        &state.response,
        unsent,
        framing,
        pipeline,
    );
    let body = ResponseBody::plan(transit, status, &headers).await?;
    if body.is_event_stream() {
        // Left to itself, the kernel would buffer megabytes for a client that has stopped reading.
        let _ = SockRef::from(upstream.socket()).set_recv_buffer_size(STREAM_RECEIVE_BUFFER);
    }
    Ok((
        if is_upgrade {
            Answer::Upgrade
        } else {
            Answer::Final
        },
        body,
        message,
    ))
}

/// Passes on interim responses as they come, and returns the head that follows them. Unless it
/// `holds`, that is passed on too, and so is what came with it unless that may be a proposal.
async fn read_final_head(
    legs: &Legs,
    transit: &Transit<'_>,
    state: &State,
    holds: bool,
) -> Result<Bytes, Stop> {
    let Legs {
        client,
        upstream,
        link,
    } = legs;
    let limit = transit.settings().limits.headers;
    let mut sniffer = Sniffer::response();
    let mut memory = HeadMemory::default();
    poll_fn(|cx| {
        loop {
            // The request may have been read only since the last poll.
            let parses_first = !upstream.input().is_empty() && transit.chain.may_propose();
            if !holds && !parses_first {
                upstream.send_ahead(client, usize::MAX);
            }
            let pass = |most| {
                if !holds && parses_first {
                    upstream.pass(client, most);
                }
            };
            // Some servers add a line end to the response before, and clients skip it.
            let blank = upstream
                .input()
                .iter()
                .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                .count();
            if blank > 0 {
                pass(blank);
                upstream.take(blank);
            }
            let sniffed = sniffer.sniff(&upstream.input());
            pass(match sniffed {
                Sniffed::Head(length) if length <= limit => length,
                _ => usize::MAX,
            });
            match sniffed {
                Sniffed::Head(length) if length <= limit => {
                    let bytes = upstream.take(length);
                    match head::interim_status(&bytes) {
                        None => return Poll::Ready(Ok(bytes)),
                        Some(b"100") if state.request.is_continued.take() => {}
                        // Python's clients take these for the answer, and so would take the answer
                        // for their next origin's.
                        Some(status) if status != b"100" && link.keeps_alive().is_some() => {}
                        Some(_) if holds => client.queue(&bytes),
                        Some(_) => {}
                    }
                    sniffer = Sniffer::response();
                }
                Sniffed::Undecided | Sniffed::PartialHead
                    if memory.has_room(link, upstream, limit) =>
                {
                    // As in a body, the driver polls again when a flush has made room.
                    if client.backlog.room() == 0 {
                        return Poll::Pending;
                    }
                    ready!(upstream.poll_read(cx, client.backlog.room()))
                        .map_err(|_| Stop::Broken)?;
                }
                _ => return Poll::Ready(Err(Stop::Broken)),
            }
        }
    })
    .await
}

/// Whether the client goes on to another request.
fn keeps_alive(request: &Head, version: Version) -> bool {
    version == Version::HTTP_11 && !lists(&request.headers, CONNECTION, "close")
}

fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let mut tokens = headers
        .get_all(name)
        .iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    tokens.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(token.as_bytes()))
}

/// The kernel doubles it. That still lets a stream run at 2 MB/s over a round trip of 100 ms.
const STREAM_RECEIVE_BUFFER: usize = 128 << 10;
