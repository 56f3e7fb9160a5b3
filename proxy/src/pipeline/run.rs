//! Calls hooks, contains their panics, and decides what each verdict does.

use std::future::poll_fn;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::stage::{Input, State};
use super::verdict::Decision;
use super::{Bodies, Claim, Denial, Exchange, Findings, Pipeline, Verdict};
use crate::session::{Action, Call, End, Event, Events, Outcome, Ruling, Seat, Uninspected};

/// The plugins' states in one exchange. Dropping it logs the `response` event.
pub(super) struct Run {
    pub(super) exchange: Exchange,
    pipeline: Arc<Pipeline>,
    /// One for each plugin that has seen the request, in order.
    slots: Vec<Slot>,
    /// Verdicts that the traffic does not wait for.
    aside: Option<JoinSet<(usize, Hooked)>>,
    end: Option<End>,
    request_logged: bool,
}

struct Slot {
    /// `None` if making it panicked.
    state: Option<State>,
    panicked: bool,
}

/// Where a dispatch stopped, and at which plugin.
#[derive(Default)]
pub(super) enum Flow {
    #[default]
    Passed,
    Denied(Denial),
    Rewritten(usize, Bytes),
    Waiting(usize, Pin<Box<dyn Future<Output = Hooked> + Send>>),
}

/// A verdict, or the panic that came in its place.
type Hooked = std::thread::Result<Verdict>;

impl Run {
    pub(super) fn new(pipeline: Arc<Pipeline>, events: Events, seat: Seat, call: Call) -> Self {
        Self {
            exchange: Exchange {
                call,
                outcome: Outcome::default(),
                events,
                seat,
                names: None,
                is_bare: false,
                content: pipeline.content,
                claim: Claim::None,
                malformed: false,
                ambiguity: None,
                is_enforced: pipeline.enforces(),
                updates: 0,
                findings: (pipeline.finds_calls)
                    .then(|| Box::new(Findings::new(pipeline.holds_calls))),
                speech: pipeline.enforces().then(Box::default),
            },
            slots: Vec::with_capacity(pipeline.stages.len()),
            pipeline,
            aside: None,
            end: None,
            request_logged: false,
        }
    }

    /// Calls the plugins at these positions, until a verdict needs the caller's attention.
    pub(super) fn call(&mut self, input: &Input<'_>, stages: Range<usize>) -> Flow {
        if let Some(findings) = &mut self.exchange.findings
            && stages.start == 0
        {
            findings.forget_message();
        }
        for index in stages.start..stages.end.min(self.pipeline.stages.len()) {
            let stage = &self.pipeline.stages[index];
            if index == self.slots.len() && matches!(input, Input::Request(_) | Input::Tunnel) {
                if index == self.pipeline.parsed_at
                    && let Input::Request(request) = input
                {
                    self.exchange.settle(request);
                }
                self.slots.push(Slot {
                    state: None,
                    panicked: false,
                });
            }
            let unwanted = stage.needs.bodies == Bodies::None && matches!(input, Input::Message(_));
            let slot = self.slots.get_mut(index);
            let Some(slot) = slot.filter(|slot| !slot.panicked && !unwanted) else {
                continue;
            };
            let hooked = catch_unwind(AssertUnwindSafe(|| {
                let state = slot.state.get_or_insert_with(|| stage.hooks.start());
                stage.hooks.call(state, input, &mut self.exchange)
            }));
            if matches!(hooked, Ok(Verdict(None))) && !self.exchange.malformed {
                continue;
            }
            match self.apply(index, hooked, input.is_whole()) {
                Flow::Passed => {}
                flow => return flow,
            }
        }
        if let Input::Request(request) = input {
            self.exchange.settle(request);
        } else if self.exchange.findings.is_some() {
            self.exchange.pass_message();
        }
        Flow::Passed
    }

    /// Lets the exchange outlive the denial of one frame, unless a plugin would miss the next or
    /// the event has no room for more verdicts.
    pub(super) fn resume(&mut self) -> bool {
        let resumes = self.slots.iter().all(|slot| !slot.panicked)
            && self.exchange.outcome.verdicts.len() < MAX_SUBSTITUTES;
        self.end.take_if(|_| resumes).is_some()
    }

    /// Acts on what the plugin at `index` said of a message, which may be a `whole` body.
    #[cold]
    pub(super) fn apply(&mut self, index: usize, hooked: Hooked, whole: bool) -> Flow {
        let malformed = std::mem::take(&mut self.exchange.malformed);
        let Ok(Verdict(decision)) = hooked else {
            self.slots[index].panicked = true;
            return self.blinded(index, Uninspected::PluginPanic);
        };
        if let Some(reason) = self.exchange.ambiguity.take() {
            // A body that never came, or could not be read, is accounted for as that.
            if !whole && (self.end.is_some() || self.exchange.outcome.uninspected.is_some()) {
                return Flow::Passed;
            }
            return Flow::Denied(self.deny(index, None, format!("ambiguous request: {reason}")));
        }
        let reason = self
            .exchange
            .outcome
            .uninspected
            .unwrap_or(Uninspected::Malformed);
        if malformed && let denied @ Flow::Denied(_) = self.blinded(index, reason) {
            return denied;
        }
        let stage = &self.pipeline.stages[index];
        let (enforces, rewrites) = (stage.enforces(), stage.rewrites() && whole);
        match decision.map(|decision| *decision) {
            None => Flow::Passed,
            Some(Decision::Allow { rules }) => {
                self.allow(index, rules, !enforces);
                Flow::Passed
            }
            Some(Decision::Deny { rule, reason }) if enforces => {
                Flow::Denied(self.deny(index, Some(rule), reason))
            }
            Some(Decision::Deny { rule, reason }) => {
                self.rule(index, Action::Deny, Some(rule), Some(reason), true);
                Flow::Passed
            }
            Some(Decision::Rewrite(body)) => {
                self.rule(index, Action::Rewrite, None, None, !rewrites);
                if rewrites {
                    Flow::Rewritten(index, body)
                } else {
                    Flow::Passed
                }
            }
            Some(Decision::Later(verdict)) if enforces || rewrites => {
                Flow::Waiting(index, Box::pin(contain(verdict)))
            }
            Some(Decision::Later(verdict)) => {
                self.set_aside(index, verdict);
                Flow::Passed
            }
        }
    }

    pub(super) fn cannot_inspect(
        &mut self,
        kind: Bodies,
        reason: Uninspected,
    ) -> Result<(), Denial> {
        self.exchange.mark(reason);
        let mut stages = self.pipeline.stages.iter();
        match stages.position(|stage| stage.vital && stage.needs.bodies >= kind) {
            Some(index) => Err(self.refuse(index, reason)),
            None => Ok(()),
        }
    }

    pub(super) fn end(&mut self, reason: End) {
        self.end.get_or_insert(reason);
    }

    pub(super) fn log_request(&mut self) {
        if !std::mem::replace(&mut self.request_logged, true) {
            self.exchange
                .events
                .emit(Event::Request(&self.exchange.call));
        }
    }

    /// Finishes the plugins, and logs the response once the verdicts that were set aside are in.
    pub(super) fn finish(mut self) {
        self.log_request();
        let end = self.end.unwrap_or_default();
        self.exchange.outcome.end = end;
        for (stage, slot) in self.pipeline.stages.iter().zip(&mut self.slots) {
            let Some(state) = slot.state.take() else {
                continue;
            };
            let finish = || stage.hooks.finish(state, end, &mut self.exchange);
            if catch_unwind(AssertUnwindSafe(finish)).is_err() {
                self.exchange.mark(Uninspected::PluginPanic);
            }
        }
        self.collect_aside();
        if self.aside.is_some()
            && let Ok(runtime) = Handle::try_current()
        {
            let pipeline = self.pipeline.clone();
            let mut lingering = pipeline.lingering();
            while lingering.try_join_next().is_some() {}
            lingering.spawn_on(
                async move {
                    timeout(ASIDE_PATIENCE, self.await_aside())
                        .await
                        .unwrap_or_default()
                },
                &runtime,
            );
        }
    }

    /// Ends a bare tunnel, with the verdicts that have come in.
    pub(super) fn into_verdicts(mut self) -> Vec<Ruling> {
        self.collect_aside();
        std::mem::take(&mut self.exchange.outcome.verdicts)
    }

    async fn await_aside(&mut self) {
        while let Some(aside) = &mut self.aside {
            if let Some(Ok((index, hooked))) = aside.join_next().await {
                self.apply(index, hooked, false);
            }
            self.collect_aside();
        }
    }

    /// The plugin at `index` has missed something.
    fn blinded(&mut self, index: usize, reason: Uninspected) -> Flow {
        self.exchange.mark(reason);
        if self.pipeline.stages[index].vital {
            return Flow::Denied(self.refuse(index, reason));
        }
        Flow::Passed
    }

    fn refuse(&mut self, index: usize, reason: Uninspected) -> Denial {
        let reason = format!("cannot inspect it: {}", reason.as_str());
        self.deny(index, None, reason)
    }

    fn deny(&mut self, index: usize, rule: Option<String>, reason: String) -> Denial {
        let plugin = &self.pipeline.stages[index].name;
        let denial = Denial(match &rule {
            Some(rule) => format!("denied by Weir ({plugin}, rule {rule}): {reason}"),
            None => format!("denied by Weir ({plugin}): {reason}"),
        });
        self.rule(index, Action::Deny, rule, Some(reason), false);
        self.end(End::Denied);
        denial
    }

    /// Records each rule once, and leaves room for the denials that may follow.
    fn allow(&mut self, index: usize, rules: Vec<String>, shadow: bool) {
        for rule in rules.into_iter().map(Some) {
            let verdicts = &self.exchange.outcome.verdicts;
            let is_same = |ruling: &Ruling| ruling.action == Action::Allow && ruling.rule == rule;
            if verdicts.len() < MAX_SHADOWS / 2 && !verdicts.iter().any(is_same) {
                self.rule(index, Action::Allow, rule, None, shadow);
            }
        }
    }

    fn rule(
        &mut self,
        index: usize,
        action: Action,
        rule: Option<String>,
        reason: Option<String>,
        shadow: bool,
    ) {
        let verdicts = &mut self.exchange.outcome.verdicts;
        if verdicts.len() < MAX_SHADOWS || !shadow {
            verdicts.push(Ruling {
                plugin: self.pipeline.stages[index].name.clone(),
                action,
                rule,
                reason,
                shadow,
            });
        }
    }

    fn set_aside(&mut self, index: usize, verdict: Later) {
        self.collect_aside();
        let aside = self.aside.get_or_insert_default();
        match Handle::try_current() {
            Ok(runtime) if aside.len() < MAX_SHADOWS => {
                aside.spawn_on(async move { (index, contain(verdict).await) }, &runtime);
            }
            _ => self.exchange.mark(Uninspected::PluginTimeout),
        }
    }

    /// Records the verdicts that have come in. None of them can be applied.
    fn collect_aside(&mut self) {
        while let Some(joined) = self.aside.as_mut().and_then(JoinSet::try_join_next) {
            if let Ok((index, hooked)) = joined {
                self.apply(index, hooked, false);
            }
        }
        self.aside.take_if(|aside| aside.is_empty());
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.exchange.is_bare {
            return;
        }
        if self.aside.is_some() {
            self.exchange.mark(Uninspected::PluginTimeout);
        }
        let Exchange {
            call,
            outcome,
            events,
            seat,
            ..
        } = &mut self.exchange;
        seat.refresh(call);
        events.emit(Event::Response(call, outcome));
        seat.finish(call.take(), std::mem::take(outcome));
    }
}

type Later = Pin<Box<dyn Future<Output = Verdict> + Send>>;

async fn contain(mut verdict: Later) -> Hooked {
    poll_fn(
        |cx| match catch_unwind(AssertUnwindSafe(|| verdict.as_mut().poll(cx))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        },
    )
    .await
}

/// A plugin can give a verdict on every frame of an endless stream; an event cannot hold them all.
const MAX_SHADOWS: usize = 32;

/// The same goes for the frames that are denied on a stream that goes on.
const MAX_SUBSTITUTES: usize = 256;

/// How long a `response` event waits for verdicts that the traffic did not wait for.
const ASIDE_PATIENCE: Duration = Duration::from_secs(30);
