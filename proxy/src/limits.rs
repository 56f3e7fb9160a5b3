//! The timeouts and limits that bound traffic, with their defaults.

use std::time::Duration;

/// The config's `timeouts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timeouts {
    /// To connect to the destination.
    pub(crate) connect: Duration,
    /// A peer is silent inside an event stream or a buffered body.
    pub(crate) idle: Duration,
    /// Output is pending and the client takes none of it.
    pub(crate) stall: Duration,
    /// From the signal to stop until what is still open is ended.
    pub(crate) drain: Duration,
    /// The same from a take-over, unless `drain` is longer.
    pub(crate) linger: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(30),
            idle: Duration::from_secs(300),
            stall: Duration::from_secs(30),
            // Inside the 10 s that Docker gives between SIGTERM and SIGKILL.
            drain: Duration::from_secs(5),
            // As long as the SDKs of OpenAI and Anthropic wait for a model.
            linger: Duration::from_secs(600),
        }
    }
}

/// The config's `limits`. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// The largest body that is inspected whole, once decoded.
    pub(crate) body: usize,
    /// The largest SSE frame that is inspected, once decoded.
    pub(crate) frame: usize,
    /// The largest header block.
    pub(crate) headers: usize,
    /// Frames that one stream may have waiting for its client.
    pub(crate) pending_events: usize,
    /// Bytes that one stream may have waiting for its client.
    pub(crate) pending_bytes: usize,
    /// All inspection buffers together.
    pub(crate) memory: usize,
    /// Open connections of one workload.
    pub(crate) connections: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body: 8 << 20,
            frame: 8 << 20,
            headers: 256 << 10,
            pending_events: 256,
            pending_bytes: 1 << 20,
            memory: 256 << 20,
            connections: 16_384,
        }
    }
}
