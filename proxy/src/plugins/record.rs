//! What all parsers do alike: turn borrowed JSON into the bounded fields of a record.

use std::borrow::Cow;

use super::json::{Json, Shape, shapes};
use crate::pipeline::{Exchange, Message};
use crate::session::{Content, Failure, Scalar};

/// Whether content is recorded, and how much of it the next field may hold.
#[derive(Clone, Copy)]
pub(super) struct Room(Option<usize>);

impl Room {
    pub(super) fn of(exchange: &Exchange) -> Self {
        Self(exchange.records_content().then_some(Content::LIMIT))
    }

    pub(super) fn is_open(self) -> bool {
        self.0.is_some()
    }

    /// The room for one more field of a list, whose other entries hold `others`.
    pub(super) fn beside<'c>(self, others: impl Iterator<Item = &'c Content>) -> Self {
        Self(self.0.map(|room| {
            let used = others.map(|content| content.as_str().len()).sum();
            room.min(LIST_CONTENT.saturating_sub(used))
        }))
    }

    /// A string as text, and any other value as JSON.
    pub(super) fn keep(self, value: Json<'_>) -> Option<Content> {
        let room = self.0.filter(|_| value.is_some())?;
        Some(match value.text(room) {
            Some(text) => Content::text(&text, room),
            None => Content::json(value.bytes(), room),
        })
    }

    /// Adds a string to `content`, and ignores any other value.
    #[inline]
    pub(super) fn append(self, content: &mut Option<Content>, more: Json<'_>) {
        if let Some(room) = self.0
            && !matches!(content, Some(Content::Cut(_)))
            && let Some(more) = more.text(room).filter(|more| !more.is_empty())
        {
            content
                .get_or_insert(Content::Text(String::new()))
                .push(&more, room);
        }
    }
}

/// Reads a message of a claimed exchange, and says whether there was JSON to read.
#[inline]
pub(super) fn read<'a>(
    shape: &mut impl Shape<'a>,
    message: &Message<'a>,
    exchange: &mut Exchange,
) -> bool {
    let is_json = shape.parse(message.data()).is_ok();
    if !is_json && should_be_json(message, exchange) {
        exchange.malformed();
    }
    is_json
}

#[cold]
fn should_be_json(message: &Message<'_>, exchange: &Exchange) -> bool {
    let is_ping = |word| matches!(word, "ping" | "keepalive" | "keep-alive" | "heartbeat");
    let data = str::from_utf8(message.data().trim_ascii());
    !(data.is_ok_and(|data| data.is_empty() || data == "[DONE]" || is_ping(data))
        || message.event().is_some_and(is_ping)
        || exchange.status() == Some(202)
        || announces_error(message, exchange))
}

/// Whether the status or the frame's type says that this is an error, whatever it holds.
#[inline]
pub(super) fn announces_error(message: &Message<'_>, exchange: &Exchange) -> bool {
    exchange.status() >= Some(400) || message.event == Some(b"error")
}

shapes! {
    /// An error, in any of the spellings that JSON-RPC, Google, OpenAI and Anthropic have for one.
    struct Error {
        "code" => code: Json<'a>,
        "type" => kind: Json<'a>,
        "status" => status: Json<'a>,
        "message" | "detail" => message: Json<'a>,
    }
}

/// The value of an `error` key: an object, or just a message.
#[inline]
pub(super) fn failure(error: Json<'_>, room: Room) -> Option<Failure> {
    if error.is_object() {
        return Some(describe(&error.shape(), room));
    }
    (error.is_string() && !error.is("")).then(|| Failure {
        code: None,
        message: room.keep(error),
    })
}

/// The error of a message that has no `error` key, but is itself announced as one.
///
/// A body without a code or a message is a page from some proxy on the way: its status says it all.
#[cold]
pub(super) fn bare_failure(message: &Message<'_>, room: Room) -> Option<Failure> {
    let mut error = Error::default();
    if error.parse(message.data()).is_ok() && (error.code.is_some() || error.message.is_some()) {
        return Some(describe(&error, room));
    }
    message.is_streamed().then(|| Failure {
        code: None,
        message: room.0.map(|room| {
            let data = message.data();
            Content::text(
                &String::from_utf8_lossy(&data[..data.len().min(room + 4)]),
                room,
            )
        }),
    })
}

fn describe(error: &Error<'_>, room: Room) -> Failure {
    let kind = || scalar(error.kind).filter(|_| !error.kind.is("error"));
    Failure {
        code: scalar(error.code)
            .or_else(kind)
            .or_else(|| scalar(error.status)),
        message: room.keep(error.message),
    }
}

/// An id or a code.
pub(super) fn scalar(value: Json<'_>) -> Option<Scalar> {
    match value.text(NAME) {
        Some(text) => Some(Scalar::Text(clip(text, NAME))),
        None => value.number().map(Scalar::Number),
    }
}

/// A method, a tool, a model or the like. Protobuf's JSON may write an absent one as empty.
#[inline]
pub(super) fn name(value: Json<'_>) -> Option<String> {
    value.text(NAME).and_then(name_from)
}

pub(super) fn name_from<'t>(text: impl Into<Cow<'t, str>>) -> Option<String> {
    Some(clip(text.into(), NAME)).filter(|name| !name.is_empty())
}

/// Ends what is too long with an ellipsis, so that it cannot pass for a shorter name.
pub(super) fn clip(text: Cow<'_, str>, limit: usize) -> String {
    if text.len() <= limit {
        return text.into_owned();
    }
    [&text[..text.floor_char_boundary(limit - "…".len())], "…"].concat()
}

/// Sets `field`, unless the new value is unknown.
pub(super) fn update<T>(field: &mut Option<T>, value: Option<T>) {
    if value.is_some() {
        *field = value;
    }
}

/// The longest name, in bytes: twice what MCP allows a tool.
pub(super) const NAME: usize = 256;

/// The most messages of a batch, or tool calls of a reply, that are recorded.
pub(super) const LIST: usize = 128;

/// The most content that all entries of such a list hold together.
const LIST_CONTENT: usize = 4 * Content::LIMIT;
