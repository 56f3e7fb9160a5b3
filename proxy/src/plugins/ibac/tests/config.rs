//! The plugin's settings, as a config file gives them.

use std::fs;
use std::net::TcpListener;

use crate::config::{Config, Registry};

#[test]
fn loading_a_config_calls_nothing() {
    let judge = TcpListener::bind("127.0.0.1:0").unwrap();
    judge.set_nonblocking(true).unwrap();
    let address = judge.local_addr().unwrap();
    let skip = r#"["a.test", "*.b.test:443", "10.0.0.0/8", "10.0.0.0/8:80", "::1", "[::1]:80"]"#;
    let settings =
        format!("endpoint: 'http://{address}/v1/', model: m, api_key_file: key, skip: {skip}");
    assert_eq!(load_settings(&settings), Ok(()));
    assert_eq!(
        judge.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
}

#[test]
fn the_example_in_the_docs_loads() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ibac.md")).unwrap();
    let example = page.split("```yaml\n").nth(1).unwrap().split("```").next();
    assert_eq!(load(example.unwrap()), Ok(()));
}

#[test]
fn a_mistake_has_its_line_and_never_quotes_a_key() {
    let with = |more| format!("endpoint: 'http://judge.test', model: m, {more}");
    let at = |url| format!("model: m, endpoint: '{url}'");
    let bad_url = "`endpoint` takes an http or https URL";
    for (settings, problem) in [
        ("model: m".to_owned(), "`endpoint` is missing"),
        (
            "endpoint: 'http://judge.test'".to_owned(),
            "`model` is missing",
        ),
        (at("judge.test:80"), bad_url),
        (at("http://judge.test:99999"), bad_url),
        (at("http://me:hush@judge.test:80"), bad_url),
        (at("http://judge.test/?key=hush"), bad_url),
        (with("key: hush"), "unknown key `key`"),
        (
            with("api_key_file: hush"),
            "`api_key_file` gives no key: No such file",
        ),
        (
            with("api_key_env: hush"),
            "`api_key_env` gives no key: the variable is not set",
        ),
        (
            with("api_key_env: A, api_key_file: key"),
            "both `api_key_file` and `api_key_env`",
        ),
        (with("endpoint_ca: [key]"), "`endpoint` is not https"),
        (
            at("https://judge.test") + ", endpoint_ca: [absent]",
            "endpoint_ca: cannot read",
        ),
        (with("timeout: 0s"), "`timeout` takes a time from 1ms to 5m"),
        (with("no_intent: pass"), "unknown value `pass`"),
        (with("skip: ['https://a.test']"), "leave out the scheme"),
        (with("skip: ['a.test:http']"), "a port is a number"),
        (with("skip: [':80']"), "`skip` takes names"),
    ] {
        let error = load_settings(&settings).unwrap_err();
        assert!(
            error.contains("line 2: plugin `ibac`") && error.contains(problem),
            "{error}"
        );
        assert!(!error.contains("hush"), "{error}");
    }
}

#[test]
fn it_must_follow_every_parser() {
    let ibac = "{name: ibac, config: {endpoint: 'http://judge.test', model: m}}";
    let error = load(&format!("plugins: [mcp, a2a, {ibac}, inference]")).unwrap_err();
    assert!(
        error.contains("needs `inference` to run before it"),
        "{error}"
    );
}

fn load_settings(settings: &str) -> Result<(), String> {
    load(&format!(
        "plugins: [mcp, a2a, inference,\n  {{name: ibac, config: {{{settings}}}}}]"
    ))
}

/// In a directory that also has a file `key`.
fn load(text: &str) -> Result<(), String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("weir.yaml");
    fs::write(&path, text).unwrap();
    fs::write(directory.path().join("key"), "hush\n").unwrap();
    let loaded = Config::load(&path).and_then(|config| config.pipeline(&Registry::new(), false));
    loaded.map(drop).map_err(|error| error.to_string())
}
