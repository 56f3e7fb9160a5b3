//! A connection's life: dial, find out what it speaks, carry it, close it.

use std::future::pending;
use std::io;
use std::net::TcpStream;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::http1::{self, Next, Refusal};
use super::link::{Legs, Link};
use super::opening::{Opening, Start};
use super::sniff::is_near_http;
use super::tls::{self, Opened};
use super::tunnel::{self, Passage};
use super::watchdog::Watchdog;
use super::wire::Wire;
use super::{dial, gate, http2};
use crate::net::Route;
use crate::session::{Carried, Direction, Hidden};

pub(super) async fn serve(link: Link, client: TcpStream) {
    let Some(legs) = Box::pin(open(link, client)).await else {
        return;
    };
    // The agent's own probes, if it asked for any, go no further than Weir. And a client that has
    // gone says no more than one that has half-closed. Most connections end before either matters.
    let probing = async {
        sleep(SHORT_LIFE).await;
        legs.client.keep_alive();
        legs.upstream.keep_alive();
        pending().await
    };
    tokio::select! {
        biased;
        () = carry(&legs) => {}
        () = probing => {}
    }
}

async fn open(link: Link, client: TcpStream) -> Option<Rc<Legs>> {
    let client = Wire::new(client, &link.settings().limits);
    let wires = match client {
        Ok(client) => reach(&link, &client)
            .await
            .map(|upstream| (client, upstream)),
        Err(error) => Err(error),
    };
    // The client's `connect` has succeeded already. A reset is the nearest thing to a refusal.
    let failed = |error: &io::Error| link.note(format!("cannot connect: {error}"));
    let (client, upstream) = wires.inspect_err(failed).ok()?;
    Some(Rc::new(Legs {
        client,
        upstream,
        link,
    }))
}

async fn reach(link: &Link, client: &Wire) -> io::Result<Wire> {
    match link.network.route() {
        Route::Backend(Ok(addresses)) => Box::pin(dial::any(link, client, addresses)).await.1,
        Route::Backend(Err(cause)) => Err(io::Error::other(cause.clone())),
        _ => dial::one(link, client, link.peers.destination).await,
    }
}

/// Carries whatever the two legs speak, from their first bytes.
pub(super) async fn carry(legs: &Rc<Legs>) {
    let link = &legs.link;
    link.carried_as(Carried::Tunnel);
    // Whether the latest exchange began under plugins that hold traffic.
    let mut held = false;
    let mut watchdog = Watchdog::default();
    let mut is_http = false;
    let passage = loop {
        let start = Opening::new(legs, is_http).read().await;
        let next = match start {
            Start::Head(length) => {
                is_http = true;
                link.carried_as(Carried::Http);
                let settings = link.settings();
                held = settings.pipeline.holds();
                // Boxed, so that a tunnel or an idle connection does not carry an exchange's weight.
                Box::pin(http1::exchange(legs, &settings, &mut watchdog, length)).await
            }
            Start::TooLarge => Next::Refuse(Refusal::HeadTooLarge),
            Start::Http2 if !is_http => {
                link.carried_as(Carried::Http);
                Box::pin(http2::serve(legs)).await
            }
            Start::Other if !is_http && is_near_http(&legs.client.input()) => {
                link.hides_requests.set(true);
                match link.settings().pipeline.enforces() {
                    true => Next::Refuse(Refusal::Malformed),
                    false => Next::Opaque,
                }
            }
            Start::Other if !is_http => Next::Opaque,
            Start::Http2 | Start::Other => {
                if !legs.client.input().trim_ascii().is_empty() {
                    link.note("the client went on with what is not a whole HTTP request");
                } else if !legs.upstream.input().is_empty() {
                    link.note("upstream spoke out of turn: the rest was not inspected");
                }

                Next::Unparsed
            }
            Start::Draining => Next::Close,
        };
        match next {
            Next::Exchange => {}
            // Once it has spoken HTTP, a connection cannot slip past plugins that must see it.
            Next::Unparsed if is_http && (held || link.settings().pipeline.holds()) => {
                break Passage::ClosesOnly;
            }
            Next::Unparsed => {
                link.hides_requests.update(|hides| hides || is_http);
                break Passage::Everything;
            }
            Next::Opaque => match Box::pin(tls::open(legs)).await {
                Opened::Untouched => {
                    link.carried_as(Carried::Tunnel);
                    break Passage::Everything;
                }
                Opened::Inside => is_http = false,
                Opened::Failed => return,
            },
            Next::Refuse(refusal) => return Box::pin(http1::refuse(legs, refusal)).await,
            Next::Close => return Box::pin(legs.close()).await,
            Next::Cut => return Box::pin(legs.cut()).await,
            Next::Abort => return,
        }
    };
    drop(watchdog);
    // A tunnel that a request asked for has been judged with that request.
    let is_to_judge = !is_http && link.settings().pipeline.watches_tunnels();
    if is_to_judge && !Box::pin(gate::admit_tunnel(legs)).await {
        return;
    }
    Box::pin(carry_unread(legs, passage)).await;
}

/// Carries the rest of a connection as a tunnel.
pub(super) async fn carry_unread(legs: &Legs, passage: Passage) {
    let link = &legs.link;
    link.count();
    let hidden = hides_turns(legs).then(|| Hidden::new(link.shares.ledger.clone()));
    tokio::select! {
        biased;
        _ = tunnel::carry(legs, passage) => {}
        () = link.worker.enforcing(), if link.hides_requests.get() => {
            link.note("a reload brought a plugin that enforces, which could not judge its requests");
        }
    }
    if let Some(mut hidden) = hidden {
        hidden.has_spoken = legs.client.received() > 0;
    }
}

/// Whether a tunnel may bring the workload a user's words, and is not just a connection closing.
fn hides_turns(legs: &Legs) -> bool {
    let is_open = legs.client.ending().is_none() && legs.upstream.ending().is_none();
    legs.link.peers.direction == Direction::Inbound
        && (is_open || !legs.client.input().trim_ascii().is_empty())
}

/// A connection that outlives this is probed when it is silent.
const SHORT_LIFE: Duration = Duration::from_secs(30);
