//! An event as a flat list of its fields, including those that this release does not know.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Paths and values, with what says most about a call first.
pub(super) fn of(line: &str) -> Vec<(String, String)> {
    let mut members = members(line).unwrap_or_default();
    members.sort_by_key(|(key, _)| match key.as_str() {
        "mcp" | "a2a" | "inference" => 0,
        "http" | "end" | "first_byte_ms" | "duration_ms" | "verdicts" => 1,
        "v" | "run" | "seq" | "type" | "workload" => 3,
        _ => 2,
    });
    let mut fields = Vec::new();
    for (key, value) in members {
        flatten(key, value.get(), MAX_DEPTH, &mut fields);
    }
    fields
}

fn flatten(path: String, json: &str, depth: usize, fields: &mut Vec<(String, String)>) {
    let inner: Vec<_> = match json.as_bytes().first() {
        _ if depth == 0 || fields.len() >= MAX_FIELDS => Vec::new(),
        Some(b'{') => (members(json).into_iter().flatten())
            .map(|(key, value)| (format!(".{key}"), value))
            .collect(),
        Some(b'[') => (serde_json::from_str::<Vec<_>>(json).into_iter().flatten())
            .enumerate()
            .map(|(index, value)| (format!("[{index}]"), value))
            .collect(),
        _ => Vec::new(),
    };
    if inner.is_empty() || inner.len() > MAX_FIELDS || path.len() > MAX_PATH {
        let text = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
        return fields.push((path, text));
    }
    for (step, value) in inner {
        flatten(format!("{path}{step}"), value.get(), depth - 1, fields);
    }
}

/// In their order, and with numbers as they were written, neither of which a `Value` keeps.
fn members(json: &str) -> Option<Vec<(String, &RawValue)>> {
    struct Members;

    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| object.next_entry().transpose()).collect()
        }
    }

    (&mut serde_json::Deserializer::from_str(json))
        .deserialize_map(Members)
        .ok()
}

// Content is the agent's, and may have any shape. Past these, a value is shown as its JSON.
const MAX_DEPTH: usize = 6;
const MAX_FIELDS: usize = 1000;
const MAX_PATH: usize = 200;
