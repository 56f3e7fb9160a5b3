//! What one condition makes of one piece of traffic.

use super::super::functions::Fault;
use super::*;

#[test]
fn what_is_absent_never_matches_and_the_rest_can_still_decide() {
    for (condition, expected) in [
        ("tool.name != 'a'", false),
        ("!(tool.name in ['a'])", false),
        ("!!(tool.name == 'a')", false),
        ("!(mcp.method == 'a' || a2a.method == 'b')", false),
        ("!(mcp.method == 'a' && protocol == 'http')", false),
        ("!(mcp.method == 'a' && protocol == 'mcp')", true),
        ("mcp.method == 'a' || protocol == 'http'", true),
        ("protocol == 'http' || mcp.method == 'a'", true),
        ("!['a', 'b'].exists(name, tool.name == name)", false),
        ("['a', 'b'].all(name, tool.name != name)", false),
        ("tool.name == 'a' ? true : true", false),
        ("(tool.name == 'a' || tool.name == 'b') == false", false),
        ("(tool.name == 'a' && protocol == 'mcp') == false", true),
        ("!has(tool.arguments.path)", false),
        ("!has(tool.name) && !has(destination.verified_name)", true),
    ] {
        check(condition, &http("GET", "/"), Ok(expected));
    }
}

#[test]
fn arguments_are_judged_as_json() {
    use Fault::*;
    for (condition, arguments, expected) in [
        ("A.n > 100", r#"{"n": 101}"#, Ok(true)),
        ("A.n > 100", r#"{"n": 100.5}"#, Ok(true)),
        ("A.n > 100", r#"{"n": 1e2}"#, Ok(false)),
        ("A.n > 100", r#"{"n": 18446744073709551615}"#, Ok(true)),
        ("A.n > 100", r#"{"n": 99999999999999999999999}"#, Ok(true)),
        (
            "A.n > 99.5 && A.n == 100u && A.n + 1 == 101",
            r#"{"n": 100}"#,
            Ok(true),
        ),
        ("A.n in [1, 2]", r#"{"n": 2.0}"#, Ok(true)),
        ("A.n > 100", r#"{"n": "500"}"#, Err(WrongType)),
        ("A.n > 100", r#"{"n": null}"#, Err(WrongType)),
        ("A.n.matches('5')", r#"{"n": 5}"#, Err(WrongType)),
        ("A.n", r#"{"n": 1}"#, Err(NotBool)),
        ("1 / A.n == 1", r#"{"n": 0}"#, Err(Arithmetic)),
        ("A.n == 'rm'", r#"{"\u006e": "\u0072m"}"#, Ok(true)),
        ("A.force != false", r#"{"force": "true"}"#, Ok(true)),
        // Missing keys.
        ("A.n > 100 || !(A.n > 100)", "{}", Ok(false)),
        ("A['n'][3] != 1", r#"{"n": []}"#, Ok(false)),
        ("!has(A.a.b) && !('a' in A) && size(A) == 0", "{}", Ok(true)),
        // Absence hides no fault, on either side.
        ("A.n > 1 || A.m > 1", r#"{"n": "5"}"#, Err(WrongType)),
        ("A.m > 1 || A.n > 1", r#"{"n": "5"}"#, Err(WrongType)),
        ("!(A.m == 1 && A.n < 1)", r#"{"n": "5"}"#, Err(WrongType)),
        (
            "(A.n > 1 || A.m > 1) == true",
            r#"{"n": "5"}"#,
            Err(WrongType),
        ),
        (
            "A.l.exists(x, x.n > 1)",
            r#"{"l": [{"n": "5"}, {}]}"#,
            Err(WrongType),
        ),
        (
            "!A.l.all(x, x.n < 1)",
            r#"{"l": [{"n": "5"}, {}]}"#,
            Err(WrongType),
        ),
        // Nor does one item hide another.
        (
            "A.l.exists(x, x.n > 1)",
            r#"{"l": [{}, {"n": 5}]}"#,
            Ok(true),
        ),
        ("!A.l.all(x, x.n < 1)", r#"{"l": [{}, {"n": 5}]}"#, Ok(true)),
        (
            "A.l.exists_one(x, x.n > 1)",
            r#"{"l": [{}, {"n": 5}]}"#,
            Ok(true),
        ),
        (
            "A.l.filter(x, x.n > 1).size() == 1",
            r#"{"l": [{}, {"n": 5}]}"#,
            Ok(true),
        ),
        (
            "5 in A.l.map(x, x.n)",
            r#"{"l": [{}, {"n": 5}]}"#,
            Err(Unmappable),
        ),
        (
            "A.l.exists(tool, tool.name == 'a')",
            r#"{"l": [{"name": "a"}]}"#,
            Ok(true),
        ),
        // A fault counts only where it could matter.
        (
            "A.n > 1 && tool.name == 'other'",
            r#"{"n": "5"}"#,
            Ok(false),
        ),
        ("A.n > 1 && a2a.method == 'a'", r#"{"n": "5"}"#, Ok(false)),
        // Go's servers take these for the rule's key.
        ("A.path == '/etc'", r#"{"Path": "/etc"}"#, Err(OtherCase)),
        ("A['key'] == 1", r#"{"\u212aey": 1}"#, Err(OtherCase)),
        ("has(A.force)", r#"{"FORCE": 1}"#, Err(OtherCase)),
        ("'force' in A", r#"{"FORCE": 1}"#, Err(OtherCase)),
        (
            "A.path == '/etc'",
            r#"{"path": "/", "env": {"PATH": ""}}"#,
            Ok(false),
        ),
    ] {
        let condition = condition.replace('A', "tool.arguments");
        check(&condition, &call("t", arguments), expected);
        check(&condition, &proposal("t", arguments), expected);
    }
}

#[test]
fn unreadable_arguments_deny_only_where_a_rule_needs_them() {
    let list = |count| json!({"n": vec![0; count]}).to_string();
    for (arguments, fault) in [
        ("secret words".to_owned(), Fault::NotJson),
        (r#"{"n": 1} {"n": 2}"#.to_owned(), Fault::NotJson),
        (r#"{"n": NaN}"#.to_owned(), Fault::NotJson),
        ("[".repeat(100_000), Fault::NotJson),
        (r#"{"n": 1, "n": 2}"#.to_owned(), Fault::RepeatedKey),
        (r#"{"n": 1, "N": 2}"#.to_owned(), Fault::RepeatedKey),
        (list(65_535), Fault::TooLarge),
    ] {
        let traffic = proposal("t", &arguments);
        check("tool.arguments.n == 1", &traffic, Err(fault));
        check("has(tool.arguments.n)", &traffic, Err(fault));
        check(
            "tool.arguments.n == 1 && tool.name == 'u'",
            &traffic,
            Ok(false),
        );
    }
    check(
        "size(tool.arguments.n) > 1",
        &proposal("t", &list(65_534)),
        Ok(true),
    );
    check("tool.arguments == {}", &proposal("t", ""), Ok(true));
}

#[test]
fn traffic_cannot_make_a_rule_quadratic() {
    let lists = |count| json!({"a": vec![0; count], "b": vec![1; count]}).to_string();
    for (condition, count, expected) in [
        ("A.a.exists(x, x in A.b)", 900, Ok(false)),
        ("A.a.exists(x, x in A.b)", 1100, Err(Fault::TooLarge)),
        ("A.a.exists(x, A.b.exists(y, x == y))", 100, Ok(false)),
        (
            "A.a.exists(x, A.b.exists(y, y in A.a))",
            900,
            Err(Fault::TooLarge),
        ),
        (
            "[A.b].exists(b, A.a.exists(x, x in b))",
            1100,
            Err(Fault::TooLarge),
        ),
        ("A.a.exists(x, [1, 2].exists(y, x == y))", 5000, Ok(false)),
        ("[1, 2].exists(y, A.a.exists(x, x == y))", 5000, Ok(false)),
    ] {
        let condition = condition.replace('A', "tool.arguments");
        check(&condition, &call("t", &lists(count)), expected);
    }
}

#[test]
fn the_deepest_rule_and_the_deepest_arguments_fit_on_a_stack() {
    let arguments = format!("{{\"a\":{}{}}}", "[".repeat(126), "]".repeat(126));
    let nested = |depth| {
        let innermost = "tool.arguments == tool.arguments".to_owned();
        (0..depth).fold(innermost, |inner, _| format!("[1].all(x, {inner})"))
    };
    let fits = |depth: &usize| load("enforce", &denying(&nested(*depth))).is_ok();
    let deepest = (5..20).take_while(fits).last().unwrap();
    check(&nested(deepest), &proposal("t", &arguments), Ok(true));
    let error = load("enforce", &denying(&nested(deepest + 1)))
        .err()
        .unwrap();
    assert!(error.contains("nested too deeply"), "{error}");
}

#[test]
fn a_path_and_a_name_have_one_spelling() {
    for (target, expected) in [
        ("/admin/x?q=1", Ok(true)),
        ("/%61dmin%2fx", Ok(true)),
        ("//admin///x", Ok(true)),
        ("/admin/x%", Ok(false)),
        ("/a/../admin/x", Err(Fault::DotSegment)),
        ("/a/%2e%2E;/admin/x", Err(Fault::DotSegment)),
        (
            &format!("{}admin/x", "/".repeat(3000)),
            Err(Fault::TooLarge),
        ),
    ] {
        check("http.path == '/admin/x'", &http("GET", target), expected);
    }
    let mut traffic = http("delete", "/");
    traffic.headers.push(("host", "API.test.:80"));
    let condition =
        "destination.host == 'api.test' && http.host == 'api.test.:80' && http.method == 'DELETE'";
    check(condition, &traffic, Ok(true));
}

#[test]
fn a_long_name_is_judged_whole_or_not_at_all() {
    let long = format!("{}_delete", "x".repeat(300));
    let both = "tool.name.endsWith('_delete') && mcp.tool == tool.name";
    check(both, &call(&long[100..], "{}"), Ok(true));
    for (traffic, parser) in [(call(&long, "{}"), "mcp"), (chat(&long), "inference")] {
        let refusal = format!("deny {parser}: ambiguous request: a name is over 256 bytes");
        assert_eq!(Court::new(&denying(both)).verdicts(&traffic), [refusal]);
    }
    check(
        "tool.name.endsWith('_delete')",
        &proposal(&long, "{}"),
        Ok(true),
    );
    let read = mcp(rpc(
        "resources/read",
        json!({"uri": "db://h/t?table=users"}),
    ));
    check("mcp.resource.endsWith('=users')", &read, Ok(true));
}

#[test]
fn variables_have_the_values_of_the_traffic() {
    let secure = Traffic {
        sni: Some("Claimed.test"),
        ..tunnel("[2001:db8::1]:443")
    };
    let message = json!({"messageId": "m", "role": "ROLE_USER", "contextId": "c", "taskId": "t", "parts": []});
    let send = post("/a2a", rpc("SendMessage", json!({"message": message})));
    let prompt = mcp(rpc("prompts/get", json!({"name": "p"})));
    for (traffic, condition) in [
        (
            &secure,
            "protocol == 'tunnel' && direction == 'outbound' && process == 'python3'",
        ),
        (
            &secure,
            "workload.id == 'shop' && session == 'shop' && attribution == 'none'",
        ),
        (
            &secure,
            "destination == '[2001:db8::1]:443' && destination.address == '2001:db8::1'",
        ),
        (
            &secure,
            "destination.sni == 'claimed.test' && destination.host == destination.sni",
        ),
        (
            &secure,
            "!has(destination.verified_name) && !has(http.method) && !has(http.path)",
        ),
        (
            &send,
            "a2a.method == 'SendMessage' && a2a.context_id == 'c' && a2a.task_id == 't'",
        ),
        (
            &prompt,
            "mcp.prompt == 'p' && mcp.version == '2025-11-25' && !has(tool.name)",
        ),
        (
            &chat("m"),
            "inference.api == 'openai-chat' && inference.model == 'm' && !inference.stream",
        ),
    ] {
        check(condition, traffic, Ok(true));
    }
}

#[test]
fn every_listed_function_exists() {
    for form in super::super::lint::FUNCTIONS {
        let text = if form.starts_with("bool") {
            "'true'"
        } else {
            "'1'"
        };
        let call = form
            .replace("x.", "'1'.")
            .replace("(a", &format!("({text}"))
            .replace(", b", ", '1'");
        check(&format!("{call} == {call}"), &http("GET", "/"), Ok(true));
    }
}

/// Checks whether the condition matches, or how it fails.
#[track_caller]
pub(super) fn check(condition: &str, traffic: &Traffic, expected: Result<bool, Fault>) {
    let verdicts = Court::new(&denying(condition)).verdicts(traffic);
    let is_right = match (expected, &verdicts[..]) {
        (Ok(false), []) => true,
        (Ok(true), [verdict]) => verdict.starts_with("deny it: the rule forbids"),
        (Err(fault), [verdict]) => {
            verdict.starts_with("deny it") && verdict.ends_with(&fault.to_string())
        }
        _ => false,
    };
    assert!(is_right, "{condition}: {verdicts:?} is not {expected:?}");
}
