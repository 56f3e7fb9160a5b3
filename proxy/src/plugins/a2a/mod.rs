//! The Agent2Agent protocol, versions 0.3 and 1.0, over JSON-RPC and over HTTP+JSON.

mod artifacts;
mod request;
mod routes;
mod wire;

use self::artifacts::Artifacts;
pub(super) use self::request::message;
pub(super) use self::routes::name_in_1_0;
use self::routes::{Operation, Route, Routes};
use self::wire::{Body, Kind, Payload};
use super::denial::{Answers, Rpc, Status};
use super::record::{self, Room, update};
use crate::pipeline::{Exchange, Message, Needs, Plugin, Request, Verdict};
use crate::session::{A2a, Digest, Failure, Name, Progress, Protocol};

/// The `a2a` plugin.
#[derive(Default)]
pub(crate) struct A2aParser {
    routes: Routes,
}

#[derive(Default)]
pub(crate) struct State {
    claimed: bool,
    artifacts: Artifacts,
}

impl Plugin for A2aParser {
    type State = State;

    fn needs(&self) -> Needs {
        Needs::parser()
    }

    fn request(
        &self,
        state: &mut State,
        request: &Request<'_>,
        exchange: &mut Exchange,
    ) -> Verdict {
        let claimed = request::SCREEN.claim(request, exchange, |request, exchange| {
            request::recognise(request, &self.routes, exchange)
        });
        if let Some(a2a) = claimed {
            state.claimed = true;
            choose_voice(request, &a2a, exchange);
            exchange.claim_as(Protocol::A2a(a2a));
        }
        Verdict::pass()
    }

    fn message(
        &self,
        state: &mut State,
        message: &Message<'_>,
        exchange: &mut Exchange,
    ) -> Verdict {
        if state.claimed {
            state.read(message, exchange);
        }
        Verdict::pass()
    }
}

impl State {
    fn read(&mut self, message: &Message<'_>, exchange: &mut Exchange) {
        let room = Room::of(exchange);
        let mut body = Body::default();
        let is_json = record::read(&mut body, message, exchange);
        let error = record::failure(body.fields.error, room).or_else(|| {
            let is_error = record::announces_error(message, exchange);
            is_error.then(|| record::bare_failure(message, room))?
        });
        if let Some(error) = error {
            fail(error, message.is_streamed(), exchange);
        } else if is_json && let Some((kind, payload)) = body.payload() {
            let ends_turn = self.fold(kind, &payload, exchange);
            if message.is_streamed() {
                report(kind, &payload, ends_turn, exchange);
            }
            note(exchange, |exchange| own_record(kind, &payload, exchange));
        }
    }

    /// Brings the exchange's record and its session up to date, and says whether the agent's turn ends.
    fn fold(&mut self, kind: Kind, payload: &Payload<'_>, exchange: &mut Exchange) -> bool {
        let room = Room::of(exchange);
        let Some(Protocol::A2a(a2a)) = exchange.protocol_mut() else {
            return false;
        };
        let mut has_new_id = false;
        for (field, value) in [
            (&mut a2a.context_id, payload.context_id),
            (&mut a2a.task_id, payload.task_id(kind)),
        ] {
            // Every frame repeats the ids.
            if !field.as_deref().is_some_and(|known| value.is(known)) {
                has_new_id |= value.is_string();
                update(field, record::name(value));
            }
        }
        let state = payload.state();
        let is_over = payload.ends_turn(kind, state.as_deref());
        update(&mut a2a.state, state);
        if room.is_open() {
            self.artifacts.fold(&mut a2a.artifact, kind, payload, room);
        }
        if has_new_id || is_over {
            let task = payload
                .task_id(kind)
                .whole_text()
                .filter(|id| !id.is_empty());
            exchange.progress(&Progress {
                context: payload
                    .context_id
                    .whole_text()
                    .and_then(|id| Name::new(&id)),
                task: task.map(|id| Digest::task(&id)),
                is_over,
            });
        }
        is_over
    }
}

fn choose_voice(request: &Request<'_>, call: &A2a, exchange: &mut Exchange) {
    if !exchange.can_be_denied() {
        return;
    }
    if request.method() != "POST" || Route::of(request).is_some() {
        return exchange.speak_as(|_| Status::A2a);
    }
    // A client of 0.3 that has asked for a stream takes nothing else.
    let answers = match call
        .method()
        .and_then(Operation::named)
        .is_some_and(Operation::streams)
    {
        true => Answers::InFrames,
        false => Answers::InBody,
    };
    exchange.speak_as(|_| Rpc::new(request.body(), answers));
}

fn fail(error: Failure, streamed: bool, exchange: &mut Exchange) {
    let Some(Protocol::A2a(a2a)) = exchange.protocol_mut() else {
        return;
    };
    a2a.error = Some(error);
    let message = Protocol::A2a(A2a {
        error: a2a.error.clone(),
        ..identity(a2a)
    });
    if streamed {
        exchange.report(&message);
    }
    note(exchange, |_| message);
}

/// Logs a streamed message. The one that ends the agent's turn is its result, and always logged.
fn report(kind: Kind, payload: &Payload<'_>, ends_turn: bool, exchange: &mut Exchange) {
    if ends_turn {
        exchange.report(&own_record(kind, payload, exchange));
    } else {
        exchange.report_update(|exchange| own_record(kind, payload, exchange));
    }
}

/// Leaves a message's record for the plugins that judge it, if there are any.
fn note(exchange: &mut Exchange, message: impl FnOnce(&Exchange) -> Protocol) {
    let frame = exchange.findings().is_some().then(|| message(exchange));
    if let Some(findings) = exchange.findings() {
        findings.frame = frame;
    }
}

fn own_record(kind: Kind, payload: &Payload<'_>, exchange: &Exchange) -> Protocol {
    let room = Room::of(exchange);
    let mut message = match exchange.protocol() {
        Some(Protocol::A2a(a2a)) => identity(a2a),
        _ => A2a::default(),
    };
    message.state = payload.state();
    if room.is_open() {
        message.message = payload.said(kind, room);
        Artifacts::default().add_all(&mut message.artifact, payload, room);
    }
    Protocol::A2a(message)
}

fn identity(call: &A2a) -> A2a {
    A2a {
        method: call.method.clone(),
        context_id: call.context_id.clone(),
        task_id: call.task_id.clone(),
        ..A2a::default()
    }
}
