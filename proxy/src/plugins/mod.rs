//! The built-in plugins. They know nothing of sockets or hyper.

mod a2a;
mod inference;
mod json;
mod mcp;
mod record;
mod rpc;

pub(crate) use a2a::A2aParser;
pub(crate) use inference::InferenceParser;
pub(crate) use mcp::McpParser;
