//! The sessions of one workload: their beginning, their weight and their end.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::{Index, Kept, Key, Kind, Pending, Session};
use super::turns::Turns;
use super::{
    Attribution, Event, Events, Evicted, Lineage, Placement, Retired, Tally, Totals, Workload,
};

pub(super) struct Book {
    pub(super) workload: Arc<Workload>,
    events: Events,
    pub(super) sessions: BTreeMap<Key, Session>,
    /// Of all but the workload's own.
    pub(super) ids: HashMap<Arc<str>, Key>,
    pub(super) index: Index,
    pub(super) turns: Turns,
    /// The session of each open exchange or turn that is not in the workload's own.
    seats: HashMap<u64, Key>,
    /// The sessions with no seat, by when they were last active.
    idle: BTreeSet<(Instant, Key)>,
    /// The sessions with events, by their oldest.
    stocked: BTreeSet<(Instant, Key)>,
    /// Whether the workload has an inbound side.
    pub(super) serves: bool,
    /// Whether the store has room for another session of this workload.
    pub(super) admits: bool,
    pub(super) bytes: usize,
    /// Whether it was opened by an attach, and not by a first connection.
    pub(super) is_captured: bool,
    pub(super) totals: Totals,
    begun: u64,
    evicted: Evicted,
}

impl Book {
    pub(super) fn new(workload: Arc<Workload>, events: Events, now: Instant) -> Self {
        let own = Session::new(Key::OWN, workload.id.as_str().into(), Kind::Own, now);
        Self {
            bytes: own.bytes(),
            sessions: BTreeMap::from([(Key::OWN, own)]),
            workload,
            events,
            ids: HashMap::new(),
            index: Index::default(),
            turns: Turns::default(),
            seats: HashMap::new(),
            idle: BTreeSet::new(),
            stocked: BTreeSet::new(),
            serves: false,
            admits: true,
            is_captured: false,
            totals: Totals::default(),
            begun: 0,
            evicted: Evicted::default(),
        }
    }

    /// The session with this id, which begins now if there is none. If there is no room for it
    /// either, the workload's own.
    pub(super) fn named(&mut self, id: Arc<str>, kind: Kind, now: Instant) -> Key {
        if let Some(&key) = self.ids.get(&id) {
            // What the agent did under a name before any user had it is not that user's.
            if kind == Kind::Conversation || self.kind(key) != Kind::Conversation {
                return key;
            }
            self.retire(key, Retired::Replaced);
        }
        if !self.admits {
            self.evicted.sessions += 1;
            return Key::OWN;
        }
        self.begun += 1;
        let key = Key(self.begun);
        let session = Session::new(key, id.clone(), kind, now);
        self.bytes += session.bytes();
        self.idle.insert((now, key));
        self.ids.insert(id, key);
        self.sessions.insert(key, session);
        key
    }

    pub(super) fn kind(&self, key: Key) -> Kind {
        self.sessions.get(&key).map_or(Kind::Own, |it| it.kind)
    }

    /// Puts an exchange in a session, which stays until the exchange is [`unseat`](Self::unseat)ed.
    pub(super) fn seat(&mut self, exchange: u64, key: Key, attribution: Attribution) -> Placement {
        if key == Key::OWN {
            return Placement::default();
        }
        self.seats.insert(exchange, key);
        let session = self.edit(key, |session, _| {
            session.seats += 1;
            session.id.clone()
        });
        let mut placement =
            session.map_or_else(Placement::default, |id| Placement::new(id, attribution));
        if self.kind(key) == Kind::Conversation {
            placement.lineage = Lineage::Conversation;
        }
        placement
    }

    pub(super) fn unseat(&mut self, exchange: u64, now: Instant) {
        if let Some(key) = self.seats.remove(&exchange) {
            self.edit(key, |session, _| {
                session.seats -= 1;
                session.active = now;
            });
        }
    }

    pub(super) fn seated(&self, exchange: u64) -> Key {
        self.seats.get(&exchange).copied().unwrap_or(Key::OWN)
    }

    /// The session of an exchange, unless that is the workload's own.
    pub(super) fn session_of(&self, exchange: u64) -> Option<&Session> {
        self.sessions.get(self.seats.get(&exchange)?)
    }

    /// The totals of an exchange's session, and those of the workload.
    pub(super) fn tallies(&self, exchange: u64) -> (Tally, Tally) {
        let session = self.sessions.get(&self.seated(exchange));
        let session = session.map(|session| session.totals.tally());
        (session.unwrap_or_default(), self.totals.tally())
    }

    /// Counts an exchange that has ended, and keeps it among the session's latest `limit`.
    pub(super) fn record(&mut self, mut event: Kept, limit: usize) {
        self.totals.count(&event.call, &event.outcome);
        event.serial = self.totals.calls;
        let dropped = self.edit(self.seated(event.call.exchange), |session, _| {
            session.totals.count(&event.call, &event.outcome);
            let excess = (session.events().len() + 1).saturating_sub(limit);
            (0..excess).for_each(|_| session.drop_oldest_event());
            session.active = event.time;
            session.keep(event);
            excess as u64
        });
        self.evicted.events += dropped.unwrap_or(0);
    }

    /// Gives a session the id that the server has assigned. If another has it, they become one.
    pub(super) fn rename(&mut self, key: Key, id: Arc<str>, now: Instant) {
        let holder = self.ids.get(&id).copied();
        if let Some(holder) = holder.filter(|&holder| self.kind(holder) == Kind::Conversation) {
            self.retire(holder, Retired::Replaced);
        }
        let from = match self.ids.get(&id) {
            Some(&into) => self.merge(key, into, now),
            None => {
                self.ids.insert(id.clone(), key);
                self.edit(key, |session, _| {
                    session.kind = Kind::User;
                    std::mem::replace(&mut session.id, id.clone())
                })
            }
        };
        if let Some(from) = from {
            self.ids.remove(&from);
            let event = Event::SessionRenamed(&self.workload, &from, &id);
            self.events.emit(event);
        }
    }

    /// Ends what has been idle for too long.
    pub(super) fn sweep(&mut self, idle: Duration, now: Instant) {
        self.expire_turns(now);
        let is_stale = |pending: &Pending| now.duration_since(pending.time) >= PROPOSAL_LIFE;
        let stale: Vec<Key> = (self.sessions.values())
            .filter(|session| session.proposals.first().is_some_and(is_stale))
            .map(|session| session.key)
            .collect();
        for key in stale {
            self.edit(key, |session, index| session.withdraw(index, is_stale));
        }
        while let Some(&(active, key)) = self.idle.first()
            && now.duration_since(active) >= idle
        {
            self.retire(key, Retired::Idle);
        }
    }

    pub(super) fn can_evict_session(&self) -> bool {
        !self.idle.is_empty()
    }

    pub(super) fn can_evict_bytes(&self) -> bool {
        self.can_evict_session() || !self.stocked.is_empty()
    }

    /// Ends the session that has been idle for longest.
    pub(super) fn evict_session(&mut self) {
        if let Some(&(_, key)) = self.idle.first() {
            self.evicted.sessions += 1;
            self.evicted.events += self.sessions[&key].events().len() as u64;
            self.retire(key, Retired::Evicted);
        }
    }

    /// Drops the oldest event. Sessions, and so their messages, go only when no event is left.
    pub(super) fn evict_bytes(&mut self) {
        let Some(&(_, key)) = self.stocked.first() else {
            return self.evict_session();
        };
        self.evicted.events += 1;
        self.edit(key, |session, _| session.drop_oldest_event());
    }

    /// Ends every session, and logs the workload's totals if it has had traffic.
    pub(super) fn close(self, reason: Retired) {
        if self.is_captured && self.totals.calls == 0 && !self.workload.coverage.has_connections() {
            return;
        }
        // With no other session, the workload's own would only repeat those.
        for session in self.sessions.values().filter(|_| self.begun > 0) {
            self.announce(session, reason);
        }
        let event = Event::WorkloadTotals(&self.workload, &self.totals, self.evicted);
        self.events.emit(event);
    }

    /// The only way to change a session, so that its weight and its places in line stay true.
    pub(super) fn edit<T>(
        &mut self,
        key: Key,
        edit: impl FnOnce(&mut Session, &mut Index) -> T,
    ) -> Option<T> {
        let session = self.sessions.get_mut(&key)?;
        let before = places(session);
        self.bytes -= session.bytes();
        let result = edit(session, &mut self.index);
        self.bytes += session.bytes();
        let after = places(session);
        self.requeue(key, before, after);
        Some(result)
    }

    fn merge(&mut self, key: Key, into: Key, now: Instant) -> Option<Arc<str>> {
        let merged = self.take(key)?;
        let from = merged.id.clone();
        self.edit(into, |session, index| {
            session.absorb(merged, index);
            session.active = now;
        });
        let seats = self.seats.values_mut().filter(|seat| **seat == key);
        seats.for_each(|seat| *seat = into);
        for number in self.turns.select(|turn| turn.owner == key) {
            self.turns.change(number, |turn| turn.owner = into);
        }
        Some(from)
    }

    fn retire(&mut self, key: Key, reason: Retired) {
        if let Some(session) = self.take(key) {
            if session.seats > 0 {
                self.seats.retain(|_, seat| *seat != key);
            }
            self.announce(&session, reason);
        }
    }

    fn take(&mut self, key: Key) -> Option<Session> {
        let session = self.sessions.remove(&key)?;
        self.requeue(key, places(&session), [None; 2]);
        self.bytes -= session.bytes();
        self.ids.remove(&session.id);
        session.leave(&mut self.index);
        Some(session)
    }

    fn requeue(&mut self, key: Key, before: Places, after: Places) {
        let lines = [&mut self.idle, &mut self.stocked].into_iter();
        for ((line, before), after) in lines.zip(before).zip(after) {
            if before != after {
                if let Some(time) = before {
                    line.remove(&(time, key));
                }
                line.extend(after.map(|time| (time, key)));
            }
        }
    }

    fn announce(&self, session: &Session, reason: Retired) {
        let event = Event::SessionEnded(&self.workload, &session.id, reason, &session.totals);
        self.events.emit(event);
    }
}

/// Where a session is among the idle ones, and among those with events.
type Places = [Option<Instant>; 2];

fn places(session: &Session) -> Places {
    let is_idle = session.seats == 0 && session.kind != Kind::Own;
    let oldest = session.events().front();
    [
        is_idle.then_some(session.active),
        oldest.map(|event| event.time),
    ]
}

/// Long enough for a person to approve a call.
const PROPOSAL_LIFE: Duration = Duration::from_secs(600);
