//! A rule matches what it says, in whichever way it and the traffic are written.

use super::super::functions::Fault;
use super::conditions::check;
use super::*;

#[test]
fn an_absent_item_of_a_list_does_not_hide_the_others() {
    for (condition, expected) in [
        ("'/etc' in [A.none, A.path]", true),
        ("'/etc' in [A.path, A.none, mcp.prompt]", true),
        ("!('/tmp' in [A.none, A.path])", false),
        ("[A.none, A.path].exists(p, p == '/etc')", true),
        ("[mcp.prompt, tool.name].exists(n, n == 't')", true),
        ("![A.none, A.path].all(p, p == '/tmp')", true),
        ("[A.none, A.path].all(p, p == '/etc')", false),
        ("!(A.none + A.to + A.none).all(to, to == 'b')", true),
        ("!(A.to + A.none).all(to, to == 'a')", false),
        ("'a' in A.none + A.to", true),
        ("('a' in A.none + A.to) == true", true),
    ] {
        let traffic = call("t", r#"{"path": "/etc", "to": ["a"]}"#);
        check(&of_arguments(condition), &traffic, Ok(expected));
    }
}

#[test]
fn a_computed_key_in_another_case_is_an_error_too() {
    for (condition, expected) in [
        ("['path'].exists(k, A[k] == '/etc')", Err(Fault::OtherCase)),
        ("['path'].exists(k, k in A)", Err(Fault::OtherCase)),
        ("A.exists(k, A[k] == '/etc')", Ok(true)),
        // The keys of a map in the rule are no server's.
        ("tool.name in {'T': 1}", Ok(false)),
        ("{'T': 1, 't': 2}[tool.name] == 2", Ok(true)),
    ] {
        let traffic = call("t", r#"{"Path": "/etc"}"#);
        check(&of_arguments(condition), &traffic, expected);
    }
}

#[test]
fn the_classes_of_a_pattern_are_ascii_as_in_re2() {
    for (pattern, text, expected) in [
        (r"^\d+$", "12", true),
        (r"^\d+$", "١٢", false),
        (r"^[\w.-]+$", "a_1.b-c", true),
        (r"^[\w.-]+$", "ехample", false),
        (r"[^\w]", "é", true),
        (r"^\W\D\S\s$", "é١\u{a0}\t", true),
        (r"\brm\b", "érm", true),
        (r"a\B", "aé", false),
        (r"^\\d.\pL$", r"\déé", true),
    ] {
        let condition = format!("tool.arguments.text.matches(r'{pattern}')");
        let traffic = call("t", &json!({"text": text}).to_string());
        check(&condition, &traffic, Ok(expected));
    }
}

#[test]
fn an_a2a_method_has_one_name_in_both_versions() {
    let old = json!({"messageId": "m", "role": "user", "kind": "message", "parts": []});
    let new = json!({"messageId": "m", "role": "ROLE_USER", "parts": []});
    for (method, params, name) in [
        ("message/send", json!({"message": old}), "SendMessage"),
        ("SendMessage", json!({"message": new}), "SendMessage"),
        ("tasks/resubscribe", json!({"id": "t"}), "SubscribeToTask"),
    ] {
        let traffic = post("/a2a", rpc(method, params));
        check(&format!("a2a.method == '{name}'"), &traffic, Ok(true));
    }
}

#[test]
fn an_address_is_tested_against_a_network() {
    for (network, destination, expected) in [
        ("10.0.0.0/8", "10.255.255.255:1", true),
        ("10.0.0.0/8", "11.0.0.0:1", false),
        ("10.0.0.5", "10.0.0.5:1", true),
        ("fd00::/8", "[fd12::1]:1", true),
        ("0.0.0.0/0", "[fd12::1]:1", false),
    ] {
        let condition = format!("cidr('{network}').containsIP(destination.address)");
        check(&condition, &tunnel(destination), Ok(expected));
    }
    for (arguments, expected) in [
        (r#"{"ip": "::ffff:10.0.0.1"}"#, Ok(true)),
        (r#"{"ip": "012.0.0.1"}"#, Err(Fault::WrongType)),
        (r#"{"ip": 167772161}"#, Err(Fault::WrongType)),
        ("{}", Ok(false)),
    ] {
        let condition = "cidr('10.0.0.0/8').containsIP(tool.arguments.ip)";
        check(condition, &call("t", arguments), expected);
    }
}

#[test]
fn a_huge_name_is_not_scanned_once_for_each_argument() {
    let traffic = proposal(&"x".repeat(3000), r#"{"a": 1}"#);
    let condition = "tool.arguments.exists(key, tool.name.contains(key))";
    check(condition, &traffic, Err(Fault::TooLarge));
}

fn of_arguments(condition: &str) -> String {
    condition.replace('A', "tool.arguments")
}
