//! Assembles a reply's tool calls whole, for the plugins that judge them.
//!
//! This is apart from the record, which cuts what is long, follows one choice and skips frames. Here
//! nothing may be left out, and a call that changes after it was proposed is proposed again.

mod anthropic;
mod chat;
mod gemini;
mod numbering;
mod responses;

use super::Api;
use crate::pipeline::{Exchange, Findings, Message, Proposal};
use crate::plugins::json::{Json, Shape};
use crate::plugins::record::LIST;
use crate::session::{Canonical, Uninspected};

/// The calls of one reply.
#[derive(Default)]
pub(super) struct Calls {
    all: Vec<Call>,
    blocks: anthropic::Blocks,
    numbering: numbering::Numbering,
    /// A chat choice has had a whole `message`, which some SDKs put in place of the calls so far.
    is_replaced: bool,
}

#[derive(Default)]
struct Call {
    place: Place,
    /// What Responses calls the item that holds it.
    item: Option<String>,
    proposal: Proposal,
    /// Where the first fragment of the name ends, once another has come.
    first_fragment: Option<usize>,
    /// Where the latest fragment of the name begins.
    last_fragment: usize,
    /// The arguments stand only until a fragment comes.
    is_placeholder: bool,
    /// It is at the same place as an earlier call, to which some SDKs add it.
    is_successor: bool,
    /// Follows the arguments, while the end of their JSON is to be taken for the end of the call.
    json: Option<Box<Canonical>>,
    /// It has been proposed as it now is.
    is_proposed: bool,
    versions: u8,
}

/// How later frames refer to a call.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Place {
    choice: u64,
    field: &'static str,
    index: Option<u64>,
}

/// The calls, while one message is applied to them.
struct Assembly<'a> {
    calls: &'a mut Calls,
    findings: &'a mut Findings,
}

/// An error says why the calls cannot be known.
type Assembled<T = ()> = Result<T, Uninspected>;

impl Calls {
    pub(super) fn read(&mut self, api: Api, message: &Message<'_>, exchange: &mut Exchange) {
        let Some(findings) = exchange.findings() else {
            return;
        };
        let mut assembly = Assembly {
            calls: self,
            findings,
        };
        let assembled = assembly.read(api, message);
        findings.is_unfinished = self.all.iter().any(|call| !call.is_proposed);
        if let Err(reason) = assembled {
            exchange.missed(reason);
        }
    }
}

impl Assembly<'_> {
    fn read(&mut self, api: Api, message: &Message<'_>) -> Assembled {
        match api {
            Api::Chat => self.read_chat(&shape(message)),
            Api::Responses => self.read_responses(message),
            Api::Anthropic => self.read_anthropic(message),
            Api::Gemini => self.read_gemini(&shape(message)),
        }?;
        if !message.is_streamed() || message.data().trim_ascii() == b"[DONE]" {
            return self.propose_all(|_| true);
        }
        Ok(())
    }

    /// Adds a call with no name and no arguments, and gives its position.
    fn begin(&mut self, place: Place, id: Json<'_>) -> Assembled<usize> {
        if self.calls.all.len() == LIST {
            return Err(Uninspected::TooLarge);
        }
        let mut call = Call {
            place,
            ..Call::default()
        };
        call.proposal.id = self.keep(id)?;
        self.calls.all.push(call);
        Ok(self.calls.all.len() - 1)
    }

    /// Adds a call that comes in one piece, and proposes it.
    fn whole(&mut self, id: Json<'_>, name: Json<'_>, arguments: Json<'_>) -> Assembled {
        let position = self.begin(Place::NOWHERE, id)?;
        self.state(position, name, arguments)?;
        self.propose(position)
    }

    fn find(&self, is_it: impl Fn(&Call) -> bool) -> Option<usize> {
        self.calls.all.iter().rposition(is_it)
    }

    /// Gives a call's name and arguments, of which an absent one stays as it is. A client may go by
    /// the name or the arguments that came before, so those are proposed too if they differ.
    fn state(&mut self, position: usize, name: Json<'_>, arguments: Json<'_>) -> Assembled {
        let call = &self.calls.all[position];
        if let Some(arguments) = text(arguments).filter(|text| *text != call.proposal.arguments) {
            if !call.is_placeholder && !call.proposal.arguments.is_empty() {
                self.propose(position)?;
            }
            self.findings.charge(arguments.len())?;
            let call = &mut self.calls.all[position];
            call.proposal.arguments = arguments.into_owned();
            (call.is_proposed, call.is_placeholder) = (false, false);
        }
        let known = &self.calls.all[position].proposal.name;
        if let Some(name) = name.whole_text().filter(|name| name != known) {
            if !known.is_empty() {
                self.propose(position)?;
            }
            self.findings.charge(name.len())?;
            let call = &mut self.calls.all[position];
            call.proposal.name = name.into_owned();
            call.is_proposed = false;
        }
        Ok(())
    }

    /// Lets fragments replace the arguments that a call has begun with. A client may keep those, so
    /// they are proposed if they say anything.
    fn await_fragments(&mut self, position: usize) -> Assembled {
        let call = &mut self.calls.all[position];
        call.is_placeholder = true;
        match call.proposal.arguments.trim_ascii() {
            "" | "{}" => Ok(()),
            _ => self.propose(position),
        }
    }

    /// Adds a fragment of a call's arguments.
    fn append(&mut self, position: usize, fragment: Json<'_>) -> Assembled {
        // Some servers give the arguments as one object. No client joins other values as text.
        let is_all = fragment.is_object() && self.calls.all[position].proposal.arguments.is_empty();
        if fragment.is_some() && !fragment.is_string() && !is_all {
            return Err(Uninspected::Malformed);
        }
        let Some(fragment) = text(fragment).filter(|fragment| !fragment.is_empty()) else {
            return Ok(());
        };
        self.findings.charge(fragment.len())?;
        let call = &mut self.calls.all[position];
        if std::mem::take(&mut call.is_placeholder) {
            call.proposal.arguments.clear();
        }
        // White space after the end of the JSON changes nothing.
        call.is_proposed &= call.has_ended() && fragment.trim_ascii().is_empty();
        if call.has_ended() && !call.is_proposed {
            call.json = None;
        }
        if let Some(json) = &mut call.json {
            json.push(fragment.as_bytes());
        }
        call.proposal.arguments += &fragment;
        Ok(())
    }

    fn propose_all(&mut self, is_over: impl Fn(&Place) -> bool) -> Assembled {
        for position in 0..self.calls.all.len() {
            if is_over(&self.calls.all[position].place) {
                self.propose(position)?;
            }
        }
        Ok(())
    }

    fn propose(&mut self, position: usize) -> Assembled {
        let call = &mut self.calls.all[position];
        if std::mem::replace(&mut call.is_proposed, true) {
            return Ok(());
        }
        call.versions += 1;
        if call.versions > MAX_VERSIONS {
            call.versions = MAX_VERSIONS;
            return Err(Uninspected::TooLarge);
        }
        // Some SDKs join the fragments of a name, some keep the first, and some the last.
        let name = &call.proposal.name[..];
        let first = &name[..call.first_fragment.unwrap_or(name.len())];
        let mut names = vec![name, first, &name[call.last_fragment..]];
        names.dedup();
        for name in names {
            self.findings.proposals.push(Proposal {
                name: name.to_owned(),
                ..call.proposal.clone()
            });
        }
        // Added to the call before, this would make that another tool's, with arguments still valid.
        match call.is_successor && call.proposal.arguments.trim_ascii().is_empty() {
            true => Err(Uninspected::Malformed),
            false => Ok(()),
        }
    }

    fn keep(&mut self, id: Json<'_>) -> Assembled<Option<String>> {
        let id = id.whole_text().filter(|id| !id.is_empty());
        self.findings.charge(id.as_ref().map_or(0, |id| id.len()))?;
        Ok(id.map(Into::into))
    }
}

impl Call {
    fn has_ended(&self) -> bool {
        self.json
            .as_ref()
            .is_some_and(|json| json.digest().is_some())
    }
}

impl Place {
    /// No frame refers to it.
    const NOWHERE: Self = Self {
        choice: 0,
        field: "whole",
        index: None,
    };

    fn at(index: Json<'_>) -> Assembled<Self> {
        Ok(Self {
            index: count(index)?,
            ..Self::default()
        })
    }
}

/// What is not JSON has no calls: it is the record's parser that reports it.
fn shape<'a, S: Shape<'a>>(message: &Message<'a>) -> S {
    let mut shape = S::default();
    shape
        .parse(message.data())
        .map_or_else(|_| S::default(), |()| shape)
}

/// An index. To Python, `-1` is the last.
fn count(index: Json<'_>) -> Assembled<Option<u64>> {
    match index.count() {
        None if index.is_some() => Err(Uninspected::Malformed),
        count => Ok(count),
    }
}

/// Arguments, whether they are given as a value or in a string.
fn text(arguments: Json<'_>) -> Option<std::borrow::Cow<'_, str>> {
    let as_json = || String::from_utf8_lossy(arguments.bytes());
    arguments
        .is_some()
        .then(|| arguments.whole_text().unwrap_or_else(as_json))
}

/// Each version of a call is copied and judged whole. An honest server gives one.
const MAX_VERSIONS: u8 = 8;
