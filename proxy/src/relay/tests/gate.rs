//! Enforcers are asked about every tunnel first, and a head names one server.

use serde_json::json;

use super::*;
use crate::limits::Limits;
use crate::pipeline::Mode;
use crate::relay::sniff::HTTP2_PREFACE;
use crate::relay::tls::hello::tests::hello;
use crate::relay::wire::Ending::{Fin, Reset};

const UPGRADE: &str = "GET /ws HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\n\r\n";
const SWITCH: &str = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n";
const CONNECT: &str = "CONNECT h:22 HTTP/1.1\r\n\r\n";

pub(super) fn watched(warden: Warden, mode: Mode) -> (Rig, Warden) {
    (Rig::with(warden.pipeline(mode), Limits::default()), warden)
}

fn enforced() -> (Rig, Warden) {
    watched(Warden::default(), Mode::Enforce)
}

pub(super) async fn assert_refused(rig: &Rig) {
    let event = rig.event("connection").await;
    let reason = "denied by Weir (warden, rule tunnels): it is a tunnel";
    assert_eq!([&event["outcome"], &event["reason"]], ["refused", reason]);
    let verdict = json!({"plugin": "warden", "action": "deny", "rule": "tunnels", "reason": "it is a tunnel", "shadow": false});
    assert_eq!(event["verdicts"], json!([verdict]));
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn no_byte_of_a_refused_tunnel_reaches_the_server() {
    let (rig, warden) = enforced();
    for (bytes, sni) in [
        (b"SSH-2.0-x\r\n".to_vec(), "-"),
        (b"GET /admin\r\n".to_vec(), "-"),
        (b"\x16\x03\x01\0\x01\x09".to_vec(), "-"),
        (hello(Some("example.org"), 100), "example.org"),
    ] {
        let (mut client, mut server) = rig.connect().await;
        client.send(&bytes[..3]).await;
        server.expect_nothing().await;
        client.send(&bytes[3..]).await;
        server.expect_end(Reset).await;
        client.expect_end(Reset).await;
        assert_refused(&rig).await;
        assert_eq!(warden.seen(), [format!("outbound - - - {sni} -")]);
    }
    assert_eq!(
        rig.events("request").len() + rig.events("response").len(),
        0
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_server_that_speaks_first_is_not_heard_even_after_a_half_close() {
    let (rig, _) = enforced();
    for half_closes in [false, true] {
        let (mut client, mut server) = rig.connect().await;
        if half_closes {
            client.half_close().await;
            server.expect_end(Fin).await;
        }
        server.send("220 hello\r\n").await;
        client.expect_end(Reset).await;
        assert_refused(&rig).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_inbound_tunnel_is_judged_too() {
    let (rig, warden) = enforced();
    let (mut caller, mut workload) = rig.connect_inbound().await;
    caller.send("\0").await;
    workload.expect_end(Reset).await;
    assert_refused(&rig).await;
    assert_eq!(warden.seen(), ["inbound - - - - -"]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_connection_that_says_nothing_is_no_tunnel() {
    let (rig, warden) = enforced();
    let (client, mut server) = rig.connect().await;
    drop(client);
    server.expect_end(Fin).await;
    drop(server);
    assert_eq!(rig.event("connection").await["reason"], json!(null));
    assert_eq!(warden.seen(), [""; 0]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_allowed_tunnel_waits_for_its_verdict_and_loses_nothing() {
    let (rig, _) = watched(Warden::allowing_tunnels(), Mode::Enforce);
    let (mut client, mut server) = rig.connect().await;
    client.half_close().await;
    server.expect_end(Fin).await;
    server.send("hello").await;
    advance(9).await;
    client.expect_nothing().await;
    advance(2).await;
    client.expect("hello").await;
    drop(server);
    client.expect_end(Fin).await;
    assert_eq!(rig.event("connection").await["outcome"], "tunnel");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn observing_delays_no_tunnel_and_records_the_denial() {
    for (warden, shadow) in [
        (Warden::default(), json!(true)),
        (Warden::allowing_tunnels(), json!(null)),
    ] {
        let (rig, warden) = watched(warden, Mode::Observe);
        let (mut client, mut server) = rig.connect().await;
        for piece in hello(Some("example.org"), 100).chunks(1000) {
            client.pass(&mut server, piece).await;
        }
        server.pass(&mut client, "hello").await;
        drop((client, server));
        let event = rig.event("connection").await;
        assert_eq!(event["outcome"], "tunnel");
        assert_eq!(event["verdicts"][0]["shadow"], shadow);
        assert_eq!(warden.seen(), ["outbound - - - example.org -"]);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_follows_a_preface_that_upstream_does_not_answer_is_a_tunnel() {
    let (rig, _) = enforced();
    let (mut client, mut server) = rig.connect().await;
    client.send(HTTP2_PREFACE).await;
    server.expect(HTTP2_PREFACE).await;
    server.send(OK).await;
    client.expect_end(Reset).await;
    assert_refused(&rig).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_request_for_a_tunnel_is_judged_once_before_it_is_sent() {
    for (request, answer, seen) in [
        (UPGRADE, SWITCH, "outbound GET h /ws - -"),
        (CONNECT, ESTABLISHED, "outbound CONNECT h:22 - - -"),
    ] {
        let (rig, warden) = enforced();
        let (mut client, mut server) = rig.connect().await;
        client.send(request).await;
        client.expect("HTTP/1.1 403").await;
        server.expect_nothing().await;
        let verdicts = &rig.event("response").await["verdicts"];
        assert_eq!(verdicts[0]["rule"], "tunnels");
        assert_eq!(warden.seen(), [seen]);

        let (rig, warden) = watched(Warden::allowing_tunnels(), Mode::Enforce);
        let (mut client, mut server) = rig.connect().await;
        client.send(request).await;
        advance(11).await;
        server.expect(request).await;
        server.pass(&mut client, answer).await;
        client.pass(&mut server, "\0").await;
        assert_eq!(warden.seen(), [seen]);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_forward_listener_dials_nothing_for_a_denied_connect() {
    let (rig, warden) = enforced();
    let mut client = rig.proxy_client(&[("h", &[rig.destination()])]);
    client.send(CONNECT).await;
    client.expect("HTTP/1.1 403").await;
    drop(client);
    assert_refused(&rig).await;
    assert_eq!(warden.seen(), ["outbound CONNECT h:22 - - -"]);
    // The next connection is the first that the server gets.
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_origin_of_a_denied_forward_request_is_sent_nothing() {
    let (rig, _) = enforced();
    let mut client = rig.proxy_client(&[("h", &[rig.destination()])]);
    let call = post(r#"{"method":"tools/call","params":{"name":"delete"}}"#);
    client.send(call.replacen('/', "http://h/", 1)).await;
    let mut server = rig.accept().await;
    client.expect("HTTP/1.1 202").await;
    assert_eq!(rig.end().await, "denied");
    server.expect_nothing().await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_forward_tunnel_is_judged_again_with_its_hello() {
    let (rig, warden) = watched(Warden::default(), Mode::Observe);
    let mut client = rig.proxy_client(&[("h", &[rig.destination()])]);
    client.send(CONNECT).await;
    let mut server = rig.accept().await;
    client.expect(ESTABLISHED).await;
    client.pass(&mut server, hello(Some("other"), 4000)).await;
    drop((client, server));
    let event = rig.event("connection").await;
    assert_eq!(event["verdicts"].as_array().unwrap().len(), 1);
    let seen = ["-", "other"].map(|sni| format!("outbound CONNECT h:22 - {sni} -"));
    assert_eq!(warden.seen(), seen);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_offer_of_h2c_is_stripped_only_while_enforcing() {
    let offer = "GET / HTTP/1.1\r\nHost: h\r\nconnection: Upgrade, HTTP2-Settings,TE\r\nUpgrade: x, H2C\r\nHTTP2-Settings: AA\r\n\r\n";
    let stripped = "GET / HTTP/1.1\r\nHost: h\r\nConnection: TE\r\n\r\n";
    for (mode, arrives) in [(Mode::Enforce, stripped), (Mode::Observe, offer)] {
        let (rig, _) = watched(Warden::default(), mode);
        let (mut client, mut server) = rig.connect().await;
        client.send(offer).await;
        server.expect(arrives).await;
        server.pass(&mut client, OK).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_switch_that_no_request_asked_for_opens_no_tunnel() {
    let (rig, _) = enforced();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    server.send(format!("{SWITCH}hello")).await;
    client.expect_end(Fin).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_head_that_servers_read_in_two_ways_is_refused_only_while_enforcing() {
    for (head, reason) in [
        ("GET / HTTP/1.1\r\nHost: h\r\nHost: b", "more than one Host"),
        (
            "GET http://b/ HTTP/1.1\r\nHost: h",
            "disagrees with its target",
        ),
        ("GET / HTTP/1.1\r\nHost: b@h", "not a host"),
        ("GET / HTTP/1.1\r\nHost: h,b", "not a host"),
        ("GET /a#/../b HTTP/1.1", "fragment"),
        ("GET / HTTP/1.1\r\nHost: h:x", "not a host"),
        ("GET / HTTP/1.1\r\nHost: h:1:2", "not a host"),
        ("GET / HTTP/1.1\r\nHost: %68", "not a host"),
        ("delete / HTTP/1.1", "upper case"),
        (" GET / HTTP/1.1", "malformed"),
        ("GET /\x01 HTTP/1.1", "malformed"),
        ("GET\x0c/ HTTP/1.0", "malformed"),
    ] {
        let request = format!("{head}\r\n\r\n");
        let (rig, _) = enforced();
        let (mut client, mut server) = rig.connect().await;
        client.send(&request).await;
        server.expect_end(Fin).await;
        let answer = String::from_utf8(client.read_to_end().await.0).unwrap();
        assert!(
            answer.starts_with("HTTP/1.1 400") && answer.contains(reason),
            "{answer}"
        );

        let (rig, _) = watched(Warden::default(), Mode::Observe);
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, request).await;
    }
    let (rig, _) = enforced();
    let (mut client, mut server) = rig.connect().await;
    let agreeing = "GET http://[::1]/ HTTP/1.1\r\nHost: [0::1]:80\r\n\r\n";
    client.pass(&mut server, agreeing).await;
}
