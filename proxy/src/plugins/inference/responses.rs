//! OpenAI's Responses.

use super::reply::{Dialect, Reply, openai_usage};
use crate::pipeline::Message;
use crate::plugins::json::{Json, Shape, shapes};
use crate::plugins::record::{self, NAME};

shapes! {
    /// A frame. A whole response has few of these keys, and is read again as a [`Response`].
    pub(super) struct Event {
        "type" => kind: Json<'a>,
        "delta" => delta: Json<'a>,
        "output_index" => index: Json<'a>,
        "item" => item: Json<'a>,
        "response" => response: Json<'a>,
        "error" => error: Json<'a>,
    }

    struct Response {
        "id" => id: Json<'a>,
        "model" => model: Json<'a>,
        "status" => status: Json<'a>,
        "incomplete_details" => incomplete: Incomplete<'a>,
        "output" => output: Json<'a>,
        "usage" => usage: Json<'a>,
        "error" => error: Json<'a>,
    }

    struct Incomplete {
        "reason" => reason: Json<'a>,
    }

    struct Item {
        "type" => kind: Json<'a>,
        "call_id" => call_id: Json<'a>,
        "name" => name: Json<'a>,
        "arguments" | "input" | "action" | "operation" => arguments: Json<'a>,
        "content" => content: Json<'a>,
    }

    struct Part {
        "text" | "refusal" => text: Json<'a>,
    }
}

impl<'a> Dialect<'a> for Event<'a> {
    #[inline]
    fn apply(&self, reply: &mut Reply<'_>, message: &Message<'a>) {
        reply.error(self.error);
        if !message.is_streamed() {
            let mut response = Response::default();
            if response.parse(message.data()).is_ok() {
                response.apply(reply);
            }
        } else if self.response.is_object() {
            self.response.shape::<Response<'_>>().apply(reply);
        } else if self.item.is_object() {
            self.item
                .shape::<Item<'_>>()
                .propose(self.index.count(), reply);
        } else if self.delta.is_string() {
            self.add_delta(reply);
        } else if self.kind.is("error") && !self.error.is_some() {
            reply.record.error = record::bare_failure(message, reply.room);
        }
    }
}

impl Event<'_> {
    fn add_delta(&self, reply: &mut Reply<'_>) {
        if !reply.room.is_open() {
            return;
        }
        match self.kind.text(NAME).as_deref() {
            Some("response.output_text.delta" | "response.refusal.delta") => reply.text(self.delta),
            Some(
                "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta",
            ) => {
                if let Some(position) = reply.call_at(self.index.count()) {
                    reply.append_arguments(position, self.delta);
                }
            }
            _ => {}
        }
    }
}

impl Response<'_> {
    fn apply(&self, reply: &mut Reply<'_>) {
        reply.model(self.model);
        reply.error(self.error);
        if self.status.is("in_progress") || self.status.is("queued") {
            return;
        }
        reply.drafts.identify(self.id);
        reply.usage(openai_usage(self.usage));
        reply.finish_reason(self.status);
        reply.finish_reason(self.incomplete.reason);

        // The last frame repeats all of the output, except on servers that leave it empty.
        let output = self.output.list::<Item<'_>>();
        if output.iter().next().is_some() {
            reply.forget_calls();
            reply.record.completion = None;
        }
        for (index, item) in (0..).zip(output.iter()) {
            item.propose(Some(index), reply);
            if reply.room.is_open() && item.kind.is("message") {
                reply.text(item.content);
                item.content
                    .list::<Part<'_>>()
                    .for_each(|part| reply.text(part.text));
            }
        }
    }
}

impl Item<'_> {
    /// Records the item if it is a call for the client to make. What the provider runs itself has
    /// no `call_id`.
    fn propose(&self, index: Option<u64>, reply: &mut Reply<'_>) {
        let is_call = self
            .kind
            .text(NAME)
            .is_some_and(|kind| kind.ends_with("_call"));
        if !is_call || !(self.call_id.is_string() || self.kind.is("function_call")) {
            return;
        }
        let id = record::name(self.call_id);
        let known = reply
            .call_at(index)
            .filter(|&position| reply.record.tool_calls[position].id == id);
        // A built-in tool, such as the shell, goes by its type.
        let name = if self.name.is_string() {
            self.name
        } else {
            self.kind
        };
        if let Some(position) = known.or_else(|| reply.begin_call(index, self.call_id, name)) {
            reply.record.tool_calls[position].name = record::name(name);
            reply.set_arguments(position, self.arguments);
        }
    }
}
