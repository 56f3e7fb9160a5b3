//! The turns of one workload: those that are open, and those whose calls may still come.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::Key;
use super::texts::{Needle, Texts};
use super::{Caller, Digest};

/// Something that the workload may be working on for a user.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    pub(super) owner: Key,
    pub(super) phase: Phase,
    pub(super) text: Text,
    pub(super) task: Option<Digest>,
    pub(super) caller: Option<Caller>,
    /// When it entered its phase.
    pub(super) since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The caller waits for its answer.
    Attended,
    /// The answer said that the work goes on. Only evidence joins it, since it may have ended.
    Working,
    /// The caller has gone without its answer. Nothing joins it, but late calls may be its own.
    Abandoned,
    /// It has been answered. Its message only keeps a late call from falling to the sole turn.
    Over,
}

impl Phase {
    /// How long a turn stays in it without a sign of life.
    fn patience(self) -> Duration {
        Duration::from_secs(match self {
            Self::Attended => u64::MAX,
            Self::Working => 600,
            Self::Abandoned => 120,
            Self::Over => 30,
        })
    }
}

/// What of a turn may turn up in a prompt.
#[derive(Clone, Copy, Debug)]
pub(super) enum Text {
    None,
    /// Anything, even another turn's message.
    Unknown,
    Known(Needle),
}

/// By the number of the seat that opened each.
#[derive(Default)]
pub(super) struct Turns {
    all: HashMap<u64, Turn>,
    /// Of those that are not over.
    owners: HashMap<Key, Owned>,
    /// Shared with the threads that search prompts, and copied only if it changes meanwhile.
    texts: Arc<Texts>,
    unknown_texts: usize,
    phases: [usize; 4],
    /// When a turn that may still be at work was last forgotten, for want of room.
    forgotten: Option<Instant>,
}

#[derive(Default)]
struct Owned {
    phases: [usize; 4],
    /// Of its turns. The workload's own session has no use for them.
    numbers: Vec<u64>,
    /// When evidence last pointed to this owner.
    heard: Option<Instant>,
}

impl Turns {
    /// False if there is no room for another turn in that phase.
    pub(super) fn insert(&mut self, number: u64, turn: Turn) -> bool {
        let phase = turn.phase as usize;
        if turn.phase != Phase::Attended && self.phases[phase] >= MAX_LINGERING {
            if turn.phase != Phase::Over {
                self.forgotten = Some(turn.since);
            }
            return false;
        }
        self.phases[phase] += 1;
        if turn.phase != Phase::Over {
            let owned = self.owners.entry(turn.owner).or_default();
            owned.phases[phase] += 1;
            owned
                .numbers
                .extend((turn.owner != Key::OWN).then_some(number));
        }
        match turn.text {
            Text::None => {}
            Text::Unknown => self.unknown_texts += 1,
            Text::Known(needle) => Arc::make_mut(&mut self.texts).insert(needle, number),
        }
        self.all.insert(number, turn);
        true
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Turn> {
        let turn = self.all.remove(&number)?;
        self.phases[turn.phase as usize] -= 1;
        if turn.phase != Phase::Over
            && let Some(owned) = self.owners.get_mut(&turn.owner)
        {
            owned.phases[turn.phase as usize] -= 1;
            owned.numbers.retain(|other| *other != number);
            if owned.phases == [0; 4] {
                self.owners.remove(&turn.owner);
            }
        }
        match turn.text {
            Text::None => {}
            Text::Unknown => self.unknown_texts -= 1,
            Text::Known(needle) => Arc::make_mut(&mut self.texts).remove(needle, number),
        }
        Some(turn)
    }

    pub(super) fn change(&mut self, number: u64, change: impl FnOnce(&mut Turn)) {
        if let Some(mut turn) = self.remove(number) {
            change(&mut turn);
            self.insert(number, turn);
        }
    }

    pub(super) fn get(&self, number: u64) -> Option<&Turn> {
        self.all.get(&number)
    }

    pub(super) fn select(&self, is_wanted: impl Fn(&Turn) -> bool) -> Vec<u64> {
        let wanted = self.all.iter().filter(|(_, turn)| is_wanted(turn));
        wanted.map(|(number, _)| *number).collect()
    }

    /// The turns that have shown no sign of life for too long.
    pub(super) fn expired(&mut self, now: Instant) -> Vec<u64> {
        let is_past = |since, phase: Phase| now.duration_since(since) >= phase.patience();
        (self.forgotten).take_if(|since| is_past(*since, Phase::Working));
        self.select(|turn| {
            let owned = self.owners.get(&turn.owner);
            let heard = owned.and_then(|owned| owned.heard);
            let heard = heard.filter(|_| turn.phase != Phase::Over);
            is_past(turn.since.max(heard.unwrap_or(turn.since)), turn.phase)
        })
    }

    /// Notes that the workload is still at work for this session.
    pub(super) fn hear_of(&mut self, owner: Key, now: Instant) {
        if let Some(owned) = self.owners.get_mut(&owner).filter(|_| owner != Key::OWN) {
            owned.heard = Some(now);
        }
    }

    /// Whether some turn goes on with no caller waiting.
    pub(super) fn has_unattended(&self) -> bool {
        self.phases[Phase::Working as usize] + self.phases[Phase::Abandoned as usize] > 0
    }

    /// Whether evidence can join a call to this session.
    pub(super) fn is_open(&self, owner: Key) -> bool {
        self.count(owner, Phase::Attended) + self.count(owner, Phase::Working) > 0
    }

    /// Whether the workload may still make calls for this session.
    pub(super) fn is_live(&self, owner: Key) -> bool {
        self.owners.contains_key(&owner)
    }

    /// The turns for which it may.
    pub(super) fn live(&self, owner: Key) -> &[u64] {
        self.owners.get(&owner).map_or(&[], |owned| &owned.numbers)
    }

    /// The session that has every turn, if a caller of it is waiting.
    pub(super) fn sole(&self) -> Option<Key> {
        let is_alone = self.owners.len() == 1 && self.forgotten.is_none();
        let owner = *is_alone.then(|| self.owners.keys().next())??;
        (self.count(owner, Phase::Attended) > 0).then_some(owner)
    }

    /// The messages to look for, unless finding one would show nothing.
    pub(super) fn texts(&self) -> Option<Arc<Texts>> {
        let is_telling = self.unknown_texts == 0 && self.forgotten.is_none();
        (is_telling && !self.owners.is_empty() && !self.texts.is_empty())
            .then(|| self.texts.clone())
    }

    fn count(&self, owner: Key, phase: Phase) -> usize {
        let owned = self.owners.get(&owner).filter(|_| owner != Key::OWN);
        owned.map_or(0, |owned| owned.phases[phase as usize])
    }
}

/// Of each phase that no connection bounds. A turn takes some 300 bytes.
const MAX_LINGERING: usize = 1024;
