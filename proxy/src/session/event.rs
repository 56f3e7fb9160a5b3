//! The events themselves. They borrow from the traffic's state, so that emitting one copies nothing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::pod::{Container, Pod};
use super::{Attribution, Coverage, Evicted, Placement, Protocol, Totals};
use crate::budget::Exhausted;

/// Something worth a line in the log.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event<'a> {
    /// All first targets are attached.
    Ready,
    /// A workload is covered from now on, and why.
    Attached(&'a Workload, &'a str),
    /// A workload is covered no longer, and why.
    Detached(&'a Workload, &'a str),
    /// Some of a workload's traffic passes unseen, and why.
    Uncovered(&'a Workload, &'a str),
    /// A connection has ended.
    Connection(&'a Peers, &'a Closed),
    /// A request has been read.
    Request(&'a Call),
    /// A protocol message inside the response to a call.
    Message(&'a Call, &'a Protocol),
    /// An exchange has ended.
    Response(&'a Call, &'a Outcome),
    /// A session has been given another id: the old one, and the new.
    SessionRenamed(&'a Workload, &'a str, &'a str),
    /// The session with this id has left the store.
    SessionEnded(&'a Workload, &'a str, Retired, &'a Totals),
    /// A workload will have no more calls.
    WorkloadTotals(&'a Workload, &'a Totals, Evicted),
    /// The config has been read again.
    Reload(&'a Reloaded),
    /// The log lost this many events in a row. Only the log has it, under the number of the last.
    Dropped(u64),
}

/// Where events go.
pub(crate) trait Sink: Send + Sync {
    /// Takes an event. It is called on the data path, so it never waits for I/O.
    fn emit(&self, event: Event<'_>);
}

/// A shared [`Sink`].
pub(crate) type Events = Arc<dyn Sink>;

/// What came of reading the config again.
#[derive(Debug)]
pub(crate) enum Reloaded {
    /// It serves from now on, but for these keys, which keep their values.
    Applied { needs_restart: Vec<String> },
    /// The old one goes on serving.
    Rejected {
        reason: String,
        help: Option<String>,
    },
}

/// A cgroup that Weir captures.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    /// Unique among the workloads of one run.
    pub(crate) id: String,
    /// What a person calls it: the container's name, the command's, or the cgroup's.
    pub(crate) name: String,
    /// The container's id.
    pub(crate) container: Option<String>,
    pub(crate) pod: Option<Arc<Pod>>,
    /// Shared with its clones.
    pub(crate) coverage: Arc<Coverage>,
}

impl Workload {
    pub(crate) fn namespace(&self) -> Option<&str> {
        Some(&self.pod.as_ref()?.namespace)
    }

    pub(crate) fn pod_name(&self) -> Option<&str> {
        Some(&self.pod.as_ref()?.name)
    }
}

/// The two ends of a connection.
#[derive(Clone, Debug)]
pub(crate) struct Peers {
    pub(crate) workload: Arc<Workload>,
    pub(crate) direction: Direction,
    pub(crate) source: SocketAddr,
    /// The address that the client asked for. An IPv4-mapped one is given as IPv4.
    pub(crate) destination: SocketAddr,
    pub(crate) pid: Option<u32>,
    pub(crate) process: Option<String>,
    /// In a pod, the one that the process is in.
    pub(crate) container: Option<Arc<Container>>,
}

impl Peers {
    pub(crate) fn container_id(&self) -> Option<&str> {
        let callers = self.container.as_ref().map(|it| it.id.as_str());
        callers.or(self.workload.container.as_deref())
    }

    pub(crate) fn container_name(&self) -> Option<&str> {
        Some(self.container.as_ref()?.name.get()?)
    }
}

/// Who opened a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Outbound,
    Inbound,
    /// From the workload to its own inbound port. The log calls it inbound, but it is no user's.
    Looped,
}

/// How a connection ended.
#[derive(Debug, Default)]
pub(crate) struct Closed {
    pub(crate) outcome: Carried,
    /// Where its workload's [`Coverage`] has had it while it was open.
    pub(crate) counted_as: Option<Carried>,
    /// Absent after an orderly close.
    pub(crate) reason: Option<String>,
    /// What the operator can do about `reason`.
    pub(crate) help: Option<String>,
    pub(crate) sni: Option<String>,
    /// Weir answered the client's TLS handshake itself, or set out to.
    pub(crate) intercepted: bool,
    /// Bytes that the client sent.
    pub(crate) bytes_sent: u64,
    /// Bytes that the client was sent.
    pub(crate) bytes_received: u64,
    /// On its tunnel, if that is no exchange's.
    pub(crate) verdicts: Vec<Ruling>,
}

/// What Weir did with a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Carried {
    Http,
    Tunnel,
    /// Weir turned it away.
    Refused,
    /// The destination could not be reached.
    #[default]
    Failed,
}

/// A request, and what the parsers have made of its exchange so far.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// Unique within one run.
    pub(crate) exchange: u64,
    pub(crate) peers: Arc<Peers>,
    pub(crate) method: http::Method,
    pub(crate) host: Option<String>,
    /// Without the query, which may hold credentials.
    pub(crate) path: String,
    /// `None` is plain HTTP.
    pub(crate) protocol: Option<Protocol>,
    pub(crate) placement: Placement,
}

impl Call {
    /// The id of its session.
    pub(crate) fn session(&self) -> &str {
        let session = self.placement.session.as_deref();
        session.unwrap_or(&self.peers.workload.id)
    }

    /// Moves out all that it owns.
    pub(crate) fn take(&mut self) -> Self {
        Self {
            exchange: self.exchange,
            peers: self.peers.clone(),
            method: std::mem::take(&mut self.method),
            host: self.host.take(),
            path: std::mem::take(&mut self.path),
            protocol: self.protocol.take(),
            placement: std::mem::take(&mut self.placement),
        }
    }
}

/// How an exchange went.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    pub(crate) status: Option<u16>,
    /// Absent, like `status` and `first_byte`, if no response began.
    pub(crate) mode: Option<Shape>,
    /// SSE events seen. Absent unless the response was an event stream.
    pub(crate) frames: Option<u64>,
    pub(crate) messages_omitted: u64,
    pub(crate) uninspected: Option<Uninspected>,
    /// From the request's head to the response's.
    pub(crate) first_byte: Option<Duration>,
    /// From the request's head to the first SSE event.
    pub(crate) first_frame: Option<Duration>,
    pub(crate) duration: Duration,
    pub(crate) end: End,
    pub(crate) verdicts: Vec<Ruling>,
}

/// How a response's body reached the plugins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Streamed,
    Buffered,
    Relayed,
}

/// Why plugins did not see something that they asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Uninspected {
    /// A body or a frame is over its limit.
    TooLarge,
    /// `limits.memory`, or the workload's share of it, is used up.
    OutOfMemory,
    /// It does not decode or parse.
    Malformed,
    UnknownCoding,
    /// A claimed call succeeded with a body that is neither JSON nor an event stream.
    UnknownType,

    /// The response began before the request had ended.
    Incomplete,
    PluginPanic,
    /// A plugin that only observes took too long over its verdict.
    PluginTimeout,
}

impl From<Exhausted> for Uninspected {
    fn from(Exhausted: Exhausted) -> Self {
        Self::OutOfMemory
    }
}

/// Why an exchange ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// The whole response was passed on.
    #[default]
    Complete,
    /// The client left first.
    ClientDisconnected,
    /// Upstream failed, or closed in the middle of its response.
    UpstreamError,
    /// A peer was silent for `timeouts.idle`.
    IdleTimeout,
    /// The client took none of the pending output for `timeouts.stall`.
    OutputStalled,
    /// A plugin refused it, or could not see what it had to judge.
    Denied,
    /// Weir stopped.
    Shutdown,
}

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retired {
    Idle,
    Evicted,
    /// The agent had begun it, and a user's session has taken its id.
    Replaced,
    Detached,
    Shutdown,
}

/// A plugin's verdict, as recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ruling {
    pub(crate) plugin: Arc<str>,
    pub(crate) action: Action,
    pub(crate) rule: Option<String>,
    pub(crate) reason: Option<String>,
    /// Recorded, but not applied.
    pub(crate) shadow: bool,
}

/// What a verdict asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Allow,
    Deny,
    Rewrite,
}

/// Gives each variant the name that it has in the log. Those names are a promise to its readers.
macro_rules! names {
    ($($visibility:vis $type:ident { $($variant:ident => $name:literal),+ $(,)? })+) => {$(
        impl $type {
            /// The name that events use.
            $visibility fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    )+};
}

names! {
    pub(crate) Direction { Outbound => "outbound", Inbound => "inbound", Looped => "inbound" }
    pub(crate) Carried { Http => "http", Tunnel => "tunnel", Refused => "refused", Failed => "failed" }
    pub(crate) Shape { Streamed => "streamed", Buffered => "buffered", Relayed => "relayed" }
    pub(crate) Action { Allow => "allow", Deny => "deny", Rewrite => "rewrite" }
    pub(crate) Uninspected {
        TooLarge => "too_large",
        OutOfMemory => "out_of_memory",
        Malformed => "malformed",
        UnknownCoding => "unknown_coding",
        UnknownType => "unknown_type",
        Incomplete => "incomplete",
        PluginPanic => "plugin_panic",
        PluginTimeout => "plugin_timeout",
    }
    pub(crate) Retired {
        Idle => "idle",
        Evicted => "evicted",
        Replaced => "replaced",
        Detached => "detached",
        Shutdown => "shutdown",
    }
    pub Attribution {
        Turn => "turn",
        Header => "header",
        ToolCall => "tool_call",
        Content => "content",
        SoleTurn => "sole_turn",
        None => "none",
    }
    pub End {
        Complete => "complete",
        ClientDisconnected => "client_disconnected",
        UpstreamError => "upstream_error",
        IdleTimeout => "idle_timeout",
        OutputStalled => "output_stalled",
        Denied => "denied",
        Shutdown => "shutdown",
    }
}
