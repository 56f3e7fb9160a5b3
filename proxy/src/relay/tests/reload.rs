//! New settings reach the next request of every kind of connection, and no exchange that has begun.

use std::sync::Arc;
use std::time::Duration;

use http::Request;

use super::http2::Session;
use super::*;
use crate::limits::Limits;
use crate::pipeline::{Mode, Pipeline};
use crate::relay::wire::Ending::Reset;

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_judges_the_next_request_of_a_connection_that_is_open() {
    let rig = Rig::new();
    let (mut used, mut its_server) = rig.connect().await;
    used.pass(&mut its_server, delete("")).await;
    its_server.pass(&mut used, OK).await;
    assert_eq!(rig.end().await, "complete");
    let unused = rig.connect().await;
    settle().await;

    enforce(&rig);
    for (mut client, mut server) in [(used, its_server), unused] {
        client.send(delete("")).await;
        assert_eq!(rig.end().await, "denied");
        server.expect_nothing().await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_judges_the_next_request_to_a_forward_listener() {
    let rig = Rig::new();
    let mut client = rig.proxy_client(&[("h", &[rig.destination()])]);
    client.send(delete("http://h")).await;
    let mut server = rig.accept().await;
    server.expect(delete("")).await;
    server.pass(&mut client, OK).await;
    assert_eq!(rig.end().await, "complete");

    enforce(&rig);
    client.send(delete("http://h")).await;
    assert_eq!(rig.end().await, "denied");
    server.expect_nothing().await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_judges_the_next_stream_and_an_open_connection_keeps_no_old_plugins() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    settle().await;
    let old = Arc::downgrade(&rig.relay.settings().pipeline);

    enforce(&rig);
    let request = Request::post("http://h/mcp").header("content-type", "application/json");
    let sent = (session.client).send_request(request.body(()).unwrap(), false);
    let (_response, mut upload) = sent.unwrap();
    upload.send_data(DELETE.into(), true).unwrap();
    assert_eq!(rig.end().await, "denied");
    assert!(session.requests.try_recv().is_err());
    assert_eq!(old.strong_count(), 0);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stream_ends_on_its_own_plugins_and_timeouts_and_then_they_are_freed() {
    let rig = Rig::new();
    let old = Arc::downgrade(&rig.relay.settings().pipeline);
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, post("")).await;
    server.pass(&mut client, SSE).await;

    rig.reload(|settings| {
        settings.pipeline = Arc::new(Pipeline::new(Vec::new(), false).unwrap());
        settings.timeouts.idle = Duration::from_secs(2);
    });
    server.pass(&mut client, chunk("data: 1\n\n")).await;
    advance(5).await;
    server.pass(&mut client, LAST_CHUNK).await;
    assert_eq!(rig.end().await, "complete");
    assert_eq!(rig.probe.seen(), ["request", "frame 1", "finish complete"]);
    settle().await;
    assert_eq!(old.strong_count(), 0);

    client.pass(&mut server, post("")).await;
    server.pass(&mut client, SSE).await;
    advance(3).await;
    assert_eq!(rig.end().await, "idle_timeout");
    assert!(rig.probe.seen().is_empty());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_thread_with_no_traffic_frees_the_old_plugins_too() {
    let rig = Rig::new();
    let old = Arc::downgrade(&rig.relay.settings().pipeline);
    enforce(&rig);
    advance(3).await;
    assert_eq!(old.strong_count(), 0);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denied_request_whose_first_bytes_had_gone_ahead_ends_its_connection() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    let request = delete("");
    client.pass(&mut server, &request[..2]).await;

    enforce(&rig);
    client.send(&request[2..]).await;
    assert_eq!(rig.end().await, "denied");
    assert_eq!(server.read_all().await, b"");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_ends_http_that_is_no_longer_followed_but_no_other_tunnel() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, GET).await;
    server.pass(&mut client, OK).await;
    client.pass(&mut server, "\0").await;
    let (mut other, mut its_server) = rig.connect().await;
    other.pass(&mut its_server, "\0").await;

    rig.reload(|settings| settings.timeouts.stall *= 2);
    settle().await;
    client.pass(&mut server, GET).await;
    enforce(&rig);
    server.expect_end(Reset).await;
    other.pass(&mut its_server, "more").await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_ends_a_connection_whose_first_request_was_not_followed() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, " GET / HTTP/1.1\r\n\r\n").await;
    server.pass(&mut client, OK).await;

    enforce(&rig);
    expect_ended_by_reload(&rig, &mut server).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_ends_an_upgrade_to_h2c_but_no_websocket() {
    let upgrade = |to| format!("Connection: Upgrade\r\nUpgrade: {to}\r\n\r\n");
    for origin in ["", "http://h"] {
        let rig = Rig::new();
        let open = async |to| {
            let request = |origin| format!("GET {origin}/ HTTP/1.1\r\nHost: h\r\n{}", upgrade(to));
            let (mut client, mut server) = if origin.is_empty() {
                let (mut client, server) = rig.connect().await;
                client.send(request(origin)).await;
                (client, server)
            } else {
                let mut client = rig.proxy_client(&[("h", &[rig.destination()])]);
                client.send(request(origin)).await;
                (client, rig.accept().await)
            };
            server.expect(request("")).await;
            let switch = format!("HTTP/1.1 101 Switching Protocols\r\n{}", upgrade(to));
            server.pass(&mut client, switch).await;
            client.pass(&mut server, "\0").await;
            (client, server)
        };
        let (_client, mut server) = open("h2c").await;
        let (mut other, mut its_server) = open("websocket").await;

        enforce(&rig);
        expect_ended_by_reload(&rig, &mut server).await;
        other.pass(&mut its_server, "more").await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn stopping_logs_an_exchange_that_waits_for_a_replaced_plugin() {
    let pipeline = Warden::allowing_tunnels().pipeline(Mode::Observe);
    let rig = Rig::with(pipeline, Limits::default());
    let (mut client, mut server) = rig.connect().await;
    let connect = "CONNECT h:1 HTTP/1.1\r\nHost: h:1\r\n\r\n";
    client.pass(&mut server, connect).await;
    (server.pass(&mut client, "HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")).await;
    settle().await;
    assert!(rig.events("response").is_empty());

    enforce(&rig);
    rig.relay.stop().await;
    assert_eq!(rig.events("response").len(), 1);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_lower_limit_on_memory_applies_to_a_workload_that_is_known() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    rig.reload(|settings| settings.limits.memory = 1024);
    client.pass(&mut server, post("")).await;
    server.pass(&mut client, json(&"1".repeat(200_000))).await;
    assert_eq!(rig.event("response").await["uninspected"], "out_of_memory");
}

pub(super) fn enforce(rig: &Rig) {
    rig.reload(|settings| settings.pipeline = Arc::new(Warden::default().pipeline(Mode::Enforce)));
}

async fn expect_ended_by_reload(rig: &Rig, server: &mut Peer) {
    settle().await;
    let [closed] = &rig.events("connection")[..] else {
        panic!("one connection is to end");
    };
    assert!(closed["reason"].as_str().unwrap().contains("reload"));
    server.expect_end(Reset).await;
}

/// A call that the warden denies.
fn delete(origin: &str) -> String {
    format!(
        "POST {origin}/mcp HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n{DELETE}",
        DELETE.len()
    )
}

const DELETE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"delete"}}"#;
