//! HTTP/1 passes as it was written, and is parsed all the same.

use super::*;
use crate::relay::wire::Ending::{Fin, Reset};

/// Passes an exchange and then a plain one, which shows that Weir has not lost its place.
async fn assert_passes(request: &str, response: &str) -> serde_json::Value {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    for (request, response) in [(request, response), (GET, OK)] {
        client.pass(&mut server, request).await;
        server.pass(&mut client, response).await;
    }
    client.expect_nothing().await;
    server.expect_nothing().await;
    let [first, second] = &rig.events("response")[..] else {
        panic!("not two exchanges: {request:?}")
    };
    assert_eq!([&first["end"], &second["end"]], ["complete"; 2]);
    first.clone()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h1_heads_keep_their_spelling_spacing_and_order() {
    let headers = "X-MiXed: 1\r\nb:2\r\nx-mixed:   3 \r\nConnection: x-hop\r\nX-Hop: 4\r\n";
    let request = format!("GET /a/../b?k=secret HTTP/1.1\r\nhOsT: h:1\r\n{headers}\r\n");
    let event = assert_passes(
        &request,
        &format!("HTTP/1.1 299 Fine then\r\n{headers}Folded: a\r\n b\r\ncontent-LENGTH: 0\r\n\r\n"),
    )
    .await;
    assert_eq!(
        event["http"],
        serde_json::json!({"method": "GET", "host": "h:1", "path": "/a/../b", "status": 299})
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h2_trailers_and_chunk_extensions_arrive_unannounced() {
    let rest =
        "Transfer-Encoding: chunked\r\n\r\n00A;x=y\r\n0123\n\r\n789\r\n0\r\nX-Sum: 1\r\n\r\n";
    assert_passes(
        &format!("POST / HTTP/1.1\r\n{rest}"),
        &format!("HTTP/1.1 200 OK\r\n{rest}"),
    )
    .await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn responses_without_a_body_and_interim_ones_pass() {
    assert_passes(
        "HEAD / HTTP/1.1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n",
    )
    .await;
    assert_passes("HEAD / HTTP/1.1\r\n\r\n", SSE).await;
    assert_passes(
        GET,
        "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
    )
    .await;
    assert_passes("OPTIONS * HTTP/1.1\r\n\r\n", "HTTP/1.1 204\r\n\r\n").await;
    let interim = "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n";
    assert_eq!(
        assert_passes(GET, &format!("{interim}{OK}")).await["http"]["status"],
        200
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn odd_targets_pass_and_their_credentials_are_not_logged() {
    let event = assert_passes("GET /<é>?q=\"a\" HTTP/1.1\n\n", OK).await;
    assert_eq!(event["http"]["path"], "/%3C%C3%A9%3E");
    let event = assert_passes("GET http://user:secret@h/p HTTP/1.1\r\n\r\n", OK).await;
    assert_eq!(event["http"]["host"], "h");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h3_upstream_answers_an_expectation_itself() {
    let head = "POST /claimed HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, head).await;
    client.expect_nothing().await;
    server
        .pass(&mut client, "HTTP/1.1 100 Continue\r\n\r\n")
        .await;
    client.pass(&mut server, "{}").await;
    server.pass(&mut client, OK).await;
    assert_eq!(rig.probe.seen(), ["request {}", "finish complete"]);

    client.pass(&mut server, head).await;
    server
        .pass(&mut client, "HTTP/1.1 417 No\r\nContent-Length: 0\r\n\r\n")
        .await;
    assert_eq!(rig.probe.seen(), ["request", "finish complete"]);
    drop(server);
    client.expect_end(Fin).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_request_goes_on_after_an_early_answer_and_the_next_is_parsed() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client
        .pass(&mut server, post("{}").replace("{}", "{"))
        .await;
    server.pass(&mut client, OK).await;
    assert_eq!(rig.event("response").await["uninspected"], "incomplete");
    client.pass(&mut server, format!("}}{GET}")).await;
    server.pass(&mut client, OK).await;
    assert_eq!(rig.end().await, "complete");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_early_refusal_arrives_although_the_upload_fails() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client
        .pass(
            &mut server,
            "PUT / HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n",
        )
        .await;
    client.fill(&[0; 65536]).await;
    let refusal = "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n";
    server.send(refusal).await;
    drop(server);
    assert_eq!(client.read_to_end().await, (refusal.into(), Reset));
    assert_eq!(rig.event("response").await["http"]["status"], 413);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h4_an_upgrade_or_a_connect_becomes_a_tunnel_with_what_was_already_read() {
    let upgrade = "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let cases = [
        (upgrade, "101 Switching Protocols"),
        ("CONNECT h:443 HTTP/1.1\r\n\r\n", "200 OK"),
    ];
    for (request, status) in cases {
        let rig = Rig::new();
        let (mut client, mut server) = rig.connect().await;
        client.send(format!("{request}early")).await;
        server.expect(request).await;
        server
            .pass(&mut client, format!("HTTP/1.1 {status}\r\n\r\nfirst"))
            .await;
        server.expect("early").await;
        client.pass(&mut server, GET).await;
        assert_eq!(rig.end().await, "complete");
        assert_eq!(rig.events("request").len(), 1);
        drop((client, server));
        assert_eq!(rig.event("connection").await["outcome"], "tunnel");
    }
    assert_passes(
        "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
        OK,
    )
    .await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h5_h6_pipelined_requests_and_then_a_fin_are_all_answered() {
    let chunked =
        "POST /claimed HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n[2]\r\n0\r\n\r\n";
    let requests = [post("[1]"), chunked.to_owned(), post("[3]")];
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.send(requests.concat()).await;
    client.half_close().await;
    for request in &requests {
        server.expect(request).await;
        if *request == requests[2] {
            server.expect_end(Fin).await;
        }
        server.pass(&mut client, OK).await;
    }
    let done = "finish complete";
    assert_eq!(
        rig.probe.seen(),
        [
            "request [1]",
            done,
            "request [2]",
            done,
            "request [3]",
            done
        ]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h6_a_request_is_parsed_byte_by_byte_after_an_empty_line_in_http_1_0() {
    let request = "\r\nPOST /claimed HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}";
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    for byte in request.bytes() {
        client.send([byte]).await;
        settle().await;
    }
    server.expect(request).await;
    server
        .pass(
            &mut client,
            "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n[]",
        )
        .await;
    drop(server);
    client.expect_end(Fin).await;
    assert_eq!(
        rig.probe.seen(),
        ["request {}", "body []", "finish complete"]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h7_large_heads_pass_up_to_the_limit() {
    let many: String = (0..200).map(|index| format!("X-{index}: 1\r\n")).collect();
    let cookie = |size| format!("Cookie: {}\r\n", "c".repeat(size));
    for headers in [many, cookie(64 << 10), cookie(250 << 10)] {
        assert_passes(
            &format!("GET / HTTP/1.1\r\n{headers}\r\n"),
            &format!("HTTP/1.1 204 OK\r\n{headers}\r\n"),
        )
        .await;
    }
    assert_refused(
        &format!("GET / HTTP/1.1\r\n{}\r\n", cookie(300 << 10)),
        "431",
    )
    .await;
}

async fn assert_refused(request: &str, status: &str) {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.send(request).await;
    let (answer, ending) = client.read_to_end().await;
    assert_eq!((&answer[9..12], ending), (status.as_bytes(), Fin));
    server.expect_end(Fin).await;
    drop(client);
    assert_eq!(rig.event("connection").await["outcome"], "refused");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h8_a_request_with_two_ends_never_reaches_upstream() {
    for headers in [
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "transfer-encoding : chunked\r\ncontent-length: 5",
    ] {
        assert_refused(
            &format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n0\r\n\r\n"),
            "400",
        )
        .await;
    }
    assert_passes(
        "POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 1\r\n\r\nx",
        OK,
    )
    .await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h9_a_large_body_takes_no_inspection_memory() {
    let (piece, count) = (vec![b'{'; 1 << 20], 64);
    let length = format!("Content-Length: {}\r\n\r\n", count << 20);
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client
        .pass(&mut server, format!("PUT /claimed HTTP/1.1\r\n{length}"))
        .await;
    for index in 0..count {
        client.pass(&mut server, &piece).await;
        assert!(index < 8 || rig.memory_held() == 0);
    }
    server
        .pass(
            &mut client,
            format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n{length}"),
        )
        .await;
    for index in 0..count {
        server.pass(&mut client, &piece).await;
        assert!(index < 8 || rig.memory_held() == 0);
    }
    assert_eq!(rig.event("response").await["uninspected"], "too_large");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn malformed_http_is_relayed_and_marked() {
    let bad_chunk = "Transfer-Encoding: chunked\r\n\r\nzz\r\n";
    let cases = [
        (
            "GET / HTTP/1.1\r\nno colon\r\n\r\n".to_owned(),
            OK.to_owned(),
            "malformed request",
        ),
        (
            format!("POST / HTTP/1.1\r\n{bad_chunk}"),
            OK.to_owned(),
            "malformed request",
        ),
        (GET.to_owned(), "<html>".to_owned(), "malformed response"),
        (
            GET.to_owned(),
            "HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n".to_owned(),
            "malformed response",
        ),
        (
            GET.to_owned(),
            format!("HTTP/1.1 200 OK\r\n{bad_chunk}"),
            "malformed response",
        ),
    ];
    for (request, response, reason) in cases {
        let rig = Rig::new();
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, request).await;
        server.pass(&mut client, response).await;
        client.pass(&mut server, "more").await;
        server.pass(&mut client, "more").await;
        drop((client, server));
        let event = rig.event("connection").await;
        assert!(
            event["reason"]
                .as_str()
                .is_some_and(|given| given.starts_with(reason)),
            "{event}"
        );
        assert_eq!(rig.events("request").len(), rig.events("response").len());
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_upstream_does_to_an_idle_connection_is_mirrored() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    server.pass(&mut client, OK).await;
    server
        .pass(&mut client, "HTTP/1.1 408 Timeout\r\n\r\n")
        .await;
    drop(server);
    client.expect_end(Fin).await;
    drop(client);
    assert_eq!(rig.event("connection").await["outcome"], "http");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn stray_line_ends_hide_neither_the_next_request_nor_a_fin() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    server.pass(&mut client, format!("{OK}\r\n")).await;
    client.send(post("[1]") + "\r\n").await;
    drop(client);
    assert_eq!(
        server.read_to_end().await,
        ((post("[1]") + "\r\n").into(), Fin)
    );
    assert_eq!(rig.events("request").len(), 2);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_end_of_a_chunked_request_is_found_wherever_it_is_cut() {
    let request = format!(
        "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n\n\n\r\n\r\n{LAST_CHUNK}"
    );
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    for left in 1..15 {
        let (most, rest) = request.split_at(request.len() - left);
        client.pass(&mut server, most).await;
        client.send(format!("{rest}{GET}")).await;
        for request in [rest, GET] {
            server.expect(request).await;
            server.pass(&mut client, OK).await;
        }
    }
    assert_eq!(rig.events("request").len(), 28);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stray_line_end_between_pipelined_responses_is_skipped() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.send(GET.repeat(2)).await;
    for _ in 0..2 {
        server.expect(GET).await;
        server.pass(&mut client, format!("{OK}\r\n")).await;
        assert_eq!(rig.end().await, "complete");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn pipelined_requests_that_a_reset_carries_past_the_plugins_are_reported() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.send(GET.repeat(2)).await;
    server.expect(GET).await;
    client.reset();
    assert_eq!(server.read_to_end().await, (GET.into(), Reset));
    let reason = rig.event("connection").await["reason"].to_string();
    assert!(reason.contains("not inspected"), "{reason}");
}
