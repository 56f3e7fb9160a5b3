//! What is recorded of MCP.

use serde::Serialize;

use super::{Failure, Scalar};
use crate::session::Content;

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
