//! Puts each call under its turn, and each tool call under the model call that proposed it.

use std::collections::HashMap;

use crate::view::{Record, ToolCall};

pub(super) struct Tree<'a> {
    /// In the order in which they began.
    pub(super) nodes: Vec<Node<'a>>,
    pub(super) roots: Vec<usize>,
}

pub(super) struct Node<'a> {
    pub(super) record: &'a Record,
    pub(super) children: Vec<usize>,
    /// Its proposals that no call has carried out.
    pub(super) unmet: Vec<&'a ToolCall>,
}

impl<'a> Tree<'a> {
    /// `is_open` says that the session has something under way.
    pub(super) fn of(events: &'a [Record], is_open: bool) -> Self {
        let node = |record: &'a Record| Node {
            record,
            children: Vec::new(),
            unmet: record.proposals().iter().collect(),
        };
        let mut nodes: Vec<_> = events.iter().map(node).collect();
        nodes.sort_by_key(|node| node.record.exchange);

        // A running Weir does not give a turn that is under way, and the last calls may be its.
        let lacks_turn = is_open && events.iter().all(|event| event.kind != "request");
        let last_turn = nodes.iter().rposition(|node| node.record.is_turn());

        let (mut roots, mut turns) = (Vec::new(), Vec::new());
        let mut proposers = HashMap::new();
        for index in 0..nodes.len() {
            let record = nodes[index].record;
            if record.is_turn() {
                turns.push(index);
                roots.push(index);
                continue;
            }
            let mut parent = None;
            for claim in Claim::made_by(record) {
                if let Some(&proposer) = proposers.get(&claim) {
                    let Node { unmet, .. } = &mut nodes[proposer];
                    let met = unmet
                        .iter()
                        .position(|call| Claim::on(call).contains(&claim));
                    met.map(|met| unmet.remove(met));
                    parent.get_or_insert(proposer);
                }
            }
            let is_doubtful = lacks_turn && Some(index) > last_turn;
            let latest = turns.last().copied().filter(|_| !is_doubtful);
            match (parent.or_else(|| open_turn(record, &turns, &nodes))).or(latest) {
                Some(parent) => nodes[parent].children.push(index),
                None => roots.push(index),
            }
            // Ids may repeat, as `call_0` does, and then the latest is meant. An MCP call is never
            // a proposer, which bounds the depth.
            let proposals = record.proposals().iter().filter(|_| record.mcp.is_none());
            proposers.extend(proposals.flat_map(Claim::on).map(|claim| (claim, index)));
        }
        Self { nodes, roots }
    }
}

/// Turns may overlap: it is the latest that was still open.
fn open_turn(call: &Record, turns: &[usize], nodes: &[Node<'_>]) -> Option<usize> {
    let was_open = |turn: &&usize| {
        let turn = nodes[**turn].record;
        turn.kind == "request" || turn.time >= call.started()
    };
    let open = turns.iter().rev().take(MAX_OVERLAP).find(was_open);
    open.copied()
}

/// What ties a tool call to a proposal.
#[derive(PartialEq, Eq, Hash)]
enum Claim<'a> {
    Id(&'a str),
    /// For a proposal with no id, as Gemini's are: the tool's name, less its punctuation.
    Name(String),
}

impl<'a> Claim<'a> {
    fn made_by(call: &'a Record) -> impl Iterator<Item = Self> {
        let mcp = call.mcp.as_deref().into_iter();
        let each = mcp.flat_map(|mcp| [mcp].into_iter().chain(&mcp.batch));
        each.filter_map(|mcp| match (&mcp.proposed_by, &mcp.tool) {
            (Some(id), _) => Some(Self::Id(id)),
            (None, Some(tool)) if call.attribution == "tool_call" => Some(Self::name(tool)),
            _ => None,
        })
    }

    /// A model's name for a tool may have a prefix, as `mcp__sky__get_forecast` has.
    fn on(proposal: &'a ToolCall) -> Vec<Self> {
        if let Some(id) = &proposal.id {
            return vec![Self::Id(id)];
        }
        let name = proposal.name.as_deref().unwrap_or_default();
        let breaks = name.match_indices(|character: char| !character.is_alphanumeric());
        let starts = [0].into_iter().chain(breaks.map(|(index, _)| index));
        let ends = starts.take(MAX_PREFIXES).map(|start| &name[start..]);
        ends.map(Self::name).collect()
    }

    fn name(tool: &str) -> Self {
        Self::Name(tool.replace(|character: char| !character.is_alphanumeric(), ""))
    }
}

const MAX_OVERLAP: usize = 64;
const MAX_PREFIXES: usize = 16;
