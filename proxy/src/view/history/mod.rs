//! Folds events into workloads, sessions and exchanges, and forgets the oldest past a bound.

mod bounds;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::SystemTime;

use bounds::weight;
pub(crate) use bounds::{Bounds, Interest};

use super::record::{Identity, Record};
use super::summary::{Coverage, Summary};
use crate::session::Totals;

/// What the events so far add up to. They may begin anywhere, have gaps, and span several runs.
/// A clone shares the records.
#[derive(Clone)]
pub(crate) struct History {
    bounds: Bounds,
    /// By run and id.
    workloads: BTreeMap<(String, String), Workload>,
    sessions: BTreeMap<SessionKey, Session>,
    /// By run, workload and id.
    names: HashMap<[String; 3], SessionKey>,
    exchanges: BTreeMap<ExchangeKey, Exchange>,
    /// By run and number.
    open: HashMap<(String, u64), ExchangeKey>,
    ended: HashSet<(String, u64)>,
    /// In the session with an id.
    interest: Rc<dyn Fn(&str) -> Interest>,
    bytes: usize,
    /// Counts events, and so gives keys their order.
    clock: u64,
    forgotten_sessions: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    pub(crate) identity: Identity,
    pub(crate) coverage: Coverage,
    pub(crate) totals: Totals,
    touched: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub(crate) key: SessionKey,
    pub(crate) run: String,
    pub(crate) workload: Identity,
    pub(crate) id: String,
    /// An earlier id, if that is the one that was asked for.
    pub(crate) former: Option<String>,
    pub(crate) started: Option<SystemTime>,
    pub(crate) last_active: Option<SystemTime>,
    /// Exchanges in flight.
    pub(crate) open: usize,
    pub(crate) totals: Totals,
    /// Why it left Weir's store.
    pub(crate) ended: Option<String>,
    /// Its totals began as Weir's own at this time, so they have all that came before.
    recalled: Option<SystemTime>,
    interest: Interest,
    exchanges: BTreeSet<ExchangeKey>,
    touched: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Exchange {
    pub(crate) key: ExchangeKey,
    pub(crate) session: SessionKey,
    /// Its `request` while it is open, and then its `response`.
    pub(crate) record: Rc<Record>,
}

/// Names a session whatever it is renamed to, unless it is merged into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SessionKey(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ExchangeKey(u64);

impl History {
    pub(crate) fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            workloads: BTreeMap::new(),
            sessions: BTreeMap::new(),
            names: HashMap::new(),
            exchanges: BTreeMap::new(),
            open: HashMap::new(),
            ended: HashSet::new(),
            interest: Rc::new(|_| Interest::Possible),
            bytes: 0,
            clock: 0,
            forgotten_sessions: 0,
        }
    }

    /// Spends the bound on the sessions that have, or once had, an id of interest.
    #[must_use]
    pub(crate) fn only(mut self, interest: impl Fn(&str) -> Interest + 'static) -> Self {
        self.interest = Rc::new(interest);
        self
    }

    pub(crate) fn add(&mut self, record: Record) {
        if record.workload.id.is_empty() {
            return;
        }
        self.clock += 1;
        let workload = self.workload_of(&record);
        match record.kind.as_str() {
            "uncovered" => workload.coverage.uncovered += 1,
            "connection" => workload.coverage.count(&record.outcome),
            "request" | "response" => self.add_exchange(record),
            "session_renamed" => self.rename(&record),
            "session_ended" => self.end(record),
            _ => {}
        }
        self.trim();
    }

    /// Adds a session that a running Weir holds. Its feed may then replay any of the same events.
    pub(crate) fn recall(&mut self, summary: Summary, responses: Vec<Record>) {
        self.clock += 1;
        let session = self.session_of(&Record {
            run: summary.run.clone(),
            workload: summary.workload,
            session: summary.id.clone(),
            ..Record::default()
        });
        session.span(summary.started, summary.last_active);
        (session.totals, session.recalled) = (summary.totals, summary.last_active);
        for mut response in responses {
            (response.run, response.session) = (summary.run.clone(), summary.id.clone());
            self.add(response);
        }
        self.trim();
    }

    pub(crate) fn workloads(&self) -> impl DoubleEndedIterator<Item = &Workload> {
        self.workloads.values()
    }

    /// In the order in which they were first seen.
    pub(crate) fn sessions(&self) -> impl DoubleEndedIterator<Item = &Session> {
        self.sessions.values()
    }

    pub(crate) fn session(&self, key: SessionKey) -> Option<&Session> {
        self.sessions.get(&key)
    }

    /// In the order in which they were first seen.
    pub(crate) fn exchanges(&self) -> impl DoubleEndedIterator<Item = &Exchange> {
        self.exchanges.values()
    }

    pub(crate) fn exchange(&self, key: ExchangeKey) -> Option<&Exchange> {
        self.exchanges.get(&key)
    }

    pub(crate) fn exchanges_of<'a>(
        &'a self,
        session: &'a Session,
    ) -> impl DoubleEndedIterator<Item = &'a Exchange> {
        let keys = session.exchanges.iter();
        keys.filter_map(|key| self.exchanges.get(key))
    }

    pub(crate) fn into_exchanges(self) -> impl Iterator<Item = Exchange> {
        self.exchanges.into_values()
    }

    /// How many sessions the bound has cost.
    pub(crate) fn forgotten_sessions(&self) -> u64 {
        self.forgotten_sessions
    }

    fn add_exchange(&mut self, record: Record) {
        let Some(number) = record.exchange else {
            return;
        };
        let name = (record.run.clone(), number);
        if self.ended.contains(&name) {
            return;
        }
        // The response may be in another session than its request was.
        let earlier = self.open.get(&name).copied();
        let left = earlier.and_then(|key| self.remove_exchange(key));
        let key = earlier.unwrap_or(ExchangeKey(self.clock));

        let is_open = record.kind == "request";
        let workload = self.workload_of(&record);
        if !is_open {
            count(&mut workload.totals, &record);
        }
        // An unnamed turn may yet be renamed to an id that is wanted.
        let is_unnamed = self.is_unnamed(&record);
        let session = self.session_of(&record);
        let is_kept = is_open || is_unnamed || session.interest > Interest::Unwanted;
        session.span(record.started(), record.time);
        session.ended = None;
        match is_open {
            true => session.open += 1,
            false if session.has_counted(record.time) => {}
            false => count(&mut session.totals, &record),
        }
        if is_kept {
            session.exchanges.insert(key);
            let session = session.key;
            match is_open {
                true => self.open.extend([(name, key)]),
                false => self.ended.extend([name]),
            }
            self.bytes += weight(&record);
            let exchange = Exchange {
                key,
                session,
                record: Rc::new(record),
            };
            self.exchanges.insert(key, exchange);
        }
        let left = left.and_then(|key| self.sessions.get(&key));
        if let Some(left) = left.filter(|left| left.open == 0 && left.totals.calls == 0) {
            self.remove_session(left.key);
        }
    }

    fn is_unnamed(&self, record: &Record) -> bool {
        let turn = record.session.strip_prefix("weir-turn-");
        let turn = turn.and_then(|number| number.parse().ok());
        turn.is_some_and(|turn| self.open.contains_key(&(record.run.clone(), turn)))
    }

    fn rename(&mut self, record: &Record) {
        let from = self.names.remove(&name(record, &record.from));
        let Some(mut session) = from.and_then(|key| self.sessions.remove(&key)) else {
            return;
        };
        let key = *(self.names.entry(name(record, &record.to))).or_insert(session.key);
        if (self.interest)(&record.from) == Interest::Certain {
            session.former = Some(record.from.clone());
        }
        session.id.clone_from(&record.to);
        session.interest = match session.former {
            Some(_) => Interest::Certain,
            None => (self.interest)(&record.to),
        };
        let Some(heir) = self.sessions.get_mut(&key) else {
            self.sessions.insert(key, session);
            return;
        };
        heir.span(session.started, session.last_active);
        heir.open += session.open;
        heir.former = heir.former.take().or(session.former);
        heir.interest = heir.interest.max(session.interest);
        if !heir.has_counted(session.last_active) {
            heir.totals.absorb(&session.totals);
        }
        heir.touched = self.clock;
        for moved in session.exchanges {
            heir.exchanges.insert(moved);
            self.exchanges
                .entry(moved)
                .and_modify(|it| it.session = key);
        }
    }

    fn end(&mut self, record: Record) {
        let session = self.session_of(&record);
        // That was the end of an earlier session with the same id.
        if session.has_counted(record.time) {
            return;
        }
        session.ended = record.reason;
        // Weir has also counted the calls from before these events begin, and those in their gaps.
        if record.totals.calls > session.totals.calls {
            session.totals = record.totals;
        }
    }

    fn workload_of(&mut self, record: &Record) -> &mut Workload {
        let key = (record.run.clone(), record.workload.id.clone());
        let workload = self.workloads.entry(key).or_insert_with(|| Workload {
            identity: record.workload.whole(),
            ..Workload::default()
        });
        workload.touched = self.clock;
        workload
    }

    fn session_of(&mut self, record: &Record) -> &mut Session {
        let known = self.names.entry(name(record, &record.session));
        let key = *known.or_insert(SessionKey(self.clock));
        let session = self.sessions.entry(key).or_insert_with(|| Session {
            key,
            run: record.run.clone(),
            workload: record.workload.whole(),
            id: record.session.clone(),
            former: None,
            started: None,
            last_active: None,
            open: 0,
            totals: Totals::default(),
            ended: None,
            recalled: None,
            interest: (self.interest)(&record.session),
            exchanges: BTreeSet::new(),
            touched: 0,
        });
        session.touched = self.clock;
        session
    }

    /// Returns the session that it was in.
    fn remove_exchange(&mut self, key: ExchangeKey) -> Option<SessionKey> {
        let exchange = self.exchanges.remove(&key)?;
        let (is_open, record) = (exchange.is_open(), exchange.record);
        self.bytes -= weight(&record);
        if let Some(session) = self.sessions.get_mut(&exchange.session) {
            session.exchanges.remove(&key);
            session.open -= usize::from(is_open);
        }
        let name = (record.run.clone(), record.exchange?);
        self.ended.remove(&name);
        if is_open {
            self.open.remove(&name);
        }
        Some(exchange.session)
    }

    fn remove_session(&mut self, key: SessionKey) {
        if let Some(session) = self.sessions.remove(&key) {
            let name = [session.run, session.workload.id, session.id];
            self.names.remove(&name);
            for key in session.exchanges {
                self.remove_exchange(key);
            }
        }
    }
}

impl Session {
    fn has_counted(&self, time: Option<SystemTime>) -> bool {
        time.is_some() && time <= self.recalled
    }

    fn span(&mut self, from: Option<SystemTime>, to: Option<SystemTime>) {
        self.started = self.started.into_iter().chain(from).min();
        self.last_active = self.last_active.max(to);
    }
}

impl Exchange {
    pub(crate) fn is_open(&self) -> bool {
        self.record.kind == "request"
    }
}

fn name(record: &Record, session: &str) -> [String; 3] {
    [&record.run, &record.workload.id, session].map(str::to_owned)
}

fn count(totals: &mut Totals, response: &Record) {
    let model = response
        .inference
        .as_ref()
        .and_then(|it| it.model.as_deref());
    totals.add(response.has_failed(), model, response.usage());
}
