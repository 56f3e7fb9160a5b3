//! The answers that Weir gives for itself, and the close that follows them.

use std::future::poll_fn;
use std::time::Duration;

use http::StatusCode;
use tokio::time::timeout;

use crate::pipeline::Notice;
use crate::relay::backlog::ENOUGH;
use crate::relay::gate::Objection;
use crate::relay::link::Legs;
use crate::session::Carried;

/// Why Weir answers for itself, and then closes.
pub(in crate::relay) enum Refusal {
    HeadTooLarge,
    AmbiguousLength,
    Malformed,
    Head(Objection),
    Denied(Box<Notice>),
}

/// Answers in upstream's place, and closes.
pub(in crate::relay) async fn refuse(legs: &Legs, refusal: Refusal) {
    let Legs { client, link, .. } = legs;
    let bad = |status, reason: &str| {
        link.carried_as(Carried::Refused);
        link.note(reason);
        reply(
            status,
            "text/plain",
            &format!("refused by Weir: {reason}\n"),
            false,
        )
    };
    client.queue(&match refusal {
        Refusal::HeadTooLarge => bad(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            "the request's head is over limits.headers",
        ),
        Refusal::AmbiguousLength => bad(
            StatusCode::BAD_REQUEST,
            "the request has conflicting lengths",
        ),
        Refusal::Malformed => bad(StatusCode::BAD_REQUEST, "the request is malformed"),
        Refusal::Head(Objection(status, reason)) => bad(status, reason),
        Refusal::Denied(notice) => denied(&notice, false),
    });
    linger(legs).await;
}

/// Closes in the orderly way, though the client may still be sending.
pub(in crate::relay) async fn linger(legs: &Legs) {
    let Legs {
        client, upstream, ..
    } = legs;
    upstream.pass_close_notify(client);
    upstream.close();
    upstream.send_fin();
    // Closing on unread input sends a reset, which can overtake the answer.
    let linger = async {
        client.flush().await;
        client.close();
        client.send_fin();
        while poll_fn(|cx| client.poll_read(cx, ENOUGH)).await.is_ok() {
            client.take(usize::MAX);
        }
    };
    let _ = timeout(LINGER, linger).await;
}

pub(super) fn denied(notice: &Notice, keep_alive: bool) -> Vec<u8> {
    reply(notice.status, notice.media_type, &notice.body, keep_alive)
}

pub(in crate::relay) fn reply(
    status: StatusCode,
    media_type: &str,
    body: &str,
    keep_alive: bool,
) -> Vec<u8> {
    let close = if keep_alive {
        ""
    } else {
        "Connection: close\r\n"
    };
    let length = body.len();
    format!("HTTP/1.1 {status}\r\nContent-Type: {media_type}\r\nContent-Length: {length}\r\n{close}\r\n{body}").into()
}

/// Long enough for a client to finish sending and read why it was refused.
const LINGER: Duration = Duration::from_secs(5);
