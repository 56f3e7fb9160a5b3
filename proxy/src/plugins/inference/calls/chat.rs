//! Chat Completions has no frame that ends a call. One is whole when its JSON is, or its choice ends.

use super::{Assembled, Assembly, Place, count};
use crate::plugins::json::{Json, List, shapes};
use crate::plugins::record::NAME;
use crate::session::Uninspected;

shapes! {
    pub(super) struct Completion {
        "object" => object: Json<'a>,
        "choices" => choices: List<'a, Choice<'a>>,
        "error" => error: Json<'a>,
    }

    pub(super) struct Choice {
        "index" => index: Json<'a>,
        "delta" => delta: Turn<'a>,
        "message" => message: Json<'a>,
        "finish_reason" => finish_reason: Json<'a>,
    }

    pub(super) struct Turn {
        "tool_calls" => tool_calls: Json<'a>,
        "function_call" => function_call: Json<'a>,
    }

    struct Entry {
        "index" => index: Json<'a>,
        "id" => id: Json<'a>,
        "function" => function: Json<'a>,
        "custom" => custom: Json<'a>,
    }

    struct Tool {
        "name" => name: Json<'a>,
        "arguments" => arguments: Json<'a>,
        "input" => input: Json<'a>,
    }
}

/// A call, or what a chunk adds to one.
struct Piece<'a> {
    field: &'static str,
    index: Json<'a>,
    id: Json<'a>,
    name: Json<'a>,
    arguments: Json<'a>,
}

impl Assembly<'_> {
    pub(super) fn read_chat(&mut self, completion: &Completion<'_>) -> Assembled {
        let is_labelled = completion.object.is("chat.completion.chunk");
        self.calls.numbering.begin_chunk(is_labelled);
        for choice in completion.choices.iter() {
            for piece in choice.message.shape::<Turn<'_>>().pieces() {
                self.whole(piece.id, piece.name, piece.arguments)?;
            }
            self.calls.is_replaced |= choice.message.is_some() && !self.calls.all.is_empty();
            let number = count(choice.index)?.unwrap_or(0);
            let (entries, pieces) = (choice.delta.entries(), choice.delta.pieces());
            // Those SDKs would add this to the message, and the others to the earlier fragments.
            if self.calls.is_replaced && !pieces.is_empty() {
                return Err(Uninspected::Malformed);
            }
            let has_calls = entries.iter().next().is_some() || !pieces.is_empty();
            let indices = entries.iter().map(|entry| count(entry.index));
            self.calls.numbering.note(number, has_calls, indices)?;
            for piece in pieces {
                self.add(number, &piece)?;
            }
            if choice.finish_reason.is_string() && !choice.finish_reason.is("") {
                self.propose_all(|place| place.choice == number)?;
            }
        }
        for position in 0..self.calls.all.len() {
            let call = &self.calls.all[position];
            if completion.error.is_some() || (call.has_ended() && !call.proposal.name.is_empty()) {
                self.propose(position)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, choice: u64, piece: &Piece<'_>) -> Assembled {
        let place = Place {
            choice,
            field: piece.field,
            index: count(piece.index)?,
        };
        let known = self.find(|call| call.place == place);
        // Some servers give every call the same index, or none: then a new id is a new call.
        let continued = known.filter(|&position| {
            let call = &self.calls.all[position];
            let is_new = |id: &str| piece.id.is_string() && !piece.id.is("") && !piece.id.is(id);
            !(call.has_ended() && call.proposal.id.as_deref().is_some_and(is_new))
        });
        let position = match continued {
            Some(position) => position,
            None => {
                let position = self.begin(place, piece.id)?;
                let call = &mut self.calls.all[position];
                call.is_successor = known.is_some();
                call.json = (piece.field != CUSTOM).then(Box::default);
                position
            }
        };
        if self.calls.all[position].proposal.id.is_none() {
            self.calls.all[position].proposal.id = self.keep(piece.id)?;
        }
        if let Some(fragment) = self.keep(piece.name)? {
            let call = &mut self.calls.all[position];
            let name = &mut call.proposal.name;
            // Some servers repeat the name in each frame. Joined, it is soon too long to be a tool's.
            if name.len() <= NAME || name[call.last_fragment..] != fragment {
                if !name.is_empty() {
                    call.first_fragment.get_or_insert(name.len());
                }
                call.last_fragment = name.len();
                *name += &fragment;
                call.is_proposed = false;
            }
        }
        self.append(position, piece.arguments)
    }
}

impl<'a> Turn<'a> {
    fn entries(&self) -> List<'a, Entry<'a>> {
        self.tool_calls.list()
    }

    fn pieces(&self) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        let mut add = |field, entry: &Entry<'a>, tool: Json<'a>| {
            let tool: Tool<'a> = tool.shape();
            let arguments = if field == CUSTOM {
                tool.input
            } else {
                tool.arguments
            };
            if tool.name.is_some() || arguments.is_some() {
                pieces.push(Piece {
                    field,
                    index: entry.index,
                    id: entry.id,
                    name: tool.name,
                    arguments,
                });
            }
        };
        for entry in self.entries().iter() {
            add("function", &entry, entry.function);
            add(CUSTOM, &entry, entry.custom);
        }
        add("function_call", &Entry::default(), self.function_call);
        pieces
    }
}

/// A tool that takes free text.
const CUSTOM: &str = "custom";
