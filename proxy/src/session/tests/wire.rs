//! Recorded traffic, through the real relay.

use super::*;
use crate::limits::Limits;
use crate::relay::tests::{Peer, Rig, reframed, settle};

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_recorded_turn_has_its_calls_in_every_binding_and_api() {
    let turns = ["0.3-jsonrpc", "0.3-rest", "1.0-jsonrpc", "1.0-rest"];
    let turns = turns
        .iter()
        .flat_map(|it| ["send", "stream"].map(|how| format!("a2a-{it}-{how}")));
    let models = [
        "anthropic-2026-10-21-llamacpp-messages-tool-stream",
        "anthropic-2026-10-21-scripted-messages-tool-stream",
        "anthropic-2026-10-21-scripted-messages-tool",
        "openai-v1-llamacpp-chat-tool-stream",
        "openai-v1-llamacpp-responses-tool-stream",
        "openai-v1-scripted-chat-tool-gzip",
        "openai-v1-scripted-responses-tool-stream",
        "openai-v1-scripted-responses-tool",
    ];
    for (turn, model) in turns.zip(models) {
        let rig = rig();
        let mut inbound = rig.connect_inbound().await;
        let session = request(&rig, &mut inbound, &turn).await["session"].take();
        let proposed = play(&rig, model).await;
        assert_eq!(
            (&proposed["session"], &proposed["attribution"]),
            (&session, &json!("sole_turn"))
        );
        let called = play(&rig, "mcp-2025-11-25-py1-add").await;
        assert_eq!(
            (&called["session"], &called["attribution"]),
            (&session, &json!("tool_call")),
            "{model}"
        );
        assert_eq!(
            called["mcp"]["proposed_by"],
            proposed["inference"]["tool_calls"][0]["id"]
        );

        let answered = respond(&rig, &mut inbound, &turn).await;
        let renamed = rig.event("session_renamed").await;
        assert_eq!(renamed["from"], session);
        assert_eq!(renamed["to"], answered["a2a"]["context_id"]);
        assert_eq!(renamed["to"], answered["session"]);
        assert_eq!(play(&rig, model).await["attribution"], "none", "{turn}");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_weir_has_not_read_may_be_anyones_turn() {
    let rig = rig();
    let mut inbound = rig.connect_inbound().await;
    request(&rig, &mut inbound, "a2a-1.0-jsonrpc-send").await;
    let attribution = async || {
        let (mut agent, mut model) = rig.connect().await;
        let body = json!({"messages": [user("héllo from 世界")]}).to_string();
        let length = body.len();
        let head = format!("POST /chat/completions HTTP/1.1\r\nContent-Length: {length}\r\n\r\n");
        agent.pass(&mut model, head + &body).await;
        rig.event("request").await["attribution"].take()
    };

    // A TCP probe, and a connection that is yet to be used.
    drop(rig.connect_inbound().await);
    let (mut caller, mut app) = rig.connect_inbound().await;
    settle().await;
    assert_eq!(attribution().await, "content");
    caller
        .pass(
            &mut app,
            "POST /chat HTTP/1.1\r\nContent-Length: 13\r\n\r\n{",
        )
        .await;
    assert_eq!(attribution().await, "none");
    caller.pass(&mut app, r#""text":"hi"}"#).await;
    rig.event("request").await;
    assert_eq!(attribution().await, "content");

    let (mut caller, mut app) = rig.connect_inbound().await;
    caller.pass(&mut app, b"\x00\x01 not HTTP").await;
    assert_eq!(attribution().await, "none");
}

fn rig() -> Rig {
    Rig::with(Pipeline::new(parsers(), false).unwrap(), Limits::default())
}

/// Plays a whole outbound exchange, and gives its `response` event.
async fn play(rig: &Rig, name: &str) -> Value {
    let mut peers = rig.connect().await;
    request(rig, &mut peers, name).await;
    respond(rig, &mut peers, name).await
}

async fn request(rig: &Rig, (client, server): &mut (Peer, Peer), name: &str) -> Value {
    client.pass(server, recorded(name, "request")).await;
    rig.event("request").await
}

async fn respond(rig: &Rig, (client, server): &mut (Peer, Peer), name: &str) -> Value {
    let mut head = recorded(name, "response");
    let body = head.split_off(memchr::memmem::find(&head, b"\r\n\r\n").unwrap() + 4);
    server
        .pass(
            client,
            reframed(str::from_utf8(&head).unwrap(), &body, usize::MAX),
        )
        .await;
    rig.event("response").await
}

fn recorded(name: &str, half: &str) -> Vec<u8> {
    let root = env!("CARGO_MANIFEST_DIR");
    std::fs::read(format!("{root}/../tests/wire/{name}.{half}.http")).unwrap()
}
