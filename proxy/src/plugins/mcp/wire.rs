//! MCP's messages, and what each adds to a record.

use std::borrow::Cow;

use super::uri::redact;
use crate::plugins::json::{Both, Json, OneOrMany, shapes};
use crate::plugins::record::{self, NAME, Room};
use crate::session::Mcp;

/// A message, or a batch of them.
pub(super) type Envelopes<'a> = OneOrMany<'a, Envelope<'a>>;

shapes! {
    pub(super) struct Envelope {
        "jsonrpc" => jsonrpc: Json<'a>,
        "id" => id: Json<'a>,
        "method" => method: Json<'a>,
        "params" => params: Both<'a, Params<'a>>,
        "result" => result: Both<'a, Outcome<'a>>,
        "error" => error: Json<'a>,
    }

    pub(super) struct Params {
        "name" => name: Json<'a>,
        "uri" => uri: Json<'a>,
        "arguments" => arguments: Json<'a>,
        "protocolVersion" => version: Json<'a>,
        "taskId" => task_id: Json<'a>,
        "_meta" => meta: Meta<'a>,
    }

    pub(super) struct Meta {
        "io.modelcontextprotocol/protocolVersion" => version: Json<'a>,
        "traceparent" => traceparent: Json<'a>,
    }

    pub(super) struct Outcome {
        "content" => content: Json<'a>,
        "isError" => is_error: Json<'a>,
        "protocolVersion" => version: Json<'a>,
    }
}

impl Envelope<'_> {
    pub(super) fn is_rpc(&self) -> bool {
        self.jsonrpc.is_some() || self.method.is_some() || self.is_answer()
    }

    pub(super) fn is_answer(&self) -> bool {
        !self.method.is_string() && (self.result.json.is_present() || self.error.is_some())
    }

    /// Whether no other protocol has a request like this one.
    pub(super) fn is_only_mcp(&self) -> bool {
        let params = &self.params.fields;
        match self.method.text(NAME).as_deref() {
            // JavaScript makes a string of it.
            None => (self.method.list::<Json<'_>>().iter()).any(|method| method.is("tools/call")),
            // The Language Server Protocol gives no version, and the Agent Client Protocol a number.
            Some("initialize") => params.version.is_string(),
            // A2A calls the task `id`.
            Some("tasks/get" | "tasks/cancel" | "tasks/result" | "tasks/update")
                if params.task_id.is_string() =>
            {
                true
            }
            Some(method) => OWN_METHODS.contains(&method) || params.meta.version.is_string(),
        }
    }

    /// The record of what a client posts: a request, a notification, or an answer to the server.
    pub(super) fn client_message(&self, room: Room) -> Mcp {
        let params = &self.params.fields;
        let mut mcp = self.head();
        mcp.arguments = room.keep(params.arguments);
        mcp.version = record::name(params.meta.version).or_else(|| record::name(params.version));
        if self.is_answer() {
            self.answer(&mut mcp, room);
        }
        mcp
    }

    /// The record of a server's request or notification.
    pub(super) fn server_message(&self, room: Room) -> Mcp {
        let mut mcp = self.head();
        // The parameters would show what `resource` hides.
        if mcp.resource.is_none() {
            mcp.arguments = room.keep(self.params.json);
        }
        mcp
    }

    /// Adds this answer to the record of its call.
    pub(super) fn answer(&self, call: &mut Mcp, room: Room) {
        call.is_answered = true;
        call.error = record::failure(self.error, room);
        call.result = room.keep(self.result.json).filter(|_| call.error.is_none());
        let outcome = &self.result.fields;
        // A tool's result that does not say otherwise is a success.
        call.is_error = outcome
            .is_error
            .bool()
            .or_else(|| (call.tool.is_some() && outcome.content.is_array()).then_some(false));
        record::update(&mut call.version, record::name(outcome.version));
    }

    fn head(&self) -> Mcp {
        let mut mcp = Mcp {
            method: record::name(self.method),
            id: record::scalar(self.id),
            ..Mcp::default()
        };
        let params = &self.params.fields;
        // All of the URI is read: only an `@` at its end shows that a long password is one.
        let uri = || params.uri.whole_text();
        set_target(&mut mcp, || params.name.text(NAME), uri);
        mcp
    }
}

/// Records whichever of a name and a URI the record's method acts on.
pub(super) fn set_target<'t>(
    mcp: &mut Mcp,
    name: impl FnOnce() -> Option<Cow<'t, str>>,
    uri: impl FnOnce() -> Option<Cow<'t, str>>,
) {
    match mcp.method() {
        Some("tools/call") => mcp.tool = name().and_then(record::name_from),
        Some("prompts/get") => mcp.prompt = name().and_then(record::name_from),
        Some(
            "resources/read"
            | "resources/subscribe"
            | "resources/unsubscribe"
            | "notifications/resources/updated",
        ) => {
            mcp.resource = uri().map(|uri| redact(&uri));
        }
        _ => {}
    }
}

/// What clients send, less the names that other protocols use too, such as `ping`.
const OWN_METHODS: &[&str] = &[
    "tools/call",
    "tools/list",
    "resources/read",
    "resources/list",
    "resources/templates/list",
    "resources/subscribe",
    "resources/unsubscribe",
    "prompts/get",
    "prompts/list",
    "completion/complete",
    "logging/setLevel",
    "server/discover",
    "subscriptions/listen",
    "notifications/initialized",
    "notifications/cancelled",
    "notifications/progress",
    "notifications/roots/list_changed",
    "notifications/tasks/status",
];
