//! Reads events back for people: the text log, `weir watch`, `weir sessions` and `weir top`.
//!
//! All of it works from the JSON form, so a saved log and a running Weir look alike. Every string
//! here is untrusted, and is escaped by whoever puts it on a terminal.

mod describe;
mod history;
mod lenient;
mod record;
mod source;
mod summary;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod units;

pub(crate) use describe::{Description, Style, brief, label, words};
pub(crate) use history::{
    Bounds, Exchange, ExchangeKey, History, Interest, Session, SessionKey, Workload,
};
pub(crate) use record::{Identity, Record, ToolCall};
pub(crate) use source::Source;
pub(crate) use summary::{Page, Report, Summary};
