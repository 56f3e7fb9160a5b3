//! Weighs the evidence for an outbound call's session.
//!
//! Each piece of evidence names the sessions that it fits. The strongest that names just one, with
//! a turn open, decides. One that does not decide still rules out the sessions that it does not fit.

use std::sync::Arc;
use std::time::Instant;

use super::book::Book;
use super::record::{Key, Kind, Pending};
use super::texts::Texts;
use super::turns::{Phase, Text};
use super::{Clues, Digest, Lineage, Name, Proposal, ToolResult, ToolUse};

/// Why an exchange is in its session. It is evidence, which the agent writes, and no proof.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attribution {
    /// It is an inbound request, and itself a turn of the session.
    Turn,
    /// It names the session, or a trace of it.
    Header,
    /// A model proposed it in the session, or it carries on from such a proposal or a response.
    ToolCall,
    /// Its prompt has the message of the session's open turn, and of no other.
    Content,
    /// No other session has a turn open.
    SoleTurn,
    /// Nothing shows whose it is, so it is in the workload's own session.
    #[default]
    None,
}

/// An exchange's session.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    /// `None` is the workload's own.
    pub(crate) session: Option<Arc<str>>,
    pub(crate) attribution: Attribution,
    pub(crate) lineage: Lineage,
}

impl Placement {
    pub(crate) fn new(session: Arc<str>, attribution: Attribution) -> Self {
        Self {
            session: Some(session),
            attribution,
            lineage: Lineage::Unknown,
        }
    }
}

/// The turns as they were when a model call came, so that its prompt is searched with no lock held.
pub(super) struct Survey {
    texts: Arc<Texts>,
    sole: Option<Key>,
}

impl Survey {
    pub(super) fn search(self, prompt: &[u8]) -> Findings {
        Findings {
            turns: self.texts.find(prompt).unwrap_or_default(),
            sole: self.sole,
        }
    }
}

pub(super) struct Findings {
    /// Those whose message the prompt has.
    pub(super) turns: Vec<u64>,
    sole: Option<Key>,
}

/// The sessions that one piece of evidence fits, in order and each once. Empty is no evidence.
type Owners = Vec<Key>;

impl Book {
    /// `None` if searching the prompt cannot change the answer.
    pub(super) fn survey(&self, clues: &Clues) -> Option<Survey> {
        let texts = self.turns.texts()?;
        let sole = self.turns.sole();
        let is_needed = self.decide(&self.evidence(clues)).is_none_or(|(key, _)| {
            self.turns.live(key).len() > 1 && self.lineage(key, clues, None) == Lineage::Unknown
        });
        is_needed.then_some(Survey { texts, sole })
    }

    /// Seats an outbound call. Also gives the model's id for each of `clues.tools`.
    pub(super) fn attribute(
        &mut self,
        exchange: u64,
        clues: &Clues,
        findings: Option<&Findings>,
        now: Instant,
    ) -> (Placement, Vec<Option<String>>) {
        let decided = match self.serves {
            true => self.for_user(clues, findings, now),
            false => self.for_conversation(clues, now),
        };
        let (key, attribution) = decided.unwrap_or((Key::OWN, Attribution::None));
        let mut placement = self.seat(exchange, key, attribution);
        if self.serves && key != Key::OWN {
            placement.lineage = self.lineage(key, clues, findings);
        }
        for result in clues.results.iter().filter(|result| result.is_fresh) {
            self.answer(result, key);
        }
        let ids = clues.tools.iter().map(|tool| self.claim(tool, key));
        (placement, ids.collect())
    }

    /// Notes what a model has proposed. The first proposal of a conversation begins its session,
    /// and the call then moves there.
    pub(super) fn propose(
        &mut self,
        exchange: u64,
        turn: Option<u64>,
        call: Proposal,
        now: Instant,
    ) -> Option<Placement> {
        let moved = (!self.serves && self.seated(exchange) == Key::OWN).then(|| {
            let key = self.conversation(exchange, now);
            self.seat(exchange, key, Attribution::ToolCall)
        });
        let pending = Pending {
            call,
            exchange,
            turn,
            time: now,
            is_used: false,
        };
        self.edit(self.seated(exchange), |session, index| {
            session.propose(pending, index);
        });
        moved
    }

    /// Notes the id of a model's response, which a later call may carry on from.
    pub(super) fn respond(&mut self, exchange: u64, turn: Option<u64>, response: Digest) {
        self.edit(self.seated(exchange), |session, index| {
            session.mark(response, turn.unwrap_or(exchange), index);
        });
    }

    /// Moves an outbound A2A call to the context that its server has assigned.
    pub(super) fn adopt(&mut self, exchange: u64, name: &Name, now: Instant) -> Option<Placement> {
        (!self.serves && self.seated(exchange) == Key::OWN).then(|| {
            let key = self.named(name.id(&self.workload.id), Kind::Conversation, now);
            self.seat(exchange, key, Attribution::Header)
        })
    }

    fn for_user(
        &mut self,
        clues: &Clues,
        findings: Option<&Findings>,
        now: Instant,
    ) -> Option<(Key, Attribution)> {
        let mut evidence = self.evidence(clues);
        let mut decided = self.decide(&evidence);
        if let (None, Some(findings)) = (decided, findings) {
            evidence.push(self.quoted(&findings.turns));
            decided = self.decide(&evidence);
        }
        for (owners, _) in &evidence {
            if let [only] = owners[..] {
                self.turns.hear_of(only, now);
            }
        }
        decided.or_else(|| {
            let sole = self.turns.sole()?;
            let fits = |(owners, _): &(Owners, _)| owners.is_empty() || owners.contains(&sole);
            let was_sole = findings.is_none_or(|findings| findings.sole == Some(sole));
            (was_sole && evidence.iter().all(fits)).then_some((sole, Attribution::SoleTurn))
        })
    }

    /// All that needs no search, strongest first.
    fn evidence(&self, clues: &Clues) -> Vec<(Owners, Attribution)> {
        let marked = |mark| self.index.suspects(mark).iter().copied();
        let names = [&clues.header, &clues.context].into_iter().flatten();
        let named = names.flat_map(|name| {
            let by_id = self.ids.get(&name.id(&self.workload.id)).copied();
            let by_id = by_id.filter(|&key| self.kind(key) != Kind::Conversation);
            by_id.into_iter().chain(marked(name.digest()))
        });
        let traced = clues.traces.iter().copied().flat_map(marked);
        // An older result may be history that the agent shares among its users.
        let fresh = clues.results.iter().filter(|result| result.is_fresh);
        let answered = fresh.flat_map(|result| self.callers(result).1).copied();
        let continued = clues.previous.into_iter().flat_map(marked);
        vec![
            (distinct(named), Attribution::Header),
            (distinct(traced), Attribution::Header),
            (self.proposers(&clues.tools), Attribution::ToolCall),
            (distinct(answered), Attribution::ToolCall),
            (distinct(continued), Attribution::ToolCall),
        ]
    }

    fn decide(&self, evidence: &[(Owners, Attribution)]) -> Option<(Key, Attribution)> {
        let mut pieces = evidence.iter().enumerate();
        pieces.find_map(|(rank, (owners, attribution))| {
            let [key] = owners[..] else { return None };
            let allows = |(stronger, _): &(Owners, _)| {
                stronger.is_empty() || stronger.contains(&key) || stronger.contains(&Key::OWN)
            };
            let decides = *attribution != Attribution::None && self.turns.is_open(key);
            (decides && evidence[..rank].iter().all(allows)).then_some((key, *attribution))
        })
    }

    /// The evidence of the messages that a prompt has. If it is too weak to decide, it only rules out.
    fn quoted(&self, numbers: &[u64]) -> (Owners, Attribution) {
        let (mut live, mut over, mut is_strong) = (Vec::new(), Vec::new(), false);
        for &number in numbers {
            match self.turns.get(number) {
                None => live.push(Key::OWN),
                Some(turn) if turn.phase == Phase::Over => over.push(turn.owner),
                Some(turn) => {
                    live.push(turn.owner);
                    is_strong |= matches!(turn.text, Text::Known(needle) if !needle.is_weak);
                }
            }
        }
        match (is_strong, live.is_empty()) {
            (true, _) => (distinct(live), Attribution::Content),
            (false, false) => (distinct(live), Attribution::None),
            (false, true) => (distinct(over), Attribution::None),
        }
    }

    fn for_conversation(&mut self, clues: &Clues, now: Instant) -> Option<(Key, Attribution)> {
        if let Some(name) = clues.header.as_ref().or(clues.context.as_ref()) {
            let key = self.named(name.id(&self.workload.id), Kind::Conversation, now);
            return Some((key, Attribution::Header));
        }
        if let Some(previous) = clues.previous
            && let [key] = *self.index.suspects(previous)
        {
            let first = self.sessions[&Key::OWN].origin(previous);
            let key = first.map_or(key, |exchange| self.conversation(exchange, now));
            return Some((key, Attribution::ToolCall));
        }
        // Where ids are reused, earlier calls tell apart the conversations that the latest fits.
        let mut owners = self.proposers(&clues.tools);
        for (_, callers) in clues.results.iter().map(|result| self.callers(result)) {
            let callers = distinct(callers.iter().copied());
            if owners.is_empty() {
                owners = callers;
            } else if !callers.is_empty() {
                owners.retain(|key| callers.binary_search(key).is_ok());
                if owners.is_empty() {
                    return None;
                }
            }
            if owners.len() == 1 {
                break;
            }
        }
        (owners.len() == 1).then(|| (owners[0], Attribution::ToolCall))
    }

    /// The conversation that began with this exchange.
    fn conversation(&mut self, first: u64, now: Instant) -> Key {
        let id = format!("weir-conversation-{first}");
        self.named(id.into(), Kind::Conversation, now)
    }

    fn proposers(&self, tools: &[ToolUse]) -> Owners {
        distinct(tools.iter().flat_map(|tool| {
            let owners = distinct(self.index.suspects(tool.arguments).iter().copied());
            owners.into_iter().filter(move |key| {
                let fits = |pending: &Pending| pending.call.is_for(tool);
                let session = self.sessions.get(key);
                session.is_none_or(|session| session.proposals.iter().any(fits))
            })
        }))
    }

    /// The best mark that a result is known by, and the sessions that have it.
    fn callers(&self, result: &ToolResult) -> (Option<Digest>, &[Key]) {
        let marks = result.marks.into_iter().flatten();
        let mut known = marks.map(|mark| (Some(mark), self.index.suspects(mark)));
        let best = known.find(|(_, owners)| !owners.is_empty());
        best.unwrap_or_default()
    }

    /// Withdraws the proposal that a result answers, if it is certain whose that is.
    fn answer(&mut self, result: &ToolResult, seated: Key) {
        let (mark, owners) = self.callers(result);
        let owner = match owners {
            [only] => *only,
            _ if seated != Key::OWN && !owners.contains(&Key::OWN) => seated,
            _ => return,
        };
        self.edit(owner, |session, index| {
            // One at a time, since two turns of the session may have proposed the same.
            let is_it = |pending: &&Pending| pending.call.marks().any(|it| Some(it) == mark);
            let found = session.proposals.iter().find(is_it);
            if let Some((exchange, call)) = found.map(|it| (it.exchange, it.call.clone())) {
                session.withdraw(index, |other| {
                    let has_its_id = call.id.is_some() && other.call.id == call.id;
                    other.exchange == exchange && (has_its_id || other.call == call)
                });
            }
        });
    }

    /// The id of the proposal that a call carries out.
    fn claim(&mut self, tool: &ToolUse, seated: Key) -> Option<String> {
        let is_own = seated == Key::OWN;
        if is_own && self.proposers(std::slice::from_ref(tool)) != [Key::OWN] {
            return None;
        }
        self.edit(seated, |session, _| {
            let proposals = session.proposals.iter_mut();
            let mut fitting: Vec<_> = proposals.filter(|it| it.call.is_for(tool)).collect();
            // Those in the workload's own session may be for different users.
            if is_own && fitting.len() > 1 {
                return None;
            }
            let unused = fitting.iter().position(|pending| !pending.is_used);
            let pending = fitting.get_mut(unused.unwrap_or(0))?;
            pending.is_used = true;
            pending.call.id.clone()
        })?
    }
}

fn distinct(owners: impl IntoIterator<Item = Key>) -> Owners {
    let mut owners: Owners = owners.into_iter().collect();
    owners.sort_unstable();
    owners.dedup();
    owners
}
