//! Takes one exchange through the plugins, and accounts for it exactly once.

use std::cell::RefCell;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{HOST, UPGRADE};
use http::{HeaderMap, Method, Uri};
use tokio::time::Instant;

use super::run::{Flow, Run};
use super::stage::Input;
use super::{
    Bodies, Claim, Denial, Findings, Inbox, Message, Names, Notice, Pipeline, Request, Response,
    Voice,
};
use crate::budget::Share;
use crate::session::{
    Call, End, Events, Ledger, Outcome, Peers, Placement, Protocol, Ruling, Seat, Uninspected,
};

/// One exchange's way through the pipeline.
///
/// Dropping it [`finish`](Self::finish)es it, so that no path, not even cancellation, can skip that.
/// Its futures are ready at once unless [`Pipeline::holds`].
pub(crate) struct Chain {
    /// `None` once it has finished. Whatever is dispatched after that passes.
    run: RefCell<Option<Run>>,
    /// Here until the request is dispatched.
    head: RefCell<Option<Head>>,
    started: Instant,
}

/// A request's head.
pub(crate) struct Head {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
}

/// The rewritten body, if there is one to apply.
type Judged = Result<Option<Bytes>, Denial>;

/// The rest of a dispatch. It is boxed, so that no stream carries room for this rare case.
pub(crate) type Judging<'a> = Pin<Box<dyn Future<Output = Judged> + 'a>>;

impl Chain {
    pub(crate) fn new(
        pipeline: Arc<Pipeline>,
        events: Events,
        ledger: Arc<Ledger>,
        peers: Arc<Peers>,
        head: Head,
    ) -> Self {
        let seat = Seat::new(ledger, peers.direction, &head.headers);
        let call = Call {
            exchange: seat.number,
            peers,
            method: head.method.clone(),
            host: head.host().map(clip),
            path: clip(head.uri.path()),
            protocol: None,
            placement: Placement::default(),
        };
        Self {
            run: RefCell::new(Some(Run::new(pipeline, events, seat, call))),
            head: RefCell::new(Some(head)),
            started: Instant::now(),
        }
    }

    /// Says what TLS has shown of the server.
    pub(crate) fn name(&self, names: Arc<Names>) {
        self.with(|run| run.exchange.names = Some(names));
    }

    pub(crate) fn awaits_request(&self) -> bool {
        self.head.borrow().is_some()
    }

    /// To be called before any of the request's body is passed on.
    pub(crate) fn body_begins(&self) {
        self.with(|run| run.exchange.seat.body_begins());
    }

    /// Whether the response may propose tool calls that sessions must know of before the agent does.
    pub(crate) fn may_propose(&self) -> bool {
        self.with(|run| {
            matches!(run.exchange.protocol(), Some(Protocol::Inference(_)))
                && run.exchange.seat.wants_evidence()
        })
    }

    /// Dispatches the request, unless that is done, and logs it.
    pub(crate) async fn request(&self, body: Option<&[u8]>) -> Judged {
        let Some(head) = self.head.take() else {
            return Ok(None);
        };
        let mut judged = self
            .dispatch(Input::Request(head.view(body)), EVERY_STAGE)
            .await;
        if head.asks_for_tunnel()
            && judged.is_ok()
            && let Err(denial) = self.dispatch(Input::Tunnel, EVERY_STAGE).await
        {
            judged = Err(denial);
        }
        self.with(Run::log_request);
        judged
    }

    /// Dispatches the response's head, and says how plugins want a JSON body.
    pub(crate) async fn response(&self, response: Response<'_>) -> Result<Claim, Denial> {
        self.record(|outcome| {
            outcome.status = Some(response.status());
            outcome.first_byte = Some(self.started.elapsed());
        });
        self.dispatch(Input::Response(response), EVERY_STAGE)
            .await?;
        Ok(self.with(|run| run.exchange.claim))
    }

    /// Dispatches a message to the plugins at these positions.
    pub(crate) async fn message(&self, message: Message<'_>, stages: Range<usize>) -> Judged {
        self.dispatch(Input::Message(message), stages).await
    }

    /// Like [`message`](Self::message), but with no future unless some plugin does not simply pass.
    pub(crate) fn offer<'a>(
        &'a self,
        message: Message<'a>,
        stages: Range<usize>,
    ) -> Option<Judging<'a>> {
        self.begin(Input::Message(message), stages)
    }

    /// Records that a body of this kind passes unseen, unless an enforcer had to see it.
    pub(crate) fn cannot_inspect(&self, kind: Bodies, reason: Uninspected) -> Result<(), Denial> {
        self.with(|run| run.cannot_inspect(kind, reason).err())
            .map_or(Ok(()), Err)
    }

    /// Bounds what parsers keep of a reply's tool calls.
    pub(crate) fn allow(&self, memory: &Share, limit: usize) {
        self.with(|run| {
            if let Some(findings) = run.exchange.findings() {
                findings.allowance = Some((memory.lease(), limit));
            }
        });
    }

    /// Whether the response is a model's, and an enforcer judges its tool calls.
    pub(crate) fn judges_calls(&self) -> bool {
        self.with(|run| {
            matches!(run.exchange.protocol(), Some(Protocol::Inference(_)))
                && run
                    .exchange
                    .findings()
                    .is_some_and(|found| found.evidence.is_some())
        })
    }

    /// Whether the messages so far have part of a tool call that an enforcer has yet to judge.
    pub(crate) fn holds_call(&self) -> bool {
        self.with(|run| {
            run.exchange
                .findings
                .as_deref()
                .is_some_and(Findings::holds)
        })
    }

    /// Whether a denial would be worded in the caller's own protocol.
    pub(crate) fn has_voice(&self) -> bool {
        self.speak(|_| Some(())).is_some()
    }

    /// See [`Voice::notice`].
    pub(crate) fn notice(&self, Denial(denial): &Denial) -> Notice {
        self.speak(|voice| Some(voice.notice(denial)))
            .unwrap_or_else(|| Notice::plain(denial))
    }

    /// See [`Voice::last_frames`].
    pub(crate) fn last_frames(&self, Denial(denial): &Denial) -> Option<String> {
        self.speak(|voice| voice.last_frames(denial))
    }

    /// See [`Voice::passes`].
    pub(crate) fn passes(&self, frame: &[u8]) {
        self.with(|run| {
            let speech = run.exchange.speech.as_mut();
            if let Some(voice) = speech.and_then(|speech| speech.voice.as_mut()) {
                voice.passes(frame);
            }
        });
    }

    /// See [`Voice::substitute`]. If there are such frames, the exchange goes on.
    pub(crate) fn substitute(&self, Denial(denial): &Denial) -> Option<String> {
        self.speak(|voice| voice.substitute(denial))
            .filter(|_| self.with(Run::resume))
    }

    pub(crate) fn take_inbox(&self) -> Option<Inbox> {
        self.with(|run| run.exchange.speech.as_mut()?.inbox.take())
    }

    /// Fills in part of the `response` event.
    pub(crate) fn record(&self, record: impl FnOnce(&mut Outcome)) {
        self.with(|run| record(&mut run.exchange.outcome));
    }

    /// Counts a frame, if the response is an event stream.
    pub(crate) fn count_frame(&self) {
        self.record(|outcome| {
            if outcome.frames == Some(0) {
                outcome.first_frame = Some(self.started.elapsed());
            }
            outcome.frames = outcome.frames.map(|frames| frames + 1);
        });
    }

    /// Ends the exchange, unless it has ended: finishes the plugins and logs the `response` event.
    ///
    /// A denial that was applied stands as the reason, whatever followed from it.
    pub(crate) fn finish(&self, reason: End) {
        let Some(mut run) = self.run.take() else {
            return;
        };
        // The end is settled first: a verdict on a request that never came whole changes nothing.
        run.end(reason);
        if let Some(head) = self.head.take() {
            run.call(&Input::Request(head.view(None)), EVERY_STAGE);
        }
        run.exchange.outcome.duration = self.started.elapsed();
        run.finish();
    }

    async fn dispatch(&self, input: Input<'_>, stages: Range<usize>) -> Judged {
        match self.begin(input, stages) {
            Some(judging) => judging.await,
            None => Ok(None),
        }
    }

    #[inline]
    fn begin<'a>(&'a self, input: Input<'a>, stages: Range<usize>) -> Option<Judging<'a>> {
        match self.with(|run| run.call(&input, stages.clone())) {
            Flow::Passed => None,
            flow => Some(Box::pin(self.settle(flow, input, stages.end))),
        }
    }

    async fn settle(&self, mut flow: Flow, input: Input<'_>, end: usize) -> Judged {
        let mut rewritten: Option<Bytes> = None;
        loop {
            let next = match flow {
                Flow::Passed => return Ok(rewritten),
                Flow::Denied(denial) => return Err(denial),
                Flow::Rewritten(stage, body) => {
                    rewritten = Some(body);
                    stage + 1
                }
                Flow::Waiting(stage, verdict) => {
                    let verdict = verdict.await;
                    flow = self.with(|run| run.apply(stage, verdict, input.is_whole()));
                    if !matches!(flow, Flow::Passed) {
                        continue;
                    }
                    stage + 1
                }
            };
            let input = rewritten
                .as_deref()
                .map_or(input, |body| input.with_body(body));
            flow = self.with(|run| run.call(&input, next..end));
        }
    }

    fn speak<T>(&self, say: impl FnOnce(&dyn Voice) -> Option<T>) -> Option<T> {
        self.with(|run| say(run.exchange.speech.as_ref()?.voice.as_deref()?))
    }

    fn with<T: Default>(&self, act: impl FnOnce(&mut Run) -> T) -> T {
        self.run.borrow_mut().as_mut().map(act).unwrap_or_default()
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.finish(End::ClientDisconnected);
    }
}

/// A tunnel that is no exchange's, on its way through the pipeline. It logs nothing itself.
pub(crate) struct Tunnel(Chain);

impl Tunnel {
    /// `target` is that of the `CONNECT` that a forward listener has been sent.
    pub(crate) fn new(
        pipeline: Arc<Pipeline>,
        events: Events,
        ledger: Arc<Ledger>,
        peers: Arc<Peers>,
        names: Option<Arc<Names>>,
        target: Option<String>,
    ) -> Self {
        let call = Call {
            exchange: 0,
            peers,
            method: Method::CONNECT,
            host: target,
            path: String::new(),
            protocol: None,
            placement: Placement::default(),
        };
        let mut run = Run::new(pipeline, events, Seat::apart(ledger), call);
        (run.exchange.names, run.exchange.is_bare) = (names, true);
        Self(Chain {
            run: RefCell::new(Some(run)),
            head: RefCell::new(None),
            started: Instant::now(),
        })
    }

    pub(crate) async fn judge(&self) -> Result<(), Denial> {
        self.0.dispatch(Input::Tunnel, EVERY_STAGE).await.map(drop)
    }

    /// Takes the verdicts that have come in, and gives up on the others.
    pub(crate) fn verdicts(&self) -> Vec<Ruling> {
        self.0.run.take().map_or_else(Vec::new, Run::into_verdicts)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.run.take();
    }
}

impl Head {
    /// Whether upstream's answer could end HTTP on the connection, or on the stream.
    pub(crate) fn asks_for_tunnel(&self) -> bool {
        self.method == Method::CONNECT || self.headers.contains_key(UPGRADE)
    }

    fn view<'a>(&'a self, body: Option<&'a [u8]>) -> Request<'a> {
        Request {
            method: &self.method,
            uri: &self.uri,
            headers: &self.headers,
            body,
        }
    }

    /// Without the `user:password@` that an authority may begin with.
    fn host(&self) -> Option<&str> {
        let authority = match self.uri.authority() {
            Some(authority) => authority.as_str(),
            None => self.headers.get(HOST)?.to_str().ok()?,
        };
        authority.rsplit('@').next()
    }
}

/// Keeps a client from making each of an exchange's events as large as a header block.
fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(2048)].to_owned()
}

pub(crate) const EVERY_STAGE: Range<usize> = 0..usize::MAX;
