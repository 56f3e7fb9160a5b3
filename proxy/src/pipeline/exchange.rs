//! What plugins share about one exchange.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::{Findings, Inbox, Proposal, Request, Voice};
use crate::session::{
    self, Asked, Attribution, Call, Event, Events, Outcome, Peers, Progress, Protocol, Seat, Tally,
    Uninspected,
};

/// One request and its response: who is talking, and what earlier plugins have parsed.
pub struct Exchange {
    pub(super) call: Call,
    pub(super) outcome: Outcome,
    pub(super) events: Events,
    pub(super) seat: Seat,
    pub(super) names: Option<Arc<Names>>,
    /// It is a tunnel that the `connection` event alone accounts for.
    pub(super) is_bare: bool,
    pub(super) content: bool,
    pub(super) claim: Claim,
    /// Set by a hook that could not read what it was given; the chain takes it after each hook.
    pub(super) malformed: bool,
    /// Why the request is refused, if that is why. It is taken with `malformed`.
    pub(super) ambiguity: Option<&'static str>,
    pub(super) is_enforced: bool,
    pub(super) updates: u8,
    pub(super) findings: Option<Box<Findings>>,
    /// It is there only if some plugin can deny.
    pub(super) speech: Option<Box<Speech>>,
}

impl Exchange {
    /// The number that this exchange has in events.
    pub fn id(&self) -> u64 {
        self.call.exchange
    }

    /// The id of the workload whose traffic this is.
    pub fn workload_id(&self) -> &str {
        &self.call.peers.workload.id
    }

    /// The address that the client connected to.
    pub fn destination(&self) -> SocketAddr {
        self.call.peers.destination
    }

    /// What the parser that claimed this exchange has found so far.
    pub fn protocol(&self) -> Option<&Protocol> {
        self.call.protocol.as_ref()
    }

    /// The id of the exchange's session, which is unique within its workload.
    ///
    /// It is settled once the built-in parsers have seen the request. Until then it is the workload's.
    pub fn session(&self) -> &str {
        self.call.session()
    }

    /// Why the exchange is in that session.
    pub fn attribution(&self) -> Attribution {
        self.call.placement.attribution
    }

    /// The latest message that the session's user has sent, cut at 64 KiB.
    ///
    /// It is there without `--content` too, so a plugin must not put it in a verdict's reason.
    pub fn user_message(&self) -> Option<Arc<str>> {
        self.seat.user_message()
    }

    /// Asks for a JSON response to be buffered, and given to plugins as one message.
    ///
    /// Claim only what is known to end: a Kubernetes watch is JSON too. Event streams need no claim.
    pub fn claim(&mut self) {
        self.claim = self.claim.max(Claim::Whole);
    }

    /// Claims the exchange for a protocol.
    pub(crate) fn claim_as(&mut self, protocol: Protocol) {
        self.call.protocol = Some(protocol);
        self.claim();
    }

    /// Asks for a successful JSON response to be read as an array that is streamed, with each
    /// element a message.
    pub(crate) fn claim_elements(&mut self) {
        self.claim = Claim::Elements;
    }

    pub(crate) fn protocol_mut(&mut self) -> Option<&mut Protocol> {
        self.call.protocol.as_mut()
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.call.peers
    }

    /// The name in the client's TLS hello, which is only its claim.
    pub(crate) fn sni(&self) -> Option<&str> {
        self.names.as_ref()?.sni.as_deref()
    }

    /// The name or address that upstream's certificate was verified for, in lower case.
    pub(crate) fn verified_name(&self) -> Option<&str> {
        self.names.as_ref()?.verified.as_deref()
    }

    /// The request's method. A tunnel that no request asked for has none.
    pub(crate) fn method(&self) -> Option<&str> {
        (!self.is_bare || self.call.host.is_some()).then(|| self.call.method.as_str())
    }

    /// The host that the request names.
    pub(crate) fn host(&self) -> Option<&str> {
        self.call.host.as_deref()
    }

    /// The request's path, without the query.
    pub(crate) fn path(&self) -> &str {
        &self.call.path
    }

    /// The response's status, once it has one.
    pub(crate) fn status(&self) -> Option<u16> {
        self.outcome.status
    }

    /// The tool calls of a model's reply that the current message has completed.
    pub(crate) fn proposals(&self) -> &[Proposal] {
        self.findings.as_ref().map_or(&[], |found| &found.proposals)
    }

    /// The record of the current message of an MCP or A2A response.
    pub(crate) fn frame(&self) -> Option<&Protocol> {
        self.findings.as_ref()?.frame.as_ref()
    }

    /// Where a parser leaves those two, if any plugin needs them.
    pub(crate) fn findings(&mut self) -> Option<&mut Findings> {
        self.findings.as_deref_mut()
    }

    /// Whether any plugin enforces.
    pub(crate) fn can_be_denied(&self) -> bool {
        self.speech.is_some()
    }

    /// Says how a denial is worded from here on, if any plugin can deny.
    pub(crate) fn speak_as<V: Voice + 'static>(&mut self, voice: impl FnOnce(&Self) -> V) {
        if let Some(mut speech) = self.speech.take() {
            speech.voice = Some(Box::new(voice(self)));
            self.speech = Some(speech);
        }
    }

    /// Lets other exchanges add frames to this one's event stream, if any plugin can deny.
    pub(crate) fn open_inbox(&mut self) -> Option<mpsc::Sender<String>> {
        let speech = self.speech.as_mut()?;
        let (sender, inbox) = mpsc::channel(INBOX);
        speech.inbox = Some(inbox);
        Some(sender)
    }

    /// The totals of the exchange's session, and those of its workload.
    pub(crate) fn tallies(&self) -> (Tally, Tally) {
        self.seat.tallies()
    }

    /// Whether `--content` is on.
    pub(crate) fn records_content(&self) -> bool {
        self.content
    }

    /// Says that the hook could not parse traffic that is its protocol's.
    pub(crate) fn malformed(&mut self) {
        self.malformed = true;
    }

    /// Whether any plugin enforces.
    pub(crate) fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    /// Refuses an enforced request, since its server might execute something other than its record.
    pub(crate) fn ambiguous(&mut self, reason: &'static str) {
        self.ambiguity.get_or_insert(reason);
        self.malformed();
    }

    /// Says that the hook left out part of a list, which an enforcer must then not pass unseen.
    pub(crate) fn too_large(&mut self) {
        self.missed(Uninspected::TooLarge);
    }

    /// Says that the hook could not keep or follow something that an enforcer must see.
    pub(crate) fn missed(&mut self, reason: Uninspected) {
        self.mark(reason);
        self.malformed();
    }

    /// Logs a result, an error or a server's request as a `message` event.
    pub(crate) fn report(&self, message: &Protocol) {
        self.events.emit(Event::Message(&self.call, message));
    }

    /// Logs a notification or an update, unless the exchange has had its share of them.
    pub(crate) fn report_update(&mut self, message: impl FnOnce(&Self) -> Protocol) {
        if self.updates < MAX_UPDATES {
            self.updates += 1;
            self.report(&message(self));
        } else {
            self.outcome.messages_omitted += 1;
        }
    }

    /// Where a parser leaves what the traffic says about its session.
    pub(crate) fn seat(&mut self) -> &mut Seat {
        &mut self.seat
    }

    /// Tells the session of a tool call that the model has proposed.
    pub(crate) fn propose(&mut self, proposal: session::Proposal) {
        match self
            .findings
            .as_mut()
            .and_then(|found| found.evidence.as_mut())
        {
            Some(evidence) => evidence.push(proposal),
            None => self.seat.propose(proposal, &mut self.call),
        }
    }

    /// No plugin has denied the message, so the agent will be given the calls that it completes.
    pub(super) fn pass_message(&mut self) {
        let found = self.findings.as_mut().filter(|found| !found.is_unfinished);
        if let Some(evidence) = found.and_then(|found| found.evidence.as_mut()) {
            for proposal in evidence.drain(..) {
                self.seat.propose(proposal, &mut self.call);
            }
        }
    }

    /// Tells the session the id of the model's response.
    pub(crate) fn respond(&self, response: session::Digest) {
        self.seat.respond(response, &self.call);
    }

    /// Tells the session what an A2A agent has answered.
    pub(crate) fn progress(&mut self, progress: &Progress) {
        self.seat.progress(progress, &mut self.call);
    }

    /// Decides the session, unless that is done.
    pub(super) fn settle(&mut self, request: &Request<'_>) {
        let asked = Asked {
            method: request.method,
            uri: request.uri,
            headers: request.headers,
            body: request.body,
        };
        self.seat.settle(asked, &mut self.call);
    }

    /// The first reason stands, since later ones often follow from it.
    pub(super) fn mark(&mut self, reason: Uninspected) {
        self.outcome.uninspected.get_or_insert(reason);
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.call.fmt(f)
    }
}

/// What TLS has shown of a connection's server.
#[derive(Debug, Default)]
pub(crate) struct Names {
    pub(crate) sni: Option<String>,
    pub(crate) verified: Option<String>,
}

/// How an exchange tells its caller of a denial.
#[derive(Default)]
pub(super) struct Speech {
    pub(super) voice: Option<Box<dyn Voice>>,
    /// Here until the relay takes it.
    pub(super) inbox: Option<Inbox>,
}

/// How a JSON response is to be given to plugins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    #[default]
    None,
    Whole,
    Elements,
}

/// How many denials may wait for a stream whose client is behind.
const INBOX: usize = 64;

/// Enough to show what a stream is doing, and too few for one stream to flood the log.
const MAX_UPDATES: u8 = 50;
