//! One event, read back from its JSON line. The fields are those of docs/events.md.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::lenient::{self, Lenient, object};
use crate::session::{Totals, Usage};

/// An event of any type and any release. What it lacks is `None`, or empty.
#[derive(Debug, Default)]
pub(crate) struct Record {
    /// As it was read, without its line ending.
    pub(crate) line: String,
    pub(crate) version: Option<u64>,
    pub(crate) run: String,
    pub(crate) seq: Option<u64>,
    pub(crate) time: Option<SystemTime>,
    /// The event's `type`.
    pub(crate) kind: String,
    pub(crate) workload: Identity,
    pub(crate) reason: Option<String>,

    pub(crate) direction: String,
    pub(crate) source: String,
    pub(crate) destination: String,
    pub(crate) outcome: String,
    pub(crate) help: Option<String>,
    pub(crate) sni: Option<String>,
    pub(crate) intercepted: bool,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,

    pub(crate) exchange: Option<u64>,
    pub(crate) session: String,
    pub(crate) attribution: String,
    pub(crate) http: Http,
    pub(crate) protocol: String,
    pub(crate) mcp: Option<Box<Mcp>>,
    pub(crate) a2a: Option<Box<A2a>>,
    pub(crate) inference: Option<Box<Inference>>,
    pub(crate) uninspected: Option<String>,
    pub(crate) first_byte: Option<Duration>,
    pub(crate) duration: Option<Duration>,
    pub(crate) end: Option<String>,
    pub(crate) verdicts: Vec<Verdict>,

    pub(crate) from: String,
    pub(crate) to: String,
    pub(crate) totals: Totals,
    pub(crate) sessions_evicted: u64,
    pub(crate) count: Option<u64>,
    pub(crate) needs_restart: Vec<String>,
}

impl Record {
    /// `None` unless the line is a JSON object with a `type`.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let mut record = lenient::parse::<Self>(line).filter(|it| !it.kind.is_empty())?;
        record.line = line.to_owned();
        Some(record)
    }

    /// When its exchange began. A `response` is stamped with the end.
    pub(crate) fn started(&self) -> Option<SystemTime> {
        let start = self.time?.checked_sub(self.duration.unwrap_or_default());
        start.filter(|start| *start >= SystemTime::UNIX_EPOCH)
    }

    /// Whether it is a user's request to the agent.
    pub(crate) fn is_turn(&self) -> bool {
        self.attribution == "turn"
    }

    /// Whether it is no event, but the feed's word that some are missing.
    pub(crate) fn is_notice(&self) -> bool {
        self.kind == "feed_notice"
    }

    /// Whether it stands for missing events, any of which a reader may have wanted.
    pub(crate) fn tells_of_loss(&self) -> bool {
        self.is_notice() || self.kind == "dropped"
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        self.inference.as_ref()?.usage
    }

    /// The tool calls that a model proposed.
    pub(crate) fn proposals(&self) -> &[ToolCall] {
        self.inference.as_ref().map_or(&[], |it| &it.tool_calls)
    }
}

/// Which workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Identity {
    pub(crate) id: String,
    pub(crate) name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) container_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pod: Option<String>,
}

impl Identity {
    /// The whole workload: a pod without the container that one event happens to come from.
    pub(super) fn whole(&self) -> Self {
        Self {
            container: self.container.clone().filter(|_| self.pod.is_none()),
            container_name: None,
            ..self.clone()
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Http {
    pub(crate) method: String,
    pub(crate) host: Option<String>,
    pub(crate) path: String,
    pub(crate) status: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Mcp {
    pub(crate) method: Option<String>,
    pub(crate) tool: Option<String>,
    pub(crate) resource: Option<String>,
    pub(crate) prompt: Option<String>,
    pub(crate) is_error: Option<bool>,
    pub(crate) error: Option<Failure>,
    pub(crate) proposed_by: Option<String>,
    pub(crate) batch: Vec<Mcp>,
    pub(crate) arguments: Option<Content>,
    pub(crate) result: Option<Content>,
}

#[derive(Debug, Default)]
pub(crate) struct A2a {
    pub(crate) method: Option<String>,
    pub(crate) state: Option<String>,
    pub(crate) error: Option<Failure>,
    pub(crate) message: Option<Content>,
    pub(crate) artifact: Option<Content>,
}

#[derive(Debug, Default)]
pub(crate) struct Inference {
    pub(crate) model: Option<String>,
    pub(crate) finish_reason: Option<String>,
    pub(crate) tool_calls: Vec<ToolCall>,
    pub(crate) usage: Option<Usage>,
    pub(crate) error: Option<Failure>,
    pub(crate) messages: Option<Content>,
    pub(crate) completion: Option<Content>,
}

#[derive(Debug, Default)]
pub(crate) struct ToolCall {
    pub(crate) id: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) arguments: Option<Content>,
}

#[derive(Debug, Default)]
pub(crate) struct Failure {
    pub(crate) code: Option<String>,
    pub(crate) message: Option<Content>,
}

#[derive(Debug, Default)]
pub(crate) struct Verdict {
    pub(crate) plugin: String,
    pub(crate) action: String,
    pub(crate) rule: Option<String>,
    pub(crate) reason: Option<String>,
    pub(crate) shadow: bool,
}

/// A string's text, or any other value's JSON as it was written.
#[derive(Debug)]
pub(crate) struct Content(pub(crate) String);

impl Lenient for Content {
    fn read<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Self>, D::Error> {
        let json = <&RawValue>::deserialize(reader)?.get();
        let text = json.starts_with('"').then(|| lenient::parse(json));
        Ok(Some(Self(text.flatten().unwrap_or_else(|| json.into()))))
    }
}

object!(Record {
    version = "v", run, seq, time, kind = "type", workload, reason,
    direction, source, destination, outcome, help, sni, intercepted, bytes_sent, bytes_received,
    exchange, session, attribution, http, protocol, mcp, a2a, inference,
    uninspected, first_byte = "first_byte_ms", duration = "duration_ms", end, verdicts,
    from, to, totals, sessions_evicted, count, needs_restart,
});
object! { Identity { id, name, container, container_name, namespace, pod } }
object! { Http { method, host, path, status } }
object! { Mcp { method, tool, resource, prompt, is_error, error, proposed_by, batch, arguments, result } }
object! { A2a { method, state, error, message, artifact } }
object! { Inference { model, finish_reason, tool_calls, usage, error, messages, completion } }
object! { ToolCall { id, name, arguments } }
object! { Failure { code, message } }
object! { Verdict { plugin, action, rule, reason, shadow } }
object! { Totals { calls, errors, tokens } }
object! { Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens } }
