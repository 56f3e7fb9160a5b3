//! One session, as the story of its turns.

use std::io::{self, Write};

use serde_json::Value;

use super::grid::{Cell, GAP, Grid, Look, paragraph};
use super::tree::{Node, Tree};
use crate::session::Usage;
use crate::view::units::{self, plural};
use crate::view::{Description, Record, Style, Summary, ToolCall, brief};

pub(super) fn print(
    session: &Summary,
    events: &[Record],
    look: Look,
    output: &mut impl Write,
) -> io::Result<()> {
    let mut timeline = Timeline::default();
    timeline.heading(session, events);
    timeline.calls(&Tree::of(events, session.is_open()));
    timeline.totals(session, events);

    let rows = timeline.lines.iter().filter_map(|line| match line {
        Line::Row(cells) => Some(&cells[..]),
        _ => None,
    });
    let mut grid = Grid::new(rows, look);
    // The subject gives way first, then the outcome, and then the subject again.
    for (column, least) in [(1, 32), (2, 12), (1, 20)] {
        grid.narrow(column, least, look.width);
    }
    timeline.lines.iter().try_for_each(|line| match line {
        Line::Blank => writeln!(output),
        Line::Text(cell) => paragraph(0, cell, look, output),
        Line::Row(cells) => grid.print(&cells[..], output),
        Line::Note(cell) => paragraph(CLOCK + GAP, cell, look, output),
        Line::Glimpse(cell) => {
            let room = look.width.map(|width| width.saturating_sub(CLOCK + GAP));
            paragraph(CLOCK + GAP, &cell.within(room), look, output)
        }
    })
}

#[derive(Default)]
struct Timeline {
    lines: Vec<Line>,
    turns: u64,
    /// How many calls the totals count whose events are not here.
    missing: u64,
    /// The date that the times below are on.
    day: Option<String>,
    /// What the user last said to a model, which an agent sends again and again.
    said: Option<String>,
}

enum Line {
    Blank,
    Text(Cell),
    /// The time, the subject, the outcome, the tokens and the duration.
    Row(Box<[Cell; 5]>),
    /// Under a row's subject.
    Note(Cell),
    /// The same, but never more than a line.
    Glimpse(Cell),
}

impl Timeline {
    fn heading(&mut self, session: &Summary, events: &[Record]) {
        let (id, workload) = (&session.id, &session.workload.name);
        self.text(&format!("Session {id} of {workload}"), Style::Bold);
        if session.is_own() {
            self.text(
                "The workload's own: the calls that fit no user.",
                Style::Dim,
            );
        }
        let kept = events.iter().filter(|event| event.kind == "response");
        self.missing = session.totals.calls.saturating_sub(kept.count() as u64);
        if self.missing > 0 {
            let calls = plural(self.missing, "call");
            let missing = format!("Only the totals still know of {calls}.");
            self.text(&missing, Style::Warning);
        }
    }

    fn calls(&mut self, tree: &Tree<'_>) {
        let mut follows_turn = false;
        for node in tree.roots.iter().map(|root| &tree.nodes[*root]) {
            let day = node.record.started().map(units::date);
            let is_new_day = day.is_some() && day != self.day;
            let is_turn = node.record.is_turn();
            // An agent with no inbound side has the user's words only in its prompts.
            let said = last_words(node.record).filter(|said| Some(said) != self.said.as_ref());
            if is_new_day || is_turn || follows_turn || said.is_some() {
                self.lines.push(Line::Blank);
            }
            if let Some(day) = day.filter(|_| is_new_day) {
                self.text(&format!("{day}, UTC"), Style::Dim);
                self.day = Some(day);
            }
            if let Some(said) = said.filter(|_| !is_turn) {
                self.words("", "user", &said, Style::Bold);
                self.said = Some(said);
            }
            self.call(tree, node, "", "");
            follows_turn = is_turn;
        }
    }

    /// `branch` leads to the call's own row, and `trunk` passes all that is under it.
    fn call(&mut self, tree: &Tree<'_>, node: &Node<'_>, branch: &str, trunk: &str) {
        let record = node.record;
        self.row(record, branch);
        let count = node.children.len() + node.unmet.len();
        let margin = format!("{trunk}{}", if count > 0 { "│  " } else { "   " });
        if record.is_turn() {
            let said = match record.inference {
                Some(_) => last_words(record),
                None => record.question().map(str::to_owned),
            };
            self.words(&margin, "user", &said.unwrap_or_default(), Style::Bold);
        } else if record.inference.is_none() {
            self.content(&margin, "→", record.question());
        }
        for (remark, style) in record.remarks() {
            self.note(&margin, &remark, style);
        }
        if !record.is_turn() {
            self.content(&margin, "←", record.answer());
        }

        let twigs = |index| match index + 1 == count {
            true => (format!("{trunk}└─ "), format!("{trunk}   ")),
            false => (format!("{trunk}├─ "), format!("{trunk}│  ")),
        };
        for (index, child) in node.children.iter().enumerate() {
            let (branch, trunk) = twigs(index);
            self.call(tree, &tree.nodes[*child], &branch, &trunk);
        }
        for (index, proposal) in node.unmet.iter().enumerate() {
            let (branch, trunk) = twigs(node.children.len() + index);
            self.proposal(proposal, record, &branch, &trunk);
        }
        if let Some(answer) = record.answer().filter(|_| record.is_turn()) {
            self.words("   ", "agent", answer, Style::Plain);
        }
    }

    fn row(&mut self, record: &Record, branch: &str) {
        let it = Description::of(record);
        let subject = if record.is_turn() {
            self.turns += 1;
            Cell::new(&format!("Turn {}: {}", self.turns, it.subject), Style::Bold)
        } else {
            // Nearly every MCP call is one, and the tree says so.
            let tool = it.subject.strip_prefix("tools/call ");
            Cell::new(tool.unwrap_or(&it.subject), it.protocol_style)
        };
        let outcome = match record.kind.as_str() {
            "request" => Cell::new("unfinished", Style::Warning),
            _ => Cell::new(&it.outcome, it.outcome_style),
        };
        let time = record.started().map(units::clock);
        let time = time.as_ref().map_or("--:--:--", |time| &time[..CLOCK]);
        self.lines.push(Line::Row(Box::new([
            Cell::new(time, Style::Dim),
            subject.on(branch),
            outcome,
            Cell::number(&it.tokens, Style::Plain),
            Cell::number(&it.duration, Style::Dim),
        ])));
    }

    /// The agent may have run the tool itself, where Weir cannot see.
    fn proposal(&mut self, proposal: &ToolCall, model: &Record, branch: &str, trunk: &str) {
        let outcome = match model.end.as_deref() {
            Some("denied") => Cell::new("denied", Style::Bad),
            _ => Cell::new("no call seen", Style::Dim),
        };
        let name = proposal.name.as_deref().unwrap_or("a tool");
        let name = Cell::new(&brief(name, MAX_NAME), Style::Dim).on(branch);
        let none = || Cell::new("", Style::Plain);
        let row = [none(), name, outcome, none(), none()];
        self.lines.push(Line::Row(row.into()));
        let arguments = proposal.arguments.as_ref().map(|it| it.0.as_str());
        self.content(&format!("{trunk}   "), "→", arguments);
    }

    fn totals(&mut self, session: &Summary, events: &[Record]) {
        let totals = &session.totals;
        let turns = (self.turns > 0).then(|| plural(self.turns, "turn"));
        let counts = [plural(totals.calls, "call"), plural(totals.errors, "error")];
        let mut sum = Vec::from_iter(turns.into_iter().chain(counts)).join(", ");
        let first = events.iter().filter_map(Record::started).min();
        let last = events.iter().filter_map(|event| event.time).max();
        if let (Some(first), Some(last), 0) = (first, last, self.missing) {
            let length = last.duration_since(first).unwrap_or_default();
            sum += &format!(", in {}", units::duration(length));
        }
        if session.is_open() {
            sum += ", and more under way";
        }
        self.lines.push(Line::Blank);
        self.text(&sum, Style::Bold);
        let mut models: Vec<_> = totals.tokens.iter().collect();
        models.sort_by_key(|(model, _)| model);
        for (model, usage) in models {
            self.text(&format!("{model}: {}", tokens(*usage)), Style::Plain);
        }
    }

    fn words(&mut self, margin: &str, who: &str, words: &str, style: Style) {
        if !words.is_empty() {
            self.note(margin, &format!("{who}: {}", flow(words, MAX_WORDS)), style);
        }
    }

    fn content(&mut self, margin: &str, mark: &str, content: Option<&str>) {
        if let Some(content) = content.filter(|content| !content.is_empty()) {
            let content = format!("{mark} {}", flow(content, MAX_CONTENT));
            let content = Cell::new(&content, Style::Dim).on(margin);
            self.lines.push(Line::Glimpse(content));
        }
    }

    fn note(&mut self, margin: &str, text: &str, style: Style) {
        self.lines
            .push(Line::Note(Cell::new(text, style).on(margin)));
    }

    fn text(&mut self, text: &str, style: Style) {
        self.lines.push(Line::Text(Cell::new(text, style)));
    }
}

/// The text of a prompt's last message, if that is the user's, in the spelling of any API.
fn last_words(call: &Record) -> Option<String> {
    let prompt = &call.inference.as_ref()?.messages.as_ref()?.0;
    // A prompt may be plain text. One that looks like a list and is none has been cut.
    if !prompt.starts_with('[') {
        return Some(prompt.clone());
    }
    let messages: Vec<Value> = serde_json::from_str(prompt).ok()?;
    let last = messages.last().filter(|last| last["role"] == "user")?;
    match last.get("content").or(last.get("parts"))? {
        Value::Array(parts) => parts.iter().rev().find_map(|part| part["text"].as_str()),
        content => content.as_str(),
    }
    .map(str::to_owned)
}

/// The start of `text`, as one line.
fn flow(text: &str, characters: usize) -> String {
    let words: Vec<_> = text.split_whitespace().take(characters).collect();
    brief(&words.join(" "), characters)
}

fn tokens(usage: Usage) -> String {
    let counts = [
        (usage.input_tokens, "tokens in"),
        (usage.output_tokens, "out"),
        (
            usage.cache_read_tokens.filter(|it| *it > 0),
            "read from cache",
        ),
        (
            usage.cache_write_tokens.filter(|it| *it > 0),
            "written to cache",
        ),
        (usage.reasoning_tokens.filter(|it| *it > 0), "of reasoning"),
    ];
    let known = counts.map(|(count, what)| Some(format!("{} {what}", count?)));
    Vec::from_iter(known.into_iter().flatten()).join(", ")
}

const CLOCK: usize = "00:00:00".len();
const MAX_NAME: usize = 100;
const MAX_WORDS: usize = 400;
/// Enough to recognise it. `--json` has the rest.
const MAX_CONTENT: usize = 110;
