//! All that is known of a Weir or a log, whatever the user is looking at.

use std::time::SystemTime;

use super::intake::Update;
use crate::view::units::{clock, plural};
use crate::view::{Bounds, Exchange, ExchangeKey, History, Record, Report};

#[derive(Clone)]
pub(super) struct Model {
    pub(super) history: History,
    pub(super) link: Link,
    /// From a running Weir, whose counts go back further than its events.
    pub(super) workloads: Option<Vec<Report>>,
    /// The latest thing that the user should know of.
    pub(super) warning: Option<String>,
    pub(super) has_gaps: bool,
    /// How many events have come.
    pub(super) events: u64,
    /// The time of the latest.
    latest: Option<SystemTime>,
    run: String,
    /// Exchanges up to this one may have ended unseen.
    horizon: Option<ExchangeKey>,
}

/// How events are arriving.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Link {
    /// The sessions that Weir holds come before its feed.
    Loading,
    Live,
    /// With the reason.
    Lost(String),
    Reading,
    /// The file has ended.
    Read,
}

impl Model {
    pub(super) fn new(link: Link) -> Self {
        Self {
            history: History::new(BOUNDS),
            link,
            workloads: None,
            warning: None,
            has_gaps: false,
            events: 0,
            latest: None,
            run: String::new(),
            horizon: None,
        }
    }

    pub(super) fn update(&mut self, update: Update) {
        match update {
            Update::Event(record) => self.add(*record),
            Update::Session(summary, events) => self.history.recall(*summary, events),
            Update::Workloads(workloads) => self.workloads = Some(workloads),
            Update::Warning(warning) => self.warning = Some(warning),
            Update::Link(link) => {
                if matches!(link, Link::Lost(_)) {
                    self.lose_track();
                }
                self.link = link;
            }
        }
    }

    pub(super) fn is_file(&self) -> bool {
        matches!(self.link, Link::Reading | Link::Read)
    }

    /// What ages are counted to. In a file, time stops with the last event.
    pub(super) fn now(&self, clock: SystemTime) -> SystemTime {
        self.latest.filter(|_| self.is_file()).unwrap_or(clock)
    }

    pub(super) fn is_in_flight(&self, exchange: &Exchange) -> bool {
        exchange.is_open() && Some(exchange.key) > self.horizon
    }

    fn add(&mut self, record: Record) {
        self.events += 1;
        self.latest = self.latest.max(record.time);
        // A Weir that was killed never ended its exchanges.
        if !record.run.is_empty() && record.run != self.run {
            self.run.clone_from(&record.run);
            self.lose_track();
        }
        let reason = record.reason.as_deref().unwrap_or_default();
        let warning = match record.kind.as_str() {
            _ if record.tells_of_loss() => Some(self.miss(&record)),
            "uncovered" => Some(format!(
                "{} is not fully covered: {reason}",
                record.workload.name
            )),
            "reload" if record.outcome == "rejected" => Some(format!("config rejected: {reason}")),
            "connection" => (record.help.as_ref()).map(|help| format!("{reason}: {help}")),
            _ => None,
        };
        if let Some(warning) = warning {
            let time = self.latest.map(|time| format!("{:.8} ", clock(time)));
            self.warning = Some(time.unwrap_or_default() + &warning);
        }
        self.history.add(record);
    }

    fn miss(&mut self, notice: &Record) -> String {
        self.has_gaps = true;
        self.lose_track();
        let missed = match (notice.reason.as_deref(), notice.count) {
            (Some("oversized"), _) => "an event too large for the feed".to_owned(),
            (_, Some(count)) => plural(count, "event"),
            (_, None) => "some events".to_owned(),
        };
        format!("missed {missed}, so sessions may lack calls")
    }

    fn lose_track(&mut self) {
        let last = self.history.exchanges().next_back();
        self.horizon = self.horizon.max(last.map(|exchange| exchange.key));
    }
}

/// Some ten thousand calls without content. A pause holds as much again.
pub(super) const BOUNDS: Bounds = Bounds {
    sessions: 2048,
    bytes: 32 << 20,
};
