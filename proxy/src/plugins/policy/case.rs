//! One thing to be judged, and all that is known of it.

use super::variables::Topic;
use crate::pipeline::Exchange;
use crate::plugins::action::Action;
use crate::session::{Attribution, Peers, Protocol, Tally};

/// What the variables are read from.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub(super) subject: Subject,
    pub(super) peers: &'a Peers,
    pub(super) sni: Option<&'a str>,
    pub(super) verified_name: Option<&'a str>,
    pub(super) method: Option<&'a str>,
    pub(super) host: Option<&'a str>,
    pub(super) path: &'a str,
    pub(super) session: &'a str,
    pub(super) attribution: Attribution,
    pub(super) spent: Spent,
    pub(super) record: Option<&'a Protocol>,
    /// The whole of the record's tool, prompt or resource.
    pub(super) target: Option<&'a str>,
    pub(super) tool: Option<Tool<'a>>,
}

impl<'a> Case<'a> {
    pub(super) fn of(subject: Subject, exchange: &'a Exchange, spent: Spent) -> Self {
        Self {
            sni: exchange.sni(),
            verified_name: exchange.verified_name(),
            method: exchange.method(),
            host: exchange.host(),
            path: exchange.path(),
            session: exchange.session(),
            attribution: exchange.attribution(),
            spent,
            ..Self::between(subject, exchange.peers())
        }
    }

    pub(super) fn between(subject: Subject, peers: &'a Peers) -> Self {
        Self {
            subject,
            peers,
            sni: None,
            verified_name: None,
            method: None,
            host: None,
            path: "",
            session: &peers.workload.id,
            attribution: Attribution::None,
            spent: Spent::default(),
            record: None,
            target: None,
            tool: None,
        }
    }

    /// Narrows a request to one of its calls.
    pub(super) fn calling(self, action: &'a Action<'_>) -> Self {
        let target = action.name.as_deref();
        let calls_tool =
            matches!(&action.record, Protocol::Mcp(mcp) if mcp.method() == Some("tools/call"));
        Self {
            record: Some(&action.record),
            target,
            // A call that names no tool is still one, which a list of allowed tools does not have.
            tool: calls_tool.then(|| Tool {
                name: target.unwrap_or_default(),
                arguments: action.arguments.unwrap_or_default(),
            }),
            ..self
        }
    }
}

/// The kinds of thing that are judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    /// A request, or one member of a batch.
    Request,
    Tunnel,
    /// A tool call in a model's reply.
    Proposal,
    /// An MCP server's own request.
    ServerRequest,
    /// An MCP server's own notification.
    Notification,
    /// An MCP result or error, or any message of an A2A response.
    Answer,
}

impl Subject {
    /// What a rule must read to have a say. All have one before the response.
    pub(super) fn topic(self) -> Option<Topic> {
        match self {
            Self::Request | Self::Tunnel => None,
            Self::Proposal => Some(Topic::Tool),
            Self::ServerRequest | Self::Notification => Some(Topic::Method),
            Self::Answer => Some(Topic::Answer),
        }
    }

    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Tunnel => "tunnel",
            Self::Proposal => "tool call of the model's",
            Self::ServerRequest => "request of the server's",
            Self::Notification => "notification",
            Self::Answer => "answer",
        }
    }
}

/// A tool call, whether it is made or proposed.
#[derive(Clone, Copy)]
pub(super) struct Tool<'a> {
    pub(super) name: &'a str,
    /// What ought to be JSON. Empty if there are none.
    pub(super) arguments: &'a [u8],
}

/// The totals at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spent {
    pub(super) session: Tally,
    pub(super) workload: Tally,
}

impl Spent {
    pub(super) fn of(exchange: &Exchange) -> Self {
        let (session, workload) = exchange.tallies();
        Self { session, workload }
    }
}
