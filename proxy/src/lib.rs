//! Weir shows and governs what an AI agent does on the network, with no change to the agent.

mod app;
mod budget;
mod capture;
mod cli;
mod client;
mod config;
mod error;
mod explicit;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod kubernetes;
mod limits;
mod listeners;
mod load;
mod net;
mod output;
mod pipeline;
mod plugins;
mod port;
mod relay;
mod resolve;
mod runtime;
mod session;
mod sse;
mod state;
mod sync;
mod tls;
mod view;

pub use app::Weir;

pub mod plugin {
    //! What a plugin is written against. Start at [`Plugin`].

    pub use crate::pipeline::{Exchange, Message, Needs, Plugin, Request, Response, Verdict};
    pub use crate::session::{
        A2a, Attribution, End, Failure, Inference, Mcp, Protocol, ToolCall, Usage,
    };
}
