use crate::config::HostPattern;
use crate::tls::Scope;

#[test]
fn a_name_matches_itself_and_a_wildcard_any_depth_below() {
    let scope = scope(&["API.one.test.", "*.Two.test"], &[]);
    for (sni, expected) in [
        ("api.one.test", Some("api.one.test")),
        ("Api.ONE.test.", Some("api.one.test")),
        ("x.api.one.test", None),
        ("one.test", None),
        ("a.two.test", Some("a.two.test")),
        ("a.b_c.two.test.", Some("a.b_c.two.test")),
        ("two.test", None),
        (".two.test", None),
        ("nottwo.test", None),
        ("a.two.test.other", None),
        ("*.two.test", None),
    ] {
        assert_eq!(
            name(&scope, Some(sni), "192.0.2.1").as_deref(),
            expected,
            "{sni}"
        );
    }
}

#[test]
fn t3_with_no_name_only_a_listed_address_is_intercepted() {
    let scope = scope(&["*", "10.0.0.0/8", "[fd00::1]", "::ffff:192.0.2.7"], &[]);
    for (address, expected) in [
        ("10.9.8.7", Some("10.9.8.7")),
        ("::ffff:10.9.8.7", Some("10.9.8.7")),
        ("192.0.2.7", Some("192.0.2.7")),
        ("fd00::1", Some("fd00::1")),
        ("11.0.0.0", None),
        ("fd00::2", None),
        ("a00::", None),
    ] {
        for sni in [None, Some(""), Some("no name"), Some("a.test..")] {
            assert_eq!(name(&scope, sni, address).as_deref(), expected, "{address}");
        }
    }
}

#[test]
fn a_bypass_of_the_name_or_the_address_wins() {
    let scope = scope(
        &["*.a.test", "10.0.0.0/8"],
        &["vault.a.test", "10.1.0.0/16"],
    );
    for (sni, address, expected) in [
        ("other.test", "10.0.0.1", Some("other.test")),
        ("VAULT.a.test.", "10.0.0.1", None),
        ("api.a.test", "10.1.0.1", None),
        ("10.0.0.2", "192.0.2.1", Some("10.0.0.2")),
        ("10.1.0.2", "10.0.0.1", None),
    ] {
        assert_eq!(
            name(&scope, Some(sni), address).as_deref(),
            expected,
            "{sni}"
        );
    }
}

#[test]
fn one_family_s_networks_leave_the_other_alone() {
    assert_eq!(name(&scope(&["::/0"], &[]), None, "::ffff:10.0.0.1"), None);
    assert_eq!(name(&scope(&["0.0.0.0/0"], &[]), None, "fd00::1"), None);
}

#[test]
fn what_is_no_host_gets_its_fix() {
    for (text, fix) in [
        ("https://api.a.test/v1?x=*", "\"api.a.test\" matches"),
        ("https://api.a.test:8443", "\"api.a.test\" matches"),
        ("https://[fd00::1]:8443/", "\"[fd00::1]\" matches"),
        ("api.a.test/v1", "\"api.a.test\" matches"),
        ("*.a.test:443", "\"*.a.test\" matches"),
        ("*:443", "\"*\" matches"),
        ("10.0.0.1:443", "\"10.0.0.1\" matches"),
        ("10.0.0.0/8:443", "\"10.0.0.0/8\" matches"),
        ("foo*", "stands alone"),
        ("a.*.test", "stands alone"),
        ("*a.test", "stands alone"),
        ("10.*", "stands alone"),
        (".a.test", "write \"*.a.test\""),
        ("bücher.test", "xn--"),
        ("a.test,b.test", "by itself"),
        ("10.0.0.1/8", "`10.0.0.0/8`"),
        ("10.0.0.0/33", "from 0 to 32"),
        ("10.0.0.256", "write one like"),
        ("a..test", "write one like"),
        ("a.test..", "write one like"),
        (":443", "write one like"),
        ("", "write one like"),
    ] {
        super::assert_fails(text.parse::<HostPattern>(), &[fix]);
    }
}

fn scope(intercept: &[&str], bypass: &[&str]) -> Scope {
    let hosts = |list: &[&str]| list.iter().map(|host| host.parse().unwrap()).collect();
    Scope::new(hosts(intercept), hosts(bypass))
}

fn name(scope: &Scope, sni: Option<&str>, address: &str) -> Option<String> {
    let name = scope.name(sni, address.parse().unwrap());
    name.map(|name| name.to_str().into_owned())
}
