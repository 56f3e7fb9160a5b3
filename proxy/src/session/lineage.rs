//! Which of its session's turns a call is for.
//!
//! Every turn that may still be at work is a candidate. Evidence rules candidates out, strongest
//! first, and the call is a turn's only if just one is left.

use super::attribution::Findings;
use super::book::Book;
use super::record::{Key, Session};
use super::turns::{Phase, Text};
use super::{Clues, Digest};

/// What an exchange is a part of, within its session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Lineage {
    #[default]
    Unknown,
    /// The inbound request with this number, which may be the exchange itself.
    Turn(u64, Option<Caller>),
    /// The whole session, since the workload has no inbound side to show turns.
    Conversation,
}

/// The span that sent an inbound request, by its W3C `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    pub(crate) trace: [u8; 16],
    pub(crate) span: [u8; 8],
    pub(crate) is_sampled: bool,
}

impl Caller {
    pub(crate) fn parse(traceparent: &str) -> Option<Self> {
        let mut fields = traceparent.split('-');
        let [version] = hex(fields.next()?)?;
        let (trace, span) = (hex(fields.next()?)?, hex(fields.next()?)?);
        let [flags] = hex(fields.next()?)?;
        // A later version may add fields.
        let is_known = version != 0xff && (version > 0 || fields.next().is_none());
        (is_known && trace != [0; 16] && span != [0; 8]).then_some(Self {
            trace,
            span,
            is_sampled: flags & 1 == 1,
        })
    }
}

impl Book {
    /// The turn of a call that is in a user's session.
    pub(super) fn lineage(&self, key: Key, clues: &Clues, findings: Option<&Findings>) -> Lineage {
        let found = self.sessions.get(&key).and_then(|session| {
            let [number] = self.candidates(session, clues, findings)[..] else {
                return None;
            };
            let turn = self.turns.get(number)?;
            (turn.phase != Phase::Abandoned).then_some(Lineage::Turn(number, turn.caller))
        });
        found.unwrap_or_default()
    }

    fn candidates(&self, session: &Session, clues: &Clues, found: Option<&Findings>) -> Vec<u64> {
        let live = self.turns.live(session.key);
        if live.len() > CROWD {
            return Vec::new();
        }
        let mut left = live.to_vec();
        let turn = |number: &u64| self.turns.get(*number);

        let is_known = |trace: &&Digest| session.origin(**trace).is_some();
        if let Some(trace) = clues.traces.iter().find(is_known) {
            let traces = |number: &u64| Some(Digest::of_trace(turn(number)?.caller?.trace));
            // An agent may pass on a trace that Weir cannot join, such as one in capitals.
            left.retain(|it| traces(it) == Some(*trace) || session.origin(*trace) == Some(*it));
        }
        if left.len() > 1 {
            // A link to a turn that is over says nothing: the next one carries its work on.
            let linked = links(session, clues);
            let is_linked = |link: &Option<u64>| link.is_some_and(|it| left.contains(&it));
            if !linked.is_empty() && linked.iter().all(is_linked) {
                left.retain(|number| linked.contains(&Some(*number)));
                return left;
            }
        }
        let is_ours = |number| turn(number).is_some_and(|turn| turn.owner == session.key);
        if let Some(found) = found.filter(|found| found.turns.iter().any(is_ours)) {
            let has_text = |it: &u64| turn(it).is_some_and(|it| matches!(it.text, Text::Known(_)));
            left.retain(|number| found.turns.contains(number) || !has_text(number));
        }
        left
    }
}

/// The turns of the model calls that a call carries on from, where those are known.
fn links(session: &Session, clues: &Clues) -> Vec<Option<u64>> {
    let proposals = session.proposals.iter();
    let proposed = proposals.filter(|it| clues.tools.iter().any(|tool| it.call.is_for(tool)));
    let fresh = clues.results.iter().filter(|result| result.is_fresh);
    let marks: Vec<Digest> = fresh
        .flat_map(|result| result.marks.into_iter().flatten())
        .collect();
    let answered = (session.proposals.iter())
        .filter(|pending| pending.call.marks().any(|mark| marks.contains(&mark)));
    let continued = clues.previous.and_then(|previous| session.origin(previous));
    let turns = proposed.chain(answered).map(|pending| pending.turn);
    turns.chain(continued.map(Some)).collect()
}

/// Only in lower case, as the standard demands.
fn hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    if text.len() != 2 * N || !text.bytes().all(is_digit) {
        return None;
    }
    let number = u128::from_str_radix(text, 16).ok()?;
    number.to_be_bytes().last_chunk().copied()
}

/// Bounds the work for each call.
const CROWD: usize = 64;
