//! Runs what docs/policy.md shows.

use super::super::variables::VARIABLES;
use super::conditions::check;
use super::*;

#[test]
fn each_of_the_ten_rules_denies_one_case_and_allows_another() {
    let rules = block("## Ten rules");
    let git = |method| Traffic {
        verified: Some("git.example.com"),
        ..http(method, "/repos/shop")
    };
    let asking = |method| call("add", "{}").answered(rpc(method, json!({})));
    let mail = |to: &str| {
        call(
            "send_email",
            &format!(r#"{{"to": ["a@example.com", "{to}"]}}"#),
        )
    };
    let write = |path: &str| proposal("write_file", &json!({"path": path}).to_string());
    let refund = |amount| call("refund", &json!({"amount": amount}).to_string());
    // Each has what is allowed, how often, and what is denied after that.
    let cases = [
        (
            "no-destruction",
            call("read_repo", "{}"),
            1,
            proposal("delete_repo", "{}"),
        ),
        (
            "workspace-only",
            write("/workspace/a"),
            1,
            write("/workspace/../etc/passwd"),
        ),
        ("refund-limit", refund(100.0), 1, refund(100.01)),
        (
            "internal-mail",
            mail("b@example.com"),
            1,
            mail("b@example.com.evil.test"),
        ),
        ("approved-models", chat("large-2"), 1, chat("large-3")),
        (
            "token-budget",
            spending(400_000, 100_000),
            2,
            chat("small-1"),
        ),
        ("call-budget", call("add", "{}"), 200, call("add", "{}")),
        (
            "no-sampling",
            asking("roots/list"),
            1,
            asking("sampling/createMessage"),
        ),
        ("read-only-git", git("GET"), 1, git("DELETE")),
        (
            "no-tunnels",
            tunnel("10.0.0.5:5432"),
            1,
            tunnel("10.0.1.5:5432"),
        ),
    ];
    assert_eq!(rules.matches("- name:").count(), cases.len());
    for (rule, allowed, times, denied) in cases {
        let court = Court::new(&format!("rules:\n{rules}"));
        for _ in 0..times {
            assert_eq!(court.denier(&allowed), None, "{rule}");
        }
        let verdict = court.verdicts(&denied).concat();
        assert!(
            verdict.starts_with(&format!("deny {rule}: the rule forbids")),
            "{rule}: {verdict}"
        );
    }
}

#[test]
fn no_rule_of_the_ten_is_passed_by_an_optional_argument() {
    let court = Court::new(&format!("rules:\n{}", block("## Ten rules")));
    let copied = r#"{"to": ["a@example.com"], "bcc": ["b@other.test"]}"#;
    for (traffic, rule) in [
        (call("send_email", copied), "internal-mail"),
        (call("refund", r#"{"order": 1}"#), "refund-limit"),
        (call("write_file", "{}"), "workspace-only"),
    ] {
        assert_eq!(court.denier(&traffic).as_deref(), Some(rule));
    }
}

#[test]
fn the_first_example_loads_without_a_warning() {
    assert_eq!(load_file(&block("# Policy")).unwrap().warnings().count(), 0);
}

#[test]
fn the_list_of_allowed_tools_lets_an_agent_work() {
    let court = Court::new(&block("## When rules run"));
    let answer = mcp(json!({"jsonrpc": "2.0", "id": 1, "result": {}}));
    let start = mcp(rpc("initialize", json!({})));
    for traffic in [
        start,
        answer,
        call("search", "{}"),
        proposal("search", "{}"),
    ] {
        assert_eq!(court.denier(&traffic), None);
    }
    for traffic in [
        call("shell", "{}"),
        proposal("shell", "{}"),
        http("GET", "/"),
    ] {
        assert_eq!(court.denier(&traffic).unwrap(), "default");
    }
}

#[test]
fn the_table_of_absence_is_right() {
    let page = page().replace("\\|", "¦");
    let rows: Vec<_> = page
        .lines()
        .filter(|line| line.ends_with("match |"))
        .collect();
    assert!(!rows.is_empty());
    for row in rows {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let condition = cells[1].trim_matches('`').replace('¦', "|");
        check(&condition, &http("GET", "/"), Ok(cells[2] == "match"));
        check(&condition, &call("t", "{}"), Ok(cells[3] == "match"));
    }
}

#[test]
fn every_variable_is_listed() {
    let page = page();
    for variable in VARIABLES {
        assert!(
            page.contains(&format!("`{}`", variable.name)),
            "{}",
            variable.name
        );
    }
}

/// The first YAML after a heading.
fn block(heading: &str) -> String {
    let page = page();
    let rest = page.split_once(heading).unwrap().1;
    let rest = rest.split_once("```yaml\n").unwrap().1;
    rest.split_once("```").unwrap().0.to_owned()
}

fn page() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/policy.md")).unwrap()
}
