//! Cleartext HTTP/2, between `h2`'s own client and server.

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

use super::bounds::STALL;
use super::gate::watched;
use super::streams::IDLE;
use super::*;
use crate::pipeline::Mode;
use crate::relay::sniff::HTTP2_PREFACE;

pub(super) struct Session {
    pub(super) client: SendRequest<Bytes>,
    client_task: JoinHandle<()>,
    server_task: JoinHandle<()>,
    pub(super) requests: mpsc::UnboundedReceiver<(Request<RecvStream>, SendResponse<Bytes>)>,
    go_away: mpsc::UnboundedSender<()>,
}

/// A stream as both its ends have it.
struct Call {
    upload: SendStream<Bytes>,
    response: ResponseFuture,
    request: RecvStream,
    respond: SendResponse<Bytes>,
}

impl Session {
    /// The server sends its settings before the client has spoken, as gRPC's do.
    pub(super) async fn new(rig: &Rig) -> Self {
        let (client, server) = rig.connect().await;
        let (accepted, requests) = mpsc::unbounded_channel();
        let (go_away, mut asked) = mpsc::unbounded_channel();
        let server_task = spawn_local(async move {
            let mut connection = h2::server::Builder::new()
                .max_concurrent_streams(77)
                .enable_connect_protocol()
                .handshake(server.0)
                .await
                .unwrap();
            loop {
                tokio::select! {
                    Some(()) = asked.recv() => connection.graceful_shutdown(),
                    request = connection.accept() => match request {
                        Some(Ok(request)) => drop(accepted.send(request)),
                        _ => return,
                    },
                }
            }
        });
        settle().await;
        let mut builder = h2::client::Builder::new();
        builder
            .initial_connection_window_size(1 << 24)
            .data_frame_budget(1 << 30);
        let (client, connection) = builder.handshake(client.0).await.unwrap();
        let client_task = spawn_local(async { drop(connection.await) });
        Self {
            client,
            client_task,
            server_task,
            requests,
            go_away,
        }
    }

    fn send(&mut self, body: &'static str, ends: bool) -> (ResponseFuture, SendStream<Bytes>) {
        let request = Request::post("http://h/claimed")
            .header("te", "trailers")
            .body(())
            .unwrap();
        let (response, mut upload) = self.client.send_request(request, false).unwrap();
        upload.send_data(body.into(), ends).unwrap();
        (response, upload)
    }

    async fn call(&mut self, body: &'static str, ends: bool) -> Call {
        let (response, upload) = self.send(body, ends);
        let (request, respond) = self.requests.recv().await.unwrap();
        assert_eq!(
            (request.uri().to_string().as_str(), request.headers().len()),
            ("http://h/claimed", 1)
        );
        Call {
            upload,
            response,
            request: request.into_body(),
            respond,
        }
    }

    /// An event stream whose head has reached the client.
    pub(super) async fn stream(&mut self) -> (SendStream<Bytes>, RecvStream) {
        let mut call = self.call("[]", true).await;
        assert_eq!(read(&mut call.request).await, ("[]".to_owned(), None));
        let sender = call
            .respond
            .send_response(head("text/event-stream"), false)
            .unwrap();
        (sender, call.response.await.unwrap().into_body())
    }
}

pub(super) fn head(media_type: &str) -> Response<()> {
    Response::builder()
        .header("content-type", media_type)
        .body(())
        .unwrap()
}

/// The rest of a body, and the code that it was reset with.
pub(super) async fn read(body: &mut RecvStream) -> (String, Option<Reason>) {
    let mut text = String::new();
    while let Some(data) = body.data().await {
        match data {
            Ok(data) => {
                text += str::from_utf8(&data).unwrap();
                let _ = body.flow_control().release_capacity(data.len());
            }
            Err(error) => return (text, error.reason().or(Some(Reason::CONNECT_ERROR))),
        }
    }
    (text, None)
}

pub(super) async fn reset_of(stream: &mut SendStream<Bytes>) -> Option<Reason> {
    std::future::poll_fn(|cx| stream.poll_reset(cx)).await.ok()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn frames_and_json_reach_the_plugins() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let (mut sender, mut body) = session.stream().await;
    sender.send_data("data: 1\n\n".into(), false).unwrap();
    assert_eq!(body.data().await.unwrap().unwrap(), "data: 1\n\n");
    assert_eq!(rig.probe.seen(), ["request []", "frame 1"]);
    assert_eq!(session.client.current_max_send_streams(), 77);

    let mut call = session.call("[1]", true).await;
    read(&mut call.request).await;
    call.respond
        .send_response(head("application/json"), false)
        .unwrap()
        .send_data("[2]".into(), true)
        .unwrap();
    let response = call.response.await.unwrap();
    assert_eq!(response.headers(), head("application/json").headers());
    assert_eq!(
        read(&mut response.into_body()).await,
        ("[2]".to_owned(), None)
    );
    assert_eq!(rig.event("response").await["http"]["host"], "h");
    assert_eq!(
        rig.probe.seen(),
        ["request [1]", "body [2]", "finish complete"]
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h2_grpc_streams_both_ways_with_trailers_and_a_bare_reply_stays_bare() {
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let mut call = session.call("\0a", false).await;
    call.respond
        .send_informational(Response::builder().status(103).body(()).unwrap())
        .unwrap();
    let interim = std::future::poll_fn(|cx| call.response.poll_informational(cx)).await;
    assert_eq!(interim.unwrap().unwrap().status(), 103);
    let mut sender = call
        .respond
        .send_response(head("application/grpc"), false)
        .unwrap();
    let mut body = call.response.await.unwrap().into_body();
    advance(IDLE + 1).await;
    call.upload.send_data("\0b".into(), false).unwrap();
    call.upload.send_trailers(trailers.clone()).unwrap();
    assert_eq!(read(&mut call.request).await, ("\0a\0b".to_owned(), None));
    assert_eq!(
        call.request.trailers().await.unwrap().as_ref(),
        Some(&trailers)
    );
    sender.send_data("\0c".into(), false).unwrap();
    sender.send_trailers(trailers.clone()).unwrap();
    assert_eq!(read(&mut body).await, ("\0c".to_owned(), None));
    assert_eq!(body.trailers().await.unwrap(), Some(trailers));

    let mut call = session.call("\0a", false).await;
    call.respond
        .send_response(head("application/grpc"), true)
        .unwrap();
    assert!(call.response.await.unwrap().body().is_end_stream());
    drop((call.request, call.respond));
    assert_eq!(reset_of(&mut call.upload).await, Some(Reason::NO_ERROR));
    assert_eq!([rig.end().await, rig.end().await], ["complete"; 2]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s8_s13_a_failure_follows_the_frames_as_a_reset() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    for (failure, end) in [
        ("reset", "upstream_error"),
        ("idle", "idle_timeout"),
        ("death", "upstream_error"),
    ] {
        let (mut sender, mut body) = session.stream().await;
        // More than the client's window, so that some is still in Weir when the failure comes.
        for _ in 0..1000 {
            sender
                .send_data(format!("data: {:92}\n\n", 1).into(), false)
                .unwrap();
        }
        advance(1).await;
        let mut expected = Reason::INTERNAL_ERROR;
        match failure {
            "reset" => {
                expected = Reason::ENHANCE_YOUR_CALM;
                sender.send_reset(expected);
            }
            "death" => session.server_task.abort(),
            _ => {}
        }
        let ((text, reason), ()) = tokio::join!(read(&mut body), advance(IDLE + 5));
        assert_eq!((text.len(), reason), (100_000, Some(expected)), "{failure}");
        assert_eq!(rig.end().await, end);
    }
    session.client_task.await.unwrap();
    assert_eq!(rig.event("connection").await["outcome"], "http");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn s9_a_cancellation_or_a_lost_client_reaches_upstream() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let mut call = session.call("[]", true).await;
    call.upload.send_reset(Reason::CANCEL);
    let reason = std::future::poll_fn(|cx| call.respond.poll_reset(cx)).await;
    assert_eq!(reason.unwrap(), Reason::CANCEL);
    assert_eq!(rig.end().await, "client_disconnected");

    let (mut sender, _body) = session.stream().await;
    session.client_task.abort();
    reset_of(&mut sender).await;
    assert_eq!(rig.end().await, "client_disconnected");
    rig.event("connection").await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn stalled_streams_cost_their_neighbour_nothing() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let mut stalled = Vec::new();
    for _ in 0..8 {
        let (mut sender, body) = session.stream().await;
        for _ in 0..20_000 {
            sender
                .send_data(": a token\n\n: and then one more\n\n".into(), false)
                .unwrap();
        }
        stalled.push((sender, body));
    }
    let (mut sender, mut body) = session.stream().await;
    let stream = "data: 1\n\n".repeat(200_000);
    sender.send_data(stream.clone().into(), true).unwrap();
    assert!(read(&mut body).await == (stream, None));
    assert_eq!(rig.end().await, "complete");

    advance(STALL + 5).await;
    for (mut sender, _body) in stalled {
        assert_eq!(rig.end().await, "output_stalled");
        assert_eq!(reset_of(&mut sender).await, Some(Reason::CANCEL));
    }
    drop(session.stream().await);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_goaway_is_passed_on_and_streams_in_flight_finish() {
    for is_draining in [false, true] {
        let rig = Rig::new();
        let mut session = Session::new(&rig).await;
        let (mut sender, mut body) = session.stream().await;
        if is_draining {
            let _ = tokio::time::timeout(std::time::Duration::ZERO, rig.relay.drain()).await;
        } else {
            session.go_away.send(()).unwrap();
        }
        advance(1).await;
        assert!(
            session
                .client
                .clone()
                .ready()
                .await
                .is_err_and(|error| error.is_go_away())
        );
        sender.send_data("data: 1\n\n".into(), true).unwrap();
        assert_eq!(read(&mut body).await, ("data: 1\n\n".to_owned(), None));
        assert_eq!(rig.end().await, "complete");
        rig.event("connection").await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn stopping_ends_streams_with_shutdown() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let (_sender, mut body) = session.stream().await;
    rig.relay.stop().await;
    assert_eq!(rig.events("response")[0]["end"], "shutdown");
    assert!(read(&mut body).await.1.is_some());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn denials_and_rewrites_apply() {
    let rig = plugins::guarded(Mode::Enforce);
    let mut session = Session::new(&rig).await;
    let mut response = session.send(r#"["deny"]"#, true).0.await.unwrap();
    assert_eq!(response.status(), 403);
    assert!(read(response.body_mut()).await.0.contains("rule no"));
    let (mut sender, mut body) = session.stream().await;
    sender
        .send_data("data: 1\n\ndata: deny\n\n".into(), false)
        .unwrap();
    assert_eq!(
        read(&mut body).await,
        ("data: 1\n\n".to_owned(), Some(Reason::INTERNAL_ERROR))
    );
    assert_eq!([rig.end().await, rig.end().await], ["denied"; 2]);

    let rig = plugins::rewriting();
    let mut session = Session::new(&rig).await;
    let _call = session.send(r#"["old"]"#, true);
    let (mut request, _respond) = session.requests.recv().await.unwrap();
    assert_eq!(request.headers()["content-length"], "9");
    assert_eq!(read(request.body_mut()).await.0, r#"["newer"]"#);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_server_without_http_2_is_heard_in_its_own_words() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, &HTTP2_PREFACE[..5]).await;
    client.pass(&mut server, &HTTP2_PREFACE[5..]).await;
    server.pass(&mut client, "HTTP/1.1 505 No\r\n\r\n").await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stream_may_end_in_a_frame_of_its_own() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let (mut sender, mut body) = session.stream().await;
    sender.send_data("data: 1\n\n".into(), false).unwrap();
    settle().await;
    sender.send_data(Bytes::new(), true).unwrap();
    assert_eq!(read(&mut body).await, ("data: 1\n\n".to_owned(), None));
    assert_eq!(rig.end().await, "complete");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn stopping_ends_a_stream_with_output_pending() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let (mut sender, _body) = session.stream().await;
    sender.send_data(vec![b':'; 200_000].into(), false).unwrap();
    advance(1).await;
    rig.relay.stop().await;
    assert_eq!(rig.end().await, "shutdown");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_upload_goes_on_after_an_early_answer() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let mut call = session.call("x", false).await;
    call.upload
        .send_data(vec![b'x'; 100_000].into(), true)
        .unwrap();
    advance(1).await;
    call.respond
        .send_response(head("text/plain"), true)
        .unwrap();
    call.response.await.unwrap();
    settle().await;
    assert_eq!(read(&mut call.request).await.0.len(), 100_001);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_early_answer_arrives_before_the_reset_that_declines_the_upload() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let Call {
        upload: _upload,
        response,
        request,
        mut respond,
    } = session.call("x", false).await;
    let mut sender = respond.send_response(head("text/plain"), false).unwrap();
    sender.send_data("no".into(), true).unwrap();
    drop((request, respond, sender));
    let mut body = response.await.unwrap().into_body();
    assert_eq!(read(&mut body).await.0, "no");
    assert_eq!(rig.end().await, "complete");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_request_may_name_its_host_without_an_authority() {
    let rig = Rig::new();
    let mut session = Session::new(&rig).await;
    let request = Request::get("/x").header("host", "h").body(()).unwrap();
    let _call = session.client.send_request(request, true).unwrap();
    advance(1).await;
    assert!(
        session.requests.try_recv().is_ok(),
        "{:?}",
        rig.events("response")
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn h3_a_held_request_is_told_to_continue() {
    let rig = plugins::guarded(Mode::Enforce);
    let mut session = Session::new(&rig).await;
    let request = Request::post("http://h/x")
        .header("expect", "100-continue")
        .body(())
        .unwrap();
    let (mut response, _upload) = session.client.send_request(request, false).unwrap();
    advance(5).await;
    let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
    assert!(response.poll_informational(cx).is_ready());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_connect_is_judged_as_a_tunnel_whether_extended_or_not() {
    let (rig, warden) = watched(Warden::default(), Mode::Enforce);
    let mut session = Session::new(&rig).await;
    settle().await;
    let extended = Request::connect("http://h/ws").extension(h2::ext::Protocol::from("websocket"));
    for request in [Request::connect("h:22"), extended] {
        let sent = session
            .client
            .send_request(request.body(()).unwrap(), false);
        let (response, _upload) = sent.unwrap();
        assert_eq!(response.await.unwrap().status(), 403);
    }
    let seen = ["outbound CONNECT h:22 - - -", "outbound CONNECT h /ws - -"];
    assert_eq!(warden.seen(), seen);
    assert!(session.requests.is_empty());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_enforced_grpc_server_may_speak_first_but_gets_no_json() {
    let (rig, _) = watched(Warden::default(), Mode::Enforce);
    let mut session = Session::new(&rig).await;
    for (body, passes) in [("\0\0\0\0\x01{", true), (" {}", false), ("\0{\0\"", false)] {
        let request = Request::post("http://h/a.B/C")
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let sent = session
            .client
            .send_request(request.body(()).unwrap(), false);
        let (response, mut upload) = sent.unwrap();
        let (request, mut respond) = session.requests.recv().await.unwrap();
        let _reply = respond
            .send_response(head("application/grpc"), false)
            .unwrap();
        let _response = response.await.unwrap();
        for byte in body.bytes() {
            // It fails once the stream has been refused.
            let _ = upload.send_data(vec![byte].into(), false);
            settle().await;
        }
        let _ = upload.send_data(Bytes::new(), true);
        let expected = match passes {
            true => (body.to_owned(), None),
            false => (String::new(), Some(Reason::CANCEL)),
        };
        assert_eq!(read(&mut request.into_body()).await, expected);
    }
}
