//! What the parsers learn about an exchange. Each record serialises as its object in an event.
//!
//! Records are kept up to date as messages arrive. Content is there only under `--content`, and is
//! cut at 64 KiB; other strings are cut at 256 bytes, and a resource at 2,048.

mod a2a;
mod inference;
mod mcp;

use serde::Serialize;

pub use self::a2a::A2a;
pub use self::inference::{Inference, ToolCall, Usage};
pub use self::mcp::Mcp;
use super::Content;

/// The protocol that claimed an exchange, and what it has shown so far.
///
/// It serialises as its object in an event, and so does each of its parts.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Protocol {
    /// A call to a tool server.
    Mcp(Mcp),
    /// A call to another agent.
    A2a(A2a),
    /// A call to a model.
    Inference(Inference),
}

impl Protocol {
    /// The event's `protocol`, which is also the key of its object.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Mcp(_) => "mcp",
            Self::A2a(_) => "a2a",
            Self::Inference(_) => "inference",
        }
    }

    /// The content fields that were cut, by their path in the event.
    pub(crate) fn truncated(&self) -> Vec<&'static str> {
        let mut paths = Vec::new();
        let mut check = |path, content: &Option<Content>| {
            if matches!(content, Some(Content::Cut(_))) && !paths.contains(&path) {
                paths.push(path);
            }
        };
        fn message(error: &Option<Failure>) -> &Option<Content> {
            error.as_ref().map_or(&None, |error| &error.message)
        }
        match self {
            Self::Mcp(mcp) => {
                for call in std::iter::once(mcp).chain(&mcp.batch) {
                    check("mcp.arguments", &call.arguments);
                    check("mcp.result", &call.result);
                    check("error.message", message(&call.error));
                }
            }
            Self::A2a(a2a) => {
                check("a2a.message", &a2a.message);
                check("a2a.artifact", &a2a.artifact);
                check("error.message", message(&a2a.error));
            }
            Self::Inference(inference) => {
                check("inference.messages", &inference.messages);
                check("inference.completion", &inference.completion);
                for call in &inference.tool_calls {
                    check("tool_calls[].arguments", &call.arguments);
                }
                check("error.message", message(&inference.error));
            }
        }
        paths
    }
}

/// An error that the protocol reported, under whatever HTTP status.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Failure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) code: Option<Scalar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<Content>,
}

impl Failure {
    /// The error's number or name, as text.
    pub fn code(&self) -> Option<String> {
        self.code.as_ref().map(Scalar::to_string)
    }

    /// The error's message, which is content: it may echo a prompt or a key.
    pub fn message(&self) -> Option<&str> {
        self.message.as_ref().map(Content::as_str)
    }
}

/// An id or a code, which protocols give as either a number or a string.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub(crate) enum Scalar {
    Number(serde_json::Number),
    Text(String),
}

impl Scalar {
    /// What it takes on the heap.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Number(_) => 0,
            Self::Text(text) => text.capacity(),
        }
    }
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}
