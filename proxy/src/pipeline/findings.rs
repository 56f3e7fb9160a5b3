//! What the parsers find in one message, for the plugins that judge it.

use crate::budget::Lease;
use crate::session::{self, Protocol, Uninspected};

/// It is kept only if some plugin needs [`tool_calls`](super::Needs::tool_calls), and never logged.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) proposals: Vec<Proposal>,
    pub(crate) frame: Option<Protocol>,
    /// The reply so far has part of a tool call that has not been among the `proposals`.
    pub(crate) is_unfinished: bool,
    /// Under enforcement: the calls that sessions hear of once they have passed.
    pub(super) evidence: Option<Vec<session::Proposal>>,
    /// The memory that a reply's calls hold, and how many more bytes they may.
    pub(super) allowance: Option<(Lease, usize)>,
}

impl Findings {
    pub(super) fn new(is_enforced: bool) -> Self {
        Self {
            evidence: is_enforced.then(Vec::new),
            ..Self::default()
        }
    }

    /// Accounts for bytes that a parser keeps until the exchange ends.
    pub(crate) fn charge(&mut self, bytes: usize) -> Result<(), Uninspected> {
        if let Some((lease, left)) = &mut self.allowance {
            *left = left.checked_sub(bytes).ok_or(Uninspected::TooLarge)?;
            lease.grow(bytes)?;
        }
        Ok(())
    }

    /// Whether the client must not be given the current message yet.
    pub(super) fn holds(&self) -> bool {
        self.is_unfinished && self.evidence.is_some()
    }

    pub(super) fn forget_message(&mut self) {
        self.proposals.clear();
        self.frame = None;
    }
}

/// A tool call that a model proposes, as the client's SDK would assemble it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    /// JSON, unless the model wrote something else, or the tool takes free text. Empty if there are none.
    pub(crate) arguments: String,
}
