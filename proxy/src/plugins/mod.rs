//! The built-in plugins. They know nothing of sockets or hyper.

mod a2a;
mod action;
mod denial;
pub(crate) mod ibac;
mod inference;
mod json;
mod mcp;
mod policy;
mod record;
#[cfg(any(test, fuzzing))]
pub(crate) mod rig;
mod rpc;
mod screen;
#[cfg(test)]
mod tests;

pub(crate) use a2a::A2aParser;
pub(crate) use action::{Action, actions};
pub(crate) use inference::InferenceParser;
pub(crate) use mcp::McpParser;
pub(crate) use policy::Policy;
