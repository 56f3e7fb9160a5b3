//! What the parsers learn about an exchange. Each record serialises as its object in an event.

use serde::Serialize;
use serde_json::value::RawValue;

/// The protocol that claimed an exchange, and what it has shown so far.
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
        Vec::new()
    }
}

/// An MCP call or message.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Mcp {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<Scalar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resource: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) is_error: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<Failure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) batch: Vec<Mcp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) arguments: Option<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) result: Option<Content>,
}

impl Mcp {
    /// The tool that a `tools/call` names.
    pub fn tool(&self) -> Option<&str> {
        self.tool.as_deref()
    }
}

/// An A2A call or message.
#[derive(Clone, Debug, Default, Serialize)]
pub struct A2a {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) context_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) task_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) artifact: Option<Content>,
}

/// A call to a model.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Inference {
    pub(crate) api: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stream: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) finish_reason: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) messages: Option<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) completion: Option<Content>,
}

/// A tool call that a model proposes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ToolCall {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) arguments: Option<Content>,
}

/// Token counts, as the provider gave them. What it did not give is absent, not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cache_read_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cache_write_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reasoning_tokens: Option<u64>,
}

/// An error that the protocol reported, under whatever HTTP status.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Failure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) code: Option<Scalar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<Content>,
}

/// An id or a code, which protocols give as either a number or a string.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub(crate) enum Scalar {
    Number(serde_json::Number),
    Text(String),
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Part of a prompt, an argument or a result. Parsers make one only under `--content`.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Content {
    /// Whole, and on one line.
    Json(Box<RawValue>),
    Text(String),
    /// The first 64 KiB of either.
    Cut(String),
}

impl Content {
    /// The text, or the JSON as text.
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Json(json) => json.get(),
            Self::Text(text) | Self::Cut(text) => text,
        }
    }
}
