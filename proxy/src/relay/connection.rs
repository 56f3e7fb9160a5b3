//! A connection's life: dial, find out what it speaks, carry it, close it.

use std::future::pending;
use std::io;
use std::net::TcpStream;
use std::rc::Rc;
use std::time::Duration;

use nix::errno::Errno;
use tokio::time::{sleep, timeout};

use super::http1::{self, Next, Refusal};
use super::http2;
use super::link::{Legs, Link};
use super::opening::{Opening, Start};
use super::tls::{self, Opened};
use super::tunnel::{self, Passage};
use super::watchdog::Watchdog;
use super::wire::Wire;
use crate::session::Carried;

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
    let wires = match Wire::new(client, &link.settings().limits) {
        Ok(client) => dial(&link, &client)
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

async fn dial(link: &Link, client: &Wire) -> io::Result<Wire> {
    let settings = link.settings();
    let socket = link.network.socket(link.peers.destination)?;
    socket.set_tcp_nodelay(true)?;
    match socket.connect(&link.peers.destination.into()) {
        Err(error) if !is_under_way(&error) => return Err(error),
        _ => {}
    }
    let upstream = Wire::new(socket.into(), &settings.limits)?;

    let ready = tokio::select! {
        biased;
        ready = upstream.socket().ready(tokio::io::Interest::WRITABLE) => ready?,
        () = client.failed() => return Err(io::Error::other("the client reset the connection")),
        () = sleep(settings.timeouts.connect) => return Err(io::ErrorKind::TimedOut.into()),
    };
    if ready.is_write_closed() {
        // A destination that accepted, spoke and reset was reached: its words are still to relay.
        let mut byte = [std::mem::MaybeUninit::uninit()];
        socket2::SockRef::from(upstream.socket()).peek(&mut byte)?;
    }
    Ok(upstream)
}

fn is_under_way(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(
        errno,
        Some(Errno::EINPROGRESS | Errno::EALREADY | Errno::EISCONN)
    )
}

async fn carry(legs: &Rc<Legs>) {
    let link = &legs.link;
    link.carried_as(Carried::Tunnel);
    let holds = link.settings().pipeline.holds();
    let mut watchdog = Watchdog::default();
    let mut is_http = false;
    let passage = loop {
        let start = Opening::new(legs, is_http).read().await;
        let next = match start {
            Start::Head(length) => {
                is_http = true;
                link.carried_as(Carried::Http);
                // Boxed, so that a tunnel or an idle connection does not carry an exchange's weight.
                Box::pin(http1::exchange(legs, &mut watchdog, length)).await
            }
            Start::TooLarge => Next::Refuse(Refusal::HeadTooLarge),
            Start::Http2 if !is_http => {
                link.carried_as(Carried::Http);
                Box::pin(http2::serve(legs)).await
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
            Next::Unparsed if holds && is_http => break Passage::ClosesOnly,
            Next::Unparsed => break Passage::Everything,
            Next::Opaque => match Box::pin(tls::open(legs)).await {
                Opened::Untouched => break Passage::Everything,
                Opened::Inside => is_http = false,
                Opened::Failed => return,
            },
            Next::Refuse(refusal) => return Box::pin(http1::refuse(legs, refusal)).await,
            Next::Close => return Box::pin(legs.close()).await,
            Next::Cut => {
                let flushed = timeout(link.settings().timeouts.stall, legs.client.flush_to_peer());
                return Box::pin(flushed).await.unwrap_or_default();
            }
            Next::Abort => return,
        }
    };
    drop(watchdog);
    Box::pin(tunnel::carry(legs, passage)).await;
}

/// A connection that outlives this is probed when it is silent.
const SHORT_LIFE: Duration = Duration::from_secs(30);
