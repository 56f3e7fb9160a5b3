//! JSON-RPC errors. They come with a status of success, since on any other some SDKs drop the
//! message, and some the whole session.

use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::frame;
use crate::pipeline::{Notice, Voice};
use crate::plugins::json::{Json, OneOrMany, Shape, shapes};
use crate::plugins::record::LIST;

shapes! {
    struct Envelope {
        "id" => id: Json<'a>,
        "method" => method: Json<'a>,
        "result" => result: Json<'a>,
        "error" => error: Json<'a>,
    }
}

/// Answers what a client has posted.
pub(in crate::plugins) struct Rpc {
    /// The id of each request that waits for its answer, as JSON. `None` if they are not known.
    ids: Option<Vec<String>>,
    is_batch: bool,
    answers: Answers,
}

/// Where a client looks for its answers.
pub(in crate::plugins) enum Answers {
    InBody,
    InFrames,
    /// On the stream of another exchange, whose inbox this is.
    OnStream(mpsc::Sender<String>),
}

impl Rpc {
    pub(in crate::plugins) fn new(body: Option<&[u8]>, answers: Answers) -> Self {
        let mut envelopes = OneOrMany::<Envelope<'_>>::default();
        let is_json = envelopes.parse(body.unwrap_or_default()).is_ok();
        Self {
            ids: ids(&envelopes, false).filter(|ids| is_json || !ids.is_empty()),
            is_batch: envelopes.is_array,
            answers,
        }
    }
}

impl Voice for Rpc {
    fn notice(&self, denial: &str) -> Notice {
        let Some(ids) = &self.ids else {
            return Notice::forbidden(error("null", denial));
        };
        let errors: Vec<_> = ids.iter().map(|id| error(id, denial)).collect();
        let json = match self.is_batch {
            true => format!("[{}]", errors.join(",")),
            false => errors.concat(),
        };
        let (status, media_type, body) = match &self.answers {
            // Nothing answers a notification.
            _ if ids.is_empty() => (StatusCode::ACCEPTED, "text/plain", String::new()),
            Answers::InBody => (StatusCode::OK, "application/json", json),
            Answers::InFrames => (StatusCode::OK, "text/event-stream", frames(ids, denial)),
            Answers::OnStream(inbox) => match inbox.try_send(frames(ids, denial)) {
                Ok(()) => (StatusCode::ACCEPTED, "text/plain", String::new()),
                Err(_) => return Notice::forbidden(json),
            },
        };
        Notice {
            status,
            media_type,
            body,
        }
    }

    fn last_frames(&self, denial: &str) -> Option<String> {
        Some(frames(self.ids.as_ref()?, denial))
    }

    /// No request is answered twice, but for A2A's streaming ones, whose every frame is an answer.
    fn passes(&mut self, frame: &[u8]) {
        if let Some(ids) = &mut self.ids
            && !matches!(self.answers, Answers::InFrames)
        {
            let answered = answered_in(frame).unwrap_or_default();
            ids.retain(|id| !answered.contains(id));
        }
    }
}

/// Speaks on a stream that belongs to a whole MCP session, and not to one call.
#[derive(Default)]
pub(in crate::plugins) struct Listener {
    /// The ids that the current frame answers. `None` if they are not known.
    ids: Option<Vec<String>>,
}

impl Listener {
    pub(in crate::plugins) fn at(frame: &[u8]) -> Self {
        Self {
            ids: answered_in(frame),
        }
    }
}

impl Voice for Listener {
    fn notice(&self, denial: &str) -> Notice {
        Notice::forbidden(error("null", denial))
    }

    fn last_frames(&self, _: &str) -> Option<String> {
        None
    }

    fn substitute(&self, denial: &str) -> Option<String> {
        Some(frames(self.ids.as_ref()?, denial))
    }
}

fn answered_in(frame: &[u8]) -> Option<Vec<String>> {
    let mut envelopes = OneOrMany::<Envelope<'_>>::default();
    envelopes.parse(frame).ok()?;
    ids(&envelopes, true)
}

/// The ids of the answers, or else of the requests, unless they are too many or cannot be repeated.
fn ids(envelopes: &OneOrMany<'_, Envelope<'_>>, of_answers: bool) -> Option<Vec<String>> {
    let is_wanted = |envelope: &Envelope<'_>| {
        let has_outcome = envelope.result.is_present() || envelope.error.is_some();
        envelope.id.is_some() && (has_outcome && !envelope.method.is_string()) == of_answers
    };
    let wanted = envelopes.list.iter().filter(is_wanted).take(LIST + 1);
    let ids: Option<Vec<_>> = wanted.map(|envelope| repeat(envelope.id)).collect();
    ids.filter(|ids| ids.len() <= LIST)
}

/// A number keeps its very digits, which a float would not.
fn repeat(id: Json<'_>) -> Option<String> {
    if id.bytes().len() > LONGEST_ID {
        return None;
    }
    match id.whole_text() {
        Some(text) => Some(Value::from(text).to_string()),
        None => id
            .number()
            .map(|_| String::from_utf8_lossy(id.bytes()).into_owned()),
    }
}

fn frames(ids: &[String], denial: &str) -> String {
    let errors = ids.iter().map(|id| frame(None, error(id, denial)));
    errors.collect()
}

fn error(id: &str, denial: &str) -> String {
    let error = json!({"code": DENIED, "message": denial});
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}

/// Outside the range that JSON-RPC reserves, where MCP and A2A give codes their own meanings.
const DENIED: i32 = -31403;

/// Ids are kept for as long as their exchange lasts.
const LONGEST_ID: usize = 1024;
