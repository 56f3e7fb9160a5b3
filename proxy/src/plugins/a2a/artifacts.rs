//! Folds the chunks of a task's artifacts into one text, with a line feed between artifacts.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::wire::{self, Kind, Payload};
use crate::plugins::json::{Json, shapes};
use crate::plugins::record::{self, NAME, Room};
use crate::session::Content;

/// Where each artifact lies in the text, so that a later chunk can add to it or replace it.
#[derive(Default)]
pub(super) struct Artifacts {
    /// In the order of the text.
    spans: Vec<Span>,
}

struct Span {
    /// A hash of the artifact's id.
    id: u64,
    start: usize,
    end: usize,
}

shapes! {
    struct Artifact {
        "artifactId" | "artifact_id" => id: Json<'a>,
        "parts" => parts: Json<'a>,
    }
}

impl Artifacts {
    pub(super) fn fold(
        &mut self,
        text: &mut Option<Content>,
        kind: Kind,
        payload: &Payload<'_>,
        room: Room,
    ) {
        // A task comes with all that it has produced.
        if payload.artifacts.list::<Json<'_>>().iter().next().is_some() {
            self.spans.clear();
            *text = None;
        }
        self.add_all(text, payload, room);
        // An agent may answer with a message alone.
        if self.spans.is_empty() && payload.ends_turn(kind, payload.state().as_deref()) {
            record::update(text, payload.said(kind, room));
        }
    }

    pub(super) fn add_all(
        &mut self,
        text: &mut Option<Content>,
        payload: &Payload<'_>,
        room: Room,
    ) {
        for artifact in payload.artifacts.list().iter() {
            self.add(text, &artifact, true, room);
        }
        self.add(
            text,
            &payload.artifact.shape(),
            payload.append.bool() == Some(true),
            room,
        );
    }

    fn add(
        &mut self,
        text: &mut Option<Content>,
        artifact: &Artifact<'_>,
        append: bool,
        room: Room,
    ) {
        // Offsets mean nothing in text that is cut, so from then on it stays as it is.
        if !self.spans.is_empty() && matches!(text, Some(Content::Cut(_))) {
            return;
        }
        let Some(chunk) = wire::text(artifact.parts, room) else {
            return;
        };
        if self.spans.is_empty() {
            *text = None;
        }
        let text = text.get_or_insert(Content::Text(String::new()));
        let mut hasher = DefaultHasher::new();
        artifact.id.text(NAME).hash(&mut hasher);
        let id = hasher.finish();
        match self.spans.iter().position(|span| span.id == id) {
            Some(position) => self.revise(text, position, &chunk, append),
            None => self.begin(text, id, &chunk),
        }
    }

    fn begin(&mut self, text: &mut Content, id: u64, chunk: &Content) {
        if !self.spans.is_empty() {
            text.push("\n", Content::LIMIT);
        }
        // Past the limit only the newest artifact can still be revised.
        self.spans.truncate(record::LIST - 1);
        let start = text.as_str().len();
        text.extend(chunk);
        self.spans.push(Span {
            id,
            start,
            end: text.as_str().len(),
        });
    }

    fn revise(&mut self, text: &mut Content, position: usize, chunk: &Content, append: bool) {
        let Content::Text(folded) = text else {
            return;
        };
        let Span { start, end, .. } = self.spans[position];
        let after = folded.split_off(end);
        folded.truncate(if append { end } else { start });
        text.extend(chunk);
        let new_end = text.as_str().len();
        text.push(&after, Content::LIMIT);
        self.spans[position].end = new_end;
        for later in &mut self.spans[position + 1..] {
            later.start = later.start - end + new_end;
            later.end = later.end - end + new_end;
        }
    }
}
