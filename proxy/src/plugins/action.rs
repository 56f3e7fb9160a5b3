//! The calls in a request, for the plugins that judge them.

use std::borrow::Cow;

use super::{a2a, mcp};
use crate::pipeline::{Exchange, Request};
use crate::session::Protocol;

/// One call, as its server would execute it. Nothing but `record` is cut or redacted.
pub(crate) struct Action<'a> {
    /// The request's record, or in a batch this member's.
    pub(crate) record: Protocol,
    /// The name of the tool or the prompt, or the resource's URI.
    pub(crate) name: Option<Cow<'a, str>>,
    /// As JSON: MCP's arguments, or A2A's message.
    pub(crate) arguments: Option<&'a [u8]>,
}

/// The calls in a request: none if no parser has claimed it, and otherwise at least one.
pub(crate) fn actions<'a>(request: &Request<'a>, exchange: &Exchange) -> Vec<Action<'a>> {
    let Some(record) = exchange.protocol() else {
        return Vec::new();
    };
    let arguments = match record {
        Protocol::Mcp(record) => return mcp::actions(request, record),
        Protocol::A2a(_) => a2a::message(request),
        Protocol::Inference(_) => None,
    };
    vec![Action {
        record: record.clone(),
        name: None,
        arguments,
    }]
}
