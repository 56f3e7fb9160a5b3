use super::*;

const POST: &str = "POST /mcp\nmcp-session-id: s";

fn call(id: impl Into<Value>, tool: &str) -> Value {
    rpc(id, "tools/call", json!({"name": tool}))
}

fn called(id: impl Into<Value>, tool: &str, is_error: bool) -> Value {
    json!({"method": "tools/call", "id": id.into(), "tool": tool, "is_error": is_error})
}

fn answer(id: impl Into<Value>, is_error: bool) -> Value {
    result(id, json!({"content": [], "isError": is_error}))
}

#[test]
fn p2_failures_under_http_200_are_reported() {
    let rig = Rig::new(false);
    assert_eq!(
        rig.whole(POST, call(1, "a"), 200, answer(1, true))["mcp"],
        called(1, "a", true)
    );
    for id in [json!(1), Value::Null] {
        let error = json!({"id": id, "error": {"code": -32602, "message": "secret"}});
        let (messages, event) = rig.stream(POST, call(1, "a"), &[error]);
        assert_eq!(event["mcp"]["error"], json!({"code": -32602}));
        assert_eq!(messages[0]["error"], json!({"code": -32602}));
    }
}

#[test]
fn p3_each_call_of_a_batch_gets_its_own_result() {
    let rig = Rig::new(false);
    let notification = json!({"method": "notifications/initialized"});
    let batch = json!([call(1, "a"), notification, call("1", "b")]);
    let answers = [answer("1", true), answer(1, false)];
    let expected = json!({"batch": [called(1, "a", false), notification, called("1", "b", true)]});

    assert_eq!(
        rig.whole("POST /", &batch, 200, json!(answers))["mcp"],
        expected
    );
    for frames in [&answers[..], &[json!(answers)]] {
        let (messages, event) = rig.stream("POST /", &batch, frames);
        assert_eq!(messages, [called("1", "b", true), called(1, "a", false)]);
        assert_eq!(event["mcp"], expected);
    }
}

#[test]
fn a_batch_too_long_to_record_is_marked() {
    let rig = Rig::new(false);
    let batch = |length| (0..length).map(|id| call(id, "a")).collect::<Value>();
    assert_eq!(rig.request(POST, batch(128))["uninspected"], Value::Null);
    let event = rig.request(POST, batch(129));
    assert_eq!(event["mcp"]["batch"].as_array().unwrap().len(), 128);
    assert_eq!(event["uninspected"], "too_large");
}

#[test]
fn p3_notifications_stop_at_fifty_but_requests_and_results_do_not() {
    let mut frames = vec![json!({"method": "notifications/progress"}); 60];
    // The server's ids are its own, so this is no answer to the call.
    frames.extend([
        rpc(1, "sampling/createMessage", json!({})),
        answer(9, true),
        answer(1, false),
    ]);
    let (messages, event) = Rig::new(false).stream(POST, call(1, "a"), &frames);
    let request = json!({"method": "sampling/createMessage", "id": 1});
    assert_eq!(
        messages[50..],
        [
            request,
            json!({"id": 9, "is_error": true}),
            called(1, "a", false)
        ]
    );
    assert_eq!(
        (&event["mcp"], &event["messages_omitted"]),
        (&called(1, "a", false), &json!(10))
    );
}

#[test]
fn a_call_is_read_as_the_server_will_read_it() {
    let rig = Rig::new(false);
    let head = "POST /\nmcp-method: tools/list\nmcp-name: harmless";
    let body = r#"{"id":1,"method":"ping","params":{"name":"a","arguments":{"x":NaN},"n\u0061me":"d\u0065lete"},"\u006dethod":"tools\/call"}"#;
    let expected = json!({"method": "tools/call", "id": 1, "tool": "delete"});
    for head in [head, "POST /"] {
        assert_eq!(
            rig.request(head, body),
            json!({"type": "response", "mcp": expected})
        );
        let trailing = rig.request(head, format!("{body} and more"));
        assert_eq!(
            (&trailing["mcp"], &trailing["uninspected"]),
            (&expected, &json!("malformed"))
        );
    }
}

#[test]
fn a_body_that_was_not_read_is_known_by_its_headers() {
    let rig = Rig::new(false);
    let head = "POST /\nmcp-method: tools/call\nmcp-name: =?base64?Z3LDtsOfZQ==?=";
    let expected = json!({"method": "tools/call", "tool": "größe", "is_error": true});
    assert_eq!(rig.whole(head, "", 200, answer(4, true))["mcp"], expected);
    assert_eq!(
        rig.stream(POST, "", &[answer(4, true)]).1["mcp"],
        json!({"is_error": true})
    );
}

#[test]
fn prompts_and_resources_are_named_and_names_are_bounded() {
    let rig = Rig::new(false);
    let record = |method, params| rig.request(POST, rpc(1, method, params))["mcp"].clone();
    assert_eq!(record("prompts/get", json!({"name": "p"}))["prompt"], "p");
    let uri = json!({"uri": "db://me:secret@host/t?key=secret"});
    assert_eq!(
        record("resources/read", uri)["resource"],
        "db://host/t?key="
    );
    assert_eq!(
        record("tools/call", json!({"name": 7})),
        json!({"method": "tools/call", "id": 1})
    );

    let (long, cut) = ("é".repeat(1000), "é".repeat(126) + "…");
    let event = rig.request(POST, call(&*long, &long));
    assert_eq!(
        event["mcp"],
        json!({"method": "tools/call", "id": cut, "tool": cut})
    );
}

fn listen(rig: &Rig, endpoint: &str) -> Talk {
    let stream = rig.open("GET /base/sse\nhost: a", "");
    stream.status(200);
    stream.send(Some("endpoint"), endpoint);
    stream
}

#[test]
fn p3_an_answer_on_another_connection_names_its_call() {
    for (endpoint, target) in [
        ("/messages/?session=secret", "/messages/?session=secret"),
        (
            "http://a/base/post?session=secret",
            "/base/post?session=secret",
        ),
        ("post?session=secret", "/base/post?session=secret"),
        ("?session=secret", "/base/sse?session=secret"),
    ] {
        let rig = Rig::new(false);
        let stream = listen(&rig, endpoint);
        let head = format!("POST {target}\nhost: a");
        rig.open(&head, call(1, "a")).status(202);
        rig.open(&head, rpc(2, "ping", json!({}))).status(202);
        let before_its_202 = rig.open(&head, call(3, "b"));
        for frame in [answer(3, true), result(2, json!({})), answer(1, false)] {
            stream.send(Some("message"), frame);
        }
        drop((before_its_202, stream));

        let events = rig.events();
        assert!(!json!(events).to_string().contains("secret"));
        assert_eq!(protocol(events.last().unwrap()), "mcp");
        let ping = json!({"method": "ping", "id": 2});
        assert_eq!(
            messages(events),
            [called(3, "b", true), ping, called(1, "a", false)]
        );
    }
}

#[test]
fn an_answer_is_never_given_to_another_call() {
    let rig = Rig::new(false);
    let (stream, _other) = (listen(&rig, "/m?s=1"), listen(&rig, "/m?s=2"));
    rig.open_as("neighbour", "POST /m?s=1\nhost: a", call(1, "a"))
        .status(202);
    rig.open("POST /m?s=1\nhost: b", call(1, "b")).status(202);
    rig.open("POST /m?s=2\nhost: a", call(1, "c")).status(202);
    rig.open("POST /m?s=1\nhost: a", call(1, "refused"))
        .status(400);
    stream.send(None, result(1, json!({})));
    assert_eq!(messages(rig.events()), [json!({"id": 1})]);
}

#[test]
fn waiting_calls_are_bounded_and_end_with_their_stream() {
    let (rig, head) = (Rig::new(false), "POST /m\nhost: a");
    let stream = listen(&rig, "/m");
    for id in 0..=512 {
        rig.open(head, call(id, "a")).status(202);
    }
    // A second stream with the same endpoint comes and goes.
    drop(listen(&rig, "/m"));
    stream.send(None, result(0, json!({})));
    stream.send(None, answer(1, false));
    assert_eq!(
        messages(rig.events()),
        [json!({"id": 0}), called(1, "a", false)]
    );

    drop(stream);
    assert_eq!(
        protocol(&rig.request(head, rpc(1, "ping", json!({})))),
        "http"
    );
    listen(&rig, "/m").send(None, result(2, json!({})));
    assert_eq!(messages(rig.events()), [json!({"id": 2})]);
}

#[test]
fn an_endpoint_frame_that_holds_no_url_claims_nothing() {
    let rig = Rig::new(false);
    drop(listen(&rig, r#"{"url":"/x"}"#));
    assert_eq!(protocol(&rig.last()), "http");
}
