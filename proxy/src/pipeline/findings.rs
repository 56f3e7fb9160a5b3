//! What the parsers find in one message, for the plugins that judge it.

use crate::session::Protocol;

/// It is kept only if some plugin needs [`tool_calls`](super::Needs::tool_calls), and never logged.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) proposals: Vec<Proposal>,
    pub(crate) frame: Option<Protocol>,
    /// The message is part of a tool call that is not whole, or comes after such a part.
    pub(crate) is_unfinished: bool,
}

/// A tool call that a model proposes, as the client's SDK would assemble it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    /// JSON, unless the model wrote something else, or the tool takes free text. Empty if there are none.
    pub(crate) arguments: String,
}
