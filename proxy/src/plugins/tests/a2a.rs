use super::*;

const STREAM: &str = "POST /message:stream\na2a-version: 1.0";

fn chunk(id: &str, text: &str, append: bool) -> Value {
    let artifact = json!({"artifactId": id, "parts": [{"text": text}]});
    json!({"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": append}})
}

fn status(state: &str) -> Value {
    json!({"statusUpdate": {"taskId": "t", "status": {"state": state}}, "artifactUpdate": null})
}

#[test]
fn p2_a_failed_task_and_an_error_frame_are_reported_past_the_limit_on_updates() {
    let mut frames = vec![status("TASK_STATE_WORKING"); 55];
    frames.extend([
        status("TASK_STATE_FAILED"),
        json!({"error": {"code": -32603, "message": "secret"}}),
    ]);
    let (messages, event) = Rig::new(false).stream(STREAM, "{}", &frames);
    assert_eq!(
        (messages.len(), &event["messages_omitted"]),
        (52, &json!(5))
    );
    assert_eq!(
        messages[50],
        json!({"method": "SendStreamingMessage", "task_id": "t", "state": "failed"})
    );
    for record in [&messages[51], &event["a2a"]] {
        assert_eq!(record["error"], json!({"code": -32603}));
    }
    assert_eq!(event["a2a"]["state"], "failed");
}

#[test]
fn states_have_one_spelling() {
    for (wire, state) in [
        ("input-required", "input-required"),
        ("TASK_STATE_INPUT_REQUIRED", "input-required"),
        ("TASK_STATE_CANCELLED", "canceled"),
        ("TASK_STATE_CANCELED", "canceled"),
        ("TASK_STATE_UNSPECIFIED", "unknown"),
    ] {
        assert_eq!(
            Rig::new(false).stream(STREAM, "{}", &[status(wire)]).1["a2a"]["state"],
            state
        );
    }
}

#[test]
fn chunks_add_to_their_own_artifact_or_replace_it() {
    let rig = Rig::new(true);
    let mut frames = vec![
        chunk("a", "draft", false),
        chunk("b", "x", false),
        chunk("a", "é", false),
        chunk("c", "1", true),
        chunk("b", "y", true),
        chunk("a", "f", true),
        chunk("c", "2", true),
    ];
    assert_eq!(
        rig.stream(STREAM, "{}", &frames).1["a2a"]["artifact"],
        "éf\nxy\n12"
    );

    let parts = json!([{"text": "all "}, {"data": {"n": 1}}, {"raw": "AAAA"}]);
    frames.push(json!({"task": {"id": "t", "artifacts": [{"artifactId": "a", "parts": parts}]}}));
    assert_eq!(
        rig.stream(STREAM, "{}", &frames).1["a2a"]["artifact"],
        r#"all {"n":1}"#
    );
}

#[test]
fn an_endless_artifact_is_cut_and_marked_once() {
    let mut frames = vec![chunk("a", &"世".repeat(1000), true); 100];
    frames.extend([chunk("b", "x", true), status("completed")]);
    let (_, event) = Rig::new(true).stream(STREAM, "{}", &frames);
    assert_eq!(event["a2a"]["artifact"], "世".repeat(65_536 / 3));
    assert_eq!(event["truncated"], json!(["a2a.artifact"]));
    assert_eq!(event["a2a"]["state"], "completed");
}

#[test]
fn an_agent_may_answer_with_a_message_alone() {
    let asked = json!({"message": {"context_id": "c", "parts": [{"text": "hi"}]}});
    let answer =
        json!({"kind": "message", "contextId": "c", "parts": [{"kind": "text", "text": "hello"}]});
    let event = Rig::new(true).whole(
        "POST /",
        rpc(1, "message/send", asked),
        200,
        result(1, answer),
    );
    let expected = json!({"method": "message/send", "version": "0.3", "context_id": "c", "message": "hi", "artifact": "hello"});
    assert_eq!(event["a2a"], expected);
}

#[test]
fn routes_are_named_by_their_json_rpc_methods() {
    let rig = Rig::new(false);
    for (start, method) in [
        ("GET /x/tasks/t", "GetTask"),
        ("POST /x/tasks/t:subscribe", "SubscribeToTask"),
        (
            "POST /tasks/t/pushNotificationConfigs",
            "CreateTaskPushNotificationConfig",
        ),
        (
            "GET /tasks/t/pushNotificationConfigs",
            "ListTaskPushNotificationConfigs",
        ),
        (
            "GET /tasks/t/pushNotificationConfigs/p",
            "GetTaskPushNotificationConfig",
        ),
        (
            "DELETE /tasks/t/pushNotificationConfigs/p",
            "DeleteTaskPushNotificationConfig",
        ),
    ] {
        for version in ["\na2a-version: 1.0", "?A2A-Version=1.0"] {
            let event = rig.request(&format!("{start}{version}"), "");
            assert_eq!(
                event["a2a"],
                json!({"method": method, "version": "1.0", "task_id": "t"})
            );
        }
    }
}

#[test]
fn a_task_route_without_a_header_is_claimed_where_the_workload_has_sent_a_message() {
    let rig = Rig::new(false);
    assert_eq!(
        protocol(&rig.request("POST /x/v1/message:send\nhost: a", "")),
        "a2a"
    );
    let event = rig.request("POST /x/v1/tasks/t:cancel\nhost: a", "");
    assert_eq!(
        event["a2a"],
        json!({"method": "tasks/cancel", "version": "0.3", "task_id": "t"})
    );
    for (workload, head) in [
        ("workload", "GET /x/v1/tasks/t\nhost: b"),
        ("workload", "GET /y/v1/tasks/t\nhost: a"),
        ("neighbour", "GET /x/v1/tasks/t\nhost: a"),
    ] {
        drop(rig.open_as(workload, head, ""));
        assert_eq!(protocol(&rig.last()), "http");
    }
}
