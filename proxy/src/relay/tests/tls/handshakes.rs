//! Which connections are intercepted, and what each peer sees of the other's handshake.

use rustls::version::{TLS12, TLS13};
use rustls::{AlertDescription as Alert, Error, HandshakeKind, NamedGroup, SignatureScheme};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::peers::{Ca, HOST, Scene, Stream, params, scripted};
use crate::relay::tests::*;
use crate::relay::tls::hello::tests::hello;
use crate::relay::wire::Ending;
use crate::tls::Interception;

fn alert(result: std::io::Result<Stream>) -> Alert {
    match result.unwrap_err().downcast() {
        Ok(Error::AlertReceived(alert)) => alert,
        other => panic!("no alert: {other:?}"),
    }
}

#[track_caller]
fn assert_blames(connection: &Value, reason: &str, help: &str) {
    let says = |field: &str, words| {
        connection[field]
            .as_str()
            .is_some_and(|text| text.contains(words))
    };
    assert!(says("reason", reason) && says("help", help), "{connection}");
    assert_eq!(connection["intercepted"], true);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stream_is_read_frame_by_frame_in_either_version() {
    let mut scene = Scene::new();
    for _ in 0..2 {
        let (mut client, mut server) = scene.connect().await;
        client.pass(&mut server, post("{}")).await;
        server.pass(&mut client, SSE).await;
        server.pass(&mut client, chunk("data: a\n\n")).await;
        assert_eq!(scene.rig.probe.seen(), ["request {}", "frame a"]);
        server.pass(&mut client, LAST_CHUNK).await;
        assert_eq!(scene.rig.end().await, "complete");
        assert_eq!(scene.rig.probe.seen(), ["finish complete"]);
        client.half_close().await;
        server.expect_end(Ending::Fin).await;
        drop(server);
        client.expect_end(Ending::Fin).await;
        let connection = scene.rig.event("connection").await;
        let fields = ["outcome", "sni", "intercepted", "reason"].map(|field| &connection[field]);
        assert_eq!(json!(fields), json!(["http", HOST, true, null]));
        scene.make_old();
    }
}

#[test]
fn leaves_have_the_one_curve_that_every_client_must_support() {
    let authority = Interception::for_test(&["*"], &[], &[]).authority;
    let leaf = authority.leaf(&HOST.try_into().unwrap()).unwrap();
    assert!(
        leaf.key
            .choose_scheme(&[SignatureScheme::ECDSA_NISTP256_SHA256])
            .is_some()
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn other_hosts_stay_end_to_end() {
    let mut scene = Scene::new();
    scene.distrust_weir();
    for name in ["example.org", "bypassed.example.com"] {
        (scene.name, scene.server) = (name, scene.public.server(params(name)));
        let (mut client, mut server) = scene.connect().await;
        client.pass(&mut server, GET).await;
        drop((client, server));
        let connection = scene.rig.event("connection").await;
        let fields = ["outcome", "sni", "intercepted"].map(|field| &connection[field]);
        assert_eq!(json!(fields), json!(["tunnel", name, null]));
    }
    assert_eq!(scene.rig.probe.seen(), [""; 0]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn t2_upstream_gets_the_clients_protocols_and_the_client_gets_its_choice() {
    let mut scene = Scene::new();
    let list = |names: &[&str]| names.iter().map(|name| name.as_bytes().to_vec()).collect();
    for (offered, supported, chosen) in [
        (&["h2"][..], &["http/1.1", "h2"][..], Some("h2")),
        (&["h2", "http/1.1"], &["http/1.1"], Some("http/1.1")),
        (&["h2", "http/1.1"], &["http/1.1", "h2"], Some("http/1.1")),
        (&["h2", "http/1.1"], &[], None),
        (&[], &["h2", "http/1.1"], None),
        (&["postgresql"], &["postgresql"], Some("postgresql")),
    ] {
        (scene.client.alpn_protocols, scene.server.alpn_protocols) =
            (list(offered), list(supported));
        let (client, server) = scene.streams().await;
        for stream in [client, server] {
            assert_eq!(
                stream.get_ref().1.alpn_protocol(),
                chosen.map(str::as_bytes)
            );
        }
    }
    (scene.client.alpn_protocols, scene.server.alpn_protocols) =
        (list(&["h2"]), list(&["http/1.1"]));
    assert_eq!(
        alert(scene.shake_hands().await.0),
        Alert::NoApplicationProtocol
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn t3_an_address_is_intercepted_only_if_it_is_listed() {
    for (listed, is_intercepted) in [("*", false), ("127.0.0.1", true)] {
        let mut scene = Scene::listing(&[listed], &[]);
        (scene.name, scene.server) = ("127.0.0.1", scene.public.server(params("127.0.0.1")));
        assert_eq!(scene.shake_hands().await.0.is_ok(), is_intercepted);
        let connection = scene.rig.event("connection").await;
        assert_eq!(connection["intercepted"] == true, is_intercepted);

        scene.server = scene.public.server(params(HOST));
        assert!(scene.shake_hands().await.0.is_err());
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn t4_post_quantum_key_exchange_is_kept_on_both_legs() {
    let (client, server) = Scene::new().streams().await;
    for stream in [client, server] {
        let group = stream.get_ref().1.negotiated_key_exchange_group().unwrap();
        assert_eq!(group.name(), NamedGroup::X25519MLKEM768);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn t4_a_hello_in_pieces_is_held_until_it_names_its_host() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.rig.connect().await;
    let bytes = hello(Some("example.org"), 1000);
    let (first, last) = bytes.split_at(bytes.len() - 1);
    for piece in first.chunks(700) {
        client.send(piece).await;
        server.expect_nothing().await;
    }
    client.send(last).await;
    server.expect(&bytes).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_only_begins_as_a_hello_is_tunnelled_in_the_end() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.rig.connect().await;
    advance(100).await;
    client.send([22, 3]).await;
    advance(29).await;
    server.expect_nothing().await;
    advance(2).await;
    server.expect([22, 3]).await;
    server.pass(&mut client, "answer").await;
    drop((client, server));
    assert_eq!(scene.rig.event("connection").await["reason"], UNREAD);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_hello_that_cannot_be_read_passes_with_a_reason() {
    let scene = Scene::new();
    let after_empty_record = [&[22, 3, 1, 0, 0], &hello(Some(HOST), 4000)[..]].concat();
    for bytes in [hello(Some(HOST), 1), after_empty_record] {
        let (mut client, mut server) = scene.rig.connect().await;
        client.pass(&mut server, bytes).await;
        drop((client, server));
        assert_eq!(scene.rig.event("connection").await["reason"], UNREAD);
    }
}

const UNREAD: &str = "its TLS hello could not be read, so it was not intercepted";

#[tokio::test(flavor = "local", start_paused = true)]
async fn t5_a_client_that_rejects_us_is_reported_and_still_intercepted() {
    let mut scene = Scene::new();
    scene.distrust_weir();
    for _ in 0..5 {
        assert!(scene.shake_hands().await.0.is_err());
        let connection = scene.rig.event("connection").await;
        assert_blames(
            &connection,
            "the client rejected our certificate",
            "tls.bypass",
        );
        assert_eq!(connection["outcome"], "failed");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn t5_a_client_that_verifies_after_the_handshake_is_reported() {
    let scene = Scene::new();
    let (client, mut server) = scene.streams().await;
    drop(client);
    assert!(server.read_u8().await.is_err());
    drop(server);
    let connection = scene.rig.event("connection").await;
    assert_blames(
        &connection,
        "the client rejected our certificate",
        "NODE_EXTRA_CA_CERTS",
    );
    assert_eq!(connection["outcome"], "failed");

    // Neither one that closes in good order nor one that follows upstream has rejected anything.
    let (client, mut server) = scene.connect().await;
    drop(client);
    server.expect_end(Ending::Fin).await;
    drop(server);
    assert_eq!(scene.rig.event("connection").await["help"], Value::Null);

    let (mut client, server) = scene.streams().await;
    drop(server);
    assert!(client.read_u8().await.is_err());
    drop(client);
    assert_eq!(scene.rig.event("connection").await["help"], Value::Null);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn t5_a_demand_for_a_client_certificate_is_reported() {
    let mut scene = Scene::new();
    for version in [&TLS12, &TLS13] {
        scene.ask_for_client_certificate(version, true);
        let (client, server) = scene.shake_hands().await;
        assert!(server.is_err());
        // In TLS 1.3, a client learns of it only as it reads.
        if let Ok(mut client) = client {
            assert!(client.read_u8().await.is_err());
        }
        let connection = scene.rig.event("connection").await;
        assert_blames(&connection, "asked for a client certificate", "tls.bypass");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn t6_a_bad_upstream_certificate_fails_the_clients_handshake() {
    let mut scene = Scene::new();
    let mut expired = params(HOST);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (server, told, reason, help) in [
        (
            scene.public.server(expired),
            Alert::CertificateExpired,
            "expired",
            "tls.bypass",
        ),
        (
            scene.public.server(params("example.org")),
            Alert::BadCertificate,
            HOST,
            "tls.bypass",
        ),
        (
            Ca::new().server(params(HOST)),
            Alert::UnknownCA,
            "does not trust",
            "tls.upstream_ca",
        ),
    ] {
        scene.server = server;
        let (client, server) = scene.shake_hands().await;
        assert_eq!((alert(client), alert(server)), (told, told));
        let connection = scene.rig.event("connection").await;
        assert_blames(&connection, reason, help);
        assert_eq!(connection["outcome"], "failed");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_upstream_that_does_not_shake_hands_ends_the_connection() {
    let scene = Scene::new();
    let handshake_failure = b"\x15\x03\x03\0\x02\x02\x28";
    for (answer, told, ending, reason) in [
        (
            Some("HTTP/1.1 400 Bad\r\n\r\n"),
            &handshake_failure[..],
            Ending::Fin,
            "TLS with upstream failed",
        ),
        (Some(""), b"", Ending::Fin, "upstream closed"),
        (None, b"", Ending::Reset, "timed out"),
    ] {
        let (mut client, mut server) = scene.rig.connect().await;
        client.send(hello(Some(HOST), 4000)).await;
        assert!(server.arrived().await.starts_with("\x16\x03"));
        if let Some(answer) = answer {
            server.send(answer).await;
            server.half_close().await;
        }
        advance(31).await;
        assert_eq!(client.read_to_end().await, (told.to_vec(), ending));
        let connection = scene.rig.event("connection").await;
        assert!(
            connection["reason"].as_str().unwrap().contains(reason),
            "{connection}"
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn sessions_are_resumed_on_both_legs_within_a_workload() {
    let mut scene = Scene::new();
    for kind in [
        HandshakeKind::Full,
        HandshakeKind::Resumed,
        HandshakeKind::Full,
    ] {
        let streams = scene.streams().await;
        for stream in [&streams.0, &streams.1] {
            assert_eq!(stream.get_ref().1.handshake_kind(), Some(kind));
        }
        // Tickets come with the first reads.
        scripted(streams.1)
            .pass(&mut scripted(streams.0), "220 hi\r\n")
            .await;
        if kind == HandshakeKind::Resumed {
            scene.rig.workload = Default::default();
        }
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn tls_through_the_agents_own_proxy_is_intercepted() {
    let scene = Scene::new();
    let (mut client, mut proxy) = scene.rig.connect().await;
    client
        .pass(&mut proxy, "CONNECT api.example.com:443 HTTP/1.1\r\n\r\n")
        .await;
    proxy.pass(&mut client, "HTTP/1.1 200 OK\r\n\r\n").await;
    let (client, server) = scene.shake_hands_on((client, proxy)).await;
    let (mut client, mut server) = (scripted(client.unwrap()), scripted(server.unwrap()));
    client.pass(&mut server, post("{}")).await;
    server.pass(&mut client, json("[]")).await;
    settle().await;
    assert_eq!(
        scene.rig.probe.seen()[2..],
        ["request {}", "body []", "finish complete"]
    );
}
