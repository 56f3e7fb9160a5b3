//! Runs both directions of an HTTP/2 stream, and decides how it ends.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use tokio::task::yield_now;

use super::outlet::{Chunk, Outlet};
use super::pipe::Message;
use crate::budget::Lease;
use crate::pipeline::{Denial, Head};
use crate::relay::exchange::{RequestBody, ResponseBody, Stop, Transit, expects_continue};
use crate::relay::gate::{self, Objection};
use crate::relay::link::Legs;
use crate::relay::watchdog::{Pulse, Watchdog};
use crate::session::End;

pub(super) async fn carry(
    legs: Rc<Legs>,
    _place: Lease,
    sender: SendRequest<Chunk>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Chunk>,
) {
    let settings = legs.link.settings();
    let (mut parts, body) = request.into_parts();
    // What follows a CONNECT is a tunnel's bytes, not a body.
    let has_no_body = body.is_end_stream() || parts.method == Method::CONNECT;
    let plan = RequestBody::plan(&settings.pipeline, &parts.headers, has_no_body);
    let is_continued = plan.is_held(&settings.pipeline) && expects_continue(&parts.headers);
    if is_continued {
        let mut go_on = Response::new(());
        *go_on.status_mut() = StatusCode::CONTINUE;
        let _ = respond.send_informational(go_on);
    }
    if parts.uri.authority().is_none() {
        // Only so does `h2` send a request that names its host in `host` alone.
        parts.version = Version::HTTP_11;
    }
    let head = Head {
        method: parts.method.clone(),
        uri: parts.uri.clone(),
        headers: parts.headers.clone(),
    };
    if let Err(Objection(status, reason)) = gate::admit_head(&legs.link, &settings.pipeline, &head)
    {
        legs.link.note(reason);
        let chain = &Transit::new(&legs.link, &settings, head).chain;
        chain.record(|outcome| outcome.status = Some(status.as_u16()));
        chain.finish(End::Denied);
        let mut refusal = Response::new(());
        *refusal.status_mut() = status;
        // It fails only if the client has gone.
        let _ = respond.send_response(refusal, true);
        return;
    }
    let stream = &Stream {
        legs: &legs,
        transit: Transit::new(&legs.link, &settings, head),
        respond: RefCell::new(respond),
        response: Cell::new(None),
        is_continued,
        to_upstream: Outlet::new(&settings.limits),
        to_client: Outlet::new(&settings.limits),
    };
    let headers = std::mem::take(&mut parts.headers);
    let open = async move |headers, is_bare| {
        parts.headers = headers;
        let opened = async {
            sender
                .ready()
                .await?
                .send_request(Request::from_parts(parts, ()), is_bare)
        };
        // It is upstream that failed, and the client that must hear of it.
        let (response, body) = opened
            .await
            .inspect_err(|error| drop(stream.to_client.fail(error)))?;
        stream.response.set(Some(response));
        Ok(body)
    };
    let sending = Box::pin(async move {
        let mut message = Message::new(body, &stream.to_upstream, headers, open);
        plan.carry(&stream.transit, &mut message).await
    });
    stream.drive(sending).await;
}

struct Stream<'a> {
    legs: &'a Legs,
    transit: Transit<'a>,
    respond: RefCell<SendResponse<Chunk>>,
    /// Set when the request's head has been sent.
    response: Cell<Option<ResponseFuture>>,
    /// Weir has told the client to continue, because it must see the body before upstream is asked.
    is_continued: bool,
    to_upstream: Outlet,
    to_client: Outlet,
}

impl Stream<'_> {
    async fn drive(&self, sending: impl Future<Output = Result<(), Stop>> + Unpin) {
        let mut watchdog = Watchdog::default();
        let mut sending = Some(sending);
        let mut answering = pin!(self.answer());
        let mut answered = None;
        let ended = poll_fn(|cx| {
            // A client may leave as soon as it has the last byte.
            if !(answered.is_some() && self.to_client.queue.is_delivered())
                && let Poll::Ready(reason) = self.poll_client_reset(cx)
            {
                return Poll::Ready(Err((End::ClientDisconnected, reason)));
            }
            if let Some(Poll::Ready(sent)) = sending.as_mut().map(|sending| pin!(sending).poll(cx))
            {
                sending = None;
                match sent {
                    Ok(()) => {}
                    Err(Stop::Broken) if self.to_client.failure.get().is_none() => {
                        let reason = self.to_upstream.failure.get().unwrap_or(Reason::CANCEL);
                        return Poll::Ready(Err((End::ClientDisconnected, reason)));
                    }
                    Err(stop) => answered = answered.take().or(Some(self.stop(stop))),
                }
            }
            if answered.is_none()
                && let Poll::Ready(result) = answering.as_mut().poll(cx)
            {
                answered =
                    Some(result.map_or_else(|stop| self.stop(stop), |()| (End::Complete, None)));
            }
            loop {
                // A reset discards what is queued, so it waits until the client has taken that.
                if self.to_client.queue.poll_drained(cx).is_ready()
                    && let Some(answered) = answered
                {
                    return Poll::Ready(Ok(answered));
                }
                let (timeouts, pulse) = (
                    &self.transit.settings().timeouts,
                    self.pulse(answered.is_none()),
                );
                match ready!(watchdog.poll(cx, self.legs, timeouts, &pulse)) {
                    End::IdleTimeout => {
                        self.to_upstream.reset(Reason::CANCEL);
                        answered = Some((End::IdleTimeout, Some(Reason::INTERNAL_ERROR)));
                    }
                    end => return Poll::Ready(Err((end, Reason::CANCEL))),
                }
            }
        })
        .await;
        match ended {
            Ok((end, None)) => {
                self.transit.chain.finish(end);
                if let Some(sending) = sending.filter(|_| end == End::Complete) {
                    self.finish_request(sending).await;
                }
            }
            Ok((end, Some(reason))) => {
                self.transit.chain.finish(end);
                // The connection's task writes the head, which a reset would discard too.
                yield_now().await;
                self.abort(reason, Reason::CANCEL);
            }
            Err((end, reason)) => {
                self.transit.chain.finish(end);
                self.abort(Reason::CANCEL, reason);
            }
        }
    }

    async fn answer(&self) -> Result<(), Stop> {
        let (mut parts, body) = poll_fn(|cx| self.poll_final_head(cx)).await?.into_parts();
        let plan = ResponseBody::plan(&self.transit, parts.status, &parts.headers).await?;
        let headers = std::mem::take(&mut parts.headers);
        let open = async move |headers, is_bare| {
            parts.headers = headers;
            let head = Response::from_parts(parts, ());
            self.respond.borrow_mut().send_response(head, is_bare)
        };
        let mut message = Message::new(body, &self.to_client, headers, open);
        plan.carry(&self.transit, &mut message).await
    }

    /// Passes on interim responses. It needs no waker to begin: the request is polled before it.
    fn poll_final_head(&self, cx: &mut Context<'_>) -> Poll<Result<Response<RecvStream>, Stop>> {
        let Some(mut response) = self.response.take() else {
            return Poll::Pending;
        };
        while let Poll::Ready(Some(Ok(interim))) = response.poll_informational(cx) {
            if !(self.is_continued && interim.status() == StatusCode::CONTINUE) {
                let _ = self.respond.borrow_mut().send_informational(interim);
            }
        }
        let head = pin!(&mut response).poll(cx);
        if head.is_pending() {
            self.response.set(Some(response));
        }
        head.map_err(|error| self.to_client.fail(&error))
    }

    /// The answer came early. The request goes on, until it ends or upstream declines the rest.
    async fn finish_request(&self, mut sending: impl Future<Output = Result<(), Stop>> + Unpin) {
        let declined = poll_fn(|cx| match pin!(&mut sending).poll(cx) {
            Poll::Ready(sent) => Poll::Ready(sent.err().map(|_| Reason::CANCEL)),
            Poll::Pending => match self.to_upstream.stream.borrow_mut().as_mut() {
                Some(stream) => stream
                    .poll_reset(cx)
                    .map(|reset| Some(reset.unwrap_or(Reason::NO_ERROR))),
                None => Poll::Ready(None),
            },
        });
        // Dropping the stream resets it with NO_ERROR, and only after all the answer has been sent.
        if let Some(reason) = declined.await.filter(|&reason| reason != Reason::NO_ERROR) {
            yield_now().await;
            self.abort(reason, reason);
        }
    }

    fn poll_client_reset(&self, cx: &mut Context<'_>) -> Poll<Reason> {
        let reset = match self.to_client.stream.borrow_mut().as_mut() {
            Some(stream) => stream.poll_reset(cx),
            None => self.respond.borrow_mut().poll_reset(cx),
        };
        reset.map(|reason| reason.unwrap_or(Reason::CANCEL))
    }

    /// How the stream ends, and the code that the client is reset with, if it is.
    fn stop(&self, stop: Stop) -> (End, Option<Reason>) {
        self.to_upstream.reset(Reason::CANCEL);
        match stop {
            Stop::Denied(denial) => (End::Denied, self.deny(&denial).err()),
            Stop::Broken => {
                let reason = self
                    .to_client
                    .failure
                    .get()
                    .unwrap_or(Reason::INTERNAL_ERROR);
                (End::UpstreamError, Some(reason))
            }
        }
    }

    fn deny(&self, denial: &Denial) -> Result<(), Reason> {
        if self.to_client.stream.borrow().is_some() {
            return Err(Reason::INTERNAL_ERROR);
        }
        let notice = self.transit.answer(denial);
        let mut head = Response::new(());
        *head.status_mut() = notice.status;
        head.headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(notice.media_type));
        let sent = self
            .respond
            .borrow_mut()
            .send_response(head, false)
            .and_then(|mut stream| {
                stream.send_data(Chunk::of(notice.body.into(), &self.to_client), true)?;
                *self.to_client.stream.borrow_mut() = Some(stream);
                Ok(())
            });
        sent.map_err(|_| Reason::INTERNAL_ERROR)
    }

    fn abort(&self, to_client: Reason, to_upstream: Reason) {
        self.respond.borrow_mut().send_reset(to_client);
        self.to_upstream.reset(to_upstream);
    }

    fn pulse(&self, is_running: bool) -> Pulse {
        let (client, backlog) = (&self.legs.client, &self.to_client.queue.backlog);
        // Behind a full socket, a stream can only wait its turn: the socket's progress is its own.
        let taken = backlog.taken()
            + if client.is_blocked() {
                client.sent()
            } else {
                0
            };
        Pulse {
            listening: self
                .transit
                .listening(&self.to_upstream.queue.backlog, backlog)
                .filter(|_| is_running),
            pending: (!backlog.is_empty()).then_some(taken),
        }
    }
}
