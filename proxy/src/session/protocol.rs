//! What the parsers learn about an exchange. Each record serialises as its object in an event.
//!
//! Records are kept up to date as messages arrive. Content is there only under `--content`, and is
//! cut at 64 KiB; other strings are cut at 256 bytes, and a resource at 2,048.

use serde::Serialize;

use super::Content;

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) proposed_by: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) batch: Vec<Mcp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) arguments: Option<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) result: Option<Content>,
    /// It has a result or an error, so its method is the client's, and not a server's own.
    #[serde(skip)]
    pub(crate) is_answered: bool,
}

impl Mcp {
    /// The JSON-RPC method. A batch, an answer to the server and a `GET` have none.
    pub fn method(&self) -> Option<&str> {
        self.method.as_deref()
    }

    /// The JSON-RPC id, as text.
    pub fn id(&self) -> Option<String> {
        self.id.as_ref().map(Scalar::to_string)
    }

    /// The tool that a `tools/call` names.
    pub fn tool(&self) -> Option<&str> {
        self.tool.as_deref()
    }

    /// A resource's URI, without its user, password, query values and fragment.
    pub fn resource(&self) -> Option<&str> {
        self.resource.as_deref()
    }

    /// The prompt that a `prompts/get` names.
    pub fn prompt(&self) -> Option<&str> {
        self.prompt.as_deref()
    }

    /// The revision of the protocol.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Whether the tool said that it failed.
    pub fn is_error(&self) -> Option<bool> {
        self.is_error
    }

    /// The JSON-RPC error.
    pub fn error(&self) -> Option<&Failure> {
        self.error.as_ref()
    }

    /// The id of the model's tool call that this carries out.
    pub fn proposed_by(&self) -> Option<&str> {
        self.proposed_by.as_deref()
    }

    /// The messages of a batch. To judge every call, look here too.
    pub fn batch(&self) -> &[Mcp] {
        &self.batch
    }

    /// The arguments, as JSON.
    pub fn arguments(&self) -> Option<&str> {
        self.arguments.as_ref().map(Content::as_str)
    }

    /// The result, as JSON.
    pub fn result(&self) -> Option<&str> {
        self.result.as_ref().map(Content::as_str)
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

impl A2a {
    /// The JSON-RPC method, or the one that an HTTP+JSON route stands for.
    pub fn method(&self) -> Option<&str> {
        self.method.as_deref()
    }

    /// The version of the protocol.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// The conversation that the call belongs to.
    pub fn context_id(&self) -> Option<&str> {
        self.context_id.as_deref()
    }

    /// The task that the call is about.
    pub fn task_id(&self) -> Option<&str> {
        self.task_id.as_deref()
    }

    /// The task's latest state, spelt as `completed` and `input-required` are.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// The error that the agent answered with. A failed task shows in [`state`](Self::state).
    pub fn error(&self) -> Option<&Failure> {
        self.error.as_ref()
    }

    /// The text that the client sent.
    pub fn message(&self) -> Option<&str> {
        self.message.as_ref().map(Content::as_str)
    }

    /// The text that the agent has produced so far.
    pub fn artifact(&self) -> Option<&str> {
        self.artifact.as_ref().map(Content::as_str)
    }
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
