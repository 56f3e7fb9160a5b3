//! Words a denial so that the caller's SDK raises an error that names the rule, and does not retry.

mod rpc;
mod status;

pub(super) use self::rpc::{Answers, Listener, Rpc};
pub(super) use self::status::Status;

/// One frame of an event stream. `json` is on one line.
fn frame(event: Option<&str>, json: impl std::fmt::Display) -> String {
    match event {
        Some(event) => format!("event: {event}\ndata: {json}\n\n"),
        None => format!("data: {json}\n\n"),
    }
}
