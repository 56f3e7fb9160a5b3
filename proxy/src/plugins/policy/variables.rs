//! The variables that rules can read. Their names are a promise, and follow the events' fields.

use std::borrow::Cow;
use std::sync::OnceLock;

use cel::common::types::{CelBool, CelInt, CelString};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;

use super::arguments::Arguments;
use super::case::{Case, Subject};
use super::functions::Fault;
use crate::plugins::a2a::name_in_1_0;
use crate::plugins::record;
use crate::session::{A2a, Inference, Mcp, Protocol};

pub(super) struct Variable {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) topic: Topic,
    read: for<'a> fn(&Case<'a>) -> Fact<'a>,
}

impl Variable {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        VARIABLES.iter().find(|variable| variable.name == name)
    }

    const fn new(name: &'static str, kind: Kind, read: for<'a> fn(&Case<'a>) -> Fact<'a>) -> Self {
        Self {
            name,
            kind,
            topic: Topic::Other,
            read,
        }
    }

    const fn about(mut self, topic: Topic) -> Self {
        self.topic = topic;
        self
    }
}

/// The values that a variable can have.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Lowercase,
    Uppercase,
    /// A name or an address, in lower case.
    Host,
    Address,
    /// An address and a port.
    Endpoint,
    /// As version 1.0 names it, since the caller chooses the version.
    A2aMethod,
    OneOf(&'static [&'static str]),
    Number,
    Bool,
    Json,
}

/// What reading a variable makes a rule about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Topic {
    Tool,
    /// Tools, but only when they are called over MCP.
    McpTool,
    /// MCP's methods, of which servers have their own.
    Method,
    /// What only an answer has.
    Answer,
    Totals,
    Other,
}

/// A case's variables. Each is made only when a rule comes to it, and the arguments only once.
pub(super) struct Facts<'a> {
    case: Case<'a>,
    arguments: OnceLock<Result<Arguments, Fault>>,
}

impl<'a> Facts<'a> {
    pub(super) fn new(case: Case<'a>) -> Self {
        Self {
            case,
            arguments: OnceLock::new(),
        }
    }

    /// For a rule that reads the arguments again inside this many loops over them.
    pub(super) fn for_rule(&self, rereads: u32) -> impl VariableResolver {
        Reader {
            facts: self,
            rereads,
        }
    }
}

struct Reader<'a> {
    facts: &'a Facts<'a>,
    rereads: u32,
}

impl VariableResolver for Reader<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let Facts { case, arguments } = self.facts;
        if name != ARGUMENTS {
            return (Variable::named(name)?.read)(case).map(CowVal::Owned);
        }
        let json = case.tool?.arguments;
        Some(match arguments.get_or_init(|| Arguments::parse(json)) {
            Ok(arguments) if arguments.affords(self.rereads) => CowVal::Borrowed(arguments.value()),
            Ok(_) => CowVal::owned(Fault::TooLarge),
            Err(fault) => CowVal::owned(*fault),
        })
    }
}

/// A variable's value, which may be a [`Fault`]. `None` if the case does not have it.
type Fact<'a> = Option<Box<dyn Val + 'a>>;

pub(super) const ARGUMENTS: &str = "tool.arguments";

#[rustfmt::skip]
pub(super) static VARIABLES: &[Variable] = {
    use Kind::{A2aMethod, Address, Bool, Endpoint, Host, Json, Lowercase, Number, OneOf, Text, Uppercase};
    use Variable as V;
    const PROTOCOLS: Kind = OneOf(&["mcp", "a2a", "inference", "http", "tunnel"]);
    const ATTRIBUTIONS: Kind = OneOf(&["turn", "header", "tool_call", "content", "sole_turn", "none"]);
    const APIS: Kind = OneOf(&["openai-chat", "openai-responses", "anthropic-messages", "gemini"]);
    const STATES: Kind = OneOf(&[
        "submitted", "working", "input-required", "auth-required", "completed", "failed", "canceled", "rejected", "unknown",
    ]);
    &[
        V::new("protocol", PROTOCOLS, |case| text(protocol(case))),
        V::new("direction", OneOf(&["outbound", "inbound"]), |case| text(case.peers.direction.as_str())),
        V::new("process", Text, |case| text(case.peers.process.as_deref()?)),

        V::new("workload.id", Text, |case| text(&case.peers.workload.id)),
        V::new("workload.name", Text, |case| text(&case.peers.workload.name)),
        V::new("workload.container", Text, |case| text(case.peers.container_id()?)),
        V::new("workload.container_name", Text, |case| text(case.peers.container_name()?)),
        V::new("workload.namespace", Text, |case| text(case.peers.workload.namespace()?)),
        V::new("workload.pod", Text, |case| text(case.peers.workload.pod_name()?)),
        V::new("workload.totals.calls", Number, |case| number(case.spent.workload.calls)).about(Topic::Totals),
        V::new("workload.totals.errors", Number, |case| number(case.spent.workload.errors)).about(Topic::Totals),
        V::new("workload.totals.input_tokens", Number, |case| number(case.spent.workload.input_tokens)).about(Topic::Totals),
        V::new("workload.totals.output_tokens", Number, |case| number(case.spent.workload.output_tokens)).about(Topic::Totals),

        V::new("session", Text, |case| text(case.session)),
        V::new("attribution", ATTRIBUTIONS, |case| text(case.attribution.as_str())),
        V::new("session.totals.calls", Number, |case| number(case.spent.session.calls)).about(Topic::Totals),
        V::new("session.totals.errors", Number, |case| number(case.spent.session.errors)).about(Topic::Totals),
        V::new("session.totals.input_tokens", Number, |case| number(case.spent.session.input_tokens)).about(Topic::Totals),
        V::new("session.totals.output_tokens", Number, |case| number(case.spent.session.output_tokens)).about(Topic::Totals),

        V::new("destination", Endpoint, |case| text(case.peers.destination.to_string())),
        V::new("destination.address", Address, |case| text(case.peers.destination.ip().to_string())),
        V::new("destination.port", Number, |case| number(case.peers.destination.port().into())),
        V::new("destination.host", Host, claimed_name),
        V::new("destination.sni", Host, |case| domain(case.sni?)),
        V::new("destination.verified_name", Host, |case| domain(case.verified_name?)),

        V::new("http.method", Uppercase, |case| text(case.method?.to_ascii_uppercase())),
        V::new("http.host", Lowercase, |case| uncut(case.host?.to_ascii_lowercase(), LONGEST_IN_HEAD)),
        V::new("http.path", Text, path),

        V::new("tool.name", Text, |case| uncut(case.tool?.name, LONGEST_TOOL)).about(Topic::Tool),
        // `Reader` makes this one, since it is kept from rule to rule.
        V::new(ARGUMENTS, Json, |_| None).about(Topic::Tool),

        V::new("mcp.method", Text, |case| name(mcp(case)?.method()?)).about(Topic::Method),
        V::new("mcp.tool", Text, |case| target(case, mcp(case)?.tool()?)).about(Topic::McpTool),
        V::new("mcp.resource", Text, |case| target(case, mcp(case)?.resource()?)),
        V::new("mcp.prompt", Text, |case| target(case, mcp(case)?.prompt()?)),
        V::new("mcp.version", Text, |case| name(mcp(case)?.version()?)),
        V::new("mcp.proposed_by", Text, |case| text(mcp(case)?.proposed_by()?)),
        V::new("mcp.is_error", Bool, |case| flag(mcp(case)?.is_error()?)).about(Topic::Answer),

        V::new("a2a.method", A2aMethod, |case| name(name_in_1_0(a2a(case)?.method()?))),
        V::new("a2a.version", Text, |case| name(a2a(case)?.version()?)),
        V::new("a2a.context_id", Text, |case| name(a2a(case)?.context_id()?)),
        V::new("a2a.task_id", Text, |case| name(a2a(case)?.task_id()?)),
        V::new("a2a.state", STATES, |case| name(a2a(case)?.state()?)).about(Topic::Answer),

        V::new("inference.api", APIS, |case| text(inference(case)?.api())),
        V::new("inference.model", Text, |case| name(inference(case)?.model()?)),
        V::new("inference.stream", Bool, |case| flag(inference(case)?.stream() == Some(true))),
    ]
};

fn protocol(case: &Case<'_>) -> &'static str {
    match case.subject {
        Subject::Tunnel => "tunnel",
        _ => case.record.map_or("http", Protocol::name),
    }
}

fn mcp<'a>(case: &Case<'a>) -> Option<&'a Mcp> {
    match case.record? {
        Protocol::Mcp(mcp) => Some(mcp),
        _ => None,
    }
}

fn a2a<'a>(case: &Case<'a>) -> Option<&'a A2a> {
    match case.record? {
        Protocol::A2a(a2a) => Some(a2a),
        _ => None,
    }
}

fn inference<'a>(case: &Case<'a>) -> Option<&'a Inference> {
    match case.record? {
        Protocol::Inference(inference) => Some(inference),
        _ => None,
    }
}

/// The name that the client gives the server: in its request, or else in its TLS hello.
fn claimed_name<'a>(case: &Case<'a>) -> Fact<'a> {
    let Some(host) = case.host else {
        return domain(case.sni?);
    };
    let name = match host.strip_prefix('[') {
        Some(address) => address.split(']').next(),
        None => host.split(':').next(),
    };
    domain(name?)
}

/// In the one spelling of the many that name the same server.
fn domain<'a>(name: &str) -> Fact<'a> {
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    uncut(name, LONGEST_IN_HEAD)
}

/// The path as routers read it: with its escapes decoded, and its slashes single.
fn path<'a>(case: &Case<'a>) -> Fact<'a> {
    let mut rest = Some(case.path).filter(|path| !path.is_empty())?.as_bytes();
    if rest.len() > LONGEST_IN_HEAD {
        return Some(Box::new(Fault::TooLarge));
    }
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut path = Vec::with_capacity(rest.len());
    while let [first, after @ ..] = rest {
        let byte;
        (byte, rest) = match (
            first,
            after.first().and_then(digit),
            after.get(1).and_then(digit),
        ) {
            (b'%', Some(high), Some(low)) => ((high * 16 + low) as u8, &after[2..]),
            _ => (*first, after),
        };
        if byte != b'/' || path.last() != Some(&b'/') {
            path.push(byte);
        }
    }
    let path = String::from_utf8_lossy(&path).into_owned();
    // Some servers resolve these and some do not, so there is no one path to judge.
    if path
        .split(['/', '\\', ';'])
        .any(|part| matches!(part, "." | ".."))
    {
        return Some(Box::new(Fault::DotSegment));
    }
    text(path)
}

fn target<'a>(case: &Case<'a>, recorded: &'a str) -> Fact<'a> {
    case.target.map_or_else(|| name(recorded), text)
}

/// A string from a record, which marks what it has cut.
fn name(recorded: &str) -> Fact<'_> {
    match recorded.ends_with('…') {
        true => uncut(recorded, record::NAME - char::MAX_LEN_UTF8),
        false => text(recorded),
    }
}

/// What is longer than `longest` may have lost the very end that a rule looks for.
fn uncut<'a>(value: impl Into<Cow<'a, str>>, longest: usize) -> Fact<'a> {
    match value.into() {
        value if value.len() > longest => Some(Box::new(Fault::TooLarge)),
        value => text(value),
    }
}

fn text<'a>(value: impl Into<Cow<'a, str>>) -> Fact<'a> {
    Some(Box::new(CelString::from(value.into())))
}

fn number<'a>(value: u64) -> Fact<'a> {
    // So that a rule can add counts up, whatever a provider has reported.
    Some(Box::new(CelInt::from(value.min(1 << 53) as i64)))
}

fn flag<'a>(value: bool) -> Fact<'a> {
    Some(Box::new(CelBool::from(value)))
}

/// An exchange keeps 2,048 bytes of its host and its path, less a character that is split there.
const LONGEST_IN_HEAD: usize = 2048 - char::MAX_LEN_UTF8;
/// No tool has such a name, and a loop over the arguments could scan it once for each.
const LONGEST_TOOL: usize = 1024;
