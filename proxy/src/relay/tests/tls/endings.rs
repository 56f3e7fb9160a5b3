//! What passes inside TLS, and how its connections end.

use std::io::ErrorKind;
use std::sync::Arc;

use rustls::version::TLS13;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::peers::{HOST, Scene, Stream, scripted};
use crate::relay::sniff::HTTP2_PREFACE;
use crate::relay::tests::bounds::STALL;
use crate::relay::tests::streams::IDLE;
use crate::relay::tests::*;
use crate::relay::tls::hello::tests::hello;
use crate::relay::wire::Ending;

const UNTIL_CLOSE: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: a\n\n";

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_close_is_notified_only_if_upstream_notified_its_own() {
    let scene = Scene::new();
    for is_notified in [true, false] {
        let (mut client, mut server) = scene.streams().await;
        client.write_all(GET.as_bytes()).await.unwrap();
        server.read_exact(&mut [0; GET.len()]).await.unwrap();
        server.write_all(UNTIL_CLOSE.as_bytes()).await.unwrap();
        if is_notified {
            server.shutdown().await.unwrap();
        }
        drop(server);
        let mut heard = Vec::new();
        let error = client.read_to_end(&mut heard).await.err();
        assert_eq!(heard, UNTIL_CLOSE.as_bytes());
        let expected = (!is_notified).then_some(ErrorKind::UnexpectedEof);
        assert_eq!(error.map(|error| error.kind()), expected);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_client_that_gives_up_on_a_slow_upstream_has_rejected_nothing() {
    let scene = Scene::new();
    let (mut client, server) = scene.rig.connect().await;
    client.send(hello(Some(HOST), 4000)).await;
    advance(5).await;
    drop(client);
    settle().await;
    let acceptor = TlsAcceptor::from(Arc::new(scene.server.clone()));
    drop(acceptor.accept(server.0).await);
    let connection = scene.rig.event("connection").await;
    assert_eq!(
        connection["reason"],
        "the client left while upstream's TLS handshake was awaited"
    );
    assert!(connection["help"].is_null());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_client_that_resumed_a_session_has_rejected_nothing() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.connect().await;
    server.pass(&mut client, "220 hi\r\n").await;
    drop((client, server));
    scene.rig.event("connection").await;

    let (client, mut server) = scene.streams().await;
    drop(client);
    assert!(server.read_u8().await.is_err());
    drop(server);
    let connection = scene.rig.event("connection").await;
    assert!(connection["help"].is_null(), "{connection}");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_optional_client_certificate_hides_no_other_reason() {
    let mut scene = Scene::new();
    scene.ask_for_client_certificate(&TLS13, false);
    for (unasked, reason) in [("", "client certificate"), ("more", "out of turn")] {
        let (mut client, mut server) = scene.connect().await;
        client.pass(&mut server, GET).await;
        server.pass(&mut client, OK).await;
        server.pass(&mut client, unasked).await;
        drop((client, server));
        let connection = scene.rig.event("connection").await;
        let given = connection["reason"].as_str().unwrap();
        assert!(given.contains(reason), "{connection}");
        // A resumed session is asked for nothing.
        scene.rig.workload = Default::default();
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn either_peer_may_update_its_keys() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.streams().await;
    for _ in 0..40 {
        for peer in [&mut client, &mut server] {
            match peer {
                Stream::Client(peer) => peer.get_mut().1.refresh_traffic_keys().unwrap(),
                Stream::Server(peer) => peer.get_mut().1.refresh_traffic_keys().unwrap(),
            }
        }
        client.write_all(GET.as_bytes()).await.unwrap();
        server.read_exact(&mut [0; GET.len()]).await.unwrap();
        server.write_all(OK.as_bytes()).await.unwrap();
        client.read_exact(&mut [0; OK.len()]).await.unwrap();
        assert_eq!(scene.rig.end().await, "complete");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_idle_stream_never_looks_complete() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.connect().await;
    client.pass(&mut server, GET).await;
    server.pass(&mut client, UNTIL_CLOSE).await;
    advance(IDLE + 1).await;
    client.expect_end(Ending::Reset).await;
    assert_eq!(scene.rig.end().await, "idle_timeout");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_damaged_record_ends_the_connection_after_what_came_before_it() {
    let scene = Scene::new();
    let (client, mut server) = scene.streams().await;
    let mut client = scripted(client);
    client.send(GET).await;
    server.read_exact(&mut [0; GET.len()]).await.unwrap();
    server.write_all(UNTIL_CLOSE.as_bytes()).await.unwrap();
    let forged = [&[23, 3, 3, 0, 32][..], &[7; 32]].concat();
    server.get_mut().0.write_all(&forged).await.unwrap();
    assert_eq!(
        client.read_to_end().await,
        (UNTIL_CLOSE.into(), Ending::Reset)
    );
    assert_eq!(scene.rig.end().await, "upstream_error");
    let connection = scene.rig.event("connection").await;
    assert!(
        connection["reason"]
            .as_str()
            .unwrap()
            .contains("TLS with upstream")
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_slow_client_holds_upstream_back_and_loses_nothing() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.connect().await;
    client.pass(&mut server, GET).await;
    server.pass(&mut client, SSE).await;
    let frame = chunk(format!("data: {}\n\n", "x".repeat(5000)));
    let sent = server.fill(&frame).await;
    client.expect(&sent).await;

    server.send(&frame[sent.len() % frame.len()..]).await;
    server.fill(&frame).await;
    advance(STALL + 5).await;
    assert_eq!(scene.rig.end().await, "output_stalled");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn another_protocol_is_tunnelled_inside_whoever_speaks_first() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.connect().await;
    server.pass(&mut client, "220 hi\r\n").await;
    let bulk: Vec<u8> = (0..1 << 20).map(|index| (index % 251) as u8).collect();
    client.pass(&mut server, &bulk).await;
    server.pass(&mut client, &bulk).await;
    drop((client, server));
    let connection = scene.rig.event("connection").await;
    assert_eq!(connection["outcome"], "tunnel");
    assert_eq!(connection["intercepted"], true);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_late_preface_is_still_http2_if_that_was_agreed() {
    let mut scene = Scene::new();
    scene.client.alpn_protocols = vec![b"h2".to_vec()];
    scene.server.alpn_protocols = vec![b"h2".to_vec()];
    let (mut client, mut server) = scene.connect().await;
    server.send([0, 0, 0, 4, 0, 0, 0, 0, 0]).await;
    advance(10).await;
    client.pass(&mut server, HTTP2_PREFACE).await;
    drop((client, server));
    assert_eq!(scene.rig.event("connection").await["outcome"], "http");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_drain_closes_an_idle_connection_in_good_order() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.connect().await;
    client.pass(&mut server, GET).await;
    server.pass(&mut client, OK).await;
    scene.rig.relay.drain().await;
    client.expect_end(Ending::Fin).await;
    server.expect_end(Ending::Fin).await;
}
