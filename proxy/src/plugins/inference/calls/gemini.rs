//! Gemini gives each call in one piece.

use super::{Assembled, Assembly};
use crate::plugins::json::{Json, List, OneOrMany, shapes};
use crate::session::Uninspected;

shapes! {
    pub(super) struct Response {
        "candidates" => candidates: List<'a, Candidate<'a>>,
    }

    pub(super) struct Candidate {
        "content" => content: Turn<'a>,
    }

    pub(super) struct Turn {
        "parts" => parts: List<'a, Part<'a>>,
    }

    pub(super) struct Part {
        "functionCall" => call: Json<'a>,
        // Protobuf's JSON allows this spelling too.
        "function_call" => snake_call: Json<'a>,
    }

    struct Function {
        "id" => id: Json<'a>,
        "name" => name: Json<'a>,
        "args" => arguments: Json<'a>,
        "partialArgs" | "partial_args" => partial: Json<'a>,
        "willContinue" | "will_continue" => continues: Json<'a>,
    }
}

impl Assembly<'_> {
    pub(super) fn read_gemini(&mut self, responses: &OneOrMany<'_, Response<'_>>) -> Assembled {
        for response in responses.list.iter() {
            for candidate in response.candidates.iter() {
                for part in candidate.content.parts.iter() {
                    self.read_function(part.call)?;
                    self.read_function(part.snake_call)?;
                }
            }
        }
        Ok(())
    }

    fn read_function(&mut self, call: Json<'_>) -> Assembled {
        if !call.is_object() {
            return Ok(());
        }
        let function: Function<'_> = call.shape();
        // Vertex can be asked to stream arguments by JSON path, and those are not assembled.
        if function.partial.is_some() || function.continues.bool() == Some(true) {
            return Err(Uninspected::Malformed);
        }
        self.whole(function.id, function.name, function.arguments)
    }
}
