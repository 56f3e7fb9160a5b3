//! Which rules have a say in what, and what is recorded.

use super::*;

#[test]
fn the_first_match_decides_and_is_recorded() {
    let config = "default: deny\nrules:
- {name: reads, allow: tool.name.startsWith('read')}
- {name: files, deny: tool.name.endsWith('file')}";
    for (mode, would) in [("enforce", ""), ("observe", "would ")] {
        let court = Court::in_mode(mode, config);
        for (tool, verdict) in [
            ("read_file", "allow reads"),
            ("write_file", "deny files: the rule forbids this request"),
            ("other", "deny default: no rule allows this request"),
        ] {
            assert_eq!(
                court.verdicts(&call(tool, "{}")),
                [format!("{would}{verdict}")]
            );
        }
    }
}

#[test]
fn an_error_in_an_allow_rule_denies() {
    let court = Court::new("rules: [{name: small, allow: tool.arguments.n < 5}]");
    assert_eq!(court.denier(&call("t", r#"{"n": "1"}"#)).unwrap(), "small");
}

#[test]
fn each_member_of_a_batch_is_judged() {
    let court = Court::new("default: deny\nrules: [{name: a, allow: tool.name == 'a'}]");
    let batch = |tools: &[&str]| {
        let member = |(id, tool)| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool}});
        mcp(tools.iter().enumerate().map(member).collect::<Value>())
    };
    assert_eq!(court.verdicts(&batch(&["a"; 100])), ["allow a"]);
    assert_eq!(court.denier(&batch(&["a", "b", "a"])).unwrap(), "default");
    assert!(court.denier(&batch(&[])).is_some());
}

#[test]
fn a_connect_is_a_tunnel_and_an_upgrade_is_a_request_too() {
    let mut upgrade = http("GET", "/");
    upgrade.headers = vec![("connection", "upgrade"), ("upgrade", "websocket")];
    let connect = http("CONNECT", "a.test:443");
    let tunnels = Court::new(&denying("protocol == 'tunnel'"));
    let requests = Court::new(&denying("protocol == 'http'"));
    assert!(tunnels.denier(&connect).is_some() && requests.denier(&connect).is_none());
    assert!(tunnels.denier(&upgrade).is_some() && requests.denier(&upgrade).is_some());
}

#[test]
fn allowing_a_model_does_not_allow_what_it_proposes() {
    let models = "- {name: models, allow: protocol == 'inference'}";
    let listed = "- {name: listed, allow: tool.name == 'good'}";
    let banned = "- {name: banned, deny: tool.name == 'bad'}";
    let rest = "- {name: rest, deny: 'true'}";
    let others = "- {name: others, deny: protocol == 'inference'}";
    for (default, rules, denier) in [
        ("allow", &[models, banned][..], Some("banned")),
        ("allow", &[models, others, banned], Some("banned")),
        ("allow", &[models, listed, rest], Some("rest")),
        ("deny", &[models, listed], Some("default")),
        ("deny", &[models, banned], Some("banned")),
        ("deny", &[models], None),
    ] {
        let court = Court::new(&format!("default: {default}\nrules:\n{}", rules.join("\n")));
        assert_eq!(
            court.denier(&proposal("bad", "{}")).as_deref(),
            denier,
            "{rules:?}"
        );
        assert_eq!(court.denier(&proposal("good", "{}")), None, "{rules:?}");
    }
}

#[test]
fn a_budget_does_not_cut_off_a_reply() {
    let court = Court::new(&denying(
        "tool.name == 'bad' || workload.totals.output_tokens > 10",
    ));
    let slow = proposal("good", "{}");
    let (chain, passed) = court.ask(&slow);
    assert_eq!(court.denier(&spending(0, 11)), None);
    assert_eq!(court.answer(chain, passed, &slow), [""; 0]);
    assert_eq!(court.denier(&slow).unwrap(), "it");
}

#[test]
fn each_session_has_its_own_totals() {
    let court = Court::new(&denying(
        "session.totals.calls == 1 && workload.totals.errors == 0",
    ));
    let in_session = |id| {
        let mut traffic = chat("m");
        traffic.headers.push(("session-id", id));
        court.denier(&traffic).is_some()
    };
    assert_eq!(
        ["a", "b", "a", "b"].map(in_session),
        [false, false, true, false]
    );
}

#[test]
fn a_list_of_methods_covers_a_servers_requests_but_not_its_answers() {
    let court = Court::new(
        "default: deny\nrules:
- {name: add, allow: tool.name == 'add'}
- {name: calls, deny: mcp.method == 'tools/call'}
- {name: logs, deny: mcp.method == 'notifications/message'}
- {name: pings, allow: mcp.method == 'ping'}
- {name: failures, deny: mcp.is_error}",
    );
    let notification = |method| json!({"jsonrpc": "2.0", "method": method});
    let result =
        |failed| json!({"jsonrpc": "2.0", "id": 1, "result": {"content": [], "isError": failed}});
    for (frame, denier) in [
        (rpc("ping", json!({})), None),
        (rpc("roots/list", json!({})), Some("default")),
        (notification("notifications/progress"), None),
        (notification("notifications/message"), Some("logs")),
        (result(false), None),
        (
            json!([result(false), rpc("roots/list", json!({}))]),
            Some("default"),
        ),
        (result(true), Some("failures")),
    ] {
        let traffic = call("add", "{}").answered(frame.clone());
        assert_eq!(court.denier(&traffic).as_deref(), denier, "{frame}");
    }
}

#[test]
fn an_agents_answer_can_be_denied() {
    let court = Court::new(&denying("a2a.state == 'auth-required'"));
    let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": []});
    for (state, is_denied) in [
        ("TASK_STATE_AUTH_REQUIRED", true),
        ("TASK_STATE_COMPLETED", false),
    ] {
        let task = json!({"id": "t", "contextId": "c", "status": {"state": state}});
        let traffic = post("/a2a", rpc("SendMessage", json!({"message": message})))
            .answered(json!({"jsonrpc": "2.0", "id": 1, "result": {"task": task}}));
        assert_eq!(court.denier(&traffic).is_some(), is_denied);
    }
}
