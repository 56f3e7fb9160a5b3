//! A forward listener's clients, their origins, and the answers that Weir gives itself.

use std::net::{SocketAddr, TcpStream};

use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::plugins::guarded;
use super::rig::LISTENER;
use super::*;
use crate::pipeline::Mode;
use crate::relay::wire::Ending::{Fin, Reset};

/// A client for which `h` and `other` are both the rig's server.
fn client(rig: &Rig) -> Peer {
    rig.proxy_client(&[("h", &[rig.destination()]), ("other", &[rig.destination()])])
}

/// A request of origin form, as it is sent to a proxy.
fn absolute(request: &str) -> String {
    request.replacen(" /", " http://h/", 1)
}

/// A client and its origin, once that has a `GET`.
async fn asking(rig: &Rig) -> (Peer, Peer) {
    let mut client = client(rig);
    client.send(absolute(GET)).await;
    let mut server = rig.accept().await;
    server.expect(GET).await;
    (client, server)
}

/// A port that refuses, for as long as the socket lives.
fn closed_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let any = SocketAddr::from(([127, 0, 0, 1], 0));
    socket.bind(&any.into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// A port that ignores a SYN, since its queue is full.
fn silent_port() -> (impl Sized, SocketAddr) {
    let (socket, address) = closed_port();
    socket.listen(0).unwrap();
    ((TcpStream::connect(address).unwrap(), socket), address)
}

async fn answer(mut client: Peer) -> String {
    let (answer, ending) = client.read_to_end().await;
    assert_eq!(ending, Fin);
    String::from_utf8(answer).unwrap()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_origin_gets_its_own_form_and_host_and_otherwise_the_same_bytes() {
    let rig = Rig::new();
    for (sent, received) in [
        (
            "GET http://h/a/../%2f?q=\"x\" HTTP/1.1\r\nx-A:  1\r\nPROXY-Authorization: s\r\nhost:H\r\nProxy-Connection: c\r\nx-a: 2\r\n\r\n",
            "GET /a/../%2f?q=\"x\" HTTP/1.1\r\nx-A:  1\r\nhost:H\r\nx-a: 2\r\n\r\n",
        ),
        (
            "GET http://h:81?q HTTP/1.1\r\nHost: h\r\n\r\n",
            "GET /?q HTTP/1.1\r\nHost: h:81\r\n\r\n",
        ),
        ("GET HTTP://h:80 HTTP/1.1\r\nHost: h\r\n\r\n", GET),
        ("GET http://h/ HTTP/1.1\r\nHost: h\r\nHost: b\r\n\r\n", GET),
        (
            "\r\nOPTIONS http://h HTTP/1.0\n\n",
            "OPTIONS * HTTP/1.0\nHost: h\r\n\n",
        ),
    ] {
        let mut client = client(&rig);
        client.send(sent).await;
        let mut server = rig.accept().await;
        server.expect(received).await;
        server.pass(&mut client, OK).await;
        let response = rig.event("response").await;
        assert_eq!(response["destination"], rig.destination().to_string());
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stream_goes_frame_by_frame_and_its_origin_is_used_again() {
    let rig = Rig::new();
    let (mut client, mut server) = asking(&rig).await;
    server.pass(&mut client, SSE).await;
    server.pass(&mut client, chunk("data: a\n\n")).await;
    assert_eq!(rig.probe.seen(), ["request", "frame a"]);
    server.pass(&mut client, LAST_CHUNK).await;
    client.send(absolute(&post("{}"))).await;
    server.expect(post("{}")).await;
    server.pass(&mut client, OK).await;

    let draining = rig.relay.drain();
    tokio::join!(draining, client.expect_end(Fin), server.expect_end(Fin));
    let connection = rig.event("connection").await;
    assert_eq!(connection["outcome"], "http");
    assert!(connection["reason"].is_null());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn pipelined_requests_each_go_to_their_own_origin() {
    let rig = Rig::new();
    let mut client = client(&rig);
    let second = "GET http://other/ HTTP/1.1\r\n\r\n";
    client.send(absolute(&post("{}")) + second).await;
    let mut first = rig.accept().await;
    first.expect(post("{}")).await;
    // What follows its answer must not pass for the next origin's.
    first.send(json("1") + &json("\"forged\"")).await;
    first.expect_end(Fin).await;
    let mut second = rig.accept().await;
    second.expect("GET / HTTP/1.1\r\nHost: other\r\n\r\n").await;
    second.send(OK).await;
    client.expect(json("1") + OK).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_origin_that_closes_between_requests_is_dialled_again() {
    let rig = Rig::new();
    let (mut client, mut server) = asking(&rig).await;
    server.pass(&mut client, OK).await;
    server.half_close().await;
    server.expect_end(Fin).await;
    client.send(absolute(GET)).await;
    let mut server = rig.accept().await;
    server.expect(GET).await;
    server.pass(&mut client, OK).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_response_that_ends_with_a_close_or_short_ends_the_clients_connection_too() {
    let rig = Rig::new();
    for response in [
        "HTTP/1.1 200 OK\r\n\r\nuntil the close",
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort",
        "",
    ] {
        let (client, mut server) = asking(&rig).await;
        server.send(response).await;
        drop(server);
        assert_eq!(answer(client).await, response);
    }
    let (mut client, mut server) = asking(&rig).await;
    server.send("not HTTP\r\n").await;
    client.expect_end(Reset).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_upgrade_becomes_a_tunnel() {
    let rig = Rig::new();
    let mut client = client(&rig);
    let offer = "GET / HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\n\r\n";
    client.send(absolute(offer)).await;
    let mut server = rig.accept().await;
    server.expect(offer).await;
    let switch = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n\x01first";
    server.pass(&mut client, switch).await;
    client.pass(&mut server, "\x01ping").await;
    drop((client, server));
    assert_eq!(rig.event("connection").await["outcome"], "tunnel");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_response_that_a_client_could_take_to_end_early_is_not_passed_on() {
    let rig = Rig::new();
    for head in [
        "101 Switching Protocols\r\nUpgrade: unasked",
        "200 OK\r\nTransfer-Encoding: x, chunked\r\nContent-Length: 4",
        "200 OK\r\nTransfer-Encoding: x\r\nContent-Length: 0",
        "200 OK\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: x",
        "200 OK\r\nContent-Length: 0\x0b",
        "200 OK\r\nContent-Length: 0\x0b\r\nContent-Length: 50",
    ] {
        let (mut client, mut server) = asking(&rig).await;
        server.send(format!("HTTP/1.1 {head}\r\n\r\n")).await;
        assert_eq!(client.read_to_end().await, (Vec::new(), Reset), "{head}");
        assert_eq!(rig.end().await, "upstream_error");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_only_interim_response_that_passes_is_continue() {
    let rig = Rig::new();
    let (mut client, mut server) = asking(&rig).await;
    server.send("HTTP/1.1 103 Early Hints\r\n\r\n").await;
    server
        .pass(&mut client, "HTTP/1.1 100 Continue\r\n\r\n")
        .await;
    server.pass(&mut client, OK).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_follows_a_malformed_body_does_not_reach_the_origin() {
    let rig = Rig::new();
    let mut client = client(&rig);
    let head = "POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n";
    let next = "GET http://other/ HTTP/1.1\r\nProxy-Authorization: secret\r\n\r\n";
    client.send(absolute(head) + next).await;
    let (received, _) = rig.accept().await.read_to_end().await;
    assert!(!String::from_utf8(received).unwrap().contains("secret"));
    assert_eq!(rig.end().await, "denied");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_is_pipelined_after_connect_is_carried_and_read_if_it_is_http() {
    let rig = Rig::new();
    for (inside, outcome) in [(post("{}"), "http"), ("\0opaque".to_owned(), "tunnel")] {
        let mut client = client(&rig);
        let connect = format!("CONNECT h:80 HTTP/1.1\r\n\r\n{inside}");
        client.send(connect).await;
        let mut server = rig.accept().await;
        server.expect(inside).await;
        client.expect(ESTABLISHED).await;
        server.pass(&mut client, json("1")).await;
        drop((client, server));
        let connection = rig.event("connection").await;
        assert_eq!(connection["outcome"], outcome);
        assert_eq!(connection["destination"], rig.destination().to_string());
    }
    assert_eq!(
        rig.probe.seen(),
        ["request {}", "body 1", "finish complete"]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_judges_both_forms() {
    let rig = guarded(Mode::Enforce);
    let denied = post(r#"["deny"]"#);
    for (request, first) in [
        (absolute(&denied), ""),
        (
            format!("CONNECT h:80 HTTP/1.1\r\n\r\n{denied}"),
            ESTABLISHED,
        ),
    ] {
        let mut client = client(&rig);
        client.send(request).await;
        let mut server = rig.accept().await;
        client.expect(format!("{first}HTTP/1.1 403")).await;
        assert_eq!(rig.end().await, "denied");
        server.expect_nothing().await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn addresses_that_refuse_or_say_nothing_are_passed_over() {
    let rig = Rig::new();
    let ((_a, refusing), (_b, silent)) = (closed_port(), silent_port());
    let mut client = rig.proxy_client(&[("h", &[refusing, silent, rig.destination()])]);
    client.send(absolute(GET)).await;
    advance(2).await;
    rig.accept().await.expect(GET).await;
    let request = rig.event("request").await;
    assert_eq!(request["destination"], rig.destination().to_string());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn weirs_own_answers_give_the_cause_and_are_logged() {
    let rig = Rig::new();
    let ((_a, refusing), (_b, silent)) = (closed_port(), silent_port());
    let listener = LISTENER.parse().unwrap();
    for (line, status, cause, destination) in [
        ("GET http://refusing/", 502, "refused", refusing),
        ("CONNECT refusing:1", 502, "refused", refusing),
        ("GET http://silent/", 504, "timed out", silent),
        ("CONNECT unknown:1", 504, "did not resolve", listener),
        ("GET /", 400, "forward proxy", listener),
        ("CONNECT h", 400, "valid port", listener),
        ("GET http://h:65616/", 400, "valid port", listener),
        ("GET http://h:secret@h/", 400, "user name", listener),
        ("GET ftp://h/", 501, "CONNECT", listener),
        ("GET https://h/", 501, "--intercept", rig.destination()),
    ] {
        let mut client = rig.proxy_client(&[
            ("refusing", &[refusing]),
            ("silent", &[silent]),
            ("h", &[rig.destination()]),
        ]);
        client.send(format!("{line} HTTP/1.1\r\n\r\n")).await;
        advance(if status == 504 { 32 } else { 0 }).await;
        let answer = answer(client).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(cause),
            "{answer}"
        );

        let connection = rig.event("connection").await;
        assert!(connection["reason"].as_str().unwrap().contains(cause));
        let response = rig.event("response").await;
        assert_eq!(rig.events("request").len(), 1);
        assert_eq!(response["http"]["status"], status);
        assert_eq!(response["destination"], destination.to_string());
        assert!(!response.to_string().contains("secret"));
        let expected = match status {
            502 | 504 => json!(["failed", "upstream_error"]),
            _ => json!(["refused", "denied"]),
        };
        assert_eq!(json!([connection["outcome"], response["end"]]), expected);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_is_no_request_is_told_so() {
    let rig = Rig::new();
    for (bytes, told) in [
        ("\x16\x03\x01", "forward proxy"),
        ("GET http://h/ HTTP/1.1\r\nno colon\r\n\r\n", "malformed"),
    ] {
        let mut client = client(&rig);
        client.send(bytes).await;
        let answer = answer(client).await;
        assert!(answer.starts_with("HTTP/1.1 400") && answer.contains(told));
        assert_eq!(rig.event("connection").await["outcome"], "refused");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_client_has_the_connect_time_for_its_first_request_and_the_idle_time_for_others() {
    let rig = Rig::new();
    let mut silent = client(&rig);
    let (mut idle, mut server) = asking(&rig).await;
    server.pass(&mut idle, OK).await;
    advance(29).await;
    silent.send("GET http://h/").await;
    silent.expect_nothing().await;
    advance(2).await;
    silent.expect_end(Fin).await;
    assert_eq!(rig.event("connection").await["outcome"], "refused");
    advance(268).await;
    idle.expect_nothing().await;
    advance(2).await;
    idle.expect_end(Fin).await;
}
