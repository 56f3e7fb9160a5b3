//! OpenAI's Chat Completions, which most other servers speak too.

use super::reply::{Dialect, Reply, openai_usage};
use crate::pipeline::Message;
use crate::plugins::json::{Json, List, shapes};
use crate::plugins::record;

shapes! {
    /// A completion, or a chunk of one.
    pub(super) struct Completion {
        "choices" => choices: List<'a, Choice<'a>>,
        "model" => model: Json<'a>,
        "usage" => usage: Json<'a>,
        "error" => error: Json<'a>,
    }

    pub(super) struct Choice {
        "index" => index: Json<'a>,
        "delta" => delta: Delta<'a>,
        "message" => message: Json<'a>,
        "finish_reason" => finish_reason: Json<'a>,
    }

    /// A message, or what a chunk adds to one.
    pub(super) struct Delta {
        "content" => content: Json<'a>,
        "refusal" => refusal: Json<'a>,
        "tool_calls" => tool_calls: Json<'a>,
        "function_call" => function_call: Json<'a>,
    }

    struct Part {
        "text" => text: Json<'a>,
    }

    struct Call {
        "index" => index: Json<'a>,
        "id" => id: Json<'a>,
        "function" => function: Function<'a>,
        "custom" => custom: Function<'a>,
    }

    struct Function {
        "name" => name: Json<'a>,
        "arguments" | "input" => arguments: Json<'a>,
    }
}

impl<'a> Dialect<'a> for Completion<'a> {
    #[inline]
    fn apply(&self, reply: &mut Reply<'_>, message: &Message<'a>) {
        reply.model(self.model);
        reply.error(self.error);
        if self.usage.is_object() {
            reply.usage(openai_usage(self.usage));
        }
        // Other choices are alternatives to the first, not more of it.
        self.choices.for_each(|choice| {
            if choice.index.count().unwrap_or(0) != 0 {
                return;
            }
            reply.finish_reason(choice.finish_reason);
            if message.is_streamed() {
                choice.delta.apply(reply, true);
            } else {
                choice.message.shape::<Delta<'_>>().apply(reply, false);
            }
        });
    }
}

impl Delta<'_> {
    #[inline]
    fn apply(&self, reply: &mut Reply<'_>, streamed: bool) {
        if reply.room.is_open() {
            reply.text(self.content);
            self.content
                .list::<Part<'_>>()
                .for_each(|part| reply.text(part.text));
            reply.text(self.refusal);
        }
        if self.tool_calls.is_array() {
            for call in self.tool_calls.list::<Call<'_>>().iter() {
                call.apply(reply, streamed);
            }
        }
        if self.function_call.is_object() {
            let call = Call {
                function: self.function_call.shape(),
                ..Call::default()
            };
            call.apply(reply, streamed);
        }
    }
}

impl Call<'_> {
    fn apply(&self, reply: &mut Reply<'_>, streamed: bool) {
        let is_custom = self.custom.name.is_some() || self.custom.arguments.is_some();
        let Function { name, arguments } = if is_custom {
            self.custom
        } else {
            self.function
        };
        let index = self.index.count();
        let id = record::name(self.id);
        // Some servers give every call the same index, or none: a new id is a new call.
        let continued = reply.call_at(index).filter(|&position| {
            let known = &reply.record.tool_calls[position].id;
            streamed && (id.is_none() || known.is_none() || *known == id)
        });
        let position = match continued {
            Some(position) => {
                let call = &mut reply.record.tool_calls[position];
                record::update(&mut call.id, id);
                // A name may come in fragments too, or be repeated with each.
                if let Some(more) =
                    record::name(name).filter(|more| Some(more) != call.name.as_ref())
                {
                    call.name = record::name_from(call.name.take().unwrap_or_default() + &more);
                }
                Some(position)
            }
            None if id.is_none() && !name.is_some() && !arguments.is_some() => None,
            None => reply.begin_call(index, self.id, name),
        };
        match position {
            Some(position) if arguments.is_string() => reply.append_arguments(position, arguments),
            Some(position) => reply.set_arguments(position, arguments),
            None => {}
        }
    }
}
