//! Tells the session of each tool call as soon as its arguments are whole, since an agent may act on
//! it before the reply has ended.

use crate::pipeline::Exchange;
use crate::plugins::json::Json;
use crate::session::{Canonical, Digest, Proposal, Protocol};

/// What the session has yet to be told of a reply.
#[derive(Default)]
pub(super) struct Drafts {
    /// One for each of the record's tool calls.
    calls: Vec<Draft>,
    response: Option<Digest>,
    /// Some call is ready, or the response has its id.
    is_due: bool,
}

enum Draft {
    Empty,
    Streaming(Box<Canonical>),
    Ready(Option<Digest>),
    Told,
}

impl Drafts {
    pub(super) fn begin(&mut self) {
        self.calls.push(Draft::Empty);
    }

    pub(super) fn forget(&mut self) {
        self.calls.clear();
    }

    pub(super) fn append(&mut self, position: usize, fragment: Json<'_>) {
        let Some(fragment) = fragment.whole_text().filter(|text| !text.is_empty()) else {
            return;
        };
        let draft = &mut self.calls[position];
        // What was told may have been a placeholder, as Anthropic's `{}` is.
        if matches!(draft, Draft::Empty | Draft::Told) {
            *draft = Draft::Streaming(Box::default());
        }
        if let Draft::Streaming(arguments) = draft {
            arguments.push(fragment.as_bytes());
            if let Some(digest) = arguments.digest() {
                (*draft, self.is_due) = (Draft::Ready(Some(digest)), true);
            }
        }
    }

    pub(super) fn set(&mut self, position: usize, arguments: Json<'_>) {
        if arguments.is_some() && !arguments.is("") {
            (self.calls[position], self.is_due) = (Draft::Ready(digest(arguments)), true);
        }
    }

    /// The model has stopped, so its calls have all the arguments that they will get.
    pub(super) fn close(&mut self) {
        for draft in &mut self.calls {
            *draft = match draft {
                Draft::Empty => Draft::Ready(Canonical::arguments(b"")),
                Draft::Streaming(_) => Draft::Ready(None),
                Draft::Ready(_) | Draft::Told => continue,
            };
            self.is_due = true;
        }
    }

    pub(super) fn identify(&mut self, response: Json<'_>) {
        self.response = response.whole_text().map(|id| Digest::response(&id));
        self.is_due = true;
    }

    #[inline]
    pub(super) fn tell(&mut self, exchange: &mut Exchange) {
        if std::mem::take(&mut self.is_due) {
            self.tell_due(exchange);
        }
    }

    #[cold]
    fn tell_due(&mut self, exchange: &mut Exchange) {
        for (position, draft) in self.calls.iter_mut().enumerate() {
            if let Draft::Ready(arguments) = *draft
                && let Some(Protocol::Inference(inference)) = exchange.protocol()
            {
                let call = &inference.tool_calls[position];
                exchange.propose(Proposal {
                    id: call.id.clone(),
                    name: call.name.clone().unwrap_or_default(),
                    arguments,
                });
                *draft = Draft::Told;
            }
        }
        if let Some(response) = self.response.take() {
            exchange.respond(response);
        }
    }
}

/// Of arguments that are given whole, as a value or as a string of JSON.
pub(super) fn digest(arguments: Json<'_>) -> Option<Digest> {
    match arguments.whole_text() {
        Some(json) => Canonical::arguments(json.as_bytes()),
        None => Canonical::arguments(arguments.bytes()),
    }
}
