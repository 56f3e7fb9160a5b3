//! What is refused, or warned of, when the config loads.

use super::*;

#[test]
fn a_mistake_has_its_rules_line_and_name() {
    let config = "rules:\n- {name: one, allow: 'true'}\n- name: two\n  deny: tool.nmae == 'a'";
    assert_eq!(
        load("observe", config).err().unwrap(),
        "line 10: plugin `policy`: rule `two`: unknown variable `tool.nmae`\n  help: did you mean `tool.name`?"
    );
}

#[test]
fn a_condition_that_could_never_match_is_refused() {
    for (condition, expected) in [
        ("tol.name == 'a'", "did you mean `tool.name`?"),
        ("has(mcp.methd)", "did you mean `mcp.method`?"),
        (
            "tool.argument.path == 'a'",
            "did you mean `tool.arguments`?",
        ),
        (
            "tool['name'] == 'a'",
            "use one of `tool.name`, `tool.arguments`",
        ),
        (
            "tool.name.first == 'a'",
            "unknown variable `tool.name.first`",
        ),
        ("false && [1].all(x, y > 0)", "unknown variable `y`"),
        ("[1].all(x, true) && x > 0", "unknown variable `x`"),
        ("{'a': nope}.a", "unknown variable `nope`"),
        ("tool.name.startswith('a')", "did you mean `startsWith`?"),
        ("startsWith(tool.name, 'a')", "write `x.startsWith(a)`"),
        (
            "tool.arguments.l.exists(true)",
            "write `x.exists(item, condition)`",
        ),
        ("tool.name.matches('(')", "not valid: unclosed group"),
        ("tool.name.matches(process)", "is not written out"),
        ("protocol == 'mpc'", "did you mean `mcp`?"),
        (
            "direction in ['inbound', 'outbund']",
            "did you mean `outbound`?",
        ),
        ("'443' == destination.port", "is always a number"),
        ("tool.name == 5", "is always a string"),
        ("tool.name == null", "is never null"),
        ("inference.stream == 'true'", "is always true or false"),
        ("http.method == 'delete'", "is always in upper case"),
        (
            "destination.host.endsWith('.Example.com')",
            "is always in lower case",
        ),
        ("tool.name = 'a'", "not valid CEL at 1:11"),
        ("tool.?name == 'a'", "not valid CEL"),
        ("", "not valid CEL"),
        ("Tool{name: 'a'} == 1", "no message types"),
    ] {
        let error = load("enforce", &denying(condition)).err().expect(condition);
        assert!(
            error.starts_with("line 8: plugin `policy`: rule `it`: "),
            "{error}"
        );
        assert!(error.contains(expected), "{condition}: {error}");
    }
}

#[test]
fn a_value_in_a_form_that_its_variable_never_has_is_refused() {
    for (condition, expected) in [
        ("destination.address == '10.0.0.0/8'", "containsIP"),
        ("destination.address in ['a.test']", "always an address"),
        ("destination.address == 'fd00:0::1'", "write \"fd00::1\""),
        (
            "destination.address == '::ffff:a00:1'",
            "write \"10.0.0.1\"",
        ),
        ("destination != '10.0.0.5'", "an address and a port"),
        ("destination == 'a.test:443'", "an address and a port"),
        ("destination == '[fd00:0::1]:1'", "write \"[fd00::1]:1\""),
        ("destination.host == 'a.test:443'", "one name or address"),
        ("destination.sni == 'a.test.'", "one name or address"),
        ("destination.verified_name == '*.a.test'", "endsWith"),
        ("a2a.method == 'message/send'", "write \"SendMessage\""),
        ("a2a.method.startsWith('message/')", "a name of A2A 1.0"),
        ("a2a.state == 'cancelled'", "did you mean `canceled`?"),
        ("cidr('10.0.0.1/8').containsIP('')", "write `10.0.0.0/8`"),
        ("cidr('a.test').containsIP('')", "one address or network"),
        ("cidr(process).containsIP('')", "is not written out"),
        ("cidr('::/0').containsIP(destination)", "is not an address"),
        ("cidr('::/0') == 1", "write `cidr(network).containsIP("),
        ("process.containsIP('')", "write `cidr(network).containsIP("),
    ] {
        let error = load("enforce", &denying(condition)).err().expect(condition);
        assert!(error.contains(expected), "{condition}: {error}");
    }
}

#[test]
fn a_rule_has_one_condition_and_a_name_of_its_own() {
    for (config, expected) in [
        ("rules: [{name: a}]", "either `allow` or `deny`"),
        (
            "rules: [{name: a, allow: 'true', deny: 'true'}]",
            "either `allow` or `deny`",
        ),
        ("rules: [{name: a, denny: 'true'}]", "did you mean `deny`?"),
        ("rules: [{deny: 'true'}]", "`name` is missing"),
        (
            "rules: [{name: default, deny: 'true'}]",
            "a name of its own",
        ),
        (
            "rules: [{name: a, deny: 'true'}, {name: a, deny: 'true'}]",
            "a name of its own",
        ),
        ("default: denny", "did you mean `deny`?"),
    ] {
        let error = load("enforce", config).err().expect(config);
        assert!(error.contains(expected), "{config}: {error}");
    }
    let error = load_file("plugins: [mcp, inference, policy]")
        .err()
        .unwrap();
    assert!(error.contains("needs `a2a` to run before it"), "{error}");
}

#[test]
fn rules_on_tools_warn_while_tunnels_are_allowed() {
    let tools = "rules:\n- {name: a, deny: tool.name == 'a'}";
    let and = |condition| format!("{tools}\n- name: b\n  deny: {condition}");
    for (config, warns) in [
        (tools.to_owned(), true),
        (denying("mcp.tool == 'a'"), true),
        (and("protocol == 'tunnel' && destination.port == 22"), true),
        (and("protocol == 'tunnel' && destination.port != 443"), true),
        (
            and("protocol == 'tunnel' && destination.sni != 'a.test'"),
            true,
        ),
        (
            and("protocol == 'tunnel' && destination.port != 5432"),
            false,
        ),
        (
            and("cidr('0.0.0.0/0').containsIP(destination.address)"),
            true,
        ),
        (and("protocol == 'tunnel'"), false),
        (format!("default: deny\n{tools}"), false),
        (denying("destination.port == 22"), false),
    ] {
        let pipeline = load("enforce", &config).unwrap();
        assert_eq!(pipeline.warnings().count(), usize::from(warns), "{config}");
    }
}
