//! Traffic that is spelt so as to slip past an enforcer does not.

use super::codings::{coded, compress};
use super::plugins::{guarded, rewriting};
use super::*;
use crate::limits::Limits;
use crate::pipeline::{Exchange, Mode, Needs, Pipeline, Plugin, Request, Response, Stage, Verdict};
use crate::relay::wire::Ending::Fin;

/// Enforces on heads alone.
struct NoAdmin;

impl Plugin for NoAdmin {
    type State = ();

    fn needs(&self) -> Needs {
        Needs::new().enforcement()
    }

    fn request(&self, (): &mut (), request: &Request<'_>, _: &mut Exchange) -> Verdict {
        match request.path() {
            "/admin" => Verdict::deny("no", "admin"),
            _ => Verdict::pass(),
        }
    }

    fn response(&self, (): &mut (), response: &Response<'_>, _: &mut Exchange) -> Verdict {
        response
            .header("x-admin")
            .map_or(Verdict::pass(), |_| Verdict::deny("no", "admin"))
    }
}

fn heads_only() -> Rig {
    let stages = vec![Stage::new("heads", Mode::Enforce, NoAdmin)];
    Rig::with(Pipeline::new(stages, false).unwrap(), Limits::default())
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn requests_that_only_lenient_servers_read_go_nowhere() {
    let denied = post(r#"["deny"]"#);
    let wide: String = r#"["deny"]"#.chars().flat_map(|letter| ['\0', letter]).collect();
    let unended = compress("gzip", &["[1]"]).remove(0);
    let head = coded(&post(""), "gzip").replace("Length: 0", &format!("Length: {}", unended.len()));
    let requests = [
        denied.replace("POST ", "POST  ").into_bytes(),
        denied.replace("HTTP/1.1", "HTTP/1.2").into_bytes(),
        denied.replace("HTTP/1.1", "http/1.1 ").into_bytes(),
        post(&wide)
            .replace("Host: h", "Content-Type: application/json")
            .into_bytes(),
        post(&wide[1..]).into_bytes(),
        [head.into_bytes(), unended].concat(),
    ];
    for request in requests {
        let rig = guarded(Mode::Enforce);
        let (mut client, mut server) = rig.connect().await;
        client.send(request).await;
        client.expect("HTTP/1.1 40").await;
        client.half_close().await;
        server.expect_end(Fin).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h8_no_request_hides_behind_a_malformed_chunk() {
    let head = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    let rig = heads_only();
    let (mut client, mut server) = rig.connect().await;
    client
        .send(format!("{head}0\n\nGET /admin HTTP/1.1\r\n\r\n"))
        .await;
    assert!(head.as_bytes().starts_with(&server.read_to_end().await.0));
    assert_eq!(rig.end().await, "denied");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_claimed_reply_of_another_type_is_kept_from_the_client() {
    let reply = json(r#"["deny"]"#).replace("application/json", "text/plain");
    let rig = guarded(Mode::Enforce);
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, post("[1]")).await;
    server.send(&reply).await;
    let answer = String::from_utf8(client.read_to_end().await.0).unwrap();
    assert!(answer.starts_with("HTTP/1.1 403 ") && !answer.contains(r#"["deny"]"#));
    let response = rig.event("response").await;
    assert_eq!(
        [&response["end"], &response["uninspected"]],
        ["denied", "unknown_type"]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_response_that_cannot_be_followed_closes_the_connection() {
    let cases = [
        (rewriting(), "HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n"),
        (
            heads_only(),
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n",
        ),
    ];
    for (rig, response) in cases {
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, GET).await;
        server.send(response).await;
        client.expect_end(Fin).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denial_closes_a_connection_that_cannot_go_on() {
    let rig = heads_only();
    for start in [
        "HEAD /admin HTTP/1.1",
        "GET /admin HTTP/1.0",
        "GET /admin HTTP/1.1\r\nConnection: close",
    ] {
        let (mut client, _server) = rig.connect().await;
        client.send(format!("{start}\r\n\r\n")).await;
        let (answer, ending) = client.read_to_end().await;
        assert_eq!((&answer[9..12], ending), (&b"403"[..], Fin));
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denied_response_closes_an_upstream_that_is_not_ready_for_a_request() {
    let large = post(&format!("[{}]", " ".repeat(8_000_000)));
    let upgrade = "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
    for (request, status) in [
        (upgrade, "101 Switching Protocols"),
        (&large, "204 No Content"),
    ] {
        let rig = Rig::around(
            vec![Stage::new("heads", Mode::Enforce, NoAdmin)],
            Vec::new(),
            Limits::default(),
        );
        let (mut client, mut server) = rig.connect().await;
        client.send(request).await;
        server.expect(&request[..4]).await;
        server
            .send(format!("HTTP/1.1 {status}\r\nX-Admin: 1\r\n\r\n"))
            .await;
        let (answer, ending) = client.read_to_end().await;
        assert_eq!((&answer[9..12], ending), (&b"403"[..], Fin));
    }
}
