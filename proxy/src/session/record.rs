//! One session: what it keeps, what it is recognised by, and what that weighs.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::{Call, Content, Digest, Failure, Mcp, Outcome, Proposal, Protocol, Totals};

/// Which of a workload's sessions. Unlike an id, it survives a rename and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(pub(super) u64);

impl Key {
    /// The workload's own session. As the owner of evidence, it stands for someone unknown.
    pub(super) const OWN: Self = Self(0);
    /// No session has it.
    const NOBODY: Self = Self(u64::MAX);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Own,
    User,
    /// A user's, under an id that Weir has given it for want of another.
    Unnamed,
    /// Of a workload with no inbound side.
    Conversation,
}

pub(super) struct Session {
    pub(super) key: Key,
    pub(super) id: Arc<str>,
    pub(super) kind: Kind,
    pub(super) totals: Totals,
    /// The latest user message.
    pub(super) message: Option<Arc<str>>,
    /// Exchanges and turns that are open in it. It is not evicted while there are any.
    pub(super) seats: usize,
    pub(super) started: Instant,
    pub(super) active: Instant,
    /// What its traffic may be recognised by, oldest first, each with the exchange that showed it.
    marks: VecDeque<(Digest, u64)>,
    pub(super) proposals: Vec<Pending>,
    events: VecDeque<Kept>,
    event_bytes: usize,
}

impl Session {
    pub(super) fn new(key: Key, id: Arc<str>, kind: Kind, now: Instant) -> Self {
        Self {
            key,
            id,
            kind,
            totals: Totals::default(),
            message: None,
            seats: 0,
            started: now,
            active: now,
            marks: VecDeque::new(),
            proposals: Vec::new(),
            events: VecDeque::new(),
            event_bytes: 0,
        }
    }

    pub(super) fn mark(&mut self, mark: Digest, exchange: u64, index: &mut Index) {
        if index.owners(mark).contains(&self.key) {
            self.marks.retain(|(known, _)| *known != mark);
            index.remove(mark, self.key);
        }
        index.insert(mark, self.key);
        self.marks.push_back((mark, exchange));
        if self.marks.len() > self.room()
            && let Some((oldest, _)) = self.marks.pop_front()
        {
            index.remove(oldest, self.key);
        }
    }

    /// The exchange that showed a mark. For a model's response in a known turn, it is that turn.
    pub(super) fn origin(&self, mark: Digest) -> Option<u64> {
        let found = self.marks.iter().rfind(|(known, _)| *known == mark);
        found.map(|(_, exchange)| *exchange)
    }

    pub(super) fn propose(&mut self, pending: Pending, index: &mut Index) {
        for mark in pending.call.marks() {
            self.mark(mark, pending.exchange, index);
        }
        // The last frame of a stream may repeat its calls.
        let is_it =
            |known: &Pending| known.exchange == pending.exchange && known.call == pending.call;
        let is_new = !self.proposals.iter().any(is_it);
        if let Some(arguments) = pending.call.arguments.filter(|_| is_new) {
            index.insert(arguments, self.key);
            self.proposals.push(pending);
        }
        let mut is_over = self.proposals.len() > self.room();
        self.withdraw(index, |_| std::mem::take(&mut is_over));
    }

    pub(super) fn withdraw(&mut self, index: &mut Index, mut is_due: impl FnMut(&Pending) -> bool) {
        let due = self.proposals.extract_if(.., |pending| is_due(pending));
        for arguments in due.filter_map(|pending| pending.call.arguments) {
            index.remove(arguments, self.key);
        }
        if self.proposals.is_empty() {
            self.proposals = Vec::new();
        }
    }

    pub(super) fn keep(&mut self, event: Kept) {
        self.event_bytes += event.bytes;
        self.events.push_back(event);
    }

    pub(super) fn events(&self) -> &VecDeque<Kept> {
        &self.events
    }

    pub(super) fn drop_oldest_event(&mut self) {
        self.event_bytes -= self.events.pop_front().map_or(0, |event| event.bytes);
        if self.events.len() < self.events.capacity() / 4 {
            self.events.shrink_to_fit();
        }
    }

    /// Takes over all that another session has. That one must be out of the index.
    pub(super) fn absorb(&mut self, other: Self, index: &mut Index) {
        self.totals.absorb(&other.totals);
        self.message = other.message.or(self.message.take());
        self.seats += other.seats;
        self.started = self.started.min(other.started);
        for (mark, exchange) in other.marks {
            self.mark(mark, exchange, index);
        }
        for pending in other.proposals {
            self.propose(pending, index);
        }
        other.events.into_iter().for_each(|event| self.keep(event));
        let events = self.events.make_contiguous();
        events.sort_by_key(|event| event.serial);
    }

    pub(super) fn leave(&self, index: &mut Index) {
        let proposals = self.proposals.iter();
        let arguments = proposals.filter_map(|pending| pending.call.arguments);
        for mark in self.marks.iter().map(|(mark, _)| *mark).chain(arguments) {
            index.remove(mark, self.key);
        }
    }

    /// About what it takes on the heap, with its entries in the workload's tables.
    pub(super) fn bytes(&self) -> usize {
        2 * size_of::<Self>()
            + self.id.len()
            + self.message.as_deref().map_or(0, str::len)
            + self.marks.len() * MARK_BYTES
            + (self.proposals.len() + self.totals.tokens.len()) * NAMED_BYTES
            + self.events.capacity() * size_of::<Kept>()
            + self.event_bytes
    }

    /// How many marks it holds, and how many proposals. The workload's own holds them for many.
    fn room(&self) -> usize {
        if self.kind == Kind::Own { 2048 } else { 512 }
    }
}

/// A proposal whose result the model has not been given yet.
pub(super) struct Pending {
    pub(super) call: Proposal,
    pub(super) exchange: u64,
    /// The turn of that exchange, if it is known.
    pub(super) turn: Option<u64>,
    pub(super) time: Instant,
    /// An MCP call has matched it. It stays, since that call may be tried again.
    pub(super) is_used: bool,
}

/// An exchange that has ended: its `response` event, moved here as it is and not encoded.
pub(super) struct Kept {
    /// Its place among its workload's, from 1, once it is recorded.
    pub(super) serial: u64,
    pub(super) time: Instant,
    pub(super) call: Call,
    pub(super) outcome: Outcome,
    bytes: usize,
}

impl Kept {
    pub(super) fn new(call: Call, outcome: Outcome, time: Instant) -> Self {
        let bytes = weight(&call, &outcome);
        Self {
            serial: 0,
            time,
            call,
            outcome,
            bytes,
        }
    }
}

/// Which sessions have each mark, or a proposal with each set of arguments.
#[derive(Default)]
pub(super) struct Index(HashMap<Digest, Vec<Key>>);

impl Index {
    /// A session may be listed more than once.
    pub(super) fn owners(&self, mark: Digest) -> &[Key] {
        self.0.get(&mark).map_or(&[], Vec::as_slice)
    }

    /// Like [`owners`](Self::owners), but a crowd is given as two unknowns, to bound the work.
    pub(super) fn suspects(&self, mark: Digest) -> &[Key] {
        match self.owners(mark) {
            crowd if crowd.len() > CROWD => &[Key::OWN, Key::NOBODY],
            owners => owners,
        }
    }

    pub(super) fn insert(&mut self, mark: Digest, owner: Key) {
        self.0.entry(mark).or_default().push(owner);
    }

    pub(super) fn remove(&mut self, mark: Digest, owner: Key) {
        if let Some(owners) = self.0.get_mut(&mark)
            && let Some(position) = owners.iter().position(|known| *known == owner)
        {
            owners.swap_remove(position);
            if owners.is_empty() {
                self.0.remove(&mark);
            }
        }
    }
}

/// About what an exchange that has ended takes on the heap.
pub(crate) fn weight(call: &Call, outcome: &Outcome) -> usize {
    let verdicts = outcome.verdicts.iter();
    let verdicts = verdicts.map(|it| size_of_val(it) + texts([&it.rule, &it.reason]));
    size_of_val(&*call.peers)
        + call.method.as_str().len()
        + call.path.len()
        + texts([&call.host])
        + call.protocol.as_ref().map_or(0, protocol_bytes)
        + verdicts.sum::<usize>()
}

fn protocol_bytes(protocol: &Protocol) -> usize {
    match protocol {
        Protocol::Mcp(mcp) => mcp_bytes(mcp),
        Protocol::A2a(a2a) => {
            texts([&a2a.method, &a2a.version, &a2a.state])
                + texts([&a2a.context_id, &a2a.task_id])
                + contents([&a2a.message, &a2a.artifact])
                + failure_bytes(&a2a.error)
        }
        Protocol::Inference(inference) => {
            let calls = inference.tool_calls.iter().map(|call| {
                size_of_val(call) + texts([&call.id, &call.name]) + contents([&call.arguments])
            });
            texts([&inference.model, &inference.finish_reason])
                + contents([&inference.messages, &inference.completion])
                + failure_bytes(&inference.error)
                + calls.sum::<usize>()
        }
    }
}

fn mcp_bytes(mcp: &Mcp) -> usize {
    let batch = mcp.batch.iter();
    texts([&mcp.method, &mcp.tool, &mcp.resource, &mcp.prompt])
        + texts([&mcp.version, &mcp.proposed_by])
        + mcp.id.as_ref().map_or(0, |id| id.bytes())
        + contents([&mcp.arguments, &mcp.result])
        + failure_bytes(&mcp.error)
        + (batch.map(|call| size_of_val(call) + mcp_bytes(call))).sum::<usize>()
}

fn failure_bytes(failure: &Option<Failure>) -> usize {
    failure.as_ref().map_or(0, |failure| {
        failure.code.as_ref().map_or(0, |code| code.bytes()) + contents([&failure.message])
    })
}

fn texts<const N: usize>(fields: [&Option<String>; N]) -> usize {
    fields.into_iter().flatten().map(String::capacity).sum()
}

fn contents<const N: usize>(fields: [&Option<Content>; N]) -> usize {
    let bytes = |content: &Content| match content {
        Content::Json(json) => json.get().len(),
        Content::Text(text) | Content::Cut(text) => text.capacity(),
    };
    fields.into_iter().flatten().map(bytes).sum()
}

const CROWD: usize = 1024;
/// With its entry in the index.
const MARK_BYTES: usize = 128;
/// A proposal, or a model's counts, with names of the greatest length.
const NAMED_BYTES: usize = 704;
