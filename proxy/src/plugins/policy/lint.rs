//! The mistakes that would leave a rule silently matching nothing, which CEL itself lets pass.

use std::net::{IpAddr, SocketAddr};

use cel::common::ast::operators::{
    EQUALS, GREATER, GREATER_EQUALS, IN, LESS, LESS_EQUALS, NOT_EQUALS,
};
use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::{IdedExpr, ParseErrors};
use regex::Regex;

use super::variables::{ARGUMENTS, Kind, VARIABLES, Variable};
use crate::config::HostPattern;
use crate::error::{Error, nearest};
use crate::plugins::a2a;

/// The variable of this name, unless it is a type's name or a key inside the arguments.
pub(super) fn variable(path: &str) -> Result<Option<&'static Variable>, Error> {
    let is_key = (path.strip_prefix(ARGUMENTS)).is_some_and(|rest| rest.starts_with('.'));
    if is_key || TYPES.contains(&path) {
        return Ok(None);
    }
    Variable::named(path).map(Some).ok_or_else(|| {
        let names = VARIABLES.iter().map(|variable| variable.name);
        let fields = format!("{path}.");
        let fields: Vec<_> = names
            .clone()
            .filter(|name| name.starts_with(&fields))
            .collect();
        match fields.is_empty() {
            true => unknown("variable", path, &names.collect::<Vec<_>>()),
            false => {
                Error::usage(format!("`{path}` has no value of its own")).help(one_of(&fields))
            }
        }
    })
}

pub(super) fn function(call: &CallExpr) -> Result<(), Error> {
    let name = call.func_name.as_str();
    let is_operator = !name.contains(char::is_alphabetic) || name == IN;
    let receiver = if call.target.is_some() { "x." } else { "" };
    let arguments = &["a", "b", "c"][..call.args.len().min(3)];
    let form = format!("{receiver}{name}({})", arguments.join(", "));
    if is_operator || FUNCTIONS.contains(&&*form) {
        return Ok(());
    }
    let names_in = |form: &'static str| {
        let calls = form.split('.').filter_map(|part| part.split_once('('));
        calls.map(|(name, _)| name)
    };
    let forms = FUNCTIONS.iter().chain(SPECIAL_FORMS).copied();
    Err(
        match forms
            .clone()
            .find(|form| names_in(form).any(|it| it == name))
        {
            Some(form) => Error::usage(format!("`{name}` is not called like this"))
                .help(format!("write `{form}`")),
            None => unknown(
                "function",
                name,
                &forms.flat_map(names_in).collect::<Vec<_>>(),
            ),
        },
    )
}

/// Checks that `variable` can have the value, or each of the values, that it is compared with.
pub(super) fn comparison(
    variable: &Variable,
    operator: &str,
    other: &IdedExpr,
) -> Result<(), Error> {
    let literal = match (operator, &other.expr) {
        (IN, Expr::List(list)) => {
            let mut items = list.elements.iter();
            return items.try_for_each(|item| comparison(variable, EQUALS, item));
        }
        (_, Expr::Literal(literal)) if COMPARISONS.contains(&operator) => literal,
        _ => return Ok(()),
    };
    let is_whole = matches!(operator, EQUALS | NOT_EQUALS);
    let always = match (variable.kind, literal, text(other)) {
        (Kind::OneOf(known), _, Some(text)) if is_whole && !known.contains(&text) => {
            return Err(unknown(&format!("`{}`", variable.name), text, known));
        }
        (Kind::Lowercase | Kind::Host | Kind::Address | Kind::Endpoint, _, Some(text))
            if text.contains(char::is_uppercase) =>
        {
            "in lower case"
        }
        (Kind::Uppercase, _, Some(text)) if text.contains(char::is_lowercase) => "in upper case",
        (
            Kind::Number,
            LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_),
            _,
        )
        | (Kind::Bool, LiteralValue::Boolean(_), _)
        | (Kind::Json, ..) => return Ok(()),
        (_, LiteralValue::Null, _) => {
            return Err(Error::usage(format!("`{}` is never null", variable.name))
                .help("ask whether it is there with `has()`"));
        }
        (Kind::Number, ..) => "a number",
        (Kind::Bool, ..) => "true or false",
        (.., None) => "a string",
        (.., Some(text)) if is_whole => return form(variable, text),
        (Kind::A2aMethod, _, Some(text)) if text.contains('/') => {
            "a name of A2A 1.0, such as \"SendMessage\""
        }
        (.., Some(_)) => return Ok(()),
    };
    Err(
        Error::usage(format!("`{}` is always {always}", variable.name))
            .help(format!("compare it with a value that is {always}")),
    )
}

/// Checks that `text` has the form of the variable's values, and their spelling.
fn form(variable: &Variable, text: &str) -> Result<(), Error> {
    let name = variable.name;
    let always = |form, fix| Error::usage(format!("`{name}` is always {form}")).help(fix);
    let spelling = match (variable.kind, text.parse::<IpAddr>()) {
        (Kind::Address, Ok(address)) => address.to_canonical().to_string(),
        (Kind::Address, Err(_)) => return Err(always("an address", OTHER_DESTINATIONS)),
        (Kind::Endpoint, _) => match text.parse::<SocketAddr>() {
            Ok(it) => SocketAddr::new(it.ip().to_canonical(), it.port()).to_string(),
            Err(_) => return Err(always("an address and a port", OTHER_DESTINATIONS)),
        },
        (Kind::Host, Err(_)) if text.contains([':', '/', '*']) || text.ends_with('.') => {
            let fix = "leave out any scheme, port, path and final dot; for the names below a \
                domain, use endsWith(\".example.com\")";
            return Err(always("one name or address", fix));
        }
        (Kind::A2aMethod, _) => a2a::name_in_1_0(text).to_owned(),
        _ => return Ok(()),
    };
    if spelling == text {
        return Ok(());
    }
    Err(Error::usage(format!("`{name}` is never spelt \"{text}\""))
        .help(format!("write \"{spelling}\"")))
}

/// Reads the network of `cidr`, which is to be tested against `address` if that is a variable.
pub(super) fn network(
    network: Option<&str>,
    address: Option<&Variable>,
) -> Result<HostPattern, Error> {
    let how = "write cidr(\"10.0.0.0/8\").containsIP(destination.address)";
    if let Some(variable) = address.filter(|it| !matches!(it.kind, Kind::Address | Kind::Host)) {
        return Err(Error::usage(format!("`{}` is not an address", variable.name)).help(how));
    }
    let computed = || Error::usage("the network of `cidr` is not written out").help(how);
    HostPattern::network(network.ok_or_else(computed)?)
        .map_err(|fix| Error::usage("the network of `cidr` is not valid").help(fix))
}

/// A pattern must be in the rule, or traffic could choose what it costs to compile.
pub(super) fn pattern(pattern: Option<&str>) -> Result<Regex, Error> {
    let how = "write an RE2 pattern as a raw string, as in x.matches(r\"^\\d+$\")";
    let computed = || Error::usage("the pattern of `matches` is not written out").help(how);
    Regex::new(&with_ascii_classes(pattern.ok_or_else(computed)?)).map_err(|error| {
        let error = error.to_string();
        let cause = error.rsplit("error: ").next().unwrap_or_default();
        Error::usage(format!("the pattern of `matches` is not valid: {cause}")).help(how)
    })
}

/// CEL's patterns are RE2's, whose `\w` and the like are ASCII. The `regex` crate's are Unicode.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut ascii, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let escaped = (character == '\\').then(|| characters.next()).flatten();
        match escaped {
            Some('d') => ascii += "[0-9]",
            Some('D') => ascii += "[^0-9]",
            Some('w') => ascii += "[0-9A-Za-z_]",
            Some('W') => ascii += "[^0-9A-Za-z_]",
            Some('s') => ascii += r"[\t\n\f\r\x20]",
            Some('S') => ascii += r"[^\t\n\f\r\x20]",
            Some('b') => ascii += r"(?-u:\b)",
            Some('B') => ascii += r"(?-u:\B)",
            _ => ascii.extend([character].into_iter().chain(escaped)),
        }
    }
    ascii
}

pub(super) fn syntax(errors: &ParseErrors) -> Error {
    let place = errors.errors.first().map(|error| {
        let (line, column) = error.pos;
        format!(" at {line}:{column} of its condition: {}", error.msg)
    });
    Error::usage(format!("it is not valid CEL{}", place.unwrap_or_default()))
        .help("write a condition such as 'tool.name == \"shell\" && protocol != \"mcp\"'")
}

pub(super) fn message() -> Error {
    Error::usage("there are no message types").help("write a map, as in {\"key\": 1}")
}

/// The value of a string that is written out.
pub(super) fn text(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn unknown(kind: &str, name: &str, known: &[&str]) -> Error {
    let guess = nearest(name, known).map(|nearest| format!("did you mean `{nearest}`?"));
    Error::usage(format!("unknown {kind} `{name}`")).help(guess.unwrap_or_else(|| one_of(known)))
}

fn one_of(names: &[&str]) -> String {
    format!("use one of `{}`", names.join("`, `"))
}

/// The interpreter has more, but traffic could make those, such as `split`, take much memory.
pub(super) const FUNCTIONS: &[&str] = &[
    "x.contains(a)",
    "x.startsWith(a)",
    "x.endsWith(a)",
    "x.matches(a)",
    "x.lowerAscii()",
    "x.upperAscii()",
    "x.trim()",
    "x.size()",
    "matches(a, b)",
    "size(a)",
    "type(a)",
    "dyn(a)",
    "int(a)",
    "uint(a)",
    "double(a)",
    "bool(a)",
    "string(a)",
    "bytes(a)",
];

/// The parser or the compiler expands these, so one that is still a call is written wrongly.
const SPECIAL_FORMS: &[&str] = &[
    "cidr(network).containsIP(address)",
    "has(x.field)",
    "x.all(item, condition)",
    "x.exists(item, condition)",
    "x.exists_one(item, condition)",
    "x.filter(item, condition)",
    "x.map(item, value)",
];

const OTHER_DESTINATIONS: &str = "write `destination == \"10.0.0.5:443\"`, \
    `destination.address == \"10.0.0.5\"` or `cidr(\"10.0.0.0/8\").containsIP(destination.address)`; \
    for a name, use `destination.verified_name`";

const TYPES: &[&str] = &[
    "int",
    "uint",
    "double",
    "bool",
    "string",
    "bytes",
    "list",
    "map",
    "null_type",
    "type",
];

const COMPARISONS: &[&str] = &[
    EQUALS,
    NOT_EQUALS,
    LESS,
    LESS_EQUALS,
    GREATER,
    GREATER_EQUALS,
    "contains",
    "startsWith",
    "endsWith",
];
