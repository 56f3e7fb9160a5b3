//! The frames of a tool call wait for its verdict, and nothing else does.

use bytes::Bytes;
use h2::Reason;
use serde_json::json;

use super::calls::{chat, piece};
use super::*;
use crate::relay::tests::bounds::STALL;
use crate::relay::tests::codings::compress;
use crate::relay::tests::http2::{Session, head, read, reset_of};
use crate::relay::tests::streams::IDLE;
use crate::relay::wire::Ending::Fin;

/// Each proposes `add`, with 2 and 3.
const CALLS: [&str; 10] = [
    "anthropic-2026-10-21-llamacpp-messages-tool-stream",
    "anthropic-2026-10-21-scripted-messages-tool-stream",
    "anthropic-2026-10-21-scripted-messages-tool",
    "openai-v1-llamacpp-chat-tool-stream",
    "openai-v1-llamacpp-responses-tool-stream",
    "openai-v1-scripted-chat-tool-gzip",
    "openai-v1-scripted-chat-tool-stream",
    "openai-v1-scripted-chat-tool",
    "openai-v1-scripted-responses-tool-stream",
    "openai-v1-scripted-responses-tool",
];

fn words() -> String {
    frame(&json!({"choices": [{"delta": {"content": "Let me see."}}]}))
}

fn start() -> String {
    frame(&chat(0, &piece(0, "run", r#"{"path":"#)))
}

fn rest(path: &str) -> String {
    frame(&chat(0, &piece(0, "", &format!(r#""{path}"}}"#))))
}

fn assert_ends_in_denial(body: &str, passed: &str) {
    let ending = body.strip_prefix(passed).unwrap();
    let [error] = &frames(ending)[..] else {
        panic!("{body}");
    };
    assert_eq!(error["error"]["message"], DENIAL);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_recorded_call_is_proposed_once_and_passes_byte_for_byte() {
    let judge = Judge::of("nothing");
    let rig = judge.rig();
    for name in CALLS {
        let (request, head, original) = recording(name);
        for size in [1, 100, usize::MAX] {
            let (_, body) = play(&rig, &request, &reframed(&head, &original, size)).await;
            assert_eq!(body, original, "{name}");
            let proposed: Vec<String> = judge
                .proposed()
                .iter()
                .map(|call| call.split_whitespace().collect())
                .collect();
            assert_eq!(proposed, [r#"add{"a":2,"b":3}"#], "{name}");
        }
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn no_part_of_a_denied_call_reaches_the_client() {
    for name in CALLS {
        let (request, head, original) = recording(name);
        for size in [1, 100, usize::MAX] {
            let rig = Judge::of("add").rig();
            let (head, body) = play(&rig, &request, &reframed(&head, &original, size)).await;
            let body = text(body);
            let (status, error) = match name.ends_with("stream") {
                true => (200, frames(&body).pop().unwrap()),
                false => (403, serde_json::from_str(&body).unwrap()),
            };
            assert!(head.starts_with(&format!("http/1.1 {status} ")), "{name}");
            assert_eq!(error["error"]["message"], DENIAL, "{name}");
            for sign in ["\"tool_calls", "tool_use", "function_call", "partial_json"] {
                assert!(!body.contains(sign), "{name}: {body}");
            }
            let event = rig.event("response").await;
            assert_eq!(
                (&event["end"], &event["http"]["status"]),
                (&json!("denied"), &json!(status))
            );
        }
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn in_observe_nothing_is_held_and_the_verdict_is_a_shadow() {
    let rig = Judge::of("/etc").rig_with(Mode::Observe, Limits::default());
    let (mut client, mut server) = open(&rig, &ask(CHAT)).await;
    for piece in [words(), start(), rest("/etc"), String::new()] {
        server.pass(&mut client, chunk(piece)).await;
    }
    let event = rig.event("response").await;
    assert_eq!(
        (&event["end"], &event["verdicts"][0]["shadow"]),
        (&json!("complete"), &json!(true))
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn text_flows_and_a_held_call_keeps_its_order_and_trips_no_timer() {
    let limits = Limits {
        pending_events: 1,
        ..Limits::default()
    };
    let rig = Judge::of("/etc").rig_with(Mode::Enforce, limits);
    let (mut client, mut server) = open(&rig, &ask(CHAT)).await;
    server.pass(&mut client, chunk(words())).await;
    let held = [start(), ": ping\n\n".to_owned(), words()];
    for piece in &held {
        server.send(chunk(piece)).await;
        advance((IDLE / 2).max(STALL + 1)).await;
    }
    client.expect_nothing().await;
    assert!(rig.memory_held() >= held.concat().len());
    server.send(chunk(rest("/tmp"))).await;
    client
        .expect([chunk(held.concat()), chunk(rest("/tmp"))].concat())
        .await;
    server.pass(&mut client, chunk(words())).await;
    server.pass(&mut client, LAST_CHUNK).await;
    assert_eq!(rig.end().await, "complete");
    settle().await;
    assert_eq!(rig.memory_held(), 0);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stream_that_stops_within_a_call_never_releases_it() {
    let rig = Judge::of("/etc").rig();
    let (mut client, mut server) = open(&rig, &ask(CHAT)).await;
    server.send(chunk(start())).await;
    advance(IDLE + 1).await;
    client.expect_end(Fin).await;
    assert_eq!(rig.end().await, "idle_timeout");

    let (mut client, mut server) = open(&rig, &ask(CHAT)).await;
    server.send(chunk(start())).await;
    drop(server);
    client.expect_end(Fin).await;
    assert_eq!(rig.end().await, "upstream_error");

    let (_, body) = play(&rig, &ask(CHAT), &reframed(SSE, start().as_bytes(), 99)).await;
    let refusal = &frames(&text(body))[0]["error"]["message"];
    assert!(
        refusal
            .as_str()
            .unwrap()
            .ends_with("cannot inspect it: malformed")
    );

    let unterminated = start() + rest("/etc").trim_end();
    let (_, body) = play(
        &rig,
        &ask(CHAT),
        &reframed(SSE, unterminated.as_bytes(), 99),
    )
    .await;
    assert_ends_in_denial(&text(body), "");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn what_is_held_is_bounded_by_the_limit_on_a_body() {
    let limits = Limits {
        body: 1000,
        ..Limits::default()
    };
    let rig = Judge::of("nothing").rig_with(Mode::Enforce, limits);
    for filler in [words().repeat(20), ": ping\n".repeat(200)] {
        let stream = start() + &filler + &words() + &rest("/tmp");
        let (_, body) = play(&rig, &ask(CHAT), &reframed(SSE, stream.as_bytes(), 99)).await;
        let refusal = &frames(&text(body))[0]["error"]["message"];
        assert!(
            refusal
                .as_str()
                .unwrap()
                .ends_with("cannot inspect it: too_large")
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stream_with_a_coding_or_a_length_is_sent_on_without() {
    let rig = Judge::of("/etc").rig();
    for path in ["/tmp", "/etc"] {
        let stream = words() + &start() + &rest(path);
        let coded = SSE.replace("\r\n\r\n", "\r\nContent-Encoding: gzip\r\n\r\n");
        let sized = json(&stream).replace("application/json", "text/event-stream");
        let compressed = compress("gzip", &[&stream]).concat();
        for response in [reframed(&coded, &compressed, 10), sized.into_bytes()] {
            let (head, body) = play(&rig, &ask(CHAT), &response).await;
            assert!(!head.contains("content-encoding") && !head.contains("content-length"));
            match path {
                "/tmp" => assert_eq!(text(body), stream),
                _ => assert_ends_in_denial(&text(body), &words()),
            }
        }
    }

    // HTTP/1.0 has no chunks.
    let (mut client, mut server) = rig.connect().await;
    client.pass(&mut server, ask(CHAT)).await;
    let old = json(&words()).replace("application/json", "text/event-stream");
    server.send(old.replace("HTTP/1.1", "HTTP/1.0")).await;
    let (answer, ending) = client.read_to_end().await;
    assert!(text(answer).ends_with(&format!("Connection: close\r\n\r\n{}", words())));
    assert_eq!(ending, Fin);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_reply_of_another_type_than_it_says_is_refused() {
    let rig = Judge::of("add").rig();
    let (request, _, body) = recording("openai-v1-scripted-chat-tool");
    for head in [SSE, "HTTP/1.1 201 Created\r\nContent-Type: text/plain\r\n"] {
        let (mut client, mut server) = rig.connect().await;
        client.pass(&mut server, &request).await;
        server.send(reframed(head, &body, 50)).await;
        let answer = text(receive(&mut client).await.1);
        assert!(
            answer.contains("cannot inspect it") && !answer.contains("add"),
            "{answer}"
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_array_that_gemini_streams_ends_as_valid_json() {
    let rig = Judge::of("/etc").rig();
    let element = |part| json!({"candidates": [{"content": {"parts": [part]}}]});
    let words = element(json!({"text": "Let me see."}));
    let call = element(json!({"functionCall": {"name": "run", "args": {"path": "/etc"}}}));
    let error = json!({"error": {"code": 403, "message": DENIAL, "status": "PERMISSION_DENIED"}});
    for (sent, expected) in [
        (json!([call, words]), json!([error])),
        (json!([words, call]), json!([words, error])),
    ] {
        for size in [1, 7, usize::MAX] {
            let response = reframed(
                &SSE.replace("text/event-stream", "application/json"),
                format!("{sent:#}").as_bytes(),
                size,
            );
            let (_, body) = play(&rig, &ask(GEMINI), &response).await;
            assert_eq!(serde_json::from_slice::<Value>(&body).unwrap(), expected);
        }
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_denied_call_is_no_evidence_of_a_session() {
    for (word, attribution) in [("nothing", true), ("add", false)] {
        let rig = Judge::of(word).rig();
        let (request, head, body) = recording("openai-v1-scripted-chat-tool-stream");
        play(&rig, &request, &reframed(&head, &body, 99)).await;
        assert_eq!(
            rig.event("response").await["attribution"] == "tool_call",
            attribution
        );
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn over_http2_a_denial_ends_its_stream_cleanly_and_no_other() {
    let rig = Judge::of("/etc").rig();
    let mut session = Session::new(&rig).await;
    let request = |path| http::Request::post(format!("http://h{path}"));
    for path in ["/etc", "/tmp"] {
        let (response, mut upload) = session
            .client
            .send_request(request(CHAT).body(()).unwrap(), false)
            .unwrap();
        upload.send_data("{}".into(), true).unwrap();
        let (_, mut respond) = session.requests.recv().await.unwrap();
        let mut sender = respond
            .send_response(head("text/event-stream"), false)
            .unwrap();
        let mut body = response.await.unwrap().into_body();
        sender
            .send_data((words() + &start()).into(), false)
            .unwrap();
        assert_eq!(body.data().await.unwrap().unwrap(), words());
        advance(STALL + 1).await;
        sender.send_data(rest(path).into(), path == "/tmp").unwrap();
        let (received, reset) = read(&mut body).await;
        assert_eq!(reset, None);
        if path == "/tmp" {
            assert_eq!(received, start() + &rest(path));
        } else {
            assert_ends_in_denial(&received, "");
            assert_eq!(reset_of(&mut sender).await, Some(Reason::CANCEL));
            assert_eq!(rig.end().await, "denied");
        }
    }

    let denied = request("/mcp").header("x-deny", "yes").body(()).unwrap();
    let (response, mut upload) = session.client.send_request(denied, false).unwrap();
    let call = br#"{"id":7,"method":"tools/call"}"#;
    upload.send_data(Bytes::from_static(call), true).unwrap();
    let mut response = response.await.unwrap();
    let error: Value = serde_json::from_str(&read(response.body_mut()).await.0).unwrap();
    assert_eq!((response.status().as_u16(), &error["id"]), (200, &json!(7)));
}
