//! What an MCP request must leave no doubt about, while a plugin enforces.

use super::mirrors;
use super::request::decode;
use super::uri::is_cut;
use super::wire::{Envelope, Envelopes};
use crate::pipeline::Request;
use crate::plugins::json::{Reach, Shape};
use crate::plugins::record::LIST;
use crate::plugins::screen::{Screen, check_name, mentions};
use crate::session::Mcp;

pub(super) const SCREEN: Screen = Screen {
    keys: &["id", "method", "params", "name", "uri", "arguments"],
    reach: Reach::Everything,
    is_suspect: |_, text| {
        ACTIONS.iter().any(|action| text.contains(action)) && mentions(text, "method")
    },
};

/// Checks the request that has this record.
pub(super) fn check(request: &Request<'_>, record: &Mcp) -> Result<(), &'static str> {
    let Some(body) = request.body() else {
        return match record.method() {
            Some(_) if request.method() == "POST" => Err("it has Mcp-Method, but no JSON body"),
            _ => Ok(()),
        };
    };
    let mut envelopes = Envelopes::default();
    // The screen says what is wrong with it.
    if envelopes.parse(body).is_err() {
        return Ok(());
    }
    if envelopes.list.iter().nth(LIST).is_some() {
        return Err("its batch has over 128 messages");
    }
    let mut members = std::iter::once(record).chain(record.batch());
    if members.any(|member| member.resource().is_some_and(is_cut)) {
        return Err("a resource's URI is over 2,048 bytes");
    }
    let mut messages = envelopes.list.iter();
    messages.try_for_each(|message| check_message(request, &message))
}

fn check_message(request: &Request<'_>, message: &Envelope<'_>) -> Result<(), &'static str> {
    let method = message.method.whole_text();
    let params = &message.params.fields;
    if method.is_none() && message.method.is_some() {
        return Err("its method is not a string");
    }
    method.as_deref().map_or(Ok(()), check_name)?;
    let header = |name| {
        let values = request.headers.get_all(name).iter();
        values.map(|value| str::from_utf8(value.as_bytes()).ok())
    };
    if header("mcp-method").any(|said| said.is_none() || said != method.as_deref()) {
        return Err("Mcp-Method disagrees with its body");
    }
    // Servers take parameters by position too, and JavaScript makes a string of `["name"]`.
    let target = match method.as_deref() {
        Some("tools/call" | "prompts/get") => {
            let name = params.name.whole_text().filter(|name| !name.is_empty());
            let name = name.ok_or("it names no tool or prompt in a string")?;
            check_name(&name).map(|()| name)?
        }
        Some("resources/read") => (params.uri.whole_text()).ok_or("its URI is not a string")?,
        _ => return Ok(()),
    };
    if params.arguments.is_some() && !params.arguments.is_object() {
        return Err("its arguments are not an object");
    }
    if header("mcp-name").any(|said| said.and_then(decode).as_deref() != Some(&target)) {
        return Err("Mcp-Name disagrees with its body");
    }
    if !mirrors::agree(request, params.arguments) {
        return Err("an Mcp-Param header is none of its arguments");
    }
    Ok(())
}

const ACTIONS: [&str; 3] = ["tools/call", "resources/read", "prompts/get"];
