//! What the first release offered and stored still works. See `tests/released/README.md`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use weir_tests::{PATIENCE, Scene, Weir, succeed};

use crate::saved::read;

#[test]
fn no_subcommand_or_flag_is_gone() {
    for line in released("flags.txt").lines() {
        let (subcommand, flags) = line.split_once(' ').unwrap();
        let help = succeed(Command::new(Weir::binary()).args([subcommand, "-h"]));
        // Only where it is defined, and not where an example or another flag mentions it.
        let defined = help
            .lines()
            .flat_map(|line| line.split_whitespace().take(2));
        let defined = Vec::from_iter(defined);
        for flag in flags.split(' ') {
            assert!(defined.contains(&flag), "{subcommand} {flag} is gone");
        }
    }
}

#[test]
fn no_route_or_parameter_is_gone() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let id = &weir.event("attached")["workload"]["id"];
    let routes = released("routes.txt").replace("ID", id.as_str().unwrap());
    for line in routes.replace("CGROUP", scene.cgroup.as_str()).lines() {
        let mut words = line.splitn(4, ' ');
        let [status, method, target, body] = [(); 4].map(|()| words.next().unwrap_or_default());
        let length = body.len();
        let request =
            format!("{method} {target} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}");
        let mut stream = UnixStream::connect(weir.admin_socket()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let answer = BufReader::new(stream).lines().next().unwrap().unwrap();
        assert_eq!(answer.split(' ').nth(1), Some(status), "{line}");
    }
}

#[test]
fn a_log_with_every_type_and_field_opens_whole() {
    let log = released("every-field.jsonl");
    // Its status tells of the two notices.
    let (status, json, _) = read("watch --json", &log);
    assert_eq!((status, &json), (3, &log));
    let (_, text, warnings) = read("watch", &log);
    assert_eq!(text.lines().count(), log.lines().count() - 2);
    assert_eq!(warnings.lines().count(), 2, "{warnings}");

    let session: Value = serde_json::from_str(&read("sessions --json alice", &log).1).unwrap();
    let events = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let responses: Value = events.filter(|it| it["type"] == "response").collect();
    assert_eq!(session["events"], responses);
    let usage = json!({
        "input_tokens": 5, "output_tokens": 4,
        "cache_read_tokens": 3, "cache_write_tokens": 2, "reasoning_tokens": 1,
    });
    let totals = json!({"calls": 5, "errors": 4, "tokens": {"m": usage}});
    assert_eq!(session["totals"], totals);
}

#[test]
fn a_config_with_every_key_is_valid() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    fs::write(path("ca.pem"), make_state(&path("own"))).unwrap();
    fs::write(path("judge.key"), "key").unwrap();
    // The two ways to give a key exclude each other.
    for key in ["api_key_file: judge.key", "api_key_env: JUDGE_KEY"] {
        let config = released("weir.yaml").replace("api_key_file: judge.key", key);
        fs::write(path("weir.yaml"), config).unwrap();
        let mut check = Command::new(Weir::binary());
        check.arg("check").arg(path("weir.yaml"));
        assert!(succeed(check.env("JUDGE_KEY", "key")).ends_with("is valid\n"));
    }
}

#[test]
fn a_state_directory_keeps_its_ca() {
    let scene = Scene::create();
    let state = scene.directory.path().join("state");
    let certificate = make_state(&state);
    // As a Weir that was killed leaves it.
    drop(UnixListener::bind(state.join("admin.sock")).unwrap());
    let stored = fs::read(state.join("ca-key.pem")).unwrap();

    let weir = scene.weir(&[
        "--state-dir",
        state.to_str().unwrap(),
        "--intercept",
        "a.test",
    ]);
    assert_eq!(weir.get("/v1/pipeline").0, 200);
    let mut ca = Command::new(Weir::binary());
    assert_eq!(
        succeed(ca.arg("ca").env("WEIR_STATE_DIR", &state)),
        certificate
    );
    assert_eq!(fs::read(state.join("ca-key.pem")).unwrap(), stored);
}

/// Returns the CA's certificate.
fn make_state(directory: &Path) -> String {
    succeed(Command::new("sh").arg(sample("state.sh")).arg(directory))
}

fn released(name: &str) -> String {
    fs::read_to_string(sample(name)).unwrap()
}

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("released/0.1")
        .join(name)
}
