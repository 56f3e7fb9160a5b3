//! How an inbound request becomes a turn, finds its session, and stops being one.

use std::time::Instant;

use super::book::Book;
use super::record::{Key, Kind};
use super::turns::{Phase, Text, Turn};
use super::{Attribution, Clues, Digest, Name, Placement};

/// What an inbound request is to the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It starts no work: a probe, an agent card, a poll.
    Bystander,
    /// It may start work, but says too little to be a session.
    Stranger {
        may_have_text: bool,
    },
    Turn,
}

/// What an A2A response has shown.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub(crate) context: Option<Name>,
    pub(crate) task: Option<Digest>,
    /// The task has ended, or waits for its user.
    pub(crate) is_over: bool,
}

impl Book {
    /// Something has come in that the workload may act on before Weir knows what it is.
    pub(super) fn arrive(&mut self, number: u64, text: Text, now: Instant) {
        self.serves = true;
        let turn = Turn {
            owner: Key::OWN,
            phase: Phase::Attended,
            text,
            task: None,
            caller: None,
            since: now,
        };
        self.turns.remove(number);
        self.turns.insert(number, turn);
    }

    /// The request that [`arrive`](Self::arrive)d has been read.
    pub(super) fn open(
        &mut self,
        exchange: u64,
        role: Role,
        clues: &Clues,
        now: Instant,
    ) -> Placement {
        let known = self.known(clues);
        let (key, text) = match (role, &clues.said) {
            (Role::Bystander, _) => {
                self.turns.remove(exchange);
                return self.seat(exchange, known.unwrap_or(Key::OWN), Attribution::Header);
            }
            (Role::Stranger { may_have_text }, _) => {
                let named = clues.header.is_some() || clues.transport.is_some();
                let key = known.or_else(|| named.then(|| self.begin(exchange, clues, now)));
                let text = if may_have_text {
                    Text::Unknown
                } else {
                    Text::None
                };
                (key.unwrap_or(Key::OWN), text)
            }
            (Role::Turn, said) => (
                known.unwrap_or_else(|| self.begin(exchange, clues, now)),
                said.as_ref().map_or(Text::Unknown, |said| {
                    said.needle.map_or(Text::None, Text::Known)
                }),
            ),
        };
        self.turns.change(exchange, |turn| {
            (turn.owner, turn.text, turn.task) = (key, text, clues.task);
            turn.caller = clues.caller;
        });
        self.edit(key, |session, index| {
            let names = [&clues.context, &clues.header].into_iter().flatten();
            let marks = names.map(Name::digest).chain(clues.task);
            for mark in marks.chain(clues.traces.iter().copied()) {
                session.mark(mark, exchange, index);
            }
            if let Some(said) = clues.said.as_ref().filter(|_| key != Key::OWN) {
                session.message = Some(said.message.clone()).filter(|text| !text.is_empty());
            }
        });
        self.seat(exchange, key, Attribution::Turn)
    }

    /// Takes in what the workload has answered to an inbound A2A call.
    pub(super) fn progress(&mut self, exchange: u64, progress: &Progress, now: Instant) {
        if self.turns.get(exchange).is_some() {
            self.turns.change(exchange, |turn| {
                turn.task = progress.task.or(turn.task);
            });
            let key = self.seated(exchange);
            if let Some(context) = &progress.context
                && self.kind(key) == Kind::Unnamed
            {
                self.rename(key, context.id(&self.workload.id), now);
            }
            self.edit(self.seated(exchange), |session, index| {
                let context = progress.context.as_ref().map(Name::digest);
                for mark in context.into_iter().chain(progress.task) {
                    session.mark(mark, exchange, index);
                }
            });
        }
        if progress.is_over && progress.task.is_some() && self.turns.has_unattended() {
            let is_of_task = |turn: &Turn| {
                turn.task == progress.task
                    && matches!(turn.phase, Phase::Working | Phase::Abandoned)
            };
            for number in self.turns.select(is_of_task) {
                self.leave(number, Phase::Over, now);
            }
        }
    }

    /// An exchange or a tunnel has ended. If it is a turn, that goes on in `phase`.
    pub(super) fn leave(&mut self, number: u64, phase: Phase, now: Instant) {
        let Some(mut turn) = self.turns.remove(number) else {
            return self.unseat(number, now);
        };
        (turn.phase, turn.since) = (phase, now);
        let is_telling = matches!(turn.text, Text::Known(needle) if !needle.is_weak);
        let stays = (phase != Phase::Over || is_telling) && self.turns.insert(number, turn);
        if phase == Phase::Over || !stays {
            self.unseat(number, now);
        }
        // What was proposed and not called may yet be, and must then not pass for another's.
        if turn.owner != Key::OWN && !self.turns.is_live(turn.owner) {
            self.edit(turn.owner, |session, index| {
                session.withdraw(index, |pending| pending.is_used);
            });
        }
    }

    pub(super) fn expire_turns(&mut self, now: Instant) {
        for number in self.turns.expired(now) {
            self.turns.change(number, |turn| turn.text = Text::None);
            self.leave(number, Phase::Over, now);
        }
    }

    /// The user's session that a request names, if it exists.
    fn known(&self, clues: &Clues) -> Option<Key> {
        let by_name = |name: &Name| self.ids.get(&name.id(&self.workload.id)).copied();
        let by_mark = |mark| match self.index.owners(mark) {
            [only] => Some(*only),
            _ => None,
        };
        let key = match (&clues.context, &clues.header) {
            // A session that a header named before the server assigned a context keeps its name.
            (Some(context), _) => by_name(context).or_else(|| by_mark(context.digest())),
            (None, Some(header)) => by_name(header),
            (None, None) => clues.task.and_then(by_mark),
        };
        key.filter(|&key| matches!(self.kind(key), Kind::User | Kind::Unnamed))
    }

    fn begin(&mut self, exchange: u64, clues: &Clues, now: Instant) -> Key {
        let name = clues.context.as_ref().or(clues.header.as_ref());
        let (id, kind) = match (name, clues.transport) {
            (Some(name), _) => (name.id(&self.workload.id), Kind::User),
            (None, Some(Digest(digest))) => (format!("weir-mcp-{digest:016x}").into(), Kind::User),
            (None, None) => (format!("weir-turn-{exchange}").into(), Kind::Unnamed),
        };
        self.named(id, kind, now)
    }
}
