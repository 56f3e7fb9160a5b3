//! Session events, the store of sessions, and the evidence that puts a call in one.
//!
//! [`Store`](store::Store) and all below it take facts and the time, and do no I/O. [`Sessions`]
//! adds the lock and the clock.

mod attribution;
mod book;
mod canonical;
mod clues;
mod content;
mod coverage;
mod event;
mod inbound;
mod lineage;
mod pod;
mod protocol;
mod reading;
mod record;
mod request;
mod seat;
mod settings;
mod shared;
mod store;
mod strings;
#[cfg(test)]
mod tests;
mod texts;
mod totals;
mod turns;

pub use attribution::Attribution;
pub(crate) use attribution::Placement;
pub(crate) use canonical::Canonical;
pub(crate) use clues::{Clues, Digest, Name, Proposal, Said, ToolResult, ToolUse};
pub(crate) use content::Content;
pub(crate) use coverage::{Captured, Coverage};
pub use event::End;
pub(crate) use event::{
    Action, Call, Carried, Closed, Direction, Event, Events, Outcome, Peers, Reloaded, Retired,
    Ruling, Shape, Sink, Uninspected, Workload,
};
pub(crate) use inbound::Progress;
pub(crate) use lineage::{Caller, Lineage};
pub(crate) use pod::{Container, Pod};
pub(crate) use protocol::Scalar;
pub use protocol::{A2a, Failure, Inference, Mcp, Protocol, ToolCall, Usage};
pub(crate) use reading::{Account, Position, Summary};
pub(crate) use record::weight;
pub(crate) use request::Asked;
pub(crate) use seat::{Hidden, Seat};
pub(crate) use settings::SessionSettings;
pub(crate) use shared::{Ledger, Sessions};
pub(crate) use strings::{escape, longest_string};
pub(crate) use totals::{Evicted, Tally, Totals, has_failed, is_failed_task, is_failure};
