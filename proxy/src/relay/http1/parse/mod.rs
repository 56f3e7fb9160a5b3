//! What an HTTP/1 head means, and how its body ends.
//!
//! hyper decides that for every head but the plainest, for which setting it up would be a tenth of
//! what a call costs. A test holds the two to the same answers.

mod general;
mod plain;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Version};

use super::chunked::Chunked;
use crate::pipeline::Head;

pub(super) struct Request {
    pub(super) head: Head,
    pub(super) version: Version,
    pub(super) framing: Framing,
}

pub(super) struct Response {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) framing: Framing,
}

/// How a body's end is known.
pub(super) enum Framing {
    /// This much is left.
    Length(u64),
    Chunked(Chunked),
    UntilClose,
}

/// Parses a whole request head. `None` if hyper rejects it.
pub(super) fn request(head: &Bytes) -> Option<Request> {
    plain::request(head).or_else(|| general::request(super::head::with_plain_target(head)))
}

/// Parses the whole head of the final response to `method`. `None` if hyper rejects it.
pub(super) fn response(head: &Bytes, method: &Method) -> Option<Response> {
    plain::response(head, method).or_else(|| general::response(head.clone(), method))
}
