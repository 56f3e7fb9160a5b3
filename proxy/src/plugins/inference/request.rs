//! Decides whether a request calls a model, and makes its record.

use super::{Api, history};
use crate::pipeline::{Exchange, Request};
use crate::plugins::json::{Json, Reach, Shape, shapes};
use crate::plugins::record::{self, Room};
use crate::plugins::screen::{Screen, check_name, mentions};
use crate::session::{Digest, Inference};

shapes! {
    struct Body {
        "model" => model: Json<'a>,
        "stream" => stream: Json<'a>,
        "messages" => messages: Json<'a>,
        "input" => input: Json<'a>,
        "contents" => contents: Json<'a>,
        // What a call to Responses may have in place of `input`.
        "previous_response_id" => previous: Json<'a>,
        "conversation" | "prompt" | "instructions" => context: Json<'a>,
    }
}

/// No rule sees inside a prompt, and a doubt there would end a conversation for good.
pub(super) const SCREEN: Screen = Screen {
    keys: &["model", "stream", "messages", "input", "contents"],
    reach: Reach::Envelope,
    is_suspect: |request, text| Route::of(request).is_some() && mentions(text, "model"),
};

/// What a path says.
struct Route<'a> {
    api: Api,
    model: Option<&'a str>,
    stream: Option<bool>,
    /// False if other services have such a path too.
    is_certain: bool,
}

/// The API that a request calls, and its record.
pub(super) fn recognise(
    request: &Request<'_>,
    exchange: &mut Exchange,
) -> Option<(Api, Inference)> {
    let route = Route::of(request)?;
    let mut body = Body::default();
    let parsed = request.body().map(|bytes| body.parse(bytes));
    let has_model = body.model.is_string();
    let (prompt, fits) = match route.api {
        Api::Chat => (body.messages, false),
        Api::Anthropic => (body.messages, has_model && body.messages.is_array()),
        Api::Gemini => (body.contents, false),
        Api::Responses => {
            let has_input =
                body.input.is_some() || body.previous.is_some() || body.context.is_some();
            let is_usual = ["/v1/responses", "/openai/responses"]
                .iter()
                .any(|path| request.path().ends_with(path));
            let is_unread = parsed != Some(Ok(()));
            (
                body.input,
                (has_model && has_input) || (is_usual && (has_model || has_input || is_unread)),
            )
        }
    };
    if !route.is_certain && !fits {
        return None;
    }
    if matches!(parsed, Some(Err(_))) {
        exchange.malformed();
    }
    if exchange.is_enforced()
        && let Err(reason) = check(&route, parsed.map(|_| &body))
    {
        exchange.ambiguous(reason);
    }
    let seat = exchange.seat();
    if seat.is_inbound() {
        seat.clues().said = history::said(prompt);
    } else if seat.wants_evidence() {
        seat.clues().results = history::results(prompt);
    }
    if let Some(id) = body.previous.whole_text() {
        seat.clues().previous = Some(Digest::response(&id));
    }
    let unstreamed = (parsed == Some(Ok(())) && !body.stream.is_some()).then_some(false);
    let inference = Inference {
        api: route.api.name(),
        // A server goes by the model in the path, whatever the body says.
        model: route
            .model
            .and_then(record::name_from)
            .or_else(|| record::name(body.model)),
        stream: route.stream.or(body.stream.bool()).or(unstreamed),
        messages: Room::of(exchange).keep(prompt),
        ..Inference::default()
    };
    Some((route.api, inference))
}

/// Refuses a call whose model or manner a server could read otherwise.
fn check(route: &Route<'_>, body: Option<&Body<'_>>) -> Result<(), &'static str> {
    let body = body.ok_or("it calls a model, but has no JSON body")?;
    if body.model.is_some() && !body.model.is_string() {
        return Err("its model is not a string");
    }
    if body.stream.is_some() && body.stream.bool().is_none() {
        return Err("its `stream` is neither true nor false");
    }
    let in_body = body.model.whole_text();
    route
        .model
        .or(in_body.as_deref())
        .map_or(Ok(()), check_name)
}

impl<'a> Route<'a> {
    fn of(request: &Request<'a>) -> Option<Self> {
        if request.method() != "POST" {
            return None;
        }
        let (parent, last) = request.path().trim_end_matches('/').rsplit_once('/')?;
        let route = |api, model, stream, is_certain| {
            Some(Self {
                api,
                model,
                stream,
                is_certain,
            })
        };
        match last {
            "completions" => route(
                Api::Chat,
                deployment(parent.strip_suffix("/chat")?),
                None,
                true,
            ),
            "responses" => route(Api::Responses, deployment(parent), None, false),
            "messages" => route(
                Api::Anthropic,
                None,
                None,
                request.header("anthropic-version").is_some(),
            ),
            _ => {
                let (target, verb) = last.rsplit_once(':').or_else(|| last.rsplit_once("%3A"))?;
                // On Vertex the target may be an endpoint's number instead.
                let model = (parent.ends_with("/models") || parent.ends_with("/tunedModels"))
                    .then_some(target);
                match verb {
                    "generateContent" => route(Api::Gemini, model, Some(false), true),
                    "streamGenerateContent" => route(Api::Gemini, model, Some(true), true),
                    "rawPredict" | "streamRawPredict"
                        if parent.ends_with("/publishers/anthropic/models")
                            && target != "count-tokens" =>
                    {
                        route(Api::Anthropic, model, None, true)
                    }
                    _ => None,
                }
            }
        }
    }
}

/// Azure names a deployment in the path, in place of a model.
fn deployment(base: &str) -> Option<&str> {
    let (parent, name) = base.rsplit_once('/')?;
    parent.ends_with("/openai/deployments").then_some(name)
}
