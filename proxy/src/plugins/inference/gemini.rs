//! Gemini's `generateContent`, on Google AI and on Vertex.

use super::reply::{Dialect, Reply};
use crate::pipeline::Message;
use crate::plugins::json::{Json, List, OneOrMany, shapes};
use crate::session::Usage;

shapes! {
    /// A response, or a chunk of one.
    pub(super) struct Response {
        "candidates" => candidates: List<'a, Candidate<'a>>,
        "usageMetadata" => usage: Counts<'a>,
        "modelVersion" => model: Json<'a>,
        "promptFeedback" => feedback: Feedback<'a>,
        "error" => error: Json<'a>,
    }

    pub(super) struct Candidate {
        "content" => content: Turn<'a>,
        "index" => index: Json<'a>,
        "finishReason" => finish_reason: Json<'a>,
    }

    pub(super) struct Turn {
        "parts" => parts: List<'a, Part<'a>>,
    }

    pub(super) struct Part {
        "text" => text: Json<'a>,
        "thought" => is_thought: Json<'a>,
        "functionCall" => call: Json<'a>,
    }

    struct Call {
        "id" => id: Json<'a>,
        "name" => name: Json<'a>,
        "args" => arguments: Json<'a>,
    }

    pub(super) struct Feedback {
        "blockReason" => block_reason: Json<'a>,
    }

    pub(super) struct Counts {
        "promptTokenCount" => prompt: Json<'a>,
        "candidatesTokenCount" => candidates: Json<'a>,
        "thoughtsTokenCount" => thoughts: Json<'a>,
        "cachedContentTokenCount" => cached: Json<'a>,
        "toolUsePromptTokenCount" => tool_results: Json<'a>,
    }
}

/// A streaming call that fails, or that a plugin has buffered, gives its whole array at once.
impl<'a> Dialect<'a> for OneOrMany<'a, Response<'a>> {
    #[inline]
    fn apply(&self, reply: &mut Reply<'_>, _: &Message<'a>) {
        self.list.for_each(|response| response.apply(reply));
    }
}

impl Response<'_> {
    #[inline]
    fn apply(&self, reply: &mut Reply<'_>) {
        reply.model(self.model);
        reply.error(self.error);
        reply.usage(self.usage.total());
        reply.finish_reason(self.feedback.block_reason);
        // Other candidates are alternatives to the first, not more of it.
        self.candidates.for_each(|candidate| {
            if candidate.index.count().unwrap_or(0) == 0 {
                reply.finish_reason(candidate.finish_reason);
                candidate.content.parts.for_each(|part| part.apply(reply));
            }
        });
    }
}

impl Part<'_> {
    #[inline]
    fn apply(&self, reply: &mut Reply<'_>) {
        if self.is_thought.bool() != Some(true) {
            reply.text(self.text);
        }
        if !self.call.is_object() {
            return;
        }
        // A part without a name continues a call whose arguments Vertex streams by JSON path.
        let call: Call<'_> = self.call.shape();
        if call.name.is_string()
            && let Some(position) = reply.begin_call(None, call.id, call.name)
        {
            reply.set_arguments(position, call.arguments);
        }
    }
}

impl Counts<'_> {
    /// The prompt's count includes what is cached, but thoughts and the results of built-in tools
    /// are counted apart.
    fn total(&self) -> Usage {
        let sum = |one: Json<'_>, other: Json<'_>| match (one.count(), other.count()) {
            (Some(one), Some(other)) => Some(one.saturating_add(other)),
            (one, other) => one.or(other),
        };
        Usage {
            input_tokens: sum(self.prompt, self.tool_results),
            output_tokens: sum(self.candidates, self.thoughts),
            cache_read_tokens: self.cached.count(),
            cache_write_tokens: None,
            reasoning_tokens: self.thoughts.count(),
        }
    }
}
