//! Which parts of a request are actions, and how each is put to the judge.

use std::borrow::Cow;
use std::fmt::Write;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Refusal, secrets, urls};
use crate::pipeline::{Exchange, Request};
use crate::plugins::actions;
use crate::plugins::json::{Both, Json, OneOrMany, Shape, shapes};
use crate::session::{Inference, Protocol};

/// Something to be judged.
pub(super) enum Subject<'a> {
    Mcp {
        method: &'static str,
        name: Option<Cow<'a, str>>,
        arguments: Option<&'a [u8]>,
        rest: Rest<'a>,
    },
    A2a {
        message: Option<&'a [u8]>,
        /// Beside the message in HTTP+JSON, and in JSON-RPC.
        rests: [Rest<'a>; 2],
    },
    /// The request as a whole.
    Http,
}

shapes! {
    /// What a server acts on, beside a call's arguments or message.
    pub(super) struct Rest {
        "inputResponses" => input_responses: Json<'a>,
        "configuration" => configuration: Json<'a>,
        "metadata" => metadata: Json<'a>,
    }

    struct Call {
        "params" => params: Rest<'a>,
        "messages" => messages: Json<'a>,
    }
}

/// The actions in a request. With `other_http`, it is one itself unless it is known for something else.
pub(super) fn subjects<'a>(
    request: &Request<'a>,
    exchange: &Exchange,
    other_http: bool,
) -> Vec<Subject<'a>> {
    let record = exchange.protocol();
    if let Some(Protocol::Inference(inference)) = record {
        let is_judged = other_http && !calls_model(request, inference);
        return Vec::from_iter(is_judged.then_some(Subject::Http));
    }
    let mut body = OneOrMany::<Both<'_, Call<'_>>>::default();
    // If a parser has claimed the body, it has reported any error in it.
    let _ = body.parse(record.and(request.body()).unwrap_or_default());
    let mut members = body.list.iter();
    let calls = actions(request, exchange).into_iter();
    let mut subjects = Vec::from_iter(calls.filter_map(|action| {
        let member = members.next().unwrap_or_default();
        match &action.record {
            Protocol::Mcp(mcp) => Some(Subject::Mcp {
                method: MCP_ACTIONS
                    .into_iter()
                    .find(|method| mcp.method() == Some(method))?,
                name: action.name,
                arguments: action.arguments,
                rest: member.fields.params,
            }),
            Protocol::A2a(a2a) if A2A_ACTIONS.contains(&a2a.method()?) => Some(Subject::A2a {
                message: action.arguments,
                rests: [member.json.shape(), member.fields.params],
            }),
            _ => None,
        }
    }));
    if other_http && !is_accounted_for(request, subjects.len()) {
        subjects.push(Subject::Http);
    }
    subjects
}

/// For each subject, the text that the judge gets: one JSON object, with no credential.
pub(super) fn write(
    message: &str,
    subjects: &[Subject<'_>],
    request: &Request<'_>,
    exchange: &Exchange,
) -> Result<Vec<String>, Refusal> {
    let message = quote(&secrets::hide_in_json_or_text(message));
    let question = |subject: &Subject<'_>| {
        let mut action = subject.describe(request)?;
        action["destination"] = destination(request, exchange);
        let action = quote(&action);
        fits(action.as_bytes())?;
        Ok(format!(r#"{{"user_message":{message},"action":{action}}}"#))
    };
    subjects.iter().map(question).collect()
}

impl Subject<'_> {
    fn describe(&self, request: &Request<'_>) -> Result<Value, Refusal> {
        Ok(match self {
            _ if request.body().is_none() && self.needs_body(request) => {
                return Err(Refusal::Unjudgeable("has no body that can be read"));
            }
            Self::Mcp {
                method,
                name,
                arguments,
                rest,
            } => {
                let name = name
                    .as_deref()
                    .ok_or(Refusal::Unjudgeable("names nothing"))?;
                fits(name.as_bytes())?;
                let mut action = json!({"kind": format!("mcp {method}")});
                match *method {
                    "resources/read" => action["uri"] = secrets::hide_in_uri(name).into(),
                    _ => action["name"] = name.into(),
                }
                if let Some(arguments) = arguments {
                    action["arguments"] = parse(arguments)?;
                }
                add(&mut action, "input_responses", rest.input_responses)?;
                action
            }
            Self::A2a { message, rests } => {
                let message = message.ok_or(Refusal::Unjudgeable("has no message"))?;
                let mut action = json!({"kind": "a2a message", "message": parse(message)?});
                for rest in rests {
                    add(&mut action, "configuration", rest.configuration)?;
                    add(&mut action, "metadata", rest.metadata)?;
                }
                action
            }
            Self::Http => {
                let mut action = json!({"kind": format!("http {}", request.method())});
                let overrides = METHOD_OVERRIDES.iter();
                let overrides = overrides.flat_map(|name| request.headers.get_all(*name));
                let overrides = overrides.map(|value| String::from_utf8_lossy(value.as_bytes()));
                let overrides = Vec::from_iter(overrides);
                if !overrides.is_empty() {
                    action["method_override"] = overrides.join(", ").into();
                }
                if let Some(query) = request.query() {
                    action["query"] = urls::hide_in_query(query).into();
                }
                if let Some(body) = request.body() {
                    let text = str::from_utf8(fits(body)?);
                    let text =
                        text.map_err(|_| Refusal::Unjudgeable("has a body that is not text"))?;
                    action["body"] = secrets::hide_in_json_or_text(text);
                }
                action
            }
        })
    }

    fn needs_body(&self, request: &Request<'_>) -> bool {
        match self {
            // Headers or the path may have named the call, and say nothing of its arguments.
            Self::Mcp { .. } | Self::A2a { .. } => true,
            Self::Http => {
                let length = request.header("content-length");
                length.is_some_and(|length| length.parse() != Ok(0_u64))
                    || request.header("transfer-encoding").is_some()
            }
        }
    }
}

fn add(action: &mut Value, key: &str, part: Json<'_>) -> Result<(), Refusal> {
    if part.is_some() {
        if action.get(key).is_some() {
            return Err(Refusal::Unjudgeable("has parameters in two places"));
        }
        action[key] = parse(part.bytes())?;
    }
    Ok(())
}

fn destination(request: &Request<'_>, exchange: &Exchange) -> Value {
    let (address, path) = (
        exchange.destination(),
        secrets::hide_in_path(request.path()),
    );
    match exchange.verified_name() {
        Some(name) => json!({"host": name, "port": address.port(), "path": path}),
        None => json!({"address": address, "unverified_host": exchange.host(), "path": path}),
    }
}

fn parse(json: &[u8]) -> Result<Value, Refusal> {
    let parsed = serde_json::from_slice(fits(json)?);
    let mut value =
        parsed.map_err(|_| Refusal::Unjudgeable("is not strict JSON, or is nested too deeply"))?;
    secrets::hide(&mut value);
    Ok(value)
}

/// The harm could be in whatever part was left out, so none is.
fn fits(action: &[u8]) -> Result<&[u8], Refusal> {
    match action.len() {
        ..=LARGEST_ACTION => Ok(action),
        _ => Err(Refusal::Unjudgeable(
            "is over 32 KiB, too large to show the judge",
        )),
    }
}

/// JSON on one line, in whose strings nothing can pass for the end of the data.
///
/// Model servers look for their templates' markers, such as `<|im_end|>` and `[/INST]`, in the whole
/// prompt, quoted or not. What is escaped here can only be inside a string.
fn quote(value: &Value) -> String {
    let json = value.to_string();
    let mut quoted = String::with_capacity(json.len());
    let mut characters = json.chars().peekable();
    while let Some(character) = characters.next() {
        let is_escaped = match character {
            '[' => matches!(characters.peek(), Some('/' | '|' | 'A'..='Z')),
            '<' | '\u{85}' | '\u{2028}' | '\u{2029}' => true,
            _ => false,
        };
        if is_escaped {
            // A string takes whatever is written to it.
            let _ = write!(quoted, "\\u{:04x}", u32::from(character));
        } else {
            quoted.push(character);
        }
    }
    quoted
}

/// The parser takes any `/messages` for Anthropic's if it has `anthropic-version`. Here the body
/// must bear that out.
fn calls_model(request: &Request<'_>, inference: &Inference) -> bool {
    let mut call = Call::default();
    inference.api() != "anthropic-messages"
        || (inference.model.is_some()
            && call.parse(request.body().unwrap_or_default()).is_ok()
            && call.messages.is_array())
}

/// Whether a request does nothing but housekeeping and the actions that are `judged` in it.
///
/// This goes by the path and the body. The parsers also go by headers, which any request can be given.
fn is_accounted_for(request: &Request<'_>, judged: usize) -> bool {
    let Some(body) = request.body().filter(|_| request.method() == "POST") else {
        return false;
    };
    if A2A_ROUTES
        .iter()
        .any(|route| request.path().ends_with(route))
    {
        return judged > 0;
    }
    let envelopes = match body.trim_ascii_start().first() {
        Some(b'[') => serde_json::from_slice(body),
        _ => serde_json::from_slice(body).map(|envelope: Envelope| vec![envelope]),
    };
    let envelopes = envelopes.unwrap_or_default();
    let others = envelopes
        .iter()
        .filter(|envelope| !envelope.is_housekeeping());
    !envelopes.is_empty() && others.count() <= judged
}

/// A JSON-RPC message, with nothing beside it that another kind of server might act on.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    jsonrpc: String,
    method: Option<String>,
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
    #[serde(rename = "params", alias = "result", alias = "error")]
    _payload: Option<IgnoredAny>,
}

impl Envelope {
    /// With no method, it answers a request of the server's.
    fn is_housekeeping(&self) -> bool {
        let is_known =
            |method: &str| method.starts_with("notifications/") || HOUSEKEEPING.contains(&method);
        self.jsonrpc == "2.0" && self.method.as_deref().is_none_or(is_known)
    }
}

/// About 10,000 tokens, which a small model's context still holds.
const LARGEST_ACTION: usize = 32 << 10;

/// Many frameworks act on these in place of the method.
const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];

const MCP_ACTIONS: [&str; 3] = ["tools/call", "resources/read", "prompts/get"];
const A2A_ACTIONS: [&str; 4] = [
    "message/send",
    "message/stream",
    "SendMessage",
    "SendStreamingMessage",
];
const A2A_ROUTES: [&str; 2] = ["/message:send", "/message:stream"];
const HOUSEKEEPING: [&str; 15] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "subscriptions/listen",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "tasks/get",
    "tasks/result",
    "tasks/list",
    "tasks/resubscribe",
    "GetTask",
    "SubscribeToTask",
];
