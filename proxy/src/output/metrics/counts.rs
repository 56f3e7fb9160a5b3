//! What the events so far add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::histogram::Histogram;
use super::names::Names;
use crate::session::{
    Call, Carried, End, Event, Mcp, Outcome, Protocol, Reloaded, Ruling, Usage, Workload,
    has_failed,
};

#[derive(Clone, Debug)]
pub(super) struct Counts {
    pub(super) protocols: BTreeMap<&'static str, Exchanges>,
    pub(super) connections: Tally,
    pub(super) models: Names<Usage>,
    pub(super) tools: Names<ToolCalls>,
    pub(super) rules: Names<BTreeMap<Verdict, u64>>,
    /// The ids of those that are attached.
    pub(super) workloads: BTreeSet<String>,
    pub(super) uncovered: u64,
    pub(super) applied_reloads: u64,
    pub(super) rejected_reloads: u64,
}

impl Counts {
    /// Each series that is known beforehand begins at zero, or `rate` would miss its first rise.
    pub(super) fn new() -> Self {
        Self {
            protocols: PROTOCOLS.map(|name| (name, Exchanges::default())).into(),
            connections: Tally::of(OUTCOMES.map(Carried::as_str)),
            models: Names::default(),
            tools: Names::default(),
            rules: Names::default(),
            workloads: BTreeSet::new(),
            uncovered: 0,
            applied_reloads: 0,
            rejected_reloads: 0,
        }
    }

    pub(super) fn count(&mut self, event: Event<'_>) {
        match event {
            Event::Response(call, outcome) => self.count_exchange(call, outcome),
            Event::Connection(peers, closed) => {
                self.connections.count(closed.outcome.as_str());
                self.count_verdicts(&closed.verdicts, &peers.workload);
            }
            Event::Attached(workload, _) => drop(self.workloads.insert(workload.id.clone())),
            Event::Detached(workload, _) => drop(self.workloads.remove(&workload.id)),
            Event::Uncovered(..) => self.uncovered += 1,
            Event::Reload(Reloaded::Applied { .. }) => self.applied_reloads += 1,
            Event::Reload(Reloaded::Rejected { .. }) => self.rejected_reloads += 1,
            _ => {}
        }
    }

    fn count_exchange(&mut self, call: &Call, outcome: &Outcome) {
        let protocol = call.protocol.as_ref().map_or("http", Protocol::name);
        let exchanges = self.protocols.entry(protocol).or_default();
        exchanges.ends.count(outcome.end.as_str());
        exchanges.errors += u64::from(has_failed(call, outcome));
        exchanges.duration.observe(outcome.duration);
        if let Some(first_frame) = outcome.first_frame {
            exchanges.first_frame.observe(first_frame);
        }

        let workload = &call.peers.workload;
        self.count_verdicts(&outcome.verdicts, workload);
        match &call.protocol {
            Some(Protocol::Mcp(mcp)) => self.count_tools(mcp, workload),
            Some(Protocol::Inference(inference)) => {
                if let Some(usage) = inference.usage.filter(is_credible) {
                    let model = inference.model().filter(|model| !model.is_empty());
                    let total = self.models.entry(model, workload);
                    *total = total.plus(usage);
                }
            }
            _ => {}
        }
    }

    fn count_tools(&mut self, mcp: &Mcp, workload: &Workload) {
        let calls = match mcp.batch.is_empty() {
            true => std::slice::from_ref(mcp),
            false => &mcp.batch,
        };
        for call in calls.iter().filter(|call| call.tool.is_some()) {
            let tool = (self.tools).entry(call.tool().filter(|tool| !tool.is_empty()), workload);
            tool.calls += 1;
            tool.errors += u64::from(call.error.is_some() || call.is_error == Some(true));
        }
    }

    fn count_verdicts(&mut self, rulings: &[Ruling], workload: &Workload) {
        for ruling in rulings {
            let verdict = Verdict {
                plugin: ruling.plugin.clone(),
                action: ruling.action.as_str(),
                is_shadow: ruling.shadow,
            };
            // To Prometheus, an empty label is an absent one.
            let rule = ruling.rule.as_deref().unwrap_or_default();
            let verdicts = self.rules.entry(Some(rule), workload);
            *verdicts.entry(verdict).or_default() += 1;
        }
    }
}

/// One absurd reply would take a counter to where a float can no longer tell that it rises.
fn is_credible(usage: &Usage) -> bool {
    let counts = [
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
    ];
    counts.iter().flatten().all(|count| *count < 1 << 32)
}

/// Those of one protocol that have ended.
#[derive(Clone, Debug)]
pub(super) struct Exchanges {
    pub(super) ends: Tally,
    pub(super) errors: u64,
    pub(super) duration: Histogram,
    pub(super) first_frame: Histogram,
}

impl Default for Exchanges {
    fn default() -> Self {
        Self {
            ends: Tally::of(ENDS.map(End::as_str)),
            errors: 0,
            duration: Histogram::default(),
            first_frame: Histogram::default(),
        }
    }
}

/// A count for each value of a label that Weir itself chooses.
#[derive(Clone, Debug)]
pub(super) struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    fn of<const N: usize>(values: [&'static str; N]) -> Self {
        Self(values.map(|value| (value, 0)).into())
    }

    fn count(&mut self, value: &'static str) {
        *self.0.entry(value).or_default() += 1;
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(value, count)| (*value, *count))
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct ToolCalls {
    pub(super) calls: u64,
    pub(super) errors: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Verdict {
    pub(super) plugin: Arc<str>,
    pub(super) action: &'static str,
    pub(super) is_shadow: bool,
}

const PROTOCOLS: [&str; 4] = ["mcp", "a2a", "inference", "http"];

const ENDS: [End; 7] = [
    End::Complete,
    End::ClientDisconnected,
    End::UpstreamError,
    End::IdleTimeout,
    End::OutputStalled,
    End::Denied,
    End::Shutdown,
];

const OUTCOMES: [Carried; 4] = [
    Carried::Http,
    Carried::Tunnel,
    Carried::Refused,
    Carried::Failed,
];
