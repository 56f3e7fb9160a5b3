//! The rows of each pane, for one frame.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use regex::{Regex, RegexBuilder};

use super::app::Choices;
use super::model::Model;
use super::waterfall::{self, Step};
use crate::view::{Description, Exchange, History, Identity, Record, Report, Session, SessionKey};

pub(super) struct Listing<'a> {
    pub(super) model: &'a Model,
    pub(super) workloads: Cow<'a, [Report]>,
    /// The newest first.
    pub(super) sessions: Vec<&'a Session>,
    /// The newest first.
    pub(super) in_flight: Vec<&'a Exchange>,
    /// How many calls each session has in flight.
    pub(super) open: HashMap<SessionKey, usize>,
    /// Of the selected session.
    pub(super) steps: Vec<Step<'a>>,
    now: SystemTime,
}

impl<'a> Listing<'a> {
    /// Also tells the cursors of `choices` where their items now are.
    pub(super) fn new(model: &'a Model, choices: &mut Choices, now: SystemTime) -> Self {
        let history = &model.history;
        let search = Search::new(&choices.search);
        let scope = choices.scope.as_ref();

        let workloads = match &model.workloads {
            Some(reports) => Cow::Borrowed(&reports[..]),
            None => Cow::Owned(reports(history)),
        };
        let keys = workloads.iter().map(|report| report.identity());
        choices.workloads.show(keys.collect(), 0);

        let mut open = HashMap::new();
        let mut in_flight = Vec::new();
        for call in history
            .exchanges()
            .rev()
            .filter(|it| model.is_in_flight(it))
        {
            *open.entry(call.session).or_default() += 1;
            let session = history.session(call.session);
            if scope.is_none_or(|scope| scope.id == call.record.workload.id)
                && (session.is_some_and(|it| search.names(it)) || search.finds(&call.record))
            {
                in_flight.push(call);
            }
        }
        let keys = in_flight.iter().map(|call| call.key);
        choices.in_flight.show(keys.collect(), 0);

        let is_listed = |session: &&Session| {
            let mut calls = history.exchanges_of(session);
            // A workload's own session is logged as ended even if it had no calls.
            (session.totals.calls > 0 || session.open > 0)
                && scope.is_none_or(|scope| scope.id == session.workload.id)
                && (search.names(session) || calls.any(|call| search.finds(&call.record)))
        };
        let mut sessions: Vec<_> = history.sessions().filter(is_listed).collect();
        sessions.sort_unstable_by_key(|session| Reverse((session.started, session.key)));
        // A chosen call takes the selection with it: it may move, or its session be merged.
        if let Some(call) = choices
            .calls
            .pinned()
            .and_then(|key| history.exchange(*key))
        {
            choices.sessions.choose(Some(call.session));
        } else if let Some(key) = choices.sessions.pinned()
            && history.session(*key).is_none()
            && let Some(call) = choices
                .calls
                .selected()
                .and_then(|key| history.exchange(*key))
        {
            choices.sessions.choose(Some(call.session));
        }
        let keys = sessions.iter().map(|session| session.key);
        choices.sessions.show(keys.collect(), 0);

        let mut steps = Vec::new();
        if let Some(session) = sessions.get(choices.sessions.index()) {
            steps = waterfall::steps(model, session, now);
            if !search.names(session) {
                waterfall::retain(&mut steps, |record| search.finds(record));
            }
        }
        let keys: Vec<_> = steps.iter().map(|step| step.call.key).collect();
        if (choices.calls.pinned()).is_some_and(|pinned| !keys.contains(pinned)) {
            choices.calls.choose(None);
        }
        choices.calls.show(keys, steps.len().saturating_sub(1));

        Self {
            model,
            workloads,
            sessions,
            in_flight,
            open,
            steps,
            now,
        }
    }

    pub(super) fn age(&self, call: &Exchange) -> Duration {
        let start = call.record.started().unwrap_or(self.now);
        self.now.duration_since(start).unwrap_or_default()
    }
}

/// A workload has one row, however many runs of Weir have written to the log.
fn reports(history: &History) -> Vec<Report> {
    let mut reports = BTreeMap::new();
    for run in history.workloads() {
        let Identity { id, name, .. } = &run.identity;
        let new = || Report {
            id: id.clone(),
            name: name.clone(),
            ..Report::default()
        };
        reports.entry((name, id)).or_insert_with(new).absorb(run);
    }
    reports.into_values().collect()
}

/// Text to look for, in any case. When there is none, everything is found.
struct Search(Option<Regex>);

impl Search {
    fn new(text: &str) -> Self {
        let build = |text| {
            RegexBuilder::new(&regex::escape(text))
                .case_insensitive(true)
                .build()
        };
        Self(
            (!text.is_empty())
                .then_some(text)
                .and_then(|text| build(text).ok()),
        )
    }

    fn names(&self, session: &Session) -> bool {
        self.is_in(&session.id) || self.is_in(&session.workload.name)
    }

    /// Not in the event's whole line, where `error` would find every `"is_error":false`.
    fn finds(&self, record: &Record) -> bool {
        let description = Description::of(record);
        let proposed = record.proposals().iter().map(|call| call.name.as_deref());
        let others = [
            record.http.host.as_deref(),
            record.question(),
            record.answer(),
        ];
        [
            waterfall::kind(record),
            &description.subject,
            &description.outcome,
        ]
        .into_iter()
        .chain(proposed.chain(others).flatten())
        .any(|text| self.is_in(text))
            || record.remarks().any(|(remark, _)| self.is_in(&remark))
    }

    fn is_in(&self, text: &str) -> bool {
        self.0.as_ref().is_none_or(|wanted| wanted.is_match(text))
    }
}
