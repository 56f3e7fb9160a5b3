//! A connection's life: dial, find out what it speaks, carry it, close it.

use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use nix::errno::Errno;
use tokio::time::{sleep, timeout};

use super::backlog::ENOUGH;
use super::http1::{self, Next, Refusal};
use super::link::{HeadMemory, Legs, Link};
use super::sniff::{Sniffed, Sniffer, could_be_settings};
use super::tunnel::{self, Passage};
use super::watchdog::Watchdog;
use super::wire::Wire;
use super::{hello, http2};
use crate::session::Carried;

pub(super) async fn serve(link: Link, client: TcpStream) {
    let wires = match Wire::new(client, &link.settings().limits) {
        Ok(client) => Box::pin(dial(&link, &client))
            .await
            .map(|upstream| (client, upstream)),
        Err(error) => Err(error),
    };
    match wires {
        Ok((client, upstream)) => {
            carry(Rc::new(Legs {
                client,
                upstream,
                link,
            }))
            .await
        }
        // The client's `connect` has succeeded already. A reset is the nearest thing to a refusal.
        Err(error) => link.note(format!("cannot connect: {error}")),
    }
}

async fn dial(link: &Link, client: &Wire) -> io::Result<Wire> {
    let settings = link.settings();
    let socket = link.network.socket(link.peers.destination)?;
    socket.set_tcp_nodelay(true)?;
    match socket.connect(&link.peers.destination.into()) {
        Err(error) if error.raw_os_error() != Some(Errno::EINPROGRESS as i32) => return Err(error),
        _ => {}
    }
    let upstream = Wire::new(socket.into(), &settings.limits)?;
    // The agent's own probes, if it asked for any, now go no further than Weir.
    upstream.keep_alive();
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

async fn carry(legs: Rc<Legs>) {
    let link = &legs.link;
    link.carried_as(Carried::Tunnel);
    let holds = link.settings().pipeline.holds();
    let mut watchdog = Watchdog::default();
    let mut is_http = false;
    let passage = loop {
        let mut opening = Opening::new(&legs, is_http);
        let next = match opening.read().await {
            Start::Head(length) => {
                is_http = true;
                link.carried_as(Carried::Http);
                // Boxed, so that a tunnel or an idle connection does not carry an exchange's weight.
                Box::pin(http1::exchange(
                    &legs,
                    &mut watchdog,
                    length,
                    opening.forwarded,
                ))
                .await
            }
            Start::TooLarge => Next::Refuse(Refusal::HeadTooLarge),
            Start::Http2 if !is_http => {
                link.carried_as(Carried::Http);
                Box::pin(http2::serve(&legs, opening.forwarded)).await
            }
            Start::Http2 | Start::Other => {
                if !is_http {
                    Box::pin(opening.read_server_name()).await;
                } else if !legs.client.input().trim_ascii().is_empty() {
                    link.note("the client went on with what is not a whole HTTP request");
                } else if !legs.upstream.input().is_empty() {
                    link.note("upstream spoke out of turn: the rest was not inspected");
                }
                legs.client.take(opening.forwarded);
                Next::Unparsed
            }
            Start::Draining => Next::Close,
        };
        match next {
            Next::Exchange => {}
            // Once it has spoken HTTP, a connection cannot slip past plugins that must see it.
            Next::Unparsed if holds && is_http => break Passage::ClosesOnly,
            Next::Unparsed | Next::Upgraded => break Passage::Everything,
            Next::Refuse(refusal) => return Box::pin(http1::refuse(&legs, refusal)).await,
            Next::Close => {
                legs.upstream.close();
                return legs.client.close();
            }
            Next::Cut => {
                let flushed = timeout(link.settings().timeouts.stall, legs.client.flush_to_peer());
                return Box::pin(flushed).await.unwrap_or_default();
            }
            Next::Abort => return,
        }
    };
    drop(watchdog);
    Box::pin(tunnel::carry(&legs, passage)).await;
}

/// The wait for a client's first bytes, or for its next request.
struct Opening<'a> {
    legs: &'a Legs,
    sniffer: Sniffer,
    memory: HeadMemory,
    /// The connection has carried an exchange.
    is_http: bool,
    /// How much of the client's input upstream has been sent already.
    forwarded: usize,
}

enum Start {
    Head(usize),
    TooLarge,
    Http2,
    /// Not HTTP; or a peer has closed; or upstream has spoken out of turn.
    Other,
    Draining,
}

impl<'a> Opening<'a> {
    fn new(legs: &'a Legs, is_http: bool) -> Self {
        Self {
            legs,
            sniffer: Sniffer::request(),
            memory: HeadMemory::default(),
            is_http,
            forwarded: 0,
        }
    }

    async fn read(&mut self) -> Start {
        let legs = self.legs;
        let mut draining = pin!(legs.link.worker.draining());
        let start = poll_fn(|cx| {
            if let Poll::Ready(start) = self.poll_client(cx) {
                return Poll::Ready(Some(start));
            }
            if self.poll_upstream(cx).is_ready() {
                return Poll::Ready(None);
            }
            if self.is_http && legs.client.input().is_empty() {
                return draining.as_mut().poll(cx).map(|()| Some(Start::Draining));
            }
            Poll::Pending
        });
        match start.await {
            Some(start) => start,
            None => Box::pin(self.after_upstream_spoke()).await,
        }
    }

    async fn after_upstream_spoke(&mut self) -> Start {
        let upstream = &self.legs.upstream;
        if self.is_http || upstream.ending().is_some() || !could_be_settings(&upstream.input()) {
            return Start::Other;
        }
        match timeout(http2::PREFACE_WAIT, poll_fn(|cx| self.poll_client(cx))).await {
            Ok(Start::Http2) => Start::Http2,
            _ => Start::Other,
        }
    }

    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Start> {
        let Legs { client, link, .. } = self.legs;
        let (limit, holds) = (
            link.settings().limits.headers,
            link.settings().pipeline.holds(),
        );
        loop {
            let sniffed = self.sniffer.sniff(&client.input());
            match sniffed {
                Sniffed::Head(length) if length <= limit => {
                    return Poll::Ready(Start::Head(length));
                }
                Sniffed::Head(_) => return Poll::Ready(Start::TooLarge),
                Sniffed::Http2 => return Poll::Ready(Start::Http2),
                Sniffed::Opaque => return Poll::Ready(Start::Other),
                _ if !self.memory.has_room(link, client) => {
                    let is_over = sniffed == Sniffed::PartialHead && client.input().len() >= limit;
                    return Poll::Ready(if is_over || holds {
                        Start::TooLarge
                    } else {
                        Start::Other
                    });
                }
                // A client of another protocol may be waiting for the answer to these very bytes.
                Sniffed::Undecided if !holds => self.forward(cx),
                Sniffed::Undecided | Sniffed::PartialHead => {}
            }
            if ready!(client.poll_read(cx, ENOUGH)).is_err() {
                return Poll::Ready(Start::Other);
            }
        }
    }

    /// Ready when upstream has sent something, or closed.
    fn poll_upstream(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Legs {
            client, upstream, ..
        } = self.legs;
        loop {
            if upstream.input().is_empty() && ready!(upstream.poll_read(cx, ENOUGH)).is_err() {
                return Poll::Ready(());
            }
            // Some servers add a line end to a response, and clients skip it.
            if !self.is_http || !upstream.input().trim_ascii().is_empty() {
                return Poll::Ready(());
            }
            client.queue_owned(upstream.take(usize::MAX));
            if client.poll_flush(cx).is_pending() {
                return Poll::Ready(());
            }
        }
    }

    /// Reads a TLS ClientHello, if that is what is coming, as it passes.
    async fn read_server_name(&mut self) {
        let Legs { client, link, .. } = self.legs;
        let name = poll_fn(|cx| {
            loop {
                if let Poll::Ready(name) = hello::server_name(&client.input()) {
                    return Poll::Ready(name);
                }
                self.forward(cx);
                if self.poll_upstream(cx).is_ready()
                    || ready!(client.poll_read(cx, ENOUGH)).is_err()
                {
                    return Poll::Ready(None);
                }
            }
        });
        let name = name.await;
        link.closed.borrow_mut().sni = name;
    }

    fn forward(&mut self, cx: &mut Context<'_>) {
        let input = self.legs.client.input();
        self.legs.upstream.queue(&input[self.forwarded..]);
        self.forwarded = input.len();
        // What is left wakes this task, and is flushed by whatever carries the connection then.
        let _ = self.legs.upstream.poll_flush(cx);
    }
}
