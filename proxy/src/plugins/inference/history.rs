//! What a prompt's messages say about its session, in the spellings of all four APIs.

use std::collections::VecDeque;

use super::drafts;
use crate::plugins::json::{Json, shapes};
use crate::plugins::record;
use crate::session::{Proposal, Said, ToolResult};

shapes! {
    /// A message, an item of Responses, or a block, a part or a tool call inside a message.
    struct Entry {
        "role" => role: Json<'a>,
        "type" => kind: Json<'a>,
        "content" | "parts" => content: Json<'a>,
        "text" => text: Json<'a>,
        "tool_calls" => calls: Json<'a>,
        "id" => id: Json<'a>,
        "call_id" | "tool_call_id" | "tool_use_id" => call_id: Json<'a>,
        "function" | "custom" | "functionCall" | "function_call" => function: Json<'a>,
        "functionResponse" | "function_response" => response: Json<'a>,
        "name" => name: Json<'a>,
        "arguments" | "input" | "args" | "action" | "operation" => arguments: Json<'a>,
    }
}

/// The latest tool results, newest first.
pub(super) fn results(messages: Json<'_>) -> Vec<ToolResult> {
    let mut history = History::default();
    for message in messages.list::<Entry<'_>>().iter() {
        let inner = [message.content, message.calls].map(Json::list::<Entry<'_>>);
        let before = history.results_seen;
        history.add(&message);
        for list in &inner {
            list.for_each(|entry| history.add(entry));
        }
        if history.results_seen == before {
            history.stale = before;
        }
    }
    let newest_first = history.results.iter().rev().enumerate();
    let fresh = history.results_seen - history.stale;
    newest_first
        .filter_map(|(age, &(id, call))| identify(id, call, age < fresh))
        .collect()
}

/// The last thing that the user said.
pub(super) fn said(messages: Json<'_>) -> Option<Said> {
    if let Some(text) = messages.whole_text() {
        return Some(Said::new(&text, &text));
    }
    let list = messages.list::<Entry<'_>>();
    let users = list
        .iter()
        .filter(|it| it.role.is("user") || !it.role.is_some());
    let texts = users.map(|message| {
        let parts = message.content.list::<Entry<'_>>();
        let texts = std::iter::once(message.content).chain(parts.iter().map(|part| part.text));
        texts.filter_map(Json::whole_text).collect::<Vec<_>>()
    });
    let last = texts.filter(|parts| !parts.is_empty()).last()?;
    Some(Said::from_parts(&last))
}

/// The latest calls and results of a prompt.
#[derive(Default)]
struct History<'a> {
    calls: VecDeque<Named<'a>>,
    /// The id that each quotes, and its call if the prompt repeats that.
    results: VecDeque<(Json<'a>, Option<Named<'a>>)>,
    results_seen: usize,
    /// How many of those some other message has followed.
    stale: usize,
}

#[derive(Clone, Copy)]
struct Named<'a> {
    id: Json<'a>,
    name: Json<'a>,
    arguments: Json<'a>,
}

impl<'a> History<'a> {
    fn add(&mut self, entry: &Entry<'a>) {
        let kind = entry.kind.text(record::NAME).unwrap_or_default();
        let named = |inner: Entry<'a>| Named {
            id: [entry.call_id, entry.id, inner.id]
                .into_iter()
                .find(|id| id.is_string())
                .unwrap_or_default(),
            name: inner.name,
            arguments: inner.arguments,
        };
        if entry.function.is_object() {
            push(&mut self.calls, named(entry.function.shape()));
        } else if kind == "tool_use" || kind.ends_with("_call") {
            push(&mut self.calls, named(*entry));
        } else if entry.response.is_object() {
            self.add_result(named(entry.response.shape()));
        } else if entry.call_id.is_string() || entry.role.is("tool") || entry.role.is("function") {
            self.add_result(named(*entry));
        }
    }

    /// Finds its call now, since a later one may have the same id.
    fn add_result(&mut self, result: Named<'a>) {
        let is_its_call = |call: &&Named<'_>| match result.id.is_string() {
            true => call.id.bytes() == result.id.bytes(),
            false => !result.name.is_some() || call.name.bytes() == result.name.bytes(),
        };
        let call = self.calls.iter().rfind(is_its_call).copied();
        push(&mut self.results, (result.id, call));
        self.results_seen += 1;
    }
}

fn identify(id: Json<'_>, call: Option<Named<'_>>, is_fresh: bool) -> Option<ToolResult> {
    let Some(call) = call else {
        return Some(ToolResult::of_id(&record::name(id)?, is_fresh));
    };
    let call = Proposal {
        id: record::name(call.id),
        name: record::name(call.name).unwrap_or_default(),
        arguments: drafts::digest(call.arguments),
    };
    Some(ToolResult::of(&call, is_fresh))
}

fn push<T>(latest: &mut VecDeque<T>, item: T) {
    if latest.len() == LATEST {
        latest.pop_front();
    }
    latest.push_back(item);
}

/// More than models call at once.
const LATEST: usize = 16;
