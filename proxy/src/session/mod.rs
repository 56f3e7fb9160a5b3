//! Session events: what Weir says about the traffic that it carries.

mod event;
mod protocol;

pub use event::End;
pub(crate) use event::{
    Action, Call, Carried, Closed, Direction, Event, Events, Outcome, Peers, Ruling, Shape, Sink,
    Uninspected, Workload,
};
pub use protocol::{A2a, Inference, Mcp, Protocol, ToolCall, Usage};
pub(crate) use protocol::{Content, Failure, Scalar};
