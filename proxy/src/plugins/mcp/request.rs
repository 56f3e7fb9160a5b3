//! Decides whether a request is MCP, and makes its record.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::contents;
use super::wire::{Envelope, Envelopes, set_target};
use crate::pipeline::{Exchange, Request};
use crate::plugins::Action;
use crate::plugins::json::Shape;
use crate::plugins::record::{self, Room};
use crate::plugins::rpc;
use crate::session::{
    Caller, Canonical, Digest, Mcp, Protocol, Said, Seat, ToolUse, longest_string,
};

/// The record of an MCP request. One that is posted `to_endpoint` of a stream needs no other sign.
pub(super) fn recognise(
    request: &Request<'_>,
    to_endpoint: bool,
    exchange: &mut Exchange,
) -> Option<Mcp> {
    let version = request.header("mcp-protocol-version");
    let has_header = version.is_some()
        || request.header("mcp-session-id").is_some()
        || request.header("mcp-method").is_some();
    let mut mcp = match (request.method(), request.body()) {
        ("POST", Some(body)) if to_endpoint || has_header || rpc::may_be_call(body) => {
            let mut envelopes = Envelopes::default();
            let is_json = envelopes.parse(body).is_ok();
            // Headers alone are not enough: clients send them to their authorization server too,
            // and servers pass them on to whatever they call.
            let is_mcp = |envelope: Envelope<'_>| {
                (has_header && envelope.is_rpc()) || envelope.is_only_mcp()
            };
            let is_broken = has_header && !is_json && !is_authorization(request);
            if !(to_endpoint || is_broken || envelopes.list.iter().any(is_mcp)) {
                return None;
            }
            if !is_json {
                exchange.malformed();
            }
            leave_clues(&envelopes, exchange.seat());
            from_body(&envelopes, exchange)
        }
        ("POST", None) | ("GET" | "DELETE", _)
            if to_endpoint || (has_header && !is_authorization(request)) =>
        {
            from_headers(request)
        }
        _ => return None,
    };
    if mcp.version.is_none() {
        mcp.version = version.and_then(record::name_from);
    }
    Some(mcp)
}

/// The calls of a request that has this record.
pub(in crate::plugins) fn actions<'a>(request: &Request<'a>, record: &Mcp) -> Vec<Action<'a>> {
    let mut envelopes = Envelopes::default();
    // What came before an error is what the record was made from.
    let _ = envelopes.parse(request.body().unwrap_or_default());
    let mut messages = envelopes.list.iter();
    let members = match record.batch() {
        [] => std::slice::from_ref(record),
        batch => batch,
    };
    let action = |member: &Mcp| {
        let params = messages.next().unwrap_or_default().params.fields;
        let in_body = match member.method() {
            Some("tools/call" | "prompts/get") => params.name.whole_text(),
            _ => member.resource().and_then(|_| params.uri.whole_text()),
        };
        let in_header = || {
            let named = member.tool().or(member.prompt()).or(member.resource());
            named.and(request.header("mcp-name")).and_then(decode)
        };
        Action {
            record: Protocol::Mcp(Mcp {
                version: member.version.clone().or_else(|| record.version.clone()),
                ..member.clone()
            }),
            name: in_body.or_else(|| in_header().map(Into::into)),
            arguments: params.arguments.is_some().then(|| params.arguments.bytes()),
        }
    };
    members.iter().map(action).collect()
}

fn from_body(envelopes: &Envelopes<'_>, exchange: &mut Exchange) -> Mcp {
    let room = Room::of(exchange);
    let mut messages = envelopes.list.iter();
    if !envelopes.is_array {
        return messages.next().unwrap_or_default().client_message(room);
    }
    let mut batch: Vec<Mcp> = Vec::new();
    for envelope in messages.by_ref().take(record::LIST) {
        batch.push(envelope.client_message(room.beside(batch.iter().flat_map(contents))));
    }
    if messages.next().is_some() {
        exchange.too_large();
    }
    Mcp {
        batch,
        ..Mcp::default()
    }
}

fn leave_clues(envelopes: &Envelopes<'_>, seat: &mut Seat) {
    if !seat.is_inbound() && !seat.wants_evidence() {
        return;
    }
    for (position, envelope) in envelopes.list.iter().take(record::LIST).enumerate() {
        let params = &envelope.params.fields;
        let traceparent = params.meta.traceparent.text(record::NAME);
        let trace = traceparent.as_deref().and_then(Digest::trace);
        seat.clues().traces.extend(trace);
        let arguments = params.arguments.bytes();
        if seat.is_inbound() {
            // A batch has no one message, and no one caller.
            let traceparent = traceparent.filter(|_| !envelopes.is_array);
            seat.clues().caller = traceparent.as_deref().and_then(Caller::parse);
            seat.clues().said = (!envelopes.is_array).then(|| {
                Said::new(
                    &String::from_utf8_lossy(arguments),
                    &longest_string(arguments),
                )
            });
        } else if envelope.method.is("tools/call")
            && let Some(name) = record::name(params.name)
            && let Some(arguments) = Canonical::arguments(arguments)
        {
            seat.clues().tools.push(ToolUse {
                position,
                name,
                arguments,
            });
        }
    }
}

/// Since 2026-07-28 headers repeat the method and its target. They count only if there is no body
/// to read, because a server acts on the body.
fn from_headers(request: &Request<'_>) -> Mcp {
    let mut mcp = Mcp {
        method: request.header("mcp-method").and_then(record::name_from),
        ..Mcp::default()
    };
    let target = request.header("mcp-name").and_then(decode);
    let target = || target.as_deref().map(Into::into);
    set_target(&mut mcp, target, target);
    mcp
}

pub(super) fn decode(header: &str) -> Option<String> {
    match header
        .strip_prefix("=?base64?")
        .and_then(|rest| rest.strip_suffix("?="))
    {
        Some(encoded) => String::from_utf8(BASE64.decode(encoded).ok()?).ok(),
        None => Some(header.to_owned()),
    }
}

/// Whether it is OAuth's discovery, or a request for a token.
fn is_authorization(request: &Request<'_>) -> bool {
    let is_form = |media: &str| media.starts_with("application/x-www-form-urlencoded");
    request.path().contains("/.well-known/") || request.header("content-type").is_some_and(is_form)
}
