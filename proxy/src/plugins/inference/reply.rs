//! Assembles a model's reply in the exchange's record, whichever API it comes from.

use super::drafts::Drafts;
use crate::pipeline::Message;
use crate::plugins::json::{Json, Shape, shapes};
use crate::plugins::record::{self, Room, update};
use crate::session::{Inference, ToolCall, Usage};

/// The shape of one API's frames and whole responses.
pub(super) trait Dialect<'a>: Shape<'a> {
    /// Adds what was read from `message` to the reply.
    fn apply(&self, reply: &mut Reply<'_>, message: &Message<'a>);
}

/// The record, while one message is applied to it.
pub(super) struct Reply<'r> {
    pub(super) record: &'r mut Inference,
    pub(super) room: Room,
    indices: &'r mut Vec<Option<u64>>,
    pub(super) drafts: &'r mut Drafts,
    overflowed: bool,
}

impl<'r> Reply<'r> {
    pub(super) fn new(
        record: &'r mut Inference,
        indices: &'r mut Vec<Option<u64>>,
        drafts: &'r mut Drafts,
        room: Room,
    ) -> Self {
        Self {
            record,
            room,
            indices,
            drafts,
            overflowed: false,
        }
    }

    /// Whether a tool call was left out.
    pub(super) fn overflowed(&self) -> bool {
        self.overflowed
    }

    /// Notes the model that answers, if the request named none.
    #[inline]
    pub(super) fn model(&mut self, model: Json<'_>) {
        if self.record.model.is_none() {
            self.record.model = record::name(model);
        }
    }

    #[inline]
    pub(super) fn text(&mut self, text: Json<'_>) {
        self.room.append(&mut self.record.completion, text);
    }

    #[inline]
    pub(super) fn finish_reason(&mut self, reason: Json<'_>) {
        if reason.is_string() {
            update(&mut self.record.finish_reason, record::name(reason));
        }
    }

    #[inline]
    pub(super) fn error(&mut self, error: Json<'_>) {
        if error.is_some() {
            update(&mut self.record.error, record::failure(error, self.room));
        }
    }

    /// Replaces the counts, unless there are none.
    pub(super) fn usage(&mut self, usage: Usage) {
        update(
            &mut self.record.usage,
            (usage != Usage::default()).then_some(usage),
        );
    }

    /// Adds a tool call, and gives its position.
    pub(super) fn begin_call(
        &mut self,
        index: Option<u64>,
        id: Json<'_>,
        name: Json<'_>,
    ) -> Option<usize> {
        if self.indices.len() == record::LIST {
            self.overflowed = true;
            // Its fragments must not be taken for those of an earlier call.
            self.indices
                .iter_mut()
                .filter(|known| **known == index)
                .for_each(|known| *known = Some(u64::MAX));
            return None;
        }
        self.indices.push(index);
        self.drafts.begin();
        self.record.tool_calls.push(ToolCall {
            id: record::name(id),
            name: record::name(name),
            arguments: None,
        });
        Some(self.indices.len() - 1)
    }

    /// The position of the latest call with this index, which lenient servers leave out.
    pub(super) fn call_at(&self, index: Option<u64>) -> Option<usize> {
        self.indices.iter().rposition(|known| *known == index)
    }

    pub(super) fn forget_calls(&mut self) {
        self.indices.clear();
        self.drafts.forget();
        self.record.tool_calls.clear();
    }

    /// Adds a fragment of a call's arguments.
    pub(super) fn append_arguments(&mut self, position: usize, fragment: Json<'_>) {
        self.drafts.append(position, fragment);
        let room = self.room_for(position);
        room.append(&mut self.record.tool_calls[position].arguments, fragment);
    }

    /// Gives a call's arguments whole, as a value or as a string of JSON.
    pub(super) fn set_arguments(&mut self, position: usize, arguments: Json<'_>) {
        self.drafts.set(position, arguments);
        let room = self.room_for(position);
        update(
            &mut self.record.tool_calls[position].arguments,
            room.keep(arguments).filter(|_| !arguments.is("")),
        );
    }

    fn room_for(&self, position: usize) -> Room {
        let (before, from) = self.record.tool_calls.split_at(position);
        self.room.beside(
            before
                .iter()
                .chain(&from[1..])
                .flat_map(|call| &call.arguments),
        )
    }
}

shapes! {
    /// Token counts, as either of OpenAI's APIs spells them.
    struct Counts {
        "prompt_tokens" => prompt: Json<'a>,
        "completion_tokens" => completion: Json<'a>,
        "prompt_tokens_details" => prompt_details: Details<'a>,
        "completion_tokens_details" => completion_details: Details<'a>,
        "input_tokens" => input: Json<'a>,
        "output_tokens" => output: Json<'a>,
        "input_tokens_details" => input_details: Details<'a>,
        "output_tokens_details" => output_details: Details<'a>,
    }

    struct Details {
        "cached_tokens" => cached: Json<'a>,
        "cache_write_tokens" => written: Json<'a>,
        "reasoning_tokens" => reasoning: Json<'a>,
    }
}

/// OpenAI's totals already include their details.
pub(super) fn openai_usage(usage: Json<'_>) -> Usage {
    let counts: Counts<'_> = usage.shape();
    let either = |chat: Json<'_>, responses: Json<'_>| chat.count().or(responses.count());
    Usage {
        input_tokens: either(counts.prompt, counts.input),
        output_tokens: either(counts.completion, counts.output),
        cache_read_tokens: either(counts.prompt_details.cached, counts.input_details.cached),
        cache_write_tokens: either(counts.prompt_details.written, counts.input_details.written),
        reasoning_tokens: either(
            counts.completion_details.reasoning,
            counts.output_details.reasoning,
        ),
    }
}
