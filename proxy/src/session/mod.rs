//! Session events: what Weir says about the traffic that it carries.

mod content;
mod event;
mod protocol;

pub(crate) use content::Content;
pub use event::End;
pub(crate) use event::{
    Action, Call, Carried, Closed, Direction, Event, Events, Outcome, Peers, Ruling, Shape, Sink,
    Uninspected, Workload,
};
pub(crate) use protocol::Scalar;
pub use protocol::{A2a, Failure, Inference, Mcp, Protocol, ToolCall, Usage};
