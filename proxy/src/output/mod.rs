//! Where events go once they have happened.

pub(crate) mod admin;
mod escape;
mod feed;
mod filter;
mod http;
mod hub;
mod json;
mod log;
pub(crate) mod metrics;
mod otlp;
mod queue;
mod service;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod writer;

pub(crate) use escape::{Escaped, is_unsafe};
pub(crate) use feed::{Feed, FeedCounts};
pub(crate) use filter::Filter;
pub(crate) use hub::Hub;
pub(crate) use log::{Format, Log, LogOptions};
pub(crate) use otlp::Exporter;
pub(crate) use service::Service;
pub(crate) use target::Destination;
pub(crate) use text::{Text, paint, takes_colour};

/// An event as the JSON log has it, less the envelope.
#[cfg(test)]
pub(crate) fn as_json(event: crate::session::Event<'_>) -> serde_json::Value {
    let mut line = br#"{"v":1"#.to_vec();
    json::encode(event, std::time::SystemTime::now(), &mut line);
    serde_json::from_slice(&line).expect("the log is JSON")
}
