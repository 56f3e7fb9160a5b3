//! TLS through a forward listener.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

use super::peers::{Ca, HOST, Scene, params, scripted};
use crate::relay::tests::*;

async fn send(scene: &Scene, line: &str) -> (Peer, Peer) {
    let rig = &scene.rig;
    let mut client = rig.proxy_client(&[(HOST, &[rig.destination()])]);
    client
        .send(format!("{line} HTTP/1.1\r\nUpgrade: x\r\n\r\n"))
        .await;
    (client, rig.accept().await)
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_tunnel_to_a_listed_host_is_intercepted_with_or_without_sni() {
    let mut scene = Scene::new();
    for has_sni in [true, false] {
        scene.client.enable_sni = has_sni;
        let (mut client, server) = send(&scene, &format!("CONNECT {HOST}:443")).await;
        client.expect(ESTABLISHED).await;
        let (client, server) = scene.shake_hands_on((client, server)).await;
        let (mut client, mut server) = (scripted(client.unwrap()), scripted(server.unwrap()));
        client.pass(&mut server, post("{}")).await;
        server.pass(&mut client, json("1")).await;
        assert_eq!(scene.rig.end().await, "complete");
        let seen = scene.rig.probe.seen();
        assert_eq!(seen, ["request {}", "body 1", "finish complete"]);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_https_url_is_fetched_over_tls_even_in_a_heavy_tunnel() {
    let scene = Scene::new();
    let (mut client, server) = send(&scene, &format!("GET https://{HOST}/")).await;
    let accepted = TlsAcceptor::from(Arc::new(scene.server.clone())).accept(server.0);
    let mut server = scripted(accepted.await.unwrap().into());
    let request = format!("GET / HTTP/1.1\r\nHost: {HOST}\r\nUpgrade: x\r\n\r\n");
    server.expect(request).await;
    let switch = "HTTP/1.1 101 Switching Protocols\r\n\r\n";
    server.pass(&mut client, switch).await;
    // A hello for a listed host is the new protocol's own.
    let (config, mut hello) = (Arc::new(scene.client.clone()), Vec::new());
    let inner = rustls::ClientConnection::new(config, HOST.try_into().unwrap());
    inner.unwrap().write_tls(&mut hello).unwrap();
    client.pass(&mut server, hello).await;
    client.pass(&mut server, vec![0; 1 << 20]).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_https_url_whose_server_is_not_trusted_is_a_bad_gateway() {
    let scene = Scene::new();
    let (mut client, server) = send(&scene, &format!("GET https://{HOST}/")).await;
    let stranger = TlsAcceptor::from(Arc::new(Ca::new().server(params(HOST))));
    assert!(stranger.accept(server.0).await.is_err());
    let answer = String::from_utf8(client.read_to_end().await.0).unwrap();
    assert!(
        answer.starts_with("HTTP/1.1 502") && answer.contains("does not trust"),
        "{answer}"
    );
}
