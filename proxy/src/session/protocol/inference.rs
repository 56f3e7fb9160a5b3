//! What is recorded of a call to a model.

use serde::Serialize;

use super::Failure;
use crate::session::Content;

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

impl Inference {
    /// `openai-chat`, `openai-responses`, `anthropic-messages` or `gemini`.
    pub fn api(&self) -> &'static str {
        self.api
    }

    /// The model that was asked for, or else the one that answered.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Whether a stream was asked for.
    pub fn stream(&self) -> Option<bool> {
        self.stream
    }

    /// Why the model stopped, in the provider's words.
    pub fn finish_reason(&self) -> Option<&str> {
        self.finish_reason.as_deref()
    }

    /// The calls that the model has proposed so far.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.tool_calls
    }

    /// The latest token counts.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// The error that the provider answered with.
    pub fn error(&self) -> Option<&Failure> {
        self.error.as_ref()
    }

    /// The prompt, as the request has it.
    pub fn messages(&self) -> Option<&str> {
        self.messages.as_ref().map(Content::as_str)
    }

    /// The text that the model has written so far.
    pub fn completion(&self) -> Option<&str> {
        self.completion.as_ref().map(Content::as_str)
    }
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

impl ToolCall {
    /// The id that the tool's result is to quote.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The tool.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The arguments so far, which are whole JSON only once the call is.
    pub fn arguments(&self) -> Option<&str> {
        self.arguments.as_ref().map(Content::as_str)
    }
}

/// Token counts, as the provider gave them. What it did not give is absent, not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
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

impl Usage {
    /// All of the prompt, including what was read from or written to a cache.
    pub fn input_tokens(&self) -> Option<u64> {
        self.input_tokens
    }

    /// All that the model produced, including its reasoning.
    pub fn output_tokens(&self) -> Option<u64> {
        self.output_tokens
    }

    /// The part of the input that was read from a cache.
    pub fn cache_read_tokens(&self) -> Option<u64> {
        self.cache_read_tokens
    }

    /// The part of the input that was written to a cache.
    pub fn cache_write_tokens(&self) -> Option<u64> {
        self.cache_write_tokens
    }

    /// The part of the output that was reasoning.
    pub fn reasoning_tokens(&self) -> Option<u64> {
        self.reasoning_tokens
    }
}
