//! Calls to models: OpenAI's Chat Completions and Responses, Anthropic's Messages, and Gemini.

mod anthropic;
mod calls;
mod chat;
mod drafts;
mod gemini;
mod history;
mod repeat;
mod reply;
mod request;
mod responses;

use self::calls::Calls;
use self::drafts::Drafts;
use self::repeat::Repeats;
use self::reply::{Dialect, Reply};
use super::denial::Status;
use super::json::OneOrMany;
use super::record::{self, Room};
use crate::pipeline::{Exchange, Message, Needs, Plugin, Request, Verdict};
use crate::session::{End, Protocol};

/// The `inference` plugin.
#[derive(Default)]
pub(crate) struct InferenceParser;

#[derive(Default)]
pub(crate) struct State {
    /// `None` unless this plugin claimed the exchange.
    api: Option<Api>,
    /// The index by which a stream refers to each of the record's tool calls.
    indices: Vec<Option<u64>>,
    drafts: Drafts,
    repeats: Repeats,
    /// Only if some plugin needs them whole.
    calls: Option<Box<Calls>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

impl Plugin for InferenceParser {
    type State = State;

    fn needs(&self) -> Needs {
        Needs::parser()
    }

    fn request(
        &self,
        state: &mut State,
        request: &Request<'_>,
        exchange: &mut Exchange,
    ) -> Verdict {
        let claimed = request::SCREEN.claim(request, exchange, request::recognise);
        if let Some((api, inference)) = claimed {
            // Without `alt=sse`, Gemini streams an array.
            let streams_array = api == Api::Gemini && inference.stream == Some(true);
            state.api = Some(api);
            exchange.claim_as(Protocol::Inference(inference));
            exchange.speak_as(|_| api.voice());
            state.calls = exchange.findings().map(|_| Box::default());
            if streams_array {
                exchange.claim_elements();
            }
        }
        Verdict::pass()
    }

    fn message(
        &self,
        state: &mut State,
        message: &Message<'_>,
        exchange: &mut Exchange,
    ) -> Verdict {
        if let (Some(api), Some(calls)) = (state.api, &mut state.calls) {
            calls.read(api, message, exchange);
        }
        match state.api {
            None => {}
            Some(Api::Chat) => state.read::<chat::Completion<'_>>(message, exchange),
            Some(Api::Responses) => state.read::<responses::Event<'_>>(message, exchange),
            Some(Api::Anthropic) => state.read::<anthropic::Event<'_>>(message, exchange),
            Some(Api::Gemini) => {
                state.read::<OneOrMany<'_, gemini::Response<'_>>>(message, exchange)
            }
        }
        Verdict::pass()
    }

    fn finish(&self, state: State, _: End, exchange: &mut Exchange) {
        if let (Some(_), Some(Protocol::Inference(inference))) =
            (state.api, exchange.protocol_mut())
        {
            for arguments in inference
                .tool_calls
                .iter_mut()
                .flat_map(|call| &mut call.arguments)
            {
                arguments.settle();
            }
        }
    }
}

impl State {
    fn read<'a, D: Dialect<'a>>(&mut self, message: &Message<'a>, exchange: &mut Exchange) {
        let is_error = record::announces_error(message, exchange);
        if is_error {
            self.repeats.forget();
        } else if self.repeats.is_repeat(message.data()) {
            return;
        }
        let mut parsed = D::default();
        let is_json = record::read(&mut parsed, message, exchange);
        let room = Room::of(exchange);
        let Some(Protocol::Inference(record)) = exchange.protocol_mut() else {
            return;
        };
        let mut reply = Reply::new(record, &mut self.indices, &mut self.drafts, room);
        if is_json {
            parsed.apply(&mut reply, message);
        }
        if is_error && reply.record.error.is_none() {
            reply.record.error = record::bare_failure(message, room);
        }
        let only_sets_fields =
            !room.is_open() && reply.record.tool_calls.is_empty() && reply.record.error.is_none();
        if is_json && message.is_streamed() && only_sets_fields {
            self.repeats.applied(message.data());
        }
        let has_stopped = reply.record.finish_reason.is_some();
        if reply.overflowed() {
            exchange.too_large();
        }
        if has_stopped {
            self.drafts.close();
        }
        self.drafts.tell(exchange);
    }
}

impl Api {
    fn voice(self) -> Status {
        match self {
            Self::Chat => Status::Chat,
            Self::Responses => Status::Responses(0),
            Self::Anthropic => Status::Anthropic,
            Self::Gemini => Status::Gemini,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai-chat",
            Self::Responses => "openai-responses",
            Self::Anthropic => "anthropic-messages",
            Self::Gemini => "gemini",
        }
    }
}
