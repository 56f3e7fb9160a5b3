//! What is recorded of A2A.

use serde::Serialize;

use super::Failure;
use crate::session::Content;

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
