//! Plays exchanges through the real relay, which decompresses and splits their bodies.

use serde_json::Value;

use crate::limits::Limits;
use crate::pipeline::Pipeline;
use crate::plugins::rig::parsers;
use crate::relay::tests::{Rig, reframed};

/// The `message` events and the `response` event, when upstream sends `body` in chunks of `size`.
pub(super) async fn replay(
    content: bool,
    request: &[u8],
    head: &str,
    body: &[u8],
    size: usize,
) -> Value {
    let rig = Rig::with(
        Pipeline::new(parsers(), content).unwrap(),
        Limits::default(),
    );
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, request).await;
    server.pass(&mut client, reframed(head, body, size)).await;
    let response = rig.event("response").await;
    assert_eq!(response["end"], "complete");
    rig.events("message")
        .into_iter()
        .chain([response])
        .map(summary)
        .collect()
}

/// Keeps the parts of a logged event that parsers decide.
fn summary(mut event: Value) -> Value {
    let is_kept = |key: &str| {
        matches!(
            key,
            "type" | "mcp" | "a2a" | "inference" | "truncated" | "uninspected"
        )
    };
    event.as_object_mut().unwrap().retain(|key, _| is_kept(key));
    event
}
