//! What traffic says about its session, in a form that is bounded and the same for all protocols.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use super::texts::Needle;
use super::{Caller, Content};

/// What one request says about its session.
#[derive(Debug, Default)]
pub(crate) struct Clues {
    /// A2A's `contextId`.
    pub(crate) context: Option<Name>,
    /// A2A's task.
    pub(crate) task: Option<Digest>,
    /// The value of a session header.
    pub(crate) header: Option<Name>,
    /// `Mcp-Session-Id`, which is a credential.
    pub(crate) transport: Option<Digest>,
    pub(crate) traces: Vec<Digest>,
    /// Of an inbound request.
    pub(crate) caller: Option<Caller>,
    /// The MCP tools that it calls.
    pub(crate) tools: Vec<ToolUse>,
    /// The latest tool results in a prompt, newest first.
    pub(crate) results: Vec<ToolResult>,
    /// `previous_response_id`.
    pub(crate) previous: Option<Digest>,
    /// Whether it is an A2A call that sends a message.
    pub(crate) sends_message: bool,
    /// What an inbound caller says.
    pub(crate) said: Option<Said>,
}

/// Stands for a value that is only ever compared. It is keyed anew in each run, so traffic cannot
/// aim at a collision, and nobody can test a guess against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digest(pub(crate) u64);

impl Digest {
    pub(crate) fn of(value: impl Hash) -> Self {
        let mut hasher = Self::hasher();
        value.hash(&mut hasher);
        Self(hasher.finish())
    }

    pub(super) fn hasher() -> DefaultHasher {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        KEY.build_hasher()
    }

    /// The trace that a W3C `traceparent` names.
    pub(crate) fn trace(traceparent: &str) -> Option<Self> {
        let id = traceparent.split('-').nth(1)?;
        let is_hex = id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        let id = u128::from_str_radix(id, 16).ok()?;
        (is_hex && id != 0).then(|| Self::of_trace(id.to_be_bytes()))
    }

    pub(super) fn of_trace(id: [u8; 16]) -> Self {
        Self::of(("trace", id))
    }

    pub(crate) fn task(id: &str) -> Self {
        Self::of(("task", id))
    }

    pub(crate) fn response(id: &str) -> Self {
        Self::of(("response", id))
    }

    /// A tool call, by its id alone.
    pub(super) fn call_id(id: &str) -> Self {
        Self::of(("call", id))
    }

    /// A tool call by all that it has, since some servers reuse ids and Gemini gives none.
    pub(super) fn call(id: Option<&str>, name: &str, arguments: Option<Self>) -> Self {
        Self::of(("call", id, name, arguments))
    }
}

/// A session's name, as traffic gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name(String);

impl Name {
    /// Long names that begin alike stay apart.
    pub(crate) fn new(text: &str) -> Option<Self> {
        if text.len() <= LONGEST_NAME {
            return (!text.is_empty()).then(|| Self(text.to_owned()));
        }
        let start = &text[..text.floor_char_boundary(LONGEST_NAME - 20)];
        Some(Self(format!("{start}…{:016x}", Digest::of(text).0)))
    }

    /// The session's id. A tilde keeps it from passing for one that Weir gives.
    pub(super) fn id(&self, workload: &str) -> Arc<str> {
        let plain = self.0.trim_start_matches('~');
        if plain == workload || plain.starts_with("weir-") {
            return format!("~{}", self.0).into();
        }
        self.0.as_str().into()
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of(("name", &self.0))
    }
}

/// An MCP `tools/call`.
#[derive(Debug)]
pub(crate) struct ToolUse {
    /// Its place in a batch.
    pub(crate) position: usize,
    pub(crate) name: String,
    pub(crate) arguments: Digest,
}

/// A tool call that a model has proposed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    /// `None` if they are not JSON.
    pub(crate) arguments: Option<Digest>,
}

impl Proposal {
    /// Frameworks put the server's name before a tool's, and replace what models do not allow.
    pub(super) fn is_for(&self, tool: &ToolUse) -> bool {
        let Some(start) = self.name.len().checked_sub(tool.name.len()) else {
            return false;
        };
        let (prefix, name) = self.name.as_bytes().split_at(start);
        let is_separator = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
        let is_alike = |(one, other)| one == other || (is_separator(one) && is_separator(other));
        self.arguments == Some(tool.arguments)
            && prefix.last().is_none_or(is_separator)
            && name.iter().zip(tool.name.as_bytes()).all(is_alike)
    }

    /// What a prompt with its result is known by.
    pub(super) fn marks(&self) -> impl Iterator<Item = Digest> + use<> {
        let whole = Digest::call(self.id.as_deref(), &self.name, self.arguments);
        let id = self.id.as_deref().map(Digest::call_id);
        std::iter::once(whole).chain(id)
    }
}

/// A tool's result in a prompt.
#[derive(Debug)]
pub(crate) struct ToolResult {
    /// What it may be known by, best first.
    pub(super) marks: [Option<Digest>; 2],
    /// Nothing follows it but other results, so it is not mere history.
    pub(super) is_fresh: bool,
}

impl ToolResult {
    /// The result of a call that the prompt repeats.
    pub(crate) fn of(call: &Proposal, is_fresh: bool) -> Self {
        let id = call.id.as_deref();
        let whole = Digest::call(id, &call.name, call.arguments);
        // A framework may have changed the arguments, but `call_0` alone says nothing.
        let id = id.filter(|id| id.len() >= SHORTEST_UNIQUE_ID);
        Self {
            marks: [Some(whole), id.map(Digest::call_id)],
            is_fresh,
        }
    }

    /// The result of a call that the prompt only names.
    pub(crate) fn of_id(id: &str, is_fresh: bool) -> Self {
        Self {
            marks: [None, Some(Digest::call_id(id))],
            is_fresh,
        }
    }
}

/// A user's message.
#[derive(Debug)]
pub(crate) struct Said {
    pub(super) message: Arc<str>,
    pub(super) needle: Option<Needle>,
}

impl Said {
    /// Agents join a message's parts in many ways, so only `longest_part` is looked for in prompts.
    pub(crate) fn new(message: &str, longest_part: &str) -> Self {
        Self {
            message: message[..message.floor_char_boundary(Content::LIMIT)].into(),
            needle: Needle::of(longest_part),
        }
    }

    pub(crate) fn from_parts(parts: &[impl AsRef<str>]) -> Self {
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        let longest = parts.iter().max_by_key(|part| part.len());
        Self::new(&parts.join("\n"), longest.unwrap_or(&""))
    }
}

const LONGEST_NAME: usize = 256;
/// Providers' random ids have 24 characters or more, and counters far fewer.
const SHORTEST_UNIQUE_ID: usize = 16;
