//! Slow consumers, and the limits on memory and connections.

use std::sync::Arc;

use super::streams::{IDLE, open_stream};
use super::*;
use crate::limits::Limits;
use crate::relay::wire::Ending::{Fin, Reset};

pub(super) const STALL: u64 = 30;

fn frames() -> Vec<u8> {
    chunk(format!("data: {}\n\n", "x".repeat(1000))).repeat(32)
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_client_that_takes_nothing_holds_little_and_is_ended_after_the_stall_time() {
    let rig = Rig::new();
    let (mut client, mut server) = open_stream(&rig).await;
    let sent = server.fill(&frames()).await;
    assert!(
        sent.len() < 1 << 20,
        "{} bytes are held, the kernel's included",
        sent.len()
    );

    let (mut neighbour, mut its_server) = open_stream(&rig).await;
    its_server.pass(&mut neighbour, frames()).await;
    advance(STALL - 1).await;
    assert!(rig.events("response").is_empty());
    advance(2).await;
    assert_eq!(rig.end().await, "output_stalled");
    server.expect_end(Reset).await;
    assert_eq!(client.read_to_end().await.1, Reset);

    // Quiet is not stalled.
    advance(STALL * 2).await;
    its_server.pass(&mut neighbour, LAST_CHUNK).await;
    assert_eq!(rig.end().await, "complete");
    assert_eq!(rig.memory_held(), 0);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_reader_too_slow_to_open_its_window_is_neither_stalled_nor_idle_and_loses_nothing() {
    let rig = Rig::new();
    let (mut client, mut server) = open_stream(&rig).await;
    let sent = server.fill(&frames()).await;
    for left in (0..2 * IDLE / 20).rev() {
        *rig.network.unread.lock().unwrap() = Some(left as u32);
        advance(20).await;
    }
    assert!(rig.events("response").is_empty());
    client.expect(&sent).await;
    server
        .pass(&mut client, &frames()[sent.len() % frames().len()..])
        .await;
    server.pass(&mut client, LAST_CHUNK).await;
    let response = rig.event("response").await;
    assert_eq!(response["end"], "complete");
    assert_eq!(response["frames"], (sent.len() / frames().len() + 1) * 32);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_smallest_budgets_slow_a_stream_but_drop_nothing() {
    let rig = Rig::limited(Limits {
        pending_events: 1,
        pending_bytes: 100,
        ..Limits::default()
    });
    let (mut client, mut server) = open_stream(&rig).await;
    server
        .pass(&mut client, [&frames()[..], LAST_CHUNK.as_bytes()].concat())
        .await;
    assert_eq!(rig.event("response").await["frames"], 32);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn of_racing_endings_one_is_recorded() {
    let rig = Rig::new();
    let (client, mut server) = open_stream(&rig).await;
    server.fill(&frames()).await;
    advance(STALL - 1).await;
    client.reset();
    server.reset();
    tokio::time::advance(std::time::Duration::from_secs(IDLE)).await;
    rig.relay.stop().await;
    assert_eq!(
        (rig.events("response").len(), rig.events("connection").len()),
        (1, 1)
    );
    assert_eq!(
        rig.probe
            .seen()
            .iter()
            .filter(|seen| seen.starts_with("finish"))
            .count(),
        1
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn idle_covers_a_request_that_is_being_copied_and_no_other() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    let (mut uploader, mut receiver) = rig.connect().await;
    client
        .pass(&mut server, post("{}").replace("{}", "{"))
        .await;
    uploader
        .pass(&mut receiver, post("ab").replace("ab", "a"))
        .await;
    advance(IDLE + 1).await;
    client.expect_end(Fin).await;
    assert_eq!(rig.end().await, "idle_timeout");
    uploader.pass(&mut receiver, "b").await;
    receiver.pass(&mut uploader, OK).await;
    assert_eq!(rig.end().await, "complete");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_workload_that_uses_up_its_memory_passes_uninspected_and_starves_no_other() {
    let rig = Rig::limited(Limits {
        memory: 1 << 20,
        ..Limits::default()
    });
    let body = format!("[{}]", " ".repeat(50_000));
    let mut hogs = Vec::new();
    for _ in 0..30 {
        let (mut client, mut server) = rig.connect().await;
        client
            .pass(&mut server, post(&body).trim_end_matches(']'))
            .await;
        hogs.push((client, server));
    }
    assert!(
        (800_000..=1 << 20).contains(&rig.memory_held()),
        "{}",
        rig.memory_held()
    );
    rig.probe.seen();

    let mut other = rig.dial(rig.destination(), &Arc::default());
    let mut its_server = rig.accept().await;
    for piece in post(&body).as_bytes().chunks(30_000) {
        other.pass(&mut its_server, piece).await;
    }
    drop(its_server);
    assert_eq!(rig.probe.seen(), ["request 50002 bytes"]);
    rig.event("response").await;

    let (client, server) = hogs.last_mut().unwrap();
    client.pass(server, "]").await;
    server.pass(client, OK).await;
    assert_eq!(rig.event("response").await["uninspected"], "out_of_memory");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_workload_past_its_connections_is_refused_alone() {
    let rig = Rig::limited(Limits {
        connections: 2,
        ..Limits::default()
    });
    let (first, _second) = (rig.connect().await, rig.connect().await);
    rig.dial(rig.destination(), &rig.workload)
        .expect_end(Reset)
        .await;
    assert_eq!(rig.event("connection").await["outcome"], "refused");

    let mut other = rig.dial(rig.destination(), &Arc::default());
    let mut its_server = rig.accept().await;
    other.pass(&mut its_server, GET).await;
    drop(first);
    rig.event("connection").await;
    open_stream(&rig).await;
}

#[test]
fn an_idle_connection_is_a_small_future() {
    fn size<A, B, F>(_: impl Fn(A, B) -> F) -> usize {
        size_of::<F>()
    }
    let size = size(crate::relay::connection::serve);
    assert!(size <= 1536, "{size} bytes");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn large_unfinished_heads_draw_on_memory_and_past_it_are_tunnelled() {
    let head = format!("GET / HTTP/1.1\r\nCookie: {}", "c".repeat(100_000));
    let rig = Rig::limited(Limits {
        memory: 400 << 10,
        ..Limits::default()
    });
    let (mut first, mut its_server) = rig.connect().await;
    first.send(&head).await;
    its_server.expect_nothing().await;
    assert_eq!(rig.memory_held(), 256 << 10);
    let (mut second, mut server) = rig.connect().await;
    second.pass(&mut server, &head).await;
}
