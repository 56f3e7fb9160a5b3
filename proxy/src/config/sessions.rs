//! The config's `sessions`.

use http::HeaderName;

use super::mistake::Mistake;
use super::node::Node;
use super::{GIB, MONTH, quantity};
use crate::session::SessionSettings;

pub(super) fn read(node: &Node) -> Result<SessionSettings, Mistake> {
    let [idle, max, events, memory, headers] =
        node.fields(["idle", "max", "events", "memory", "headers"])?;
    let default = SessionSettings::default();
    let count = |node: Option<&Node>, default| {
        node.map_or(Ok(default), |node| quantity::count(node, 1..=1_000_000))
    };
    Ok(SessionSettings {
        idle: idle.map_or(Ok(default.idle), |node| quantity::time(node, 1000..=MONTH))?,
        max: count(max, default.max)?,
        events: count(events, default.events)?,
        memory: memory.map_or(Ok(default.memory), |node| {
            quantity::size(node, 1 << 20..=1024 * GIB)
        })?,
        headers: headers.map_or(Ok(default.headers), |list| list.each(read_header))?,
        ..SessionSettings::default()
    })
}

fn read_header(node: &Node) -> Result<HeaderName, Mistake> {
    let name = node.text().and_then(|text| HeaderName::try_from(text).ok());
    let name = name.ok_or_else(|| node.expected("a header's name, such as x-session-id"))?;
    if CREDENTIALS.iter().any(|end| name.as_str().ends_with(end)) {
        return Err(node.expected("a header that holds no credential, since its value is logged"));
    }
    Ok(name)
}

const CREDENTIALS: [&str; 7] = [
    "authorization",
    "cookie",
    "api-key",
    "apikey",
    "token",
    "secret",
    "mcp-session-id",
];
