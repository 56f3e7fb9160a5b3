//! Decides whether a request is A2A, and makes its record.

use super::routes::{Operation, Route, Routes};
use super::wire::{self, Payload};
use crate::pipeline::{Exchange, Request};
use crate::plugins::json::{Both, Json, OneOrMany, Reach, Shape, shapes};
use crate::plugins::record::{self, Room};
use crate::plugins::rpc;
use crate::plugins::screen::{Screen, mentions, plain_uri};
use crate::session::{A2a, Digest, Name, Seat};

shapes! {
    struct Call {
        "jsonrpc" => jsonrpc: Json<'a>,
        "method" => method: Json<'a>,
        "params" => params: Params<'a>,
    }

    /// JSON-RPC's parameters, which are the whole body in HTTP+JSON.
    struct Params {
        "message" => message: Both<'a, Payload<'a>>,
        // The name that `message` has in 0.3's Protobuf schema, which its JSON takes too.
        "request" => request: Json<'a>,
        "id" => id: Json<'a>,
        "taskId" | "task_id" => task_id: Json<'a>,
        "contextId" | "context_id" => context_id: Json<'a>,
    }
}

pub(super) const SCREEN: Screen = Screen {
    keys: &[
        "id",
        "method",
        "params",
        "message",
        "parts",
        "taskId",
        "task_id",
        "contextId",
        "context_id",
    ],
    reach: Reach::Everything,
    is_suspect: |request, text| {
        Route::of(request).is_some_and(|route| route.operation.sends_message())
            || (Operation::sends().any(|send| text.contains(send)) && mentions(text, "method"))
    },
};

/// The record of an A2A request.
pub(super) fn recognise(
    request: &Request<'_>,
    routes: &Routes,
    exchange: &mut Exchange,
) -> Option<A2a> {
    let version = version(request);
    if exchange.is_enforced()
        && let Err(reason) = check(request)
    {
        exchange.ambiguous(reason);
    }
    if let Some(route) = Route::of(request) {
        return over_http(request, &route, version, routes, exchange);
    }
    match (request.method(), request.body()) {
        ("GET", _) if CARDS.iter().any(|card| request.path().ends_with(card)) => Some(A2a {
            method: Some("GetAgentCard".to_owned()),
            version,
            ..A2a::default()
        }),
        ("POST", Some(body)) if version.is_some() || rpc::may_be_call(body) => {
            over_rpc(body, version, exchange)
        }
        // gRPC has the header too.
        ("POST", None) if version.is_some() && request.header("content-type")?.contains("json") => {
            Some(A2a {
                version,
                ..A2a::default()
            })
        }
        _ => None,
    }
}

/// Refuses a message that is sent in a way that would leave it out of the record.
fn check(request: &Request<'_>) -> Result<(), &'static str> {
    let route = Route::of(request);
    let Some(body) = request.body() else {
        return match route.is_some_and(|route| route.operation.sends_message()) {
            true => Err("it sends a message, but has no JSON body"),
            false => Ok(()),
        };
    };
    let mut params = Params::default();
    if route
        .as_ref()
        .is_some_and(|route| route.operation.sends_message())
        && params.parse(body).is_ok()
        && params.request.is_some()
    {
        return Err("its message is under the key `request`");
    }
    let mut calls = OneOrMany::<Call<'_>>::default();
    if !rpc::may_be_call(body) || calls.parse(body).is_err() {
        return Ok(());
    }
    for call in calls.list.iter() {
        let method = call.method.text(record::NAME);
        let operation = method.as_deref().and_then(Operation::named);
        let Some(operation) = operation.filter(|operation| operation.sends_message()) else {
            continue;
        };
        let has_message = call.params.message.json.is_object();
        if !has_message && call.method.is(operation.v0_3) {
            return Err("its message is not an object");
        } else if has_message && calls.is_array {
            return Err("it sends an A2A message in a batch");
        } else if has_message && route.is_some() {
            return Err("it is a call in both of A2A's bindings at once");
        }
    }
    Ok(())
}

/// The message that an A2A request sends, as JSON.
pub(in crate::plugins) fn message<'a>(request: &Request<'a>) -> Option<&'a [u8]> {
    let (mut call, uri) = (Call::default(), plain_uri(request.uri));
    // What came before an error is what the record was made from.
    let _ = match Route::of(&Request {
        uri: &uri,
        ..*request
    }) {
        Some(_) => call.params.parse(request.body()?),
        None => call.parse(request.body()?),
    };
    let message = call.params.message.json;
    message.is_some().then(|| message.bytes())
}

/// A client may give the version in the query instead. Query values are never logged, so only
/// known versions count there.
fn version(request: &Request<'_>) -> Option<String> {
    let in_query = || {
        let mut pairs = request.query()?.split('&');
        let version = pairs.find_map(|pair| pair.strip_prefix("A2A-Version="));
        version.filter(|version| matches!(*version, "0.3" | "1.0"))
    };
    record::name_from(request.header("a2a-version").or_else(in_query)?)
}

fn over_rpc(body: &[u8], mut version: Option<String>, exchange: &mut Exchange) -> Option<A2a> {
    let mut call = Call::default();
    let is_json = call.parse(body).is_ok();
    let method = record::name(call.method);
    let operation = method.as_deref().and_then(Operation::named);
    if version.is_none() {
        let operation = operation?;
        let is_old = method.as_deref() == Some(operation.v0_3);
        let params = &call.params;
        // Names as plain as `SendMessage` and `tasks/get` need their parameters to agree, and a
        // client of 1.0 sends the header with anything else.
        let is_a2a = match operation.v0_3 {
            _ if operation.sends_message() => {
                params.message.fields.parts.is_array()
                    || (is_old && params.message.json.is_object())
            }
            "tasks/get" | "tasks/cancel" => {
                is_old && call.jsonrpc.is_some() && params.id.is_string()
            }
            "tasks/list" => is_old && params.context_id.is_string(),
            _ => is_old,
        };
        if !is_a2a {
            return None;
        }
        version = Some(if is_old { "0.3" } else { "1.0" }.to_owned());
    } else if is_json && method.is_none() {
        return None;
    }
    if !is_json {
        exchange.malformed();
    }
    let sends_message = operation.is_some_and(Operation::sends_message);
    call.params.leave_clues(sends_message, exchange.seat());
    Some(A2a {
        method,
        version,
        ..call.params.record(Room::of(exchange))
    })
}

fn over_http(
    request: &Request<'_>,
    route: &Route<'_>,
    version: Option<String>,
    routes: &Routes,
    exchange: &mut Exchange,
) -> Option<A2a> {
    let Route {
        operation,
        base,
        task,
    } = *route;
    let mut params = Params::default();
    let body = request.body().filter(|_| operation.sends_message());
    let is_json = body.is_none_or(|body| params.parse(body).is_ok());
    if operation.sends_message() {
        if version.is_none() && body.is_some() && is_json && !params.message.json.is_object() {
            return None;
        }
        routes.learn(base, exchange);
    } else if version.is_none()
        && !base.split('/').any(|segment| segment == "a2a")
        && !routes.knows(base, exchange)
    {
        return None;
    }
    if !is_json {
        exchange.malformed();
    }
    // The routes of 0.3 begin with `/v1`, and those of 1.0 do not.
    let version = version.or_else(|| base.ends_with("/v1").then(|| "0.3".to_owned()));
    let is_old = version
        .as_deref()
        .is_some_and(|version| version.starts_with("0."));
    params.leave_clues(operation.sends_message(), exchange.seat());
    if let Some(task) = task {
        exchange.seat().clues().task = Some(Digest::task(task));
    }
    let mut a2a = params.record(Room::of(exchange));
    a2a.method = Some(
        if is_old {
            operation.v0_3
        } else {
            operation.v1_0
        }
        .to_owned(),
    );
    a2a.version = version;
    record::update(&mut a2a.task_id, task.and_then(record::name_from));
    Some(a2a)
}

impl<'a> Params<'a> {
    fn record(&self, room: Room) -> A2a {
        A2a {
            context_id: record::name(self.context()),
            task_id: record::name(self.task()),
            message: wire::text(self.message.fields.parts, room),
            ..A2a::default()
        }
    }

    /// A record cuts its ids, and sessions go by all of them.
    fn leave_clues(&self, sends_message: bool, seat: &mut Seat) {
        let wants_message = sends_message && seat.is_inbound();
        let clues = seat.clues();
        clues.sends_message = sends_message;
        clues.context = self.context().whole_text().and_then(|id| Name::new(&id));
        clues.task = self.task().whole_text().map(|id| Digest::task(&id));
        let parts = self.message.fields.parts;
        clues.said = (wants_message && parts.is_array()).then(|| wire::spoken(parts));
    }

    fn context(&self) -> Json<'a> {
        first_given([self.message.fields.context_id, self.context_id])
    }

    /// Beside a `taskId`, `id` is that of a push notification's config.
    fn task(&self) -> Json<'a> {
        first_given([self.message.fields.task_id, self.task_id, self.id])
    }
}

/// Protobuf's JSON may write an absent id as empty.
fn first_given<const N: usize>(ids: [Json<'_>; N]) -> Json<'_> {
    let given = ids.into_iter().find(|id| id.is_string() && !id.is(""));
    given.unwrap_or_default()
}

/// Where an agent describes itself. The second is from before 0.3, and is still served.
const CARDS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
