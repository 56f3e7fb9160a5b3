//! Responses gives a call up to four times: in fragments, when its arguments are done, when its item
//! is done, and with the whole response. Clients differ in which they go by.

use super::{Assembled, Assembly, Place, shape};
use crate::pipeline::Message;
use crate::plugins::json::{Json, shapes};
use crate::plugins::record::NAME;
use crate::session::{Canonical, Uninspected};

shapes! {
    /// A frame, or a whole response.
    struct Event {
        "type" => kind: Json<'a>,
        "output_index" => index: Json<'a>,
        "item_id" => item_id: Json<'a>,
        "item" => item: Json<'a>,
        "delta" => delta: Json<'a>,
        "name" => name: Json<'a>,
        "arguments" => arguments: Json<'a>,
        "input" => input: Json<'a>,
        "response" => response: Response<'a>,
        "output" => output: Json<'a>,
    }

    struct Response {
        "output" => output: Json<'a>,
    }

    struct Item {
        "type" => kind: Json<'a>,
        "id" => id: Json<'a>,
        "call_id" => call_id: Json<'a>,
        "name" => name: Json<'a>,
        "arguments" => arguments: Json<'a>,
        "input" => input: Json<'a>,
        "action" | "actions" | "operation" => action: Json<'a>,
    }
}

impl Assembly<'_> {
    pub(super) fn read_responses(&mut self, message: &Message<'_>) -> Assembled {
        let event: Event<'_> = shape(message);
        let kind = event.kind.text(NAME).unwrap_or_default();
        let kind = kind.strip_prefix("response.").unwrap_or(&kind);
        for output in [event.output, event.response.output] {
            for (index, item) in (0..).zip(output.list::<Item<'_>>().iter()) {
                self.finish_item(&item, Some(index))?;
            }
        }
        match kind {
            "output_item.added" => self.add_item(&event.item.shape(), event.index),
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                self.append(self.subject(&event)?, event.delta)
            }
            "function_call_arguments.done" => {
                self.state(self.subject(&event)?, event.name, event.arguments)
            }
            "custom_tool_call_input.done" => {
                self.state(self.subject(&event)?, event.name, event.input)
            }
            _ => self.finish_item(&event.item.shape(), event.index.count()),
        }?;
        match kind {
            "completed" | "incomplete" | "failed" | "error" => self.propose_all(|_| true),
            _ => Ok(()),
        }
    }

    fn add_item(&mut self, item: &Item<'_>, index: Json<'_>) -> Assembled {
        let Some((name, arguments)) = item.call() else {
            return Ok(());
        };
        let position = self.begin(Place::at(index)?, item.call_id)?;
        self.state(position, name, arguments)?;
        let id = self.keep(item.id)?;
        let call = &mut self.calls.all[position];
        call.item = id;
        let is_json = Canonical::arguments(call.proposal.arguments.as_bytes()).is_some();
        if is_json && item.kind.is("function_call") {
            return self.await_fragments(position);
        }
        // A built-in tool's item is filled in when it is done.
        call.is_placeholder = is_json && !item.kind.is("custom_tool_call");
        Ok(())
    }

    fn finish_item(&mut self, item: &Item<'_>, index: Option<u64>) -> Assembled {
        let Some((name, arguments)) = item.call() else {
            return Ok(());
        };
        let place = Place {
            index,
            ..Place::default()
        };
        let known = self.find(|call| match &call.proposal.id {
            Some(id) => item.call_id.is(id),
            None => call.place == place,
        });
        let position = known.map_or_else(|| self.begin(place, item.call_id), Ok)?;
        self.state(position, name, arguments)?;
        self.propose(position)
    }

    /// The call that a frame adds to. Lenient servers give no index.
    fn subject(&self, event: &Event<'_>) -> Assembled<usize> {
        let place = Place::at(event.index)?;
        let is_item = |id: &String| event.item_id.is(id);
        let by_item = self.find(|call| call.item.as_ref().is_some_and(is_item));
        let by_index = self.find(|call| call.place == place);
        let subject = match (by_item, place.index) {
            (Some(_), None) => by_item,
            // Clients differ in which they go by.
            (Some(_), Some(_)) => by_index.filter(|_| by_index == by_item),
            (None, _) => by_index,
        };
        subject.ok_or(Uninspected::Malformed)
    }
}

impl<'a> Item<'a> {
    /// Its name and arguments, if it is a call for the client to make. A built-in tool, such as the
    /// shell, goes by its type. What the provider runs itself has no `call_id`.
    fn call(&self) -> Option<(Json<'a>, Json<'a>)> {
        match &*self.kind.text(NAME)? {
            "function_call" => Some((self.name, self.arguments)),
            "custom_tool_call" => Some((self.name, self.input)),
            kind if kind.ends_with("_call") && self.call_id.is_string() => {
                let given = [self.action, self.arguments, self.input];
                let arguments = given.into_iter().find(|json| json.is_some());
                Some((self.kind, arguments.unwrap_or_default()))
            }
            _ => None,
        }
    }
}
