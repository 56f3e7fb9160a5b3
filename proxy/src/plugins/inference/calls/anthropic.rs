//! In Anthropic's Messages, a call is a content block.

use super::{Assembled, Assembly, Place};
use crate::plugins::json::{Json, List, shapes};
use crate::session::Uninspected;

shapes! {
    /// A frame, or a whole message.
    pub(super) struct Event {
        "type" => kind: Json<'a>,
        "index" => index: Json<'a>,
        "delta" => delta: Delta<'a>,
        "content_block" => block: Json<'a>,
        "message" => message: Start<'a>,
        "content" => content: Json<'a>,
    }

    pub(super) struct Delta {
        "type" => kind: Json<'a>,
        "partial_json" => partial_json: Json<'a>,
    }

    pub(super) struct Start {
        "content" => content: Json<'a>,
    }

    struct Block {
        "type" => kind: Json<'a>,
        "id" => id: Json<'a>,
        "name" => name: Json<'a>,
        "input" => input: Json<'a>,
    }
}

impl Assembly<'_> {
    pub(super) fn read_anthropic(&mut self, event: &Event<'_>, name: Option<&str>) -> Assembled {
        // The SDKs take a frame's name for its type, if it has none.
        let is = |kind| match event.kind.is_string() {
            true => event.kind.is(kind),
            false => name == Some(kind),
        };
        for content in [event.content, event.message.content] {
            let blocks: List<'_, Block<'_>> = content.list();
            for block in blocks.iter() {
                if let Some(position) = self.begin_block(&block, None)? {
                    self.propose(position)?;
                }
            }
        }
        if event.block.is_object() {
            self.begin_block(&event.block.shape(), event.index.count())?;
        }
        if event.delta.partial_json.is_some() {
            let place = Place::at(event.index)?;
            // A fragment that the SDK would skip must not count here either.
            let is_usual = is("content_block_delta")
                && name.is_none_or(|name| name == "content_block_delta")
                && event.delta.kind.is("input_json_delta");
            match self.find(|call| call.place == place) {
                Some(position) if is_usual => self.append(position, event.delta.partial_json)?,
                // It is for a tool that the provider runs.
                None if place.index.is_some() => {}
                _ => return Err(Uninspected::Malformed),
            }
        }
        if is("content_block_stop") {
            self.propose_all(|place| place.index == event.index.count())?;
        } else if is("message_delta") || is("message_stop") || is("error") {
            self.propose_all(|_| true)?;
        }
        Ok(())
    }

    /// Gives the position of the call, if the block is one.
    fn begin_block(&mut self, block: &Block<'_>, index: Option<u64>) -> Assembled<Option<usize>> {
        let number = self.calls.blocks;
        self.calls.blocks += 1;
        if !block.kind.is("tool_use") {
            return Ok(None);
        }
        // The SDKs number blocks as they come, and other clients go by the index.
        if index.is_some_and(|index| index != number) {
            return Err(Uninspected::Malformed);
        }
        let place = Place {
            index: Some(number),
            ..Place::default()
        };
        let position = self.begin(place, block.id)?;
        self.state(position, block.name, block.input)?;
        self.calls.all[position].is_placeholder = true;
        Ok(Some(position))
    }
}
