//! What a session, or a workload, has done so far.

use super::{Call, Mcp, Outcome, Protocol, Usage};

/// Counts of the exchanges that have ended.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) errors: u64,
    /// By model, in the order of first use.
    pub(crate) tokens: Vec<(String, Usage)>,
}

impl Totals {
    pub(super) fn count(&mut self, call: &Call, outcome: &Outcome) {
        let (model, usage) = match &call.protocol {
            Some(Protocol::Inference(inference)) => (inference.model(), inference.usage),
            _ => (None, None),
        };
        self.add(has_failed(call, outcome), model, usage);
    }

    /// Counts one exchange. The counts that it adds to may have been read from a file.
    pub(crate) fn add(&mut self, has_failed: bool, model: Option<&str>, usage: Option<Usage>) {
        self.calls = self.calls.saturating_add(1);
        self.errors = self.errors.saturating_add(has_failed.into());
        if let Some(usage) = usage {
            self.spend(model.unwrap_or(OTHER), usage);
        }
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.errors = self.errors.saturating_add(other.errors);
        for (model, usage) in &other.tokens {
            self.spend(model, *usage);
        }
    }

    /// The tokens of all models together.
    pub(crate) fn usage(&self) -> Usage {
        let each = self.tokens.iter().map(|(_, usage)| *usage);
        each.fold(Usage::default(), Usage::plus)
    }

    pub(super) fn tally(&self) -> Tally {
        let usage = self.usage();
        Tally {
            calls: self.calls,
            errors: self.errors,
            input_tokens: usage.input_tokens.unwrap_or(0),
            output_tokens: usage.output_tokens.unwrap_or(0),
        }
    }

    fn spend(&mut self, model: &str, usage: Usage) {
        match self.tokens.iter().position(|(known, _)| known == model) {
            Some(known) => self.tokens[known].1 = self.tokens[known].1.plus(usage),
            None if self.tokens.len() >= MAX_MODELS && model != OTHER => self.spend(OTHER, usage),
            None => self.tokens.push((model.to_owned(), usage)),
        }
    }
}

/// [`Totals`] as a budget counts them: all models together, and only the tokens that were reported.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) calls: u64,
    pub(crate) errors: u64,
    pub(crate) input_tokens: u64,
    pub(crate) output_tokens: u64,
}

/// What the store's bounds have cost a workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Evicted {
    pub(crate) sessions: u64,
    pub(crate) events: u64,
}

pub(crate) fn has_failed(call: &Call, outcome: &Outcome) -> bool {
    let has_error = |mcp: &Mcp| mcp.error.is_some() || mcp.is_error == Some(true);
    let reports_failure = match &call.protocol {
        Some(Protocol::Mcp(mcp)) => has_error(mcp) || mcp.batch.iter().any(has_error),
        Some(Protocol::A2a(a2a)) => a2a.error.is_some() || a2a.state().is_some_and(is_failed_task),
        Some(Protocol::Inference(inference)) => inference.error.is_some(),
        None => false,
    };
    is_failure(
        outcome.end.as_str(),
        outcome.status.map(u64::from),
        reports_failure,
    )
}

/// Decides which exchanges are errors. It takes an event's words, so that a saved log gets the same answer.
pub(crate) fn is_failure(end: &str, status: Option<u64>, reports_failure: bool) -> bool {
    // Clients hang up on a stream as a matter of course.
    let is_cut = !matches!(end, "complete" | "client_disconnected" | "shutdown");
    reports_failure || is_cut || status >= Some(400)
}

/// Of the state of an A2A task.
pub(crate) fn is_failed_task(state: &str) -> bool {
    matches!(state, "failed" | "rejected")
}

impl Usage {
    /// A count that neither gives stays absent.
    pub(crate) fn plus(self, other: Self) -> Self {
        let add = |one: Option<u64>, other: Option<u64>| match (one, other) {
            (Some(one), Some(other)) => Some(one.saturating_add(other)),
            _ => one.or(other),
        };
        Self {
            input_tokens: add(self.input_tokens, other.input_tokens),
            output_tokens: add(self.output_tokens, other.output_tokens),
            cache_read_tokens: add(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: add(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: add(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}

/// Traffic chooses the names.
const MAX_MODELS: usize = 32;
/// Stands for the models past those, and for one that is not named.
const OTHER: &str = "other";
