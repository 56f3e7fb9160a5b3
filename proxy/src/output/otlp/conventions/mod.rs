//! Every name that spans and resources have, from OpenTelemetry's semantic conventions: those for
//! GenAI, MCP and A2A as of `semantic-conventions-genai` 0.1, and those for HTTP. They are still
//! changing, so no other module spells one. What they have no name for is under `weir.`.

/// Adds each pair whose value is known to a list of attributes.
macro_rules! set {
    ($list:expr, $($key:tt: $value:expr),+ $(,)?) => {{$(
        if let value @ Some(_) = proto::Attribute::value($value) {
            $list.push(proto::KeyValue { key: $key.to_owned(), value: proto::AnyValue { value } });
        }
    )+}};
}

mod messages;
mod protocols;

use std::collections::BTreeMap;
use std::time::SystemTime;

use http::uri::Authority;

use super::identity::Identity;
use super::proto::{self, KeyValue, Span};
use super::queue::Ended;
use crate::session::{Call, Direction, End, Outcome, Peers, Protocol, Ruling};

/// A workload is a service, and what the operator has `given` overrides what Weir knows of it.
pub(super) fn resource(peers: &Peers, given: &BTreeMap<String, String>) -> proto::Resource {
    let (workload, mut attributes) = (&peers.workload, Vec::new());
    set!(attributes,
        SERVICE_NAME: &*workload.name,
        "container.id": peers.container_id(),
        "k8s.container.name": peers.container_name(),
        "k8s.namespace.name": workload.namespace(),
        "k8s.pod.name": workload.pod_name(),
        "telemetry.sdk.name": "weir",
        "telemetry.sdk.language": "rust",
        "telemetry.sdk.version": VERSION,
        "weir.workload.id": &*workload.id,
        "weir.workload.name": &*workload.name,
    );
    attributes.retain(|known| !given.contains_key(&known.key));
    for (key, value) in given {
        set!(attributes, key: &**value);
    }
    proto::Resource { attributes }
}

pub(super) fn scope() -> proto::Scope {
    proto::Scope {
        name: "weir".to_owned(),
        version: VERSION.to_owned(),
    }
}

/// The root of a conversation's trace. It goes out with the first call, when the conversation's
/// end is not known, so it only marks the start.
pub(super) fn conversation(first: &Ended, identity: &Identity) -> Span {
    let mut span = blank(first, identity);
    (span.name, span.kind) = ("conversation".to_owned(), Span::INTERNAL);
    span.end_time_unix_nano = span.start_time_unix_nano;
    session(&first.call, &mut span.attributes);
    span
}

pub(super) fn span(ended: &Ended, identity: &Identity) -> Span {
    let Ended { call, outcome, .. } = ended;
    let is_server = call.peers.direction == Direction::Inbound;
    let mut span = blank(ended, identity);
    span.kind = if is_server {
        Span::SERVER
    } else {
        Span::CLIENT
    };
    span.name = http(call, outcome, &mut span.attributes).to_owned();
    session(call, &mut span.attributes);
    exchange(call, outcome, &mut span.attributes);
    let fault = (call.protocol.as_ref()).and_then(|it| protocols::describe(it, &mut span));
    if let Some(Fault { kind, message }) = failure(outcome, fault, is_server) {
        set!(span.attributes, "error.type": kind);
        span.status = Some(proto::Status {
            message: message.unwrap_or_default().to_owned(),
            code: proto::Status::ERROR,
        });
    }
    let time = span.end_time_unix_nano;
    span.events = outcome
        .verdicts
        .iter()
        .map(|it| verdict(it, time))
        .collect();
    span
}

/// Why an operation failed.
struct Fault<'a> {
    /// `None` if the protocol gave no code.
    kind: Option<String>,
    /// It is content, so the parsers keep it only under `--content`.
    message: Option<&'a str>,
}

fn blank(ended: &Ended, identity: &Identity) -> Span {
    let end = ended
        .time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let remote = u32::from(identity.has_remote_parent()) * Span::REMOTE_PARENT;
    Span {
        trace_id: identity.trace.into(),
        span_id: identity.span.into(),
        parent_span_id: identity.parent.map(Vec::from).unwrap_or_default(),
        flags: Span::USUAL_FLAGS | remote,
        start_time_unix_nano: end.saturating_sub(ended.outcome.duration).as_nanos() as u64,
        end_time_unix_nano: end.as_nanos() as u64,
        ..Span::default()
    }
}

/// Gives the name that the span has if no protocol gives it a better one.
fn http<'a>(call: &'a Call, outcome: &Outcome, list: &mut Vec<KeyValue>) -> &'a str {
    let (peers, method) = (&call.peers, call.method.as_str());
    let known = METHODS.contains(&method).then_some(method);
    let host: Option<Authority> = call.host.as_deref().and_then(|host| host.parse().ok());
    let name = host
        .as_ref()
        .map(|it| it.host().trim_matches(['[', ']']).to_owned());
    let port = host.and_then(|host| host.port_u16());
    set!(list,
        "http.request.method": known.unwrap_or(OTHER),
        "http.request.method_original": known.is_none().then_some(method),
        "http.response.status_code": outcome.status.map(u64::from),
        "url.path": &*call.path,
        "server.address": name.unwrap_or_else(|| peers.destination.ip().to_string()),
        "server.port": u64::from(port.unwrap_or(peers.destination.port())),
        "network.transport": "tcp",
        "network.protocol.name": "http",
    );
    if peers.direction == Direction::Inbound {
        set!(list,
            "client.address": peers.source.ip().to_string(),
            "client.port": u64::from(peers.source.port()),
        );
    }
    known.unwrap_or("HTTP")
}

fn session(call: &Call, list: &mut Vec<KeyValue>) {
    let session = call.placement.session.as_deref();
    let conversation = match &call.protocol {
        Some(Protocol::A2a(a2a)) => a2a.context_id(),
        // An id that Weir made up is no conversation's.
        _ => session.filter(|id| !id.starts_with("weir-")),
    };
    set!(list, "session.id": session, "gen_ai.conversation.id": conversation);
}

fn exchange(call: &Call, outcome: &Outcome, list: &mut Vec<KeyValue>) {
    set!(list,
        "weir.exchange": call.exchange,
        "weir.attribution": call.placement.attribution.as_str(),
        "weir.end": outcome.end.as_str(),
        "weir.uninspected": outcome.uninspected.map(|reason| reason.as_str()),
        "weir.truncated": call.protocol.as_ref().map(Protocol::truncated),
    );
}

fn failure<'a>(outcome: &Outcome, fault: Option<Fault<'a>>, is_server: bool) -> Option<Fault<'a>> {
    // A 4xx is the caller's failure.
    let lowest = if is_server { 500 } else { 400 };
    let status = outcome.status.filter(|status| *status >= lowest);
    // Clients hang up on a stream as a matter of course, but not before it has begun.
    let is_cut = match outcome.end {
        End::Complete => false,
        End::ClientDisconnected | End::Shutdown => outcome.status.is_none(),
        _ => true,
    };
    let (code, message) = fault.map(|it| (it.kind, it.message)).unzip();
    let kind = match (code, status) {
        _ if is_cut => outcome.end.as_str().to_owned(),
        (Some(Some(code)), _) => code,
        (_, Some(status)) => status.to_string(),
        (Some(None), None) => OTHER.to_owned(),
        (None, None) => return None,
    };
    Some(Fault {
        kind: Some(kind),
        message: message.flatten(),
    })
}

fn verdict(ruling: &Ruling, time_unix_nano: u64) -> proto::SpanEvent {
    let mut attributes = Vec::new();
    set!(attributes,
        "weir.verdict.plugin": &*ruling.plugin,
        "weir.verdict.action": ruling.action.as_str(),
        "weir.verdict.rule": ruling.rule.as_deref(),
        "weir.verdict.reason": ruling.reason.as_deref(),
        "weir.verdict.shadow": ruling.shadow,
    );
    proto::SpanEvent {
        time_unix_nano,
        name: "weir.verdict".to_owned(),
        attributes,
    }
}

pub(super) const SERVICE_NAME: &str = "service.name";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const OTHER: &str = "_OTHER";
const METHODS: [&str; 10] = [
    "CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE",
];
