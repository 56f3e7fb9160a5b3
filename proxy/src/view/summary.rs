//! A session without its exchanges, as the admin API gives it or as a log adds up to it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::lenient::{Lenient, Maybe, object};
use super::{Identity, Record, Session};
use crate::session::{Totals, Usage};

#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub(crate) id: String,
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
        let mut totals = Totals::default();
        totals.absorb(&session.totals);
        Self {
            id: session.id.clone(),
            run: session.run.clone(),
            workload: session.workload.clone(),
            started: session.started,
            last_active: session.last_active,
            open: (session.id != session.workload.id).then_some(session.open as u64),
            totals,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open > Some(0)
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

/// One page of `/v1/sessions`, or of a session's `events`.
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) sessions: Vec<Summary>,
    pub(crate) events: Vec<Event>,
    pub(crate) next: Option<String>,
}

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
object! { Page { sessions, events, next } }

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
