//! Anthropic's Messages.

use super::reply::{Dialect, Reply};
use crate::pipeline::Message;
use crate::plugins::json::{Json, shapes};
use crate::session::Usage;

shapes! {
    /// A frame, or a whole message. Their keys say which, so `type` is not needed.
    pub(super) struct Event {
        "index" => index: Json<'a>,
        "delta" => delta: Delta<'a>,
        "content_block" => block: Json<'a>,
        "message" => message: Json<'a>,
        "content" => content: Json<'a>,
        "model" => model: Json<'a>,
        "stop_reason" => stop_reason: Json<'a>,
        "usage" => usage: Json<'a>,
        "error" => error: Json<'a>,
    }

    pub(super) struct Delta {
        "text" => text: Json<'a>,
        "partial_json" => partial_json: Json<'a>,
        "stop_reason" => stop_reason: Json<'a>,
    }

    struct Block {
        "type" => kind: Json<'a>,
        "text" => text: Json<'a>,
        "id" => id: Json<'a>,
        "name" => name: Json<'a>,
        "input" => input: Json<'a>,
    }

    struct Counts {
        "input_tokens" => uncached: Json<'a>,
        "output_tokens" => output: Json<'a>,
        "cache_read_input_tokens" => read: Json<'a>,
        "cache_creation_input_tokens" => written: Json<'a>,
        "output_tokens_details" => details: Details<'a>,
    }

    struct Details {
        "thinking_tokens" => thinking: Json<'a>,
    }
}

impl<'a> Dialect<'a> for Event<'a> {
    #[inline]
    fn apply(&self, reply: &mut Reply<'_>, _: &Message<'a>) {
        reply.error(self.error);
        reply.text(self.delta.text);
        reply.finish_reason(self.delta.stop_reason);
        if self.delta.partial_json.is_string()
            && let Some(position) = reply.call_at(self.index.count())
        {
            reply.append_arguments(position, self.delta.partial_json);
        }
        if self.block.is_object() {
            self.block
                .shape::<Block<'_>>()
                .apply(self.index.count(), reply);
        }
        if self.message.is_object() {
            let start: Self = self.message.shape();
            // Its count of output is a placeholder, which a stream that breaks off never corrects.
            start.apply_message(reply, start.stop_reason.is_some());
        } else {
            self.apply_message(reply, true);
        }
    }
}

impl Event<'_> {
    #[inline]
    fn apply_message(&self, reply: &mut Reply<'_>, counts_output: bool) {
        reply.model(self.model);
        reply.finish_reason(self.stop_reason);
        if self.content.is_some() {
            reply.text(self.content);
            for (index, block) in (0..).zip(self.content.list::<Block<'_>>().iter()) {
                block.apply(Some(index), reply);
            }
        }
        if self.usage.is_object() {
            let known = reply.record.usage.unwrap_or_default();
            reply.usage(self.usage.shape::<Counts<'_>>().over(known, counts_output));
        }
    }
}

impl Block<'_> {
    /// `server_tool_use` and `mcp_tool_use` are run by the provider, and are no proposals.
    fn apply(&self, index: Option<u64>, reply: &mut Reply<'_>) {
        reply.text(self.text);
        if self.kind.is("tool_use")
            && let Some(position) = reply.begin_call(index, self.id, self.name)
        {
            reply.set_arguments(position, self.input);
        }
    }
}

impl Counts<'_> {
    /// Counts are running totals, of which a frame may give only some. Anthropic's input leaves out
    /// what the cache covered, and a record's does not.
    fn over(&self, known: Usage, counts_output: bool) -> Usage {
        let cached = |usage: &Usage| {
            usage
                .cache_read_tokens
                .unwrap_or(0)
                .saturating_add(usage.cache_write_tokens.unwrap_or(0))
        };
        let uncached = self
            .uncached
            .count()
            .or_else(|| Some(known.input_tokens?.saturating_sub(cached(&known))));
        let mut usage = Usage {
            input_tokens: None,
            output_tokens: self
                .output
                .count()
                .filter(|_| counts_output)
                .or(known.output_tokens),
            cache_read_tokens: self.read.count().or(known.cache_read_tokens),
            cache_write_tokens: self.written.count().or(known.cache_write_tokens),
            reasoning_tokens: self.details.thinking.count().or(known.reasoning_tokens),
        };
        usage.input_tokens = uncached.map(|uncached| uncached.saturating_add(cached(&usage)));
        usage
    }
}
