//! A session without its exchanges, or a workload, as the admin API gives it or as a log adds up to it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::lenient::{Lenient, Maybe, object};
use super::{Identity, Record, Session, Workload};
use crate::error::Error;
use crate::output::admin::client::{Address, encode};
use crate::session::{Totals, Usage};

#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub(crate) id: String,
    /// As in [`Session`].
    pub(crate) former: Option<String>,
    /// Empty unless it is from a log.
    pub(crate) run: String,
    pub(crate) workload: Identity,
    pub(crate) started: Option<SystemTime>,
    pub(crate) last_active: Option<SystemTime>,
    /// How many turns and calls are under way. Weir does not count those of a workload's own.
    pub(crate) open: Option<u64>,
    pub(crate) totals: Totals,
}

impl Summary {
    pub(crate) fn of(session: &Session) -> Self {
        Self {
            id: session.id.clone(),
            former: session.former.clone(),
            run: session.run.clone(),
            workload: session.workload.clone(),
            started: session.started,
            last_active: session.last_active,
            open: (session.id != session.workload.id).then_some(session.open as u64),
            totals: session.totals.clone(),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open > Some(0)
    }

    /// The responses of it that a running Weir keeps, oldest first.
    pub(crate) async fn events(&self, address: &Address) -> Result<Vec<Record>, Error> {
        let (id, workload) = (encode(&self.id), encode(&self.workload.id));
        let path = format!("/v1/sessions/{id}?workload={workload}&");
        let events = Page::all(address, &path).await?.events;
        Ok(events.into_iter().map(|event| event.0).collect())
    }

    /// Whether it has the calls that fit no user.
    pub(crate) fn is_own(&self) -> bool {
        self.id == self.workload.id
    }

    /// The form that `weir sessions --json` promises. Of `events` it has the responses.
    pub(crate) fn to_json(&self, events: Option<&[Record]>) -> String {
        let time = |time| humantime::format_rfc3339_micros(time).to_string();
        let tokens = self.totals.tokens.iter();
        let shape = Shape {
            id: &self.id,
            run: &self.run,
            workload: &self.workload,
            started: self.started.map(time),
            last_active: self.last_active.map(time),
            open: self.open,
            totals: TotalsShape {
                calls: self.totals.calls,
                errors: self.totals.errors,
                tokens: tokens.map(|(model, usage)| (&**model, usage)).collect(),
            },
            events: events.map(|events| {
                let responses = events.iter().filter(|event| event.kind == "response");
                let lines = responses.map(|event| serde_json::from_str(&event.line));
                lines.flatten().collect()
            }),
        };
        serde_json::to_string(&shape).expect("its keys are strings")
    }
}

/// A workload, and what it has done.
#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) coverage: Coverage,
    pub(crate) totals: Totals,
}

impl Report {
    pub(crate) fn identity(&self) -> Identity {
        let (id, name) = (self.id.clone(), self.name.clone());
        Identity {
            id,
            name,
            ..Identity::default()
        }
    }

    /// Adds one run of the workload, of which a log may have several.
    pub(crate) fn absorb(&mut self, run: &Workload) {
        let (sum, more) = (&mut self.coverage, run.coverage);
        sum.parsed += more.parsed;
        sum.tunnelled += more.tunnelled;
        sum.refused += more.refused;
        sum.failed += more.failed;
        sum.uncovered += more.uncovered;
        self.totals.absorb(&run.totals);
    }
}

/// Counts of connections by their outcome, and of `uncovered` events. A log has only those that ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Coverage {
    pub(crate) parsed: u64,
    pub(crate) tunnelled: u64,
    pub(crate) refused: u64,
    pub(crate) failed: u64,
    pub(crate) uncovered: u64,
}

impl Coverage {
    pub(super) fn count(&mut self, outcome: &str) {
        match outcome {
            "http" => self.parsed += 1,
            "tunnel" => self.tunnelled += 1,
            "refused" => self.refused += 1,
            "failed" => self.failed += 1,
            _ => {}
        }
    }
}

/// One page of `/v1/sessions` or `/v1/workloads`, or of a session's `events`.
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) sessions: Vec<Summary>,
    pub(crate) workloads: Vec<Report>,
    pub(crate) events: Vec<Event>,
    pub(crate) next: Option<String>,
}

impl Page {
    /// All the pages of a list, as one. `path` is ready for another parameter.
    pub(crate) async fn all(address: &Address, path: &str) -> Result<Self, Error> {
        let path = format!("{path}limit={PAGE}");
        let mut all: Self = address.json(&path).await?;
        while let Some(next) = all.next.take() {
            let path = format!("{path}&after={}", encode(&next));
            let page: Self = address.json(&path).await?;
            all.sessions.extend(page.sessions);
            all.workloads.extend(page.workloads);
            all.events.extend(page.events);
            all.next = page.next;
        }
        Ok(all)
    }
}

/// The most that Weir gives at once.
const PAGE: usize = 1000;

impl<'de> Deserialize<'de> for Page {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Ok(Maybe::deserialize(reader)?.0.unwrap_or_default())
    }
}

/// An event inside other JSON, with its own text as its line.
#[derive(Debug)]
pub(crate) struct Event(pub(crate) Record);

impl Lenient for Event {
    fn read<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Self>, D::Error> {
        Ok(Record::parse(<&RawValue>::deserialize(reader)?.get()).map(Self))
    }
}

object! { Summary { id, workload, started, last_active, open, totals } }
object! { Report { id, name, coverage, totals } }
object! { Coverage { parsed, tunnelled, refused, failed, uncovered } }
object! { Page { sessions, workloads, events, next } }

#[derive(Serialize)]
struct Shape<'a> {
    id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    run: &'a str,
    workload: &'a Identity,
    #[serde(skip_serializing_if = "Option::is_none")]
    started: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_active: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    open: Option<u64>,
    totals: TotalsShape<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    events: Option<Vec<&'a RawValue>>,
}

#[derive(Serialize)]
struct TotalsShape<'a> {
    calls: u64,
    errors: u64,
    tokens: BTreeMap<&'a str, &'a Usage>,
}
