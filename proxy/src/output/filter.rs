//! Chooses events by their JSON lines, so that the feed and a saved log give the same ones.

use std::borrow::Cow;
use std::collections::VecDeque;

use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::error::{Error, nearest};
use crate::view::label;

/// An event passes if, for each kind of filter that is given, it has one of the values.
#[derive(Args, Clone, Debug, Default)]
pub(crate) struct Filter {
    /// Only events of this type, such as response
    #[arg(long = "type", value_name = "TYPE", help_heading = HEADING)]
    #[arg(value_delimiter = ',', value_parser = TYPES, hide_possible_values = true)]
    types: Vec<String>,

    /// Only the events of this workload
    #[arg(long = "workload", value_name = "ID|NAME", help_heading = HEADING)]
    workloads: Vec<String>,

    /// Only the events of this session, under any later id too
    #[arg(long = "session", value_name = "ID", help_heading = HEADING)]
    sessions: Vec<String>,

    /// Only the exchanges of this protocol
    #[arg(long = "protocol", value_name = "PROTOCOL", help_heading = HEADING)]
    #[arg(value_delimiter = ',', value_parser = PROTOCOLS)]
    protocols: Vec<String>,

    /// The ids that `sessions` have been given since, each after its workload's, oldest first.
    #[arg(skip)]
    renamed: VecDeque<(String, String)>,
}

impl Filter {
    /// The names of its parameters in a query.
    pub(super) const NAMES: [&str; 4] = ["type", "workload", "session", "protocol"];

    /// `values` gives those of one parameter.
    pub(super) fn from_query<'a, I: Iterator<Item = &'a str>>(
        values: impl Fn(&'static str) -> I,
    ) -> Result<Self, Error> {
        let words = |name, known: &[&str]| -> Result<_, Error> {
            let words = values(name).flat_map(|value| value.split(','));
            words.map(|word| check(name, word, known)).collect()
        };
        let filter = Self {
            types: words("type", &TYPES)?,
            workloads: values("workload").map(str::to_owned).collect(),
            sessions: values("session").map(str::to_owned).collect(),
            protocols: words("protocol", &PROTOCOLS)?,
            renamed: VecDeque::new(),
        };
        filter.check_for_feed().map(|()| filter)
    }

    /// Refuses to wait for what never comes.
    pub(crate) fn check_for_feed(&self) -> Result<(), Error> {
        if self.types.iter().any(|kind| kind == "dropped") {
            let error = Error::usage("only a log has the type `dropped`");
            return Err(
                error.help("leave it out: the feed tells of its losses whatever the filter")
            );
        }
        Ok(())
    }

    /// The query, with its `?`, that asks the feed for the same events. It is empty for all of them.
    pub(crate) fn query(&self) -> String {
        let mut query = String::new();
        for (name, values) in Self::NAMES.into_iter().zip(self.lists()) {
            for value in values {
                query.extend([if query.is_empty() { "?" } else { "&" }, name, "="]);
                query.extend(utf8_percent_encode(value, NON_ALPHANUMERIC));
            }
        }
        query
    }

    /// Whether the event on a JSON line passes. Give it every event, in order: it learns of renames.
    pub(crate) fn admits(&mut self, line: &[u8]) -> bool {
        if self.lists().iter().all(|values| values.is_empty()) {
            return true;
        }
        let Ok(keys) = serde_json::from_slice::<Keys<'_>>(line) else {
            return false;
        };
        let Named { id, name } = &keys.workload;
        (allows(&self.workloads, id) || allows(&self.workloads, name))
            && (self.sessions.is_empty() || self.follow(&keys))
            && allows(&self.types, &keys.kind)
            && allows(&self.protocols, &keys.protocol)
    }

    /// Whether what it admits depends on earlier events.
    pub(super) fn follows_renames(&self) -> bool {
        !self.sessions.is_empty()
    }

    /// In the order of [`NAMES`](Self::NAMES).
    fn lists(&self) -> [&[String]; 4] {
        [
            &self.types,
            &self.workloads,
            &self.sessions,
            &self.protocols,
        ]
    }

    /// Whether the event is of a chosen session.
    fn follow(&mut self, keys: &Keys<'_>) -> bool {
        let workload = &*keys.workload.id;
        let is_chosen = |session: &str| {
            (!session.is_empty() && self.sessions.iter().any(|it| is_called(session, it)))
                || (self.renamed.iter()).any(|(of, id)| of == workload && id == session)
        };
        if keys.kind != "session_renamed" {
            return is_chosen(&keys.session);
        }
        let (was_chosen, is_known) = (is_chosen(&keys.from), is_chosen(&keys.to));
        if was_chosen && !is_known {
            if self.renamed.len() == MOST_RENAMES {
                self.renamed.pop_front();
            }
            self.renamed
                .push_back((workload.to_owned(), keys.to.to_string()));
        }
        was_chosen || is_known
    }
}

/// All that a filter reads of an event. What is absent is empty.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Keys<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    workload: Named<'a>,
    #[serde(borrow)]
    session: Cow<'a, str>,
    #[serde(borrow)]
    protocol: Cow<'a, str>,
    from: Cow<'a, str>,
    to: Cow<'a, str>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Named<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
}

/// People copy a session's label from the text log.
fn is_called(session: &str, name: &str) -> bool {
    session == name || label(session) == name
}

fn allows(values: &[String], found: &str) -> bool {
    values.is_empty() || (!found.is_empty() && values.iter().any(|value| value == found))
}

/// A slip would otherwise match nothing, and look like a quiet agent.
fn check(what: &str, word: &str, known: &[&str]) -> Result<String, Error> {
    if known.contains(&word) {
        return Ok(word.to_owned());
    }
    let help = match nearest(word, known) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("use one of {}", known.join(", ")),
    };
    Err(Error::usage(format!("unknown {what} `{word}`")).help(help))
}

const TYPES: [&str; 13] = [
    "ready",
    "reload",
    "attached",
    "detached",
    "uncovered",
    "connection",
    "request",
    "message",
    "response",
    "session_renamed",
    "session_ended",
    "workload_totals",
    "dropped",
];
const PROTOCOLS: [&str; 4] = ["mcp", "a2a", "inference", "http"];
const HEADING: &str = "Filters (each repeatable)";
/// Traffic causes renames, so they are bounded. A session has one or two.
const MOST_RENAMES: usize = 64;
