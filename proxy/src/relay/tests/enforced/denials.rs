//! A denial is spoken in the caller's protocol.

use serde_json::json;

use super::*;
use crate::relay::wire::Ending::Fin;

fn rpc_error(id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "error": {"code": -31403, "message": DENIAL}})
}

fn mcp(body: &str) -> String {
    post(body).replacen("\r\n", "\r\nMcp-Session-Id: s\r\n", 1)
}

/// The answer to a denied request, which the server never sees, on a connection that stays usable.
async fn refused(request: &str) -> (u64, String, String) {
    let rig = Judge::of("nothing").rig();
    let (mut client, mut server) = rig.connect().await;
    client.send(to_deny(request)).await;
    let (head, body) = receive(&mut client).await;
    let status = head[9..12].parse().unwrap();
    let event = rig.event("response").await;
    assert_eq!(
        (&event["http"]["status"], &event["end"]),
        (&json!(status), &json!("denied"))
    );
    client.pass(&mut server, GET).await;
    (status, head, text(body))
}

fn id_of(request: &str) -> Value {
    let body = request.split_once("\r\n\r\n").unwrap().1;
    serde_json::from_str::<Value>(body).unwrap()["id"].take()
}

fn parsed(body: &str) -> Value {
    serde_json::from_str(body).unwrap()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denied_rpc_call_gets_an_error_with_its_own_id() {
    for (name, is_stream) in [
        ("mcp-2025-03-26-ts1-add", false),
        ("mcp-2025-06-18-ts1-add", false),
        ("mcp-2025-11-25-py1-add", false),
        ("mcp-2026-07-28-py2-add", false),
        ("a2a-0.3-jsonrpc-send", false),
        ("a2a-1.0-jsonrpc-send", false),
        ("a2a-0.3-jsonrpc-stream", true),
        ("a2a-1.0-jsonrpc-subscribe", true),
    ] {
        let request = recording(name).0;
        let (status, head, body) = refused(&request).await;
        assert_eq!(
            (status, head.contains("text/event-stream")),
            (200, is_stream),
            "{name}"
        );
        let errors = if is_stream {
            frames(&body)
        } else {
            vec![parsed(&body)]
        };
        assert_eq!(errors, [rpc_error(id_of(&request))], "{name}");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn each_request_of_a_batch_is_answered_and_no_notification_is() {
    let long = "x".repeat(300);
    let batch = json!([
        {"id": long, "method": "ping"},
        {"method": "notifications/initialized"},
        {"id": 9, "result": {}},
        {"id": 0, "method": "ping"},
    ]);
    let (status, _, body) = refused(&mcp(&batch.to_string())).await;
    assert_eq!(
        (status, parsed(&body)),
        (200, json!([rpc_error(long), rpc_error(0)]))
    );

    let (_, _, body) = refused(&mcp(
        r#"{"id":123456789012345678901234567890,"method":"ping"}"#,
    ))
    .await;
    assert!(
        body.contains(r#""id":123456789012345678901234567890,"#),
        "{body}"
    );

    let (status, _, body) = refused(&recording("mcp-2025-11-25-py1-initialized").0).await;
    assert_eq!((status, &*body), (202, ""));

    let (status, _, body) = refused(&recording("mcp-2025-11-25-py1-get-stream").0).await;
    assert_eq!((status, parsed(&body)), (403, rpc_error(Value::Null)));
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denial_within_a_batch_answers_only_the_calls_that_still_wait() {
    let call = |id: u8, tool| json!({"id": id, "method": "tools/call", "params": {"name": tool}});
    let batch = json!([call(1, "add"), call(2, "secret"), call(3, "add")]);
    let answer = |id: u8| json!({"id": id, "result": {}});
    let stream = [1, 2, 3].map(|id| frame(&answer(id))).concat();
    let rig = Judge::of("secret").rig();
    let response = reframed(SSE, stream.as_bytes(), 99);
    let (_, body) = play(&rig, &mcp(&batch.to_string()), &response).await;
    assert_eq!(frames(&text(body)), [answer(1), rpc_error(2), rpc_error(3)]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_call_that_has_its_answer_gets_no_second_one() {
    let answer = json!({"id": 1, "result": {}});
    let stream = frame(&answer) + &frame(&json!({"method": "notifications/secret"}));
    let rig = Judge::of("secret").rig();
    let response = reframed(SSE, stream.as_bytes(), 99);
    let (_, body) = play(&rig, &mcp(r#"{"id":1,"method":"ping"}"#), &response).await;
    assert_eq!(frames(&text(body)), [answer]);
    assert_eq!(rig.end().await, "denied");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn other_callers_get_a_403_in_their_own_shape() {
    let a2a = |name| recording(name).0;
    for (request, pointer, value) in [
        (ask(CHAT), "/error/code", "denied"),
        (ask(RESPONSES), "/error/type", "permission_error"),
        (ask(MESSAGES), "/type", "error"),
        (ask(GEMINI), "/error/status", "PERMISSION_DENIED"),
        (
            a2a("a2a-1.0-rest-send"),
            "/error/details/0/reason",
            "UNSUPPORTED_OPERATION",
        ),
        (
            a2a("a2a-0.3-rest-stream"),
            "/error/status",
            "PERMISSION_DENIED",
        ),
        (GET.to_owned(), "/error/type", "denied"),
    ] {
        let (status, _, body) = refused(&request).await;
        let body = parsed(&body);
        assert_eq!((status, &body["error"]["message"]), (403, &json!(DENIAL)));
        assert_eq!(body.pointer(pointer), Some(&json!(value)), "{body}");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn over_http_and_sse_a_denial_comes_on_the_stream_which_goes_on() {
    let rig = Judge::of("secret").rig();
    let (mut listener, mut source) = open(&rig, GET).await;
    source
        .pass(&mut listener, chunk("event: endpoint\ndata: /claimed\n\n"))
        .await;
    let call = |id: u8, tool| {
        post(&json!({"id": id, "method": "tools/call", "params": {"name": tool}}).to_string())
    };

    // The error waits for the end of the line that the client has had part of.
    source.pass(&mut listener, chunk(": pi")).await;
    let (mut client, mut server) = rig.connect().await;
    client.send(to_deny(&call(1, "add"))).await;
    assert!(receive(&mut client).await.0.starts_with("http/1.1 202 "));
    listener.expect_nothing().await;
    source.pass(&mut listener, chunk("ng\n")).await;
    assert_eq!(
        frames(&read_until(&mut listener, "\n\n\r\n").await),
        [rpc_error(1)]
    );

    client.pass(&mut server, call(2, "secret")).await;
    server
        .pass(
            &mut client,
            "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n",
        )
        .await;
    source.send(chunk("data: {\"id\":2,")).await;
    settle().await;
    source.send(chunk("\"result\":{}}\n\n")).await;
    assert_eq!(
        frames(&read_until(&mut listener, "\n\n\r\n").await),
        [rpc_error(2)]
    );

    source
        .send(chunk(frame(&json!({"method": "notifications/secret"}))))
        .await;
    source
        .pass(&mut listener, chunk(frame(&json!({"id": 3, "result": {}}))))
        .await;
    source.pass(&mut listener, LAST_CHUNK).await;
    settle().await;
    let stream = rig.events("response").pop().unwrap();
    assert_eq!(stream["end"], "complete");
    assert_eq!(stream["verdicts"].as_array().unwrap().len(), 2);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denied_message_becomes_the_error_of_its_call() {
    for (name, word) in [
        ("mcp-2025-11-25-py2-confirm-1-elicit", "elicitation/create"),
        ("mcp-2025-11-25-py1-slow", r#""tool":"slow""#),
        ("mcp-2025-11-25-py1-add-json", r#""tool":"add""#),
        ("a2a-0.3-jsonrpc-stream", "completed"),
        ("a2a-1.0-jsonrpc-stream", "working"),
        ("a2a-1.0-jsonrpc-send", "completed"),
    ] {
        let (request, head, original) = recording(name);
        let rig = Judge::of(word).rig();
        let (head, body) = play(&rig, &request, &reframed(&head, &original, 50)).await;
        let (body, error) = (text(body), rpc_error(id_of(&request)));
        assert!(head.starts_with("http/1.1 200 "), "{name}");
        if let Some((passed, _)) = body.rsplit_once("data: ") {
            assert!(original.starts_with(passed.as_bytes()), "{name}");
            assert_eq!(frames(&body).last(), Some(&error), "{name}");
        } else {
            assert_eq!(parsed(&body), error, "{name}");
        }
        assert_eq!(rig.end().await, "denied");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_upstream_that_goes_on_after_a_denial_is_closed_and_the_body_ends_cleanly() {
    let rig = Judge::of("progress").rig();
    let (mut client, mut server) = open(&rig, &mcp(r#"{"id":"a","method":"ping"}"#)).await;
    server
        .send(chunk(frame(&json!({"method": "notifications/progress"}))))
        .await;
    assert_eq!(
        frames(&read_until(&mut client, "\n\n\r\n").await),
        [rpc_error("a")]
    );
    advance(1).await;
    client.expect(LAST_CHUNK).await;
    client.expect_end(Fin).await;
    server.expect_end(Fin).await;
    assert_eq!(rig.end().await, "denied");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_listening_stream_is_cut_once_its_enforcer_has_panicked_or_denied_too_much() {
    let denied = frame(&json!({"method": "notifications/secret"}));
    for stream in [frame(&json!({"method": "panic"})), denied.repeat(256)] {
        let rig = Judge::of("secret").rig();
        let (mut client, mut server) =
            open(&rig, &recording("mcp-2025-11-25-py1-get-stream").0).await;
        server
            .send(chunk(stream + &frame(&json!({"method": "ping"}))))
            .await;
        client.expect_end(Fin).await;
        assert_eq!(rig.end().await, "denied");
    }
}
