//! Places a session's calls in time.
//!
//! A session is mostly silence, so one scale for all of it would make every call a dot. Each turn,
//! or each burst of calls outside any turn, has a scale of its own.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::model::Model;
use crate::view::{Exchange, Record, Session};

/// One call, with its times counted from the start of its group.
pub(super) struct Step<'a> {
    pub(super) call: &'a Exchange,
    pub(super) place: Place,
    pub(super) span: Range<Duration>,
    pub(super) first_byte: Option<Duration>,
    /// How long its group lasts.
    pub(super) scale: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// It begins a group.
    First,
    /// It follows in a group that has no turn.
    Next,
    InTurn,
    LastInTurn,
}

/// In the order in which they began.
pub(super) fn steps<'a>(model: &'a Model, session: &'a Session, now: SystemTime) -> Vec<Step<'a>> {
    let mut calls: Vec<_> = model.history.exchanges_of(session).collect();
    calls.sort_by_key(|call| (call.record.started(), call.record.exchange));

    let mut steps: Vec<Step<'_>> = Vec::with_capacity(calls.len());
    let (mut first, mut origin, mut scale) = (0, now, Duration::ZERO);
    for call in calls {
        let record = &call.record;
        let began = record.started().unwrap_or(origin);
        let mut start = began.duration_since(origin).unwrap_or_default();
        let place = match steps.get(first) {
            _ if record.is_turn() || start > scale.saturating_add(SILENCE) => Place::First,
            None => Place::First,
            Some(head) if head.call.record.is_turn() => Place::InTurn,
            Some(_) if steps.len() - first >= MAX_BURST => Place::First,
            Some(_) => Place::Next,
        };
        if place == Place::First {
            close(&mut steps[first..], scale);
            (first, origin, scale, start) = (steps.len(), began, Duration::ZERO, Duration::ZERO);
        }
        let length = match model.is_in_flight(call) {
            true => now.duration_since(began).ok(),
            false => record.duration,
        };
        let end = start.saturating_add(length.unwrap_or_default());
        scale = scale.max(if is_listening(record) { start } else { end });
        steps.push(Step {
            call,
            place,
            span: start..end,
            first_byte: record.first_byte.map(|wait| start.saturating_add(wait)),
            scale,
        });
    }
    close(&mut steps[first..], scale);
    steps
}

/// Keeps the steps that are wanted, and the turn of each.
pub(super) fn retain(steps: &mut Vec<Step<'_>>, is_wanted: impl Fn(&Record) -> bool) {
    let mut has_calls = false;
    steps.reverse();
    steps.retain_mut(|step| {
        let is_kept = is_wanted(&step.call.record);
        match step.place {
            Place::First => return std::mem::take(&mut has_calls) || is_kept,
            Place::InTurn if !has_calls => step.place = Place::LastInTurn,
            _ => {}
        }
        has_calls |= is_kept && step.place != Place::Next;
        is_kept
    });
    steps.reverse();
}

/// What sort of call it is, in a word.
pub(super) fn kind(record: &Record) -> &str {
    match record.protocol.as_str() {
        _ if record.is_turn() => "turn",
        "mcp" if record.mcp.as_ref().is_some_and(|mcp| mcp.tool.is_some()) => "tool",
        "inference" => "model",
        protocol => protocol,
    }
}

fn close(group: &mut [Step<'_>], scale: Duration) {
    group.iter_mut().for_each(|step| step.scale = scale);
    if let Some(last) = group.last_mut().filter(|last| last.place == Place::InTurn) {
        last.place = Place::LastInTurn;
    }
}

/// An MCP client's standing stream lasts as long as the client, and would flatten all the rest.
fn is_listening(record: &Record) -> bool {
    record.mcp.as_ref().is_some_and(|mcp| {
        record.http.method == "GET" || mcp.method.as_deref() == Some("subscriptions/listen")
    })
}

/// What ends a group.
const SILENCE: Duration = Duration::from_secs(3);
/// An agent that never rests gets a new scale about once a screen.
const MAX_BURST: usize = 24;
