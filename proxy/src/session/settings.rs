//! The config's `sessions`, with its defaults.

use std::time::Duration;

use http::HeaderName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SessionSettings {
    /// A session ends when it has had no call for this long.
    pub(crate) idle: Duration,
    /// Sessions of all workloads together.
    pub(crate) max: usize,
    /// Events that one session keeps.
    pub(crate) events: usize,
    /// Bytes of all sessions together.
    pub(crate) memory: usize,
    /// The request headers that name a session. The first that is present counts.
    pub(crate) headers: Vec<HeaderName>,
    /// The listeners' workload has an inbound side. Otherwise Weir learns it from the first caller.
    pub(crate) expects_callers: bool,
}

impl Default for SessionSettings {
    fn default() -> Self {
        Self {
            idle: Duration::from_secs(30 * 60),
            max: 10_000,
            events: 256,
            memory: 64 << 20,
            headers: HEADERS.map(HeaderName::from_static).into(),
            expects_callers: false,
        }
    }
}

const HEADERS: [&str; 7] = [
    "x-claude-code-session-id",
    // Codex, and its older releases.
    "session-id",
    "session_id",
    "x-session-id",
    "x-opencode-session",
    // OpenCode with other providers than its own, and pi.
    "x-session-affinity",
    "x-amp-thread-id",
];
