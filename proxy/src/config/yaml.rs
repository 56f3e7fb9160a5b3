//! Turns a file's bytes into [`Node`]s.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::Mistake;
use super::node::{Node, Value};

pub(super) fn parse(bytes: &[u8]) -> Result<Node, Mistake> {
    let text = decode(bytes)?;
    let mut reader = Reader {
        text,
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        weight: 0,
    };
    let mut root = Node::null(1, "");
    loop {
        let document = match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => continue,
            (event, line) => reader.node(event, line, "", 0)?,
        };
        match (&root.value, &document.value) {
            (_, Value::Null) => {}
            (Value::Null, _) => root = document,
            _ => {
                return Err(Mistake::new("a second YAML document begins")
                    .at(document.line)
                    .help("remove the `---` above it"));
            }
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// Each anchored node, with its weight.
    anchors: HashMap<usize, (Node, usize)>,
    /// Roughly the bytes that the nodes so far take, counting each copy that an alias makes.
    weight: usize,
}

impl<'a> Reader<'a> {
    fn node(
        &mut self,
        event: Event<'a>,
        line: usize,
        key: &str,
        depth: usize,
    ) -> Result<Node, Mistake> {
        if depth > MAX_DEPTH {
            return Err(too_complex(line));
        }
        let weight_before = self.weight;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.weigh(text.len(), line)?;
                let is_quoted =
                    is_tagged_text(tag.as_deref(), line)? || style != ScalarStyle::Plain;
                (scalar(text.into_owned(), is_quoted), anchor)
            }
            Event::SequenceStart(anchor, _) => (self.list(key, depth + 1)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth + 1)?, anchor),
            Event::Alias(anchor) => {
                // An anchor is missing only while its own node is being read.
                let (node, weight) = self.anchors.get(&anchor).ok_or_else(|| too_complex(line))?;
                let (value, weight) = (node.value.clone(), *weight);
                if depth + height(&value) > MAX_DEPTH {
                    return Err(too_complex(line));
                }
                self.weigh(weight, line)?;
                (value, NO_ANCHOR)
            }
            _ => return Err(Mistake::new("not valid YAML: a value is missing").at(line)),
        };
        self.weigh(size_of::<Node>() + key.len(), line)?;
        let key = key.to_owned();
        let node = Node { line, key, value };
        if anchor != NO_ANCHOR {
            let weight = self.weight - weight_before;
            self.anchors.insert(anchor, (node.clone(), weight));
            self.weigh(weight, line)?;
        }
        Ok(node)
    }

    fn list(&mut self, key: &str, depth: usize) -> Result<Value, Mistake> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, line) => items.push(self.node(event, line, key, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, Mistake> {
        let mut entries = Vec::new();
        let mut names = HashSet::new();
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => return Ok(Value::Map(entries)),
                (event, line) => self.node(event, line, "", depth)?,
            };
            let Some(name) = key.text() else {
                let mistake = Mistake::new("a key must be a name").at(key.line);
                return Err(mistake.help(QUOTE_IT));
            };
            if !names.insert(name.to_owned()) {
                let mistake = Mistake::new(format!("`{name}` is given twice")).at(key.line);
                return Err(mistake.help("merge the two, or remove one"));
            }
            let (event, line) = self.next()?;
            let mut value = self.node(event, line, name, depth)?;
            if matches!(value.value, Value::Null) {
                // The parser places an absent value at whatever comes next.
                value.line = key.line;
            }
            entries.push((key, value));
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, usize), Mistake> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(Mistake::new(format!("not valid YAML: {}", error.info()))
                .at(error.marker().line())
                .help(syntax_help(self.text))),
            None => Ok((Event::StreamEnd, 1)),
        }
    }

    fn weigh(&mut self, more: usize, line: usize) -> Result<(), Mistake> {
        self.weight += more;
        if self.weight > MAX_WEIGHT {
            return Err(too_complex(line));
        }
        Ok(())
    }
}

fn decode(bytes: &[u8]) -> Result<&str, Mistake> {
    let mistake = |problem: &str, offset: usize| {
        let line = 1 + memchr::memchr_iter(b'\n', &bytes[..offset]).count();
        Mistake::new(problem).at(line)
    };
    let text = str::from_utf8(bytes).map_err(|error| {
        mistake("the text is not UTF-8", error.valid_up_to()).help("save the file as UTF-8")
    })?;
    // The parser takes a NUL for the end of the file, and would ignore the rest.
    match text.find('\0') {
        Some(offset) => Err(mistake("the text has a NUL byte", offset)
            .help("remove it, or save the file as UTF-8 if it is UTF-16")),
        None => Ok(text.trim_start_matches('\u{feff}')),
    }
}

/// Names the causes that come with pasted text, which the parser's own message does not.
fn syntax_help(text: &str) -> String {
    let cause = |line: &str| match line.trim_start() {
        _ if line.contains('\u{a0}') => Some("has a no-break space: type a plain one"),
        line if line.starts_with("```") => Some("is a Markdown fence: remove it"),
        line if line.starts_with("//") => Some("begins with `//`: a comment begins with `#`"),
        _ => None,
    };
    let mut lines = text.lines().zip(1..);
    match lines.find_map(|(line, number)| Some((number, cause(line)?))) {
        Some((number, cause)) => format!("line {number} {cause}"),
        None => format!("indent with spaces, not tabs, and {QUOTE_IT}"),
    }
}

fn scalar(text: String, is_quoted: bool) -> Value {
    match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" if !is_quoted => Value::Null,
        _ => Value::Scalar { text, is_quoted },
    }
}

fn is_tagged_text(tag: Option<&Tag>, line: usize) -> Result<bool, Mistake> {
    match tag {
        Some(tag) if tag.is_yaml_core_schema() => Ok(tag.suffix == "str"),
        Some(tag) => Err(Mistake::new(format!("`{tag}` reads as a YAML tag"))
            .at(line)
            .help(QUOTE_IT)),
        None => Ok(false),
    }
}

fn height(value: &Value) -> usize {
    let tallest = match value {
        Value::List(items) => items.iter().map(|item| height(&item.value)).max(),
        Value::Map(entries) => entries.iter().map(|(_, node)| height(&node.value)).max(),
        Value::Null | Value::Scalar { .. } => None,
    };
    tallest.map_or(0, |height| height + 1)
}

fn too_complex(line: usize) -> Mistake {
    Mistake::new("values nest too deeply, or aliases repeat too much")
        .at(line)
        .help("write the values out, with less nesting")
}

const QUOTE_IT: &str = "put quotes round a value that has any of `[]{}:#*&!` in it";
const NO_ANCHOR: usize = 0;
/// Nodes are read, copied and dropped by recursion.
const MAX_DEPTH: usize = 64;
/// Aliases of aliases grow exponentially.
const MAX_WEIGHT: usize = 32 << 20;
