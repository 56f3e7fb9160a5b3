//! What an enforcer is told of TLS, and the hosts that a request may name inside it.

use http::Request;
use tokio::task::spawn_local;

use super::peers::{HOST, Scene};
use crate::relay::tests::gate::assert_refused;
use crate::relay::tests::*;
use crate::relay::wire::Ending::Reset;

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_host_must_be_the_verified_name() {
    let warden = Warden::default();
    let scene = Scene::enforcing(&warden);
    let (mut client, mut server) = scene.connect().await;
    let request = |host| format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
    for host in [HOST, "API.example.com.:8443"] {
        client.pass(&mut server, request(host)).await;
        server.pass(&mut client, OK).await;
        assert_eq!(warden.seen(), [format!("verified {HOST}")]);
    }
    client.send(request("other.example.com")).await;
    client.expect("HTTP/1.1 421").await;
    assert_eq!(server.read_all().await, b"");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_misdirected_stream_gets_421_and_its_connection_goes_on() {
    let scene = Scene::enforcing(&Warden::default());
    let (client, server) = scene.connect().await;
    let first = spawn_local(async move {
        let mut server = h2::server::handshake(server.0).await.unwrap();
        server.accept().await.unwrap().unwrap().0.uri().to_string()
    });
    let (mut client, connection) = h2::client::handshake(client.0).await.unwrap();
    spawn_local(connection);
    let mut get = |url: &str| {
        let request = Request::get(url).body(()).unwrap();
        client.send_request(request, true).unwrap().0
    };
    let misdirected = get("https://other.example.com/").await.unwrap();
    assert_eq!(misdirected.status(), 421);
    assert_eq!(scene.rig.end().await, "denied");
    let url = format!("https://{HOST}/");
    let _response = get(&url);
    assert_eq!(first.await.unwrap(), url);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn another_protocol_inside_tls_is_a_tunnel_with_a_verified_name() {
    let warden = Warden::default();
    let scene = Scene::enforcing(&warden);
    let (mut client, mut server) = scene.connect().await;
    client.send("\0").await;
    server.expect_end(Reset).await;
    assert_refused(&scene.rig).await;
    assert_eq!(warden.seen(), [format!("outbound - - - {HOST} {HOST}")]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_connect_to_a_listed_host_is_a_tunnel_only_if_its_hello_cannot_be_read() {
    let warden = Warden::default();
    let scene = Scene::enforcing(&warden);
    let rig = &scene.rig;
    let mut client = rig.proxy_client(&[(HOST, &[rig.destination()])]);
    client
        .send(format!("CONNECT {HOST}:443 HTTP/1.1\r\n\r\n"))
        .await;
    client.expect(ESTABLISHED).await;
    let mut server = rig.accept().await;
    client.send(b"\x16\x03\x01\x10\0\x01").await;
    advance(31).await;
    server.expect_end(Reset).await;
    assert_refused(rig).await;
    assert_eq!(
        warden.seen(),
        [format!("outbound CONNECT {HOST}:443 - - -")]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforcer_knows_the_name_that_was_verified_before_it_came() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.connect().await;
    reload::enforce(&scene.rig);
    (client.send("GET / HTTP/1.1\r\nHost: other.example.com\r\n\r\n")).await;
    client.expect("HTTP/1.1 421").await;
    assert_eq!(server.read_all().await, b"");
}
