//! Finds out what a connection is about to carry.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use tokio::time::timeout;

use super::backlog::ENOUGH;
use super::http2;
use super::link::{HeadMemory, Legs};
use super::sniff::{Sniffed, Sniffer, could_be_settings};

/// The wait for a client's first bytes, or for its next request.
pub(super) struct Opening<'a> {
    legs: &'a Legs,
    sniffer: Sniffer,
    memory: HeadMemory,
    /// The connection has carried an exchange.
    is_http: bool,
}

pub(super) enum Start {
    Head(usize),
    TooLarge,
    Http2,
    /// Not HTTP; or a peer has closed; or upstream has spoken out of turn.
    Other,
    Draining,
}

impl<'a> Opening<'a> {
    pub(super) fn new(legs: &'a Legs, is_http: bool) -> Self {
        Self {
            legs,
            sniffer: Sniffer::request(),
            memory: HeadMemory::default(),
            is_http,
        }
    }

    pub(super) async fn read(&mut self) -> Start {
        let legs = self.legs;
        let mut draining = pin!(legs.link.worker.closing_idle());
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
        let protocol = upstream.tls().and_then(|session| session.protocol());
        let patience = match protocol.as_deref() {
            Some(b"h2") => self.legs.link.settings().timeouts.idle,
            _ => http2::PREFACE_WAIT,
        };
        match timeout(patience, poll_fn(|cx| self.poll_client(cx))).await {
            Ok(Start::Http2) => Start::Http2,
            _ => Start::Other,
        }
    }

    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Start> {
        let Legs { client, link, .. } = self.legs;
        let settings = link.settings();
        let (limit, holds) = (settings.limits.headers, settings.pipeline.holds());
        loop {
            let sniffed = self.sniffer.sniff(&client.input());
            match sniffed {
                Sniffed::Head(length) if length <= limit => {
                    return Poll::Ready(Start::Head(length));
                }
                Sniffed::Head(_) => return Poll::Ready(Start::TooLarge),
                Sniffed::Http2 => return Poll::Ready(Start::Http2),
                Sniffed::Opaque => return Poll::Ready(Start::Other),
                _ if !self.memory.has_room(link, client, limit) => {
                    let is_over = sniffed == Sniffed::PartialHead && client.input().len() >= limit;
                    return Poll::Ready(if is_over || holds {
                        Start::TooLarge
                    } else {
                        Start::Other
                    });
                }
                // A client of another protocol may be waiting for the answer to these very bytes.
                Sniffed::Undecided if !holds => self.legs.forward(cx),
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
            upstream.hand_over(client);
            if client.poll_flush(cx).is_pending() {
                return Poll::Ready(());
            }
        }
    }
}
