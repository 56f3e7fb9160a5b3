//! The plugin contract, and the chain that runs plugins over an exchange.

mod chain;
mod exchange;
mod findings;
mod lead;
mod message;
mod plugin;
mod run;
mod stage;
mod verdict;
mod voice;

pub(crate) use chain::{Chain, EVERY_STAGE, Head, Judging, Tunnel};
pub use exchange::Exchange;
pub(crate) use exchange::{Claim, Names};
pub(crate) use findings::{Findings, Proposal};
pub(crate) use lead::Lead;
pub use message::{Message, Request, Response};
pub(crate) use plugin::Bodies;
pub use plugin::{Needs, Plugin};
pub(crate) use stage::{Mode, Pipeline, Stage};
pub(crate) use verdict::Denial;
pub use verdict::Verdict;
pub(crate) use voice::{Inbox, Notice, Voice};
