//! Runs both directions of an HTTP/1 exchange, and decides how it ends.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use super::pipe::Progress;
use super::refusal::denied;
use super::{Next, Refusal};
use crate::pipeline::{Bodies, Denial};
use crate::relay::backlog::ENOUGH;
use crate::relay::exchange::{Stop, Transit};
use crate::relay::link::Legs;
use crate::relay::watchdog::{Pulse, Watchdog};
use crate::relay::wire::Ending;
use crate::session::{End, Uninspected};

/// What the two directions let the driver see.
#[derive(Default)]
pub(super) struct State {
    pub(super) request: Progress,
    pub(super) response: Progress,
    /// Enforcers have been asked about a tunnel, if there are any.
    pub(super) may_switch: Cell<bool>,
    pub(super) may_outlive_denial: Cell<bool>,
    /// The response has been passed on ahead of its parsing, which must come before any ending.
    pub(super) is_yielding: Cell<bool>,
}

/// A response that has been read to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Final,
    Upgrade,
}

pub(super) async fn drive(
    legs: &Legs,
    transit: &Transit<'_>,
    state: &State,
    watchdog: &mut Watchdog,
    sending: Pin<Box<impl Future<Output = Result<(), Stop>>>>,
    answering: Pin<&mut impl Future<Output = Result<Answer, Stop>>>,
) -> Next {
    let mut driver = Driver {
        legs,
        transit,
        state,
        sending: Some(sending),
        answering: Some(answering),
        request_broke: false,
        verdict: None,
    };
    watchdog.reset();
    let mut client_failed = pin!(legs.client.failed());
    poll_fn(|cx| {
        loop {
            driver.advance(cx);
            if state.is_yielding.take() {
                return Poll::Pending;
            }
            if driver.is_client_gone()
                || (!driver.reads_client() && client_failed.as_mut().poll(cx).is_ready())
            {
                // A client that closes as soon as it has the last byte has had the whole response.
                let delivered = driver
                    .verdict
                    .take()
                    .filter(|_| legs.client.backlog.is_empty());
                transit
                    .chain
                    .finish(delivered.map_or(End::ClientDisconnected, |(end, _)| end));
                if state.request.is_read.get() && !legs.client.input().trim_ascii().is_empty() {
                    legs.link
                        .note("reset by the client: its pipelined requests were not inspected");
                }
                // The tunnel gives upstream what the client sent, and then its reset.
                return Poll::Ready(Next::Unparsed);
            }
            if let Poll::Ready(next) = driver.conclude(cx) {
                return Poll::Ready(next);
            }
            match watchdog.poll(cx, legs, &transit.settings().timeouts, &driver.pulse()) {
                Poll::Pending => return Poll::Pending,
                Poll::Ready(End::IdleTimeout) => driver.cut(End::IdleTimeout),
                Poll::Ready(end) => {
                    legs.link.note(end.as_str());
                    transit.chain.finish(end);
                    return Poll::Ready(Next::Abort);
                }
            }
        }
    })
    .await
}

struct Driver<'a, Sending, Answering> {
    legs: &'a Legs,
    transit: &'a Transit<'a>,
    state: &'a State,
    sending: Option<Pin<Box<Sending>>>,
    answering: Option<Pin<&'a mut Answering>>,
    /// The request ended early or broke its framing. What upstream makes of that is still relayed.
    request_broke: bool,
    /// How it ends, once the client has taken what is pending.
    verdict: Option<(End, Next)>,
}

impl<Sending, Answering> Driver<'_, Sending, Answering>
where
    Sending: Future<Output = Result<(), Stop>>,
    Answering: Future<Output = Result<Answer, Stop>>,
{
    /// Moves all that can move. Whatever was read in one turn leaves in one write.
    fn advance(&mut self, cx: &mut Context<'_>) {
        let Legs {
            client, upstream, ..
        } = self.legs;
        loop {
            self.poll_request(cx);
            self.poll_response(cx);
            if self.sending.is_none() {
                self.watch_client(cx);
            }
            // A FIN may mean that the client has left, or only finished. Upstream decides, as it
            // would without Weir.
            let is_finished = self.has_client_finished() && self.sending.is_none();
            if is_finished {
                client.pass_close_notify(upstream);
            }
            let full = [client, upstream].map(|wire| wire.backlog.room() == 0);
            let flushed = upstream.poll_flush(cx);
            let _ = client.poll_flush(cx);
            if flushed.is_ready() && is_finished {
                upstream.send_fin();
            }
            if [client, upstream].map(|wire| wire.backlog.room() == 0) == full {
                return;
            }
        }
    }

    fn poll_request(&mut self, cx: &mut Context<'_>) {
        let Some(Poll::Ready(sent)) = self
            .sending
            .as_mut()
            .map(|sending| sending.as_mut().poll(cx))
        else {
            return;
        };
        self.sending = None;
        self.request_broke = sent.is_err();
        match sent {
            Ok(()) => {}
            Err(Stop::Denied(denial)) => self.deny(&denial),
            Err(Stop::Broken) => {
                let is_malformed = self.legs.client.ending().is_none();
                if is_malformed {
                    self.legs
                        .link
                        .note("malformed request: the rest was not inspected");
                    self.transit
                        .chain
                        .record(|outcome| outcome.uninspected = Some(Uninspected::Malformed));
                }
                // On a forward listener, the rest may be meant for the proxy or another origin.
                let is_shared = is_malformed && self.legs.link.keeps_alive().is_some();
                if is_shared || self.transit.settings().pipeline.holds() {
                    self.cut(if is_malformed {
                        End::Denied
                    } else {
                        End::ClientDisconnected
                    });
                }
            }
        }
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) {
        let answering = self
            .answering
            .as_mut()
            .filter(|_| self.state.request.following.get().is_some());
        let Some(Poll::Ready(answered)) = answering.map(|answering| answering.as_mut().poll(cx))
        else {
            return;
        };
        match answered {
            Ok(Answer::Final) if self.state.response.needs_close() => {
                self.legs.upstream.send_fin();
                self.sending = None;
                self.settle(End::Complete, Next::Close);
            }
            Ok(Answer::Final) => self.settle(End::Complete, Next::Exchange),
            Ok(Answer::Upgrade) => self.settle(End::Complete, Next::Opaque),
            Err(Stop::Denied(denial)) => self.deny(&denial),
            Err(Stop::Broken) => {
                if self.legs.upstream.ending().is_none() {
                    self.legs
                        .link
                        .note("malformed response: the rest was not inspected");
                    if self
                        .transit
                        .chain
                        .cannot_inspect(Bodies::Json, Uninspected::Malformed)
                        .is_err()
                    {
                        return self.cut(End::Denied);
                    } else if self.transit.settings().pipeline.holds() {
                        return self.cut(End::UpstreamError);
                    }
                }
                // The tunnel gives the client whatever upstream sent, and upstream's own ending.
                self.settle(End::UpstreamError, Next::Unparsed);
            }
        }
    }

    /// Reads on after the request, to see the client close. A pipelined request waits its turn.
    fn watch_client(&mut self, cx: &mut Context<'_>) {
        let Legs {
            client, upstream, ..
        } = self.legs;
        let passes = self.request_broke && self.verdict.is_none();
        loop {
            // Some clients add a line end to a request. It is no request, so a FIN need not wait for it.
            if passes || (client.ending().is_some() && client.input().trim_ascii().is_empty()) {
                client.hand_over(upstream);
            }
            if !self.reads_client() || client.poll_read(cx, ENOUGH).is_pending() {
                return;
            }
        }
    }

    fn reads_client(&self) -> bool {
        let Legs {
            client, upstream, ..
        } = self.legs;
        let is_judged = self.state.request.following.get().is_some();
        is_judged
            && client.ending().is_none()
            && client.input().len() < ENOUGH
            && upstream.backlog.room() > 0
    }

    fn has_client_finished(&self) -> bool {
        let client = &self.legs.client;
        client.ending() == Some(Ending::Fin) && client.input().is_empty()
    }

    fn is_client_gone(&self) -> bool {
        self.legs.client.is_broken() || self.legs.client.ending() == Some(Ending::Reset)
    }

    fn deny(&mut self, denial: &Denial) {
        let State {
            request, response, ..
        } = self.state;
        if response.following.get().is_some() {
            return self.cut(End::Denied);
        }
        let notice = self.transit.answer(denial);
        let is_exchanged = self.sending.is_none() && response.is_read.get();
        let upstream_is_clean = request.following.get().is_none() || is_exchanged;
        if request.is_read.get() && upstream_is_clean && self.state.may_outlive_denial.get() {
            self.legs.client.queue(&denied(&notice, true));
            (self.sending, self.request_broke) = (None, false);
            self.settle(End::Denied, Next::Exchange);
        } else {
            self.sending = None;
            self.settle(End::Denied, Next::Refuse(Refusal::Denied(Box::new(notice))));
        }
    }

    /// Ends the exchange short, in a way that the client cannot take for a whole response.
    fn cut(&mut self, end: End) {
        self.legs.link.note(end.as_str());
        self.legs.upstream.send_fin();
        self.sending = None;
        // Lenient clients take a close for the end of a head, too.
        let is_in_head =
            self.state.response.following.get().is_none() && self.legs.upstream.passed() > 0;
        let next = if is_in_head || self.state.response.is_close_delimited.get() {
            Next::Cut
        } else {
            Next::Close
        };
        self.settle(end, next);
    }

    fn settle(&mut self, end: End, next: Next) {
        self.answering = None;
        let is_failure = matches!(end, End::UpstreamError | End::IdleTimeout);
        let end = if is_failure && self.legs.client.ending().is_some() {
            End::ClientDisconnected
        } else {
            end
        };
        self.verdict = Some((end, next));
    }

    /// Ready when the exchange has ended and the connection can move on.
    fn conclude(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let Legs {
            client, upstream, ..
        } = self.legs;
        let Some((end, next)) = self.verdict.as_ref().filter(|_| client.backlog.is_empty()) else {
            return Poll::Pending;
        };
        self.transit.chain.finish(*end);
        let is_sent = self.sending.is_none() && upstream.backlog.is_empty();
        match next {
            Next::Exchange if self.request_broke => Poll::Ready(Next::Unparsed),
            // The answer came early. The request goes on, unless upstream closes or speaks again.
            Next::Exchange
                if !is_sent
                    && upstream.input().is_empty()
                    && upstream.poll_read(cx, ENOUGH).is_pending() =>
            {
                Poll::Pending
            }
            Next::Exchange if !is_sent => Poll::Ready(Next::Unparsed),
            _ => self
                .verdict
                .take()
                .map_or(Poll::Pending, |(_, next)| Poll::Ready(next)),
        }
    }

    fn pulse(&self) -> Pulse {
        let Legs {
            client, upstream, ..
        } = self.legs;
        let listening = match self.transit.listening(&upstream.backlog, &client.backlog) {
            _ if self.verdict.is_some() => None,
            // The client may be gone, and then nothing else would end the wait.
            None if client.ending().is_some() && client.backlog.room() > 0 => Some(0),
            listening => listening,
        };
        Pulse {
            listening: listening.map(|heard| heard + upstream.received()),
            pending: (!client.backlog.is_empty()).then(|| client.sent()),
        }
    }
}
