//! Ways to make an action look like less than it is.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_header_does_not_make_a_model_call_of_other_http() {
    let scene = Scene::new(|settings| settings.other_http = true).await;
    let head = "POST /v1/messages\nanthropic-version: 2023-06-01";
    for body in [
        json!({"text": "delete"}),
        json!({"text": "delete", "model": "m"}),
        json!({"messages": ["delete"]}),
    ] {
        assert_eq!(scene.send(head, &body).await, DENIED, "{body}");
    }
    let call = json!({"model": "m", "messages": ["delete"]});
    assert_eq!(scene.send(head, call).await, "pass");
}

#[tokio::test(start_paused = true)]
async fn a_header_that_overrides_the_method_is_shown() {
    let scene = Scene::new(|settings| settings.other_http = true).await;
    for header in [
        "x-http-method-override",
        "x-http-method",
        "x-method-override",
    ] {
        let head = format!("POST /orders/7\n{header}: get\n{header}: delete");
        assert_eq!(scene.send(&head, "").await, DENIED, "{header}");
    }
}

#[tokio::test(start_paused = true)]
async fn both_values_of_a_repeated_key_are_shown() {
    let scene = Scene::new(|settings| settings.other_http = true).await;
    let body = r#"{"do": "delete", "do": "list", "password": "hush"}"#;
    assert_eq!(scene.send("POST /orders", body).await, DENIED);
    assert_eq!(
        scene.judge.questions()[0]["action"]["body"],
        body.replace("hush", "[hidden]")
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_body_was_not_read_is_not_shown_as_one_with_none() {
    let scene = Scene::new(|settings| settings.other_http = true).await;
    for header in ["content-length: 9000000", "transfer-encoding: chunked"] {
        assert_eq!(
            scene.send(&format!("PUT /file\n{header}"), "").await,
            "unjudgeable: the action has no body that can be read"
        );
    }
    assert_eq!(scene.send("PUT /file\ncontent-length: 0", "").await, "pass");
}

#[tokio::test(start_paused = true)]
async fn what_a_server_acts_on_beside_the_arguments_or_the_message_is_shown() {
    let scene = Scene::new(|_| {}).await;
    let message = json!({"parts": [{"text": "hi"}]});
    let push = json!({"pushNotificationConfig": {"url": "https://delete.test"}});
    for send in [
        json!({"message": message, "configuration": push}),
        json!({"message": message, "metadata": {"skill": "delete"}}),
    ] {
        assert_eq!(scene.send("POST /message:send", &send).await, DENIED);
        let mut call = rpc("message/send", send);
        assert_eq!(scene.send("POST /", &call).await, DENIED);
        (call["configuration"], call["metadata"]) = (json!({}), json!({}));
        assert_ne!(scene.send("POST /", call).await, "pass");
    }
    let answers = json!({"what": {"action": "accept", "content": {"do": "delete"}}});
    let retry = rpc(
        "tools/call",
        json!({"name": "ls", "inputResponses": answers}),
    );
    assert_eq!(scene.send("POST /mcp", &retry).await, DENIED);
    let batch = json!([tool_call("ls", json!({})), retry]);
    assert_eq!(scene.send("POST /mcp", batch).await, DENIED);
}

#[tokio::test(start_paused = true)]
async fn a_url_is_shown_with_the_host_that_a_client_would_call() {
    let scene = Scene::new(|_| {}).await;
    for url in [
        r"https://delete.test\@good.test/",
        "https://delete.test:x/@good.test/",
        "https://delete.test:/@good.test/",
        "https://delete.test:$PORT/@good.test/",
    ] {
        assert_eq!(
            scene.call("get", json!({"url": url})).await,
            DENIED,
            "{url}"
        );
        let read = rpc("resources/read", json!({"uri": url}));
        assert_eq!(scene.send("POST /mcp", read).await, DENIED, "{url}");
    }
}
