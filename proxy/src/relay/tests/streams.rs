//! The split by content type, the idle timer, and the ways in which a stream ends.

use super::*;
use crate::limits::Limits;
use crate::relay::wire::Ending::{Fin, Reset};

pub(super) const IDLE: u64 = 300;

/// An event stream whose head has reached the client.
pub(super) async fn open_stream(rig: &Rig) -> (Peer, Peer) {
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    server.pass(&mut client, SSE).await;
    (client, server)
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s1_s2_each_frame_is_passed_and_dispatched_before_the_next_is_written() {
    let rig = Rig::new();
    let (mut client, mut server) = open_stream(&rig).await;
    server.pass(&mut client, chunk("data: a\n\n")).await;
    assert_eq!(rig.probe.seen(), ["request", "frame a"]);
    server
        .pass(
            &mut client,
            chunk(": c\nid: 7\nretry: 5\nevent: x\ndata: 1\n\n"),
        )
        .await;
    assert_eq!(rig.probe.seen(), ["frame[x,7] 1"]);
    server.pass(&mut client, LAST_CHUNK).await;
    let response = rig.event("response").await;
    assert_eq!(
        (&response["mode"], &response["frames"]),
        (&"streamed".into(), &2.into())
    );
    assert_eq!(rig.probe.seen(), ["finish complete"]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s3_s4_frames_survive_single_bytes_and_a_missing_blank_line() {
    let rig = Rig::new();
    let (mut client, mut server) = open_stream(&rig).await;
    for byte in [
        &chunk("data:{}\r\rdata: 1\r\ndata: 2\r\n\r\ndata: x")[..],
        LAST_CHUNK.as_bytes(),
    ]
    .concat()
    {
        server.pass(&mut client, [byte]).await;
    }
    assert_eq!(rig.end().await, "complete");
    assert_eq!(
        rig.probe.seen(),
        [
            "request",
            "frame {}",
            "frame 1\n2",
            "unterminated x",
            "finish complete"
        ]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s5_the_type_of_the_response_decides() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client
        .pass(
            &mut server,
            "GET /claimed HTTP/1.1\r\nAccept: application/json\r\n\r\n",
        )
        .await;
    server
        .pass(
            &mut client,
            "HTTP/1.1 200 OK\r\nContent-Type: Text/Event-Stream; charset=utf-8\r\n\r\ndata: 1\n\n",
        )
        .await;
    assert_eq!(rig.probe.seen(), ["request", "frame 1"]);
    drop(server);
    client.expect_end(Fin).await;
    assert_eq!(rig.end().await, "complete");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn claimed_json_is_dispatched_once_and_whole() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    for piece in post(r#"{"a":1}"#).as_bytes().chunks(3) {
        client.send(piece).await;
        settle().await;
    }
    server.expect(post(r#"{"a":1}"#)).await;
    let response = json(r#"{"b":2}"#);
    let (most, rest) = response.split_at(response.len() - 3);
    server.pass(&mut client, most).await;
    assert_eq!(rig.probe.seen(), [r#"request {"a":1}"#]);
    server.pass(&mut client, rest).await;
    assert_eq!(rig.event("response").await["mode"], "buffered");
    assert_eq!(rig.probe.seen(), [r#"body {"b":2}"#, "finish complete"]);
    assert_eq!(rig.memory_held(), 0);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s7_a_large_frame_is_parsed_and_one_over_the_limit_is_only_relayed() {
    let rig = Rig::limited(Limits {
        frame: 4 << 20,
        ..Limits::default()
    });
    let (mut client, mut server) = open_stream(&rig).await;
    for size in [3 << 20, 1, 5 << 20, 2] {
        server
            .pass(
                &mut client,
                chunk(format!("data: {}\n\n", "x".repeat(size))),
            )
            .await;
    }
    assert_eq!(
        rig.probe.seen(),
        ["request", "frame 3145728 bytes", "frame x", "frame xx"]
    );
    assert!(rig.memory_held() < 1024);
    server.pass(&mut client, LAST_CHUNK).await;
    assert_eq!(rig.event("response").await["uninspected"], "too_large");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s8_s13_what_came_before_a_failure_arrives_and_then_the_failure() {
    let frames = chunk("data: 1\n\n").repeat(50);
    for ending in [Fin, Reset] {
        let rig = Rig::new();
        let (mut client, mut server) = open_stream(&rig).await;
        server.send(&frames).await;
        if ending == Reset {
            server.reset()
        } else {
            drop(server)
        }
        assert_eq!(client.read_to_end().await, (frames.clone(), ending));
        let response = rig.event("response").await;
        assert_eq!(
            (&response["end"], &response["frames"]),
            (&"upstream_error".into(), &50.into())
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s8_silence_ends_each_kind_of_body_with_an_error() {
    let cases = [
        (format!("{SSE}3\r\n: 1\r\n"), Fin),
        (
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: 1".to_owned(),
            Reset,
        ),
        (json("{}").replace("{}", "{"), Fin),
        (
            "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{".to_owned(),
            Reset,
        ),
    ];
    for (beginning, ending) in cases {
        let rig = Rig::new();
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, post("{}")).await;
        server.pass(&mut client, beginning).await;
        advance(IDLE - 1).await;
        client.expect_nothing().await;
        advance(2).await;
        client.expect_end(ending).await;
        assert!(server.read_to_end().await.0.is_empty());
        assert_eq!(rig.probe.seen(), ["request {}", "finish idle_timeout"]);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s9_upstream_learns_at_once_that_the_client_has_left() {
    for (beginning, ending) in [("", Fin), ("", Reset), (SSE, Fin), (SSE, Reset)] {
        let rig = Rig::new();
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, GET).await;
        server.pass(&mut client, beginning).await;
        if ending == Reset {
            client.reset()
        } else {
            drop(client)
        }
        server.expect_end(ending).await;
        drop(server);
        rig.event("connection").await;
        assert_eq!(rig.probe.seen(), ["request", "finish client_disconnected"]);
        assert_eq!(rig.events("response").len(), 1);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s9_an_upstream_that_ignores_the_fin_is_given_up_after_the_idle_time() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    drop(client);
    advance(IDLE - 1).await;
    assert!(rig.events("response").is_empty());
    advance(2).await;
    assert_eq!(rig.end().await, "client_disconnected");
    rig.event("connection").await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s10_comments_keep_a_stream_alive() {
    let rig = Rig::new();
    let (mut client, mut server) = open_stream(&rig).await;
    for _ in 0..6 {
        advance(IDLE / 2).await;
        server.pass(&mut client, chunk(": ping\n\n")).await;
    }
    server.pass(&mut client, LAST_CHUNK).await;
    assert_eq!(rig.end().await, "complete");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s11_neither_the_wait_for_a_head_nor_a_kept_connection_is_timed() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    for _ in 0..2 {
        client.pass(&mut server, post("{}")).await;
        advance(IDLE + 10).await;
        server.pass(&mut client, json("{}")).await;
        let response = rig.event("response").await;
        assert_eq!(
            (&response["end"], response["first_byte_ms"].as_f64()),
            (&"complete".into(), Some(310_000.0))
        );
        advance(IDLE + 10).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s12_unclaimed_json_is_relayed_and_not_timed() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    server
        .pass(
            &mut client,
            SSE.replace("text/event-stream", "application/json"),
        )
        .await;
    server.pass(&mut client, chunk("{}\n")).await;
    advance(IDLE + 10).await;
    server
        .pass(
            &mut client,
            [&chunk("{}\n")[..], LAST_CHUNK.as_bytes()].concat(),
        )
        .await;
    assert_eq!(rig.event("response").await["mode"], "relayed");
    assert_eq!(rig.probe.seen(), ["request", "finish complete"]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_failure_before_the_head_invents_no_response() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    server.reset();
    client.expect_end(Reset).await;
    let response = rig.event("response").await;
    assert_eq!(response["end"], "upstream_error");
    assert!(response["http"]["status"].is_null());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn draining_closes_idle_connections_and_lets_streams_finish() {
    let rig = Rig::new();
    let (mut idle, mut idle_server) = rig.connect().await;
    idle.pass(&mut idle_server, GET).await;
    idle_server.pass(&mut idle, OK).await;
    let (mut client, mut server) = open_stream(&rig).await;
    tokio::join!(rig.relay.drain(), async {
        idle.expect_end(Fin).await;
        server
            .pass(
                &mut client,
                [&chunk("data: 1\n\n")[..], LAST_CHUNK.as_bytes()].concat(),
            )
            .await;
        client.expect_end(Fin).await;
    });
    assert_eq!([rig.end().await, rig.end().await], ["complete"; 2]);
    assert_eq!(rig.events("connection").len(), 2);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn stopping_accounts_for_every_exchange_and_connection() {
    let rig = Rig::new();
    let (mut client, _server) = open_stream(&rig).await;
    let (mut uploader, mut receiver) = rig.connect().await;
    uploader
        .pass(&mut receiver, post("{}").replace("{}", "{"))
        .await;
    let _never_served = rig.dial(rig.destination(), &rig.workload);
    rig.relay.stop().await;
    let reasons = |kind, field| {
        rig.events(kind)
            .iter()
            .map(|event| event[field].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(rig.events("request").len(), 2);
    assert_eq!(reasons("response", "end"), ["shutdown"; 2]);
    assert_eq!(reasons("connection", "reason"), ["shutdown"; 3]);
    client.expect_end(Reset).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s8_a_head_that_is_given_up_halfway_ends_in_a_reset() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    client.half_close().await;
    server
        .pass(&mut client, "HTTP/1.1 200 OK\r\nX: y\r\n")
        .await;
    advance(IDLE + 1).await;
    client.expect_end(Reset).await;
}
