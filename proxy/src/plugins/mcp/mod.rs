//! The Model Context Protocol, over Streamable HTTP and over the older HTTP+SSE.

mod doubts;
mod endpoints;
mod mirrors;
mod request;
mod uri;
mod wire;

use self::endpoints::{Endpoint, Endpoints};
pub(super) use self::request::actions;
use self::wire::{Envelope, Envelopes};
use super::denial::{Answers, Listener, Rpc};
use super::record::{self, Room};
use crate::pipeline::{Exchange, Message, Needs, Plugin, Request, Verdict};
use crate::session::{Content, End, Mcp, Protocol};

/// The `mcp` plugin.
#[derive(Default)]
pub(crate) struct McpParser {
    endpoints: Endpoints,
}

/// What an exchange is to MCP.
#[derive(Clone, Copy, Default)]
pub(crate) enum Role {
    #[default]
    Unrelated,
    /// A `GET` that an `endpoint` frame would show to be an HTTP+SSE stream.
    Candidate,
    /// A `POST` whose answers come in its own response.
    Call,
    /// A `GET` or a `DELETE` with MCP's headers. It makes no call.
    Listener,
    /// An HTTP+SSE stream, which carries the answers to what is posted to its endpoint.
    Stream(Endpoint),
    /// Its answers come on such a stream.
    Post(Endpoint),
}

impl Plugin for McpParser {
    type State = Role;

    fn needs(&self) -> Needs {
        Needs::parser()
    }

    fn request(&self, role: &mut Role, request: &Request<'_>, exchange: &mut Exchange) -> Verdict {
        let endpoint = self.endpoints.find(request, exchange);
        let claimed = doubts::SCREEN.claim(request, exchange, |request, exchange| {
            request::recognise(request, endpoint.is_some(), exchange)
        });
        let Some(mcp) = claimed else {
            if request.method() == "GET" && exchange.protocol().is_none() {
                *role = Role::Candidate;
            }
            return Verdict::pass();
        };
        if exchange.is_enforced()
            && let Err(reason) = doubts::check(request, &mcp)
        {
            exchange.ambiguous(reason);
        } else if let Some(endpoint) = endpoint {
            // Now, since the answer may overtake this request's 202.
            self.endpoints.expect(endpoint, calls(&mcp), exchange);
        }
        *role = match endpoint {
            Some(endpoint) => Role::Post(endpoint),
            None if request.method() == "POST" => Role::Call,
            None => Role::Listener,
        };
        exchange.claim_as(Protocol::Mcp(mcp));
        match role {
            Role::Listener => exchange.speak_as(|_| Listener::default()),
            _ => exchange.speak_as(|exchange| {
                let inbox = endpoint.and_then(|endpoint| self.endpoints.inbox(endpoint, exchange));
                Rpc::new(
                    request.body(),
                    inbox.map_or(Answers::InBody, Answers::OnStream),
                )
            }),
        }
        Verdict::pass()
    }

    fn message(&self, role: &mut Role, message: &Message<'_>, exchange: &mut Exchange) -> Verdict {
        if matches!(role, Role::Listener | Role::Stream(_)) {
            exchange.speak_as(|_| Listener::at(message.data()));
        }
        match *role {
            Role::Unrelated => {}
            Role::Candidate | Role::Listener if message.event() == Some("endpoint") => {
                self.open_stream(role, message, exchange);
            }
            Role::Candidate => {}
            // Clients ignore frames of other types.
            _ if !matches!(message.event(), None | Some("message")) => {}
            role => self.read(role, message, exchange),
        }
        Verdict::pass()
    }

    fn finish(&self, role: Role, end: End, exchange: &mut Exchange) {
        match (role, exchange.protocol()) {
            (Role::Stream(endpoint), _) => self.endpoints.close(endpoint, exchange),
            (Role::Post(endpoint), Some(Protocol::Mcp(mcp)))
                if end == End::Denied || exchange.status() >= Some(400) =>
            {
                for id in calls(mcp).filter_map(|call| call.id.as_ref()) {
                    self.endpoints.take(endpoint, id, exchange);
                }
            }
            _ => {}
        }
    }
}

impl McpParser {
    fn open_stream(&self, role: &mut Role, message: &Message<'_>, exchange: &mut Exchange) {
        let is_free = matches!(role, Role::Listener) || exchange.protocol().is_none();
        if is_free && let Some(endpoint) = self.endpoints.open(message.data(), exchange) {
            *role = Role::Stream(endpoint);
            if exchange.protocol().is_none() {
                exchange.claim_as(Protocol::Mcp(Mcp::default()));
            }
        }
    }

    fn read(&self, role: Role, message: &Message<'_>, exchange: &mut Exchange) {
        let mut envelopes = Envelopes::default();
        if !record::read(&mut envelopes, message, exchange) {
            return;
        }
        let is_judged = exchange.findings().is_some();
        let mut batch = Vec::new();
        for (position, envelope) in envelopes.list.iter().enumerate() {
            if position == record::LIST {
                return exchange.too_large();
            }
            if !envelope.is_answer() {
                if message.is_streamed() {
                    report_from_server(&envelope, exchange);
                }
                if is_judged {
                    batch.push(envelope.server_message(Room::of(exchange)));
                }
                continue;
            }
            let is_wanted = message.is_streamed() || is_judged;
            let call = answer(role, &envelope, message.is_streamed(), is_wanted, exchange);
            if !is_wanted {
                continue;
            }
            let id = record::scalar(envelope.id);
            let posted = || match role {
                Role::Stream(endpoint) => self.endpoints.take(endpoint, id.as_ref()?, exchange),
                _ => None,
            };
            let mut answered = call.or_else(posted).unwrap_or_default();
            answered.id = id;
            envelope.answer(&mut answered, Room::of(exchange));
            if is_judged {
                batch.push(answered.clone());
            }
            if message.is_streamed() {
                exchange.report(&Protocol::Mcp(answered));
            }
        }
        if let Some(findings) = exchange.findings() {
            let frame = match envelopes.is_array {
                true => Some(Mcp {
                    batch,
                    ..Mcp::default()
                }),
                false => batch.pop(),
            };
            findings.frame = frame.map(Protocol::Mcp);
        }
    }
}

/// Records an answer in the exchange's call that it belongs to. If that `is_wanted`, gives
/// the call's identity for the message's own record.
fn answer(
    role: Role,
    envelope: &Envelope<'_>,
    streamed: bool,
    is_wanted: bool,
    exchange: &mut Exchange,
) -> Option<Mcp> {
    let room = Room::of(exchange);
    let Some(Protocol::Mcp(mcp)) = exchange.protocol_mut() else {
        return None;
    };
    let id = record::scalar(envelope.id);
    let is_its_call = |call: &Mcp| awaits_answer(call) && call.id == id;
    if let Some(position) = mcp.batch.iter().position(is_its_call) {
        let room = room.beside(mcp.batch.iter().flat_map(contents));
        let call = &mut mcp.batch[position];
        envelope.answer(call, room);
        return is_wanted.then(|| identity(call));
    }
    // A server that refuses a request unread makes up an id, or gives none.
    let is_refusal =
        envelope.error.is_some() && (!streamed || (id.is_none() && awaits_answer(mcp)));
    // A body that was too large to read has an id that is unknown.
    let is_unread = matches!(role, Role::Call) && mcp.id.is_none() && mcp.batch.is_empty();
    if is_its_call(mcp) || is_refusal || is_unread || (!streamed && awaits_answer(mcp)) {
        envelope.answer(mcp, room);
        return is_wanted.then(|| identity(mcp));
    }
    None
}

/// Logs a server's own request or notification.
fn report_from_server(envelope: &Envelope<'_>, exchange: &mut Exchange) {
    if !envelope.method.is_string() {
        return;
    }
    let message = |exchange: &Exchange| Protocol::Mcp(envelope.server_message(Room::of(exchange)));
    if envelope.id.is_some() {
        exchange.report(&message(exchange));
    } else {
        exchange.report_update(message);
    }
}

/// The requests in a record that are owed an answer.
fn calls(mcp: &Mcp) -> impl Iterator<Item = &Mcp> {
    std::iter::once(mcp)
        .chain(&mcp.batch)
        .filter(|call| awaits_answer(call))
}

fn awaits_answer(call: &Mcp) -> bool {
    call.method.is_some() && call.id.is_some()
}

/// What says which call an answer belongs to.
fn identity(call: &Mcp) -> Mcp {
    Mcp {
        method: call.method.clone(),
        id: call.id.clone(),
        tool: call.tool.clone(),
        resource: call.resource.clone(),
        prompt: call.prompt.clone(),
        proposed_by: call.proposed_by.clone(),
        ..Mcp::default()
    }
}

fn contents(call: &Mcp) -> impl Iterator<Item = &Content> {
    let message = call.error.iter().flat_map(|error| &error.message);
    call.arguments.iter().chain(&call.result).chain(message)
}
