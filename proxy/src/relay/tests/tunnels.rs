//! Connections that are not HTTP.

use super::*;
use crate::relay::tls::hello::tests::hello;
use crate::relay::wire::Ending::{Fin, Reset};

#[tokio::test(flavor = "local", start_paused = true)]
async fn c1_a_server_that_speaks_first_is_relayed_at_once() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    server.pass(&mut client, "220 hi\r\n").await;
    client.pass(&mut server, "QUIT\r\n").await;
    drop((client, server));
    let event = rig.event("connection").await;
    assert_eq!(event["outcome"], "tunnel");
    assert_eq!(
        (&event["bytes_sent"], &event["bytes_received"]),
        (&6.into(), &8.into())
    );
    assert!(event["reason"].is_null());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn bytes_that_could_begin_a_request_are_not_held_for_more() {
    for beginning in ["P", "PING", "GET key", "\r\n"] {
        let rig = Rig::new();
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, beginning).await;
        server.pass(&mut client, "pong").await;
        client.pass(&mut server, "more").await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn tls_passes_as_it_comes_and_its_name_is_reported() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    for piece in hello(Some("api.example.com"), 1000).chunks(700) {
        client.pass(&mut server, piece).await;
    }
    server.pass(&mut client, [22, 3, 3]).await;
    drop(client);
    server.expect_end(Fin).await;
    drop(server);
    assert_eq!(rig.event("connection").await["sni"], "api.example.com");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn c5_a_refusal_is_a_reset() {
    let rig = Rig::new();
    let unlistened = tokio::net::TcpSocket::new_v4().unwrap();
    unlistened.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    rig.dial(unlistened.local_addr().unwrap(), &rig.workload)
        .expect_end(Reset)
        .await;
    let event = rig.event("connection").await;
    assert_eq!(event["outcome"], "failed");
    assert!(
        event["reason"].as_str().unwrap().contains("refused"),
        "{event}"
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn bulk_passes_intact_each_way_around_a_half_close() {
    let mut bytes = vec![0; 16 << 20];
    fastrand::Rng::with_seed(4).fill(&mut bytes[1..]);
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, &bytes).await;
    client.half_close().await;
    server.expect_end(Fin).await;
    advance(400).await;
    server.pass(&mut client, &bytes).await;
    drop(server);
    client.expect_end(Fin).await;
    assert_eq!(rig.event("connection").await["bytes_received"], bytes.len());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_reset_is_passed_on_even_after_a_fin_or_behind_a_full_buffer() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, "\0").await;
    client.half_close().await;
    server.expect_end(Fin).await;
    client.reset();
    assert_eq!(
        rig.event("connection").await["reason"],
        "reset by the client"
    );

    let (client, mut server) = rig.connect().await;
    server.fill(&[0; 65536]).await;
    server.reset();
    advance(31).await;
    assert_eq!(rig.event("connection").await["reason"], "reset by upstream");
    drop(client);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_tunnel_whose_reader_pauses_is_not_ended() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    let sent = server.fill(&[1; 65536]).await;
    advance(400).await;
    client.expect(sent).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_destination_that_stays_silent_is_given_up_after_the_connect_time() {
    let rig = Rig::new();
    // A listener whose queue is full ignores further connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(0).unwrap();
    let _queued = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut client = rig.dial(listener.local_addr().unwrap(), &rig.workload);
    advance(29).await;
    client.expect_nothing().await;
    advance(2).await;
    client.expect_end(Reset).await;
    assert_eq!(
        rig.event("connection").await["reason"],
        "cannot connect: timed out"
    );
}
