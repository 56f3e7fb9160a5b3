//! In Anthropic's Messages, a call is a content block.

use super::{Assembled, Assembly, Place, shape};
use crate::pipeline::Message;
use crate::plugins::json::{Json, List, shapes};
use crate::session::Uninspected;

shapes! {
    /// A frame, or a whole message.
    struct Event {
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

/// The content blocks so far. A client numbers those that it sees, and adds up the fragments that it
/// sees, so a call is known only if no client can have skipped a frame that counts here.
#[derive(Default)]
pub(super) struct Blocks {
    count: u64,
    /// How the first frame that counts was labelled. Some clients need a name, and some a type.
    label: Option<Label>,
    is_in_doubt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Label {
    has_name: bool,
    has_type: bool,
}

impl Blocks {
    /// Notes a frame that counts, and that clients read only if it is of this `kind`.
    fn expect(&mut self, kind: &str, event: &Event<'_>, name: Option<&str>) {
        let label = Label {
            has_name: name.is_some(),
            has_type: event.kind.is_present(),
        };
        let is_of_kind = (label.has_name || label.has_type)
            && name.is_none_or(|name| name == kind)
            && (!label.has_type || event.kind.is(kind));
        self.is_in_doubt |= !is_of_kind || *self.label.get_or_insert(label) != label;
    }
}

impl Assembly<'_> {
    pub(super) fn read_anthropic(&mut self, message: &Message<'_>) -> Assembled {
        let (event, name): (Event<'_>, _) = (shape(message), message.event());
        // Some SDKs take a frame's name for its type, if it has none.
        let is = |kind| match event.kind.is_string() {
            true => event.kind.is(kind),
            false => name == Some(kind),
        };
        let blocks = &mut self.calls.blocks;
        blocks.is_in_doubt |= message.is_streamed() && event.content.is_array();
        if is("message_start") || event.message.content.is_array() {
            blocks.is_in_doubt |= blocks.label.is_some();
            blocks.expect("message_start", &event, name);
        }
        for content in [event.content, event.message.content] {
            let blocks: List<'_, Block<'_>> = content.list();
            for block in blocks.iter() {
                if let Some(position) = self.begin_block(&block, None)? {
                    self.propose(position)?;
                }
            }
        }
        if is("content_block_start") || event.block.is_object() {
            let blocks = &mut self.calls.blocks;
            blocks.expect("content_block_start", &event, name);
            self.begin_block(&event.block.shape(), event.index.count())?;
        }
        if event.delta.partial_json.is_some() {
            let blocks = &mut self.calls.blocks;
            blocks.expect("content_block_delta", &event, name);
            let place = Place::at(event.index)?;
            let is_usual = event.delta.kind.is("input_json_delta");
            match self.find(|call| call.place == place) {
                Some(position) if is_usual => self.append(position, event.delta.partial_json)?,
                // It is for a tool that the provider runs.
                None if place.index.is_some() => {}
                _ => return Err(Uninspected::Malformed),
            }
        }
        if self.calls.blocks.is_in_doubt && !self.calls.all.is_empty() {
            return Err(Uninspected::Malformed);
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
        let number = self.calls.blocks.count;
        self.calls.blocks.count += 1;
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
        self.await_fragments(position)?;
        Ok(Some(position))
    }
}
