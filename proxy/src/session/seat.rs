//! An exchange's dealings with the store, from its first byte to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::HeaderMap;

use super::book::Book;
use super::inbound::Progress;
use super::record::{Kept, Key};
use super::request::{self, Asked};
use super::turns::{Phase, Text};
use super::{
    Call, Clues, Digest, Direction, End, Ledger, Lineage, Outcome, Proposal, Protocol, Tally,
};

/// The place of an exchange, or of an inbound tunnel, among its workload's sessions.
pub(crate) struct Seat {
    ledger: Arc<Ledger>,
    /// Unique within one run.
    pub(crate) number: u64,
    /// From the first that is found until the session is settled.
    clues: Option<Box<Clues>>,
    /// The trace of an inbound request that has not been read yet.
    early_trace: Option<Box<Digest>>,
    is_inbound: bool,
    is_settled: bool,
    /// An A2A agent has finished, or waits for its user.
    is_answered: bool,
}

impl Seat {
    /// To be called before any of an inbound request reaches the workload.
    pub(crate) fn new(ledger: Arc<Ledger>, direction: Direction, headers: &HeaderMap) -> Self {
        static EXCHANGES: AtomicU64 = AtomicU64::new(1);
        let number = EXCHANGES.fetch_add(1, Relaxed);
        let is_inbound = direction == Direction::Inbound;
        let early_trace = is_inbound.then(|| request::trace(headers)).flatten();
        if is_inbound {
            ledger.with(|book, now| {
                book.arrive(number, Text::None, now);
                if let Some(trace) = early_trace {
                    book.index.insert(trace, Key::OWN);
                }
            });
        } else if direction == Direction::Looped {
            ledger.with(|book, _| book.serves = true);
        }
        Self {
            ledger,
            number,
            clues: None,
            early_trace: early_trace.map(Box::new),
            is_inbound,
            is_settled: false,
            is_answered: false,
        }
    }

    /// The seat of what is in no session and has no number.
    pub(crate) fn apart(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            number: 0,
            clues: None,
            early_trace: None,
            is_inbound: false,
            is_settled: true,
            is_answered: false,
        }
    }

    /// To be called before any of a request's body reaches the workload.
    pub(crate) fn body_begins(&self) {
        if self.is_inbound && !self.is_settled {
            (self.ledger).with(|book, now| book.arrive(self.number, Text::Unknown, now));
        }
    }

    /// Whether the request may be a user's turn, so that its message is wanted.
    pub(crate) fn is_inbound(&self) -> bool {
        self.is_inbound
    }

    /// Whether tool calls and their results could lead to a session.
    pub(crate) fn wants_evidence(&self) -> bool {
        !self.is_inbound && self.ledger.has_sessions()
    }

    pub(crate) fn clues(&mut self) -> &mut Clues {
        self.clues.get_or_insert_default()
    }

    /// Decides the exchange's session, unless that is done.
    pub(crate) fn settle(&mut self, asked: Asked<'_>, call: &mut Call) {
        if std::mem::replace(&mut self.is_settled, true) {
            return;
        }
        let header = asked.name(self.ledger.headers());
        if header.is_none() && self.clues.is_none() && !self.ledger.serves() {
            return;
        }
        let mut clues = self.clues.take().map(|clues| *clues).unwrap_or_default();
        clues.header = header;
        clues.traces.extend(request::trace(asked.headers));
        if self.is_inbound {
            let role = asked.role(call.protocol.as_ref(), &mut clues);
            clues.caller = clues.caller.or_else(|| request::caller(asked.headers));
            call.placement = self.ledger.with(|book, now| {
                self.forget_early_trace(book);
                book.open(self.number, role, &clues, now)
            });
            call.placement.lineage = Lineage::Turn(self.number, clues.caller);
            self.early_trace = None;
        } else {
            self.attribute(&clues, asked.body, call);
        }
    }

    /// Notes a tool call that a model has proposed, before the agent is given it.
    pub(crate) fn propose(&self, proposal: Proposal, call: &mut Call) {
        if !self.is_inbound {
            let moved = (self.ledger)
                .with(|book, now| book.propose(self.number, turn(call), proposal, now));
            call.placement = moved.unwrap_or_else(|| call.placement.clone());
        }
    }

    pub(crate) fn respond(&self, response: Digest, call: &Call) {
        if !self.is_inbound {
            (self.ledger).with(|book, _| book.respond(self.number, turn(call), response));
        }
    }

    /// Notes the ids in an A2A answer, and whether the agent's turn ends with it.
    pub(crate) fn progress(&mut self, progress: &Progress, call: &mut Call) {
        self.is_answered |= progress.is_over;
        if self.is_inbound {
            self.ledger.with(|book, now| {
                book.progress(self.number, progress, now);
                self.follow_rename(book, call);
            });
        } else if let (Some(context), None) = (&progress.context, &call.placement.session) {
            let moved = (self.ledger).with(|book, now| book.adopt(self.number, context, now));
            call.placement = moved.unwrap_or_default();
        }
    }

    /// The latest user message of the exchange's session.
    pub(crate) fn user_message(&self) -> Option<Arc<str>> {
        (self.ledger).with(|book, _| book.session_of(self.number)?.message.clone())
    }

    /// The totals of the exchange's session, and those of its workload.
    pub(crate) fn tallies(&self) -> (Tally, Tally) {
        (self.ledger).with(|book, _| book.tallies(self.number))
    }

    /// Brings the id of the call's session up to date.
    pub(crate) fn refresh(&self, call: &mut Call) {
        if call.placement.session.is_some() {
            self.ledger.with(|book, _| self.follow_rename(book, call));
        }
    }

    /// Counts the exchange and keeps it. It must be the last use of the seat.
    pub(crate) fn finish(&self, call: Call, outcome: Outcome) {
        let phase = self.is_inbound.then(|| self.aftermath(&call, &outcome));
        let limit = self.ledger.kept_events();
        let is_seated = self.is_inbound || call.placement.session.is_some();
        self.ledger.with(|book, now| {
            book.record(Kept::new(call, outcome, now), limit);
            if is_seated {
                self.forget_early_trace(book);
                book.leave(self.number, phase.unwrap_or(Phase::Over), now);
            }
        });
    }

    fn attribute(&self, clues: &Clues, body: Option<&[u8]>, call: &mut Call) {
        let prompt = body.filter(|_| matches!(call.protocol, Some(Protocol::Inference(_))));
        let mut search = None;
        let mut placed = self.ledger.with(|book, now| {
            search = prompt.and_then(|prompt| Some((book.survey(clues)?, prompt)));
            (search.is_none()).then(|| book.attribute(self.number, clues, None, now))
        });
        if let Some((survey, prompt)) = search {
            let findings = Some(survey.search(prompt));
            placed = (self.ledger)
                .with(|book, now| Some(book.attribute(self.number, clues, findings.as_ref(), now)));
        }
        let (placement, ids) = placed.unwrap_or_default();
        call.placement = placement;
        if let Some(Protocol::Mcp(mcp)) = &mut call.protocol {
            for (tool, id) in clues.tools.iter().zip(ids) {
                match mcp.batch.get_mut(tool.position) {
                    Some(member) => member.proposed_by = id,
                    None => mcp.proposed_by = id,
                }
            }
        }
    }

    /// What becomes of the turn when its exchange ends.
    fn aftermath(&self, call: &Call, outcome: &Outcome) -> Phase {
        // Clients hang up as soon as they have the last message of a stream.
        let (is_answered, has_task) = match &call.protocol {
            Some(Protocol::A2a(a2a)) => {
                // A stream may begin with the task as the turn before left it.
                let has_resumed = matches!(a2a.state(), Some("submitted" | "working"));
                let is_over = (self.is_answered && !has_resumed) || a2a.error.is_some();
                (is_over, a2a.task_id.is_some())
            }
            Some(Protocol::Mcp(mcp)) => {
                let is_owed = mcp.method.is_some() && mcp.id.is_some() || !mcp.batch.is_empty();
                let is_over = mcp.is_error.is_some() || mcp.error.is_some();
                (is_over || (!is_owed && outcome.status.is_some()), false)
            }
            Some(Protocol::Inference(inference)) => (inference.finish_reason.is_some(), false),
            None => (false, false),
        };
        let is_accepted = outcome.status == Some(202);
        match outcome.end {
            _ if is_answered || outcome.status >= Some(400) => Phase::Over,
            End::Complete if has_task || is_accepted => Phase::Working,
            End::Complete => Phase::Over,
            _ => Phase::Abandoned,
        }
    }

    fn follow_rename(&self, book: &Book, call: &mut Call) {
        if let Some(session) = book.session_of(self.number) {
            call.placement.session = Some(session.id.clone());
        }
    }

    fn forget_early_trace(&self, book: &mut Book) {
        if let Some(trace) = &self.early_trace {
            book.index.remove(**trace, Key::OWN);
        }
    }
}

fn turn(call: &Call) -> Option<u64> {
    match call.placement.lineage {
        Lineage::Turn(number, _) => Some(number),
        Lineage::Unknown | Lineage::Conversation => None,
    }
}

/// An inbound connection that Weir cannot read, and that may carry any number of turns.
pub(crate) struct Hidden {
    ledger: Arc<Ledger>,
    number: u64,
    /// The caller has sent something, so the workload may be at work after the connection's end.
    pub(crate) has_spoken: bool,
}

impl Hidden {
    pub(crate) fn new(ledger: Arc<Ledger>) -> Self {
        // From the top, so as to leave no gaps between the numbers of exchanges.
        static TUNNELS: AtomicU64 = AtomicU64::new(u64::MAX);
        let number = TUNNELS.fetch_sub(1, Relaxed);
        ledger.with(|book, now| book.arrive(number, Text::Unknown, now));
        Self {
            ledger,
            number,
            has_spoken: true,
        }
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        let phase = match self.has_spoken {
            true => Phase::Abandoned,
            false => Phase::Over,
        };
        (self.ledger).with(|book, now| book.leave(self.number, phase, now));
    }
}
