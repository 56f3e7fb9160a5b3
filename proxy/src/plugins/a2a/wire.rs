//! What an A2A agent answers with, in the spellings of both versions and both bindings.

use crate::plugins::json::{Both, Json, shapes};
use crate::plugins::record::{self, NAME, Room};
use crate::session::{Content, Said, longest_string};

shapes! {
    /// A response or a frame. JSON-RPC puts in `result` what HTTP+JSON has at the top.
    pub(super) struct Reply {
        "result" => result: Json<'a>,
        "error" => error: Json<'a>,
    }

    /// Protobuf's JSON says what a payload is by the key that it is under.
    struct Wrapper {
        "task" => task: Json<'a>,
        "message" | "msg" => message: Json<'a>,
        "statusUpdate" | "status_update" | "artifactUpdate" | "artifact_update" => update: Json<'a>,
    }

    /// A task, a message, or an update of a task's status or of one of its artifacts.
    pub(super) struct Payload {
        "id" => id: Json<'a>,
        "taskId" | "task_id" => task_id: Json<'a>,
        "contextId" | "context_id" => context_id: Json<'a>,
        "status" => status: Status<'a>,
        "final" => is_final: Json<'a>,
        "artifacts" => artifacts: Json<'a>,
        "artifact" => artifact: Json<'a>,
        "append" => append: Json<'a>,
        // HTTP+JSON in 0.3 calls a message's parts `content`.
        "parts" | "content" => parts: Json<'a>,
    }

    pub(super) struct Status {
        "state" => state: Json<'a>,
        "message" => message: Json<'a>,
    }

    struct Part {
        "text" => text: Json<'a>,
        "data" => data: Json<'a>,
    }
}

pub(super) type Body<'a> = Both<'a, Reply<'a>>;

/// What a [`Payload`] is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Task,
    Message,
    Update,
}

impl<'a> Body<'a> {
    /// `None` for what is about no one task, such as a list or a card.
    pub(super) fn payload(&self) -> Option<(Kind, Payload<'a>)> {
        let inner = Some(self.fields.result)
            .filter(|result| result.is_some())
            .unwrap_or(self.json);
        let Wrapper {
            task,
            message,
            update,
        } = inner.shape();
        let wrapped = [
            (Kind::Task, task),
            (Kind::Message, message),
            (Kind::Update, update),
        ];
        if let Some((kind, json)) = wrapped.into_iter().find(|(_, json)| json.is_object()) {
            return Some((kind, json.shape()));
        }
        let payload: Payload<'a> = inner.shape();
        let has_state = payload.status.state.is_some();
        let kind = if payload.parts.is_array() {
            Kind::Message
        } else if payload.artifact.is_object() || (has_state && payload.task_id.is_some()) {
            Kind::Update
        } else if has_state || payload.artifacts.is_array() {
            Kind::Task
        } else {
            return None;
        };
        Some((kind, payload))
    }
}

impl<'a> Payload<'a> {
    pub(super) fn task_id(&self, kind: Kind) -> Json<'a> {
        if kind == Kind::Task {
            self.id
        } else {
            self.task_id
        }
    }

    /// One spelling for both versions: `TASK_STATE_INPUT_REQUIRED` is `input-required`.
    pub(super) fn state(&self) -> Option<String> {
        let state = self.status.state.text(NAME)?;
        match state.strip_prefix("TASK_STATE_") {
            None => record::name_from(state),
            Some("CANCELLED") => record::name_from("canceled"),
            Some("UNSPECIFIED") => record::name_from("unknown"),
            Some(state) => record::name_from(state.to_ascii_lowercase().replace('_', "-")),
        }
    }

    /// Whether the agent has finished, or waits for its client.
    pub(super) fn ends_turn(&self, kind: Kind, state: Option<&str>) -> bool {
        kind == Kind::Message
            || self.is_final.bool() == Some(true)
            || matches!(
                state,
                Some(
                    "completed"
                        | "failed"
                        | "canceled"
                        | "rejected"
                        | "input-required"
                        | "auth-required"
                )
            )
    }

    /// The text of a message, or of the one that comes with a status.
    pub(super) fn said(&self, kind: Kind, room: Room) -> Option<Content> {
        match kind {
            Kind::Message => text(self.parts, room),
            _ => text(self.status.message.shape::<Self>().parts, room),
        }
    }
}

/// A user's message, for its session. A data part counts only if there is no text.
pub(super) fn spoken(parts: Json<'_>) -> Said {
    let parts = parts.list::<Part<'_>>();
    let texts: Vec<_> = parts.iter().filter_map(|it| it.text.whole_text()).collect();
    match parts.iter().find(|part| part.data.is_some()) {
        Some(Part { data, .. }) if texts.is_empty() => Said::new(
            &String::from_utf8_lossy(data.bytes()),
            &longest_string(data.bytes()),
        ),
        _ => Said::from_parts(&texts),
    }
}

/// Text parts and data parts, joined. Files are left out.
pub(super) fn text(parts: Json<'_>, room: Room) -> Option<Content> {
    if !room.is_open() {
        return None;
    }
    let mut text = None;
    for part in parts.list::<Part<'_>>().iter() {
        room.append(&mut text, part.text);
        if let Some(data) = room.keep(part.data) {
            text.get_or_insert(Content::Text(String::new()))
                .extend(&data);
        }
    }
    text
}
