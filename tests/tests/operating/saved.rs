//! `weir watch` and `weir sessions` read a saved log, in whatever state it is.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use weir_tests::{Weir, wait_until};

#[test]
fn the_log_of_the_first_release_gives_a_table_and_timelines() {
    let table = "\
SESSION              WORKLOAD    RUN     ACTIVE    CALLS  ERRORS   IN  OUT
88812 (own)          shop        d69cd4  19:11:00      4       0    -    -
user-1               shop        d69cd4  19:11:05      9       0   18    4
17832c5b-…d3b10ec81  shop        d69cd4  19:11:05     11       0   18    4
conversation-1       demo-agent  2aeeb5  19:11:09      3       1  187   16

4 sessions. Times are in UTC, on 2026-12-25.
";
    assert_eq!(read("sessions", LOG), (0, table.into(), String::new()));
    let denied = "\
Session weir-conversation-1 of demo-agent

2026-12-25, UTC
19:11:06  demo-model       denied                  807 ms
          │  policy: deny no-bookings (the rule forbids this tool call of the
          │  model's)
19:11:07  ├─ get_forecast  ok                      603 ms
          └─ book_table    denied
19:11:08  demo-model       stop    187 in, 16 out   1.2 s

3 calls, 1 error, in 2.6 s
demo-model: 187 tokens in, 16 out
";
    assert_eq!(read("sessions conversation-1", LOG).1, denied);
    let (_, renamed, _) = read("sessions 17832c5b-…d3b10ec81", LOG);
    assert!(
        renamed.contains("│  user: Où sont mes commandes"),
        "{renamed}"
    );
    assert!(
        renamed.contains("\n2 turns, 11 calls, 0 errors"),
        "{renamed}"
    );
    assert_eq!(read("watch --json", LOG).1, LOG);
    let (_, calls, _) = read("watch --session conversation-1 --type response", LOG);
    assert_eq!(calls.lines().count(), 3);
    assert_eq!(read("watch", LOG).1.lines().count(), LOG.lines().count());
}

#[test]
fn a_renamed_session_is_found_by_its_old_id_and_label() {
    let rename = LOG.lines().find(|line| line.contains("session_renamed"));
    let rename: Value = serde_json::from_str(rename.unwrap()).unwrap();
    let [old, new] = ["from", "to"].map(|key| rename[key].as_str().unwrap());
    // Another session's id now begins with the old one.
    let log = LOG.replace(r#""user-1""#, &format!(r#""{old}0""#));
    let expected = read(&format!("sessions {new}"), &log);
    assert!(expected.1.contains("\n2 turns, 11 calls"), "{expected:?}");
    for typed in [old, old.strip_prefix("weir-").unwrap()] {
        assert_eq!(read(&format!("sessions {typed}"), &log), expected);
    }
}

#[test]
fn the_json_of_a_session_keeps_its_shape() {
    let parse = |arguments| serde_json::from_str::<Value>(&read(arguments, LOG).1).unwrap();
    let mut session = parse("sessions --json conv");
    let events = session.as_object_mut().unwrap().remove("events").unwrap();
    let logged = LOG
        .lines()
        .map(|it| serde_json::from_str::<Value>(it).unwrap());
    let its = logged.filter(|it| it["type"] == "response" && it["session"] == session["id"]);
    assert_eq!(events, its.collect::<Value>());
    let tokens = json!({"demo-model": {"input_tokens": 187, "output_tokens": 16}});
    let expected = json!({
        "id": "weir-conversation-1",
        "run": "2aeeb5bc2c62e920",
        "workload": {"id": "89135", "name": "demo-agent"},
        "started": "2026-12-25T19:11:06.593697Z",
        "last_active": events[2]["time"],
        "open": 0,
        "totals": {"calls": 3, "errors": 1, "tokens": tokens},
    });
    assert_eq!(session, expected);
    let list = parse("sessions --json --workload demo-agent");
    assert_eq!(list, json!({"sessions": [expected]}));
}

#[test]
fn damage_costs_only_the_events_that_it_touches() {
    let mut log = b"\xef\xbb\xbf".to_vec();
    for (index, line) in LOG.lines().enumerate() {
        log.extend(match index {
            1 => &b"\n  \r\n"[..],
            2 => b"2026-12-25T19:11:05.973356Z  WARN weir_proxy: a diagnostic\n",
            3 => b"{\"type\":\"the agent's own\"}\n\xff\0\xfe\n",
            4 => b"output with no line ending: ",
            5 => b"{\"v\":1,\"run\":\"torn\n",
            6 => b"{\"v\":1,\"run\":\"torn, and the next is glued on",
            _ => b"",
        });
        log.extend([line, "\r\n"].concat().bytes());
    }
    log.extend(&LOG.as_bytes()[..100]);
    let warning = "warning: standard input: skipped 3 torn events (the first on line 11)\n";
    assert_eq!(read("watch --json", &log), (0, LOG.into(), warning.into()));
    for arguments in ["sessions", "sessions user-1"] {
        assert_eq!(read(arguments, &log).1, read(arguments, LOG).1);
    }
}

#[test]
fn no_filter_hides_that_the_log_lost_events() {
    let dropped = r#"{"v":1,"seq":3,"type":"dropped","count":3}"#.to_owned() + "\n";
    for filter in ["type=dropped", "type=reload", "workload=x", "session=x"] {
        let watched = read(&format!("watch --json --{filter}"), dropped.clone() + LOG);
        assert_eq!(watched, (3, dropped.clone(), String::new()));
    }
}

#[test]
fn a_later_release_may_add_types_and_fields() {
    let new = r#"{"v":1,"time":"2027-01-01T10:00:00Z","type":"eclipse","reason":"a\u001b[2J"}"#;
    let log = format!("{new}\n{}", LOG.replace(r#""seq""#, r#""new":[{}],"seq""#));
    assert_eq!(read("watch --json", &log).1, log);
    assert_eq!(read("sessions", &log), read("sessions", LOG));
    let text = "10:00:00.000  weir        * eclipse    a\\u{1b}[2J\n";
    assert_eq!(read("watch", new).1, text);
}

#[test]
fn an_id_that_several_have_needs_a_workload_or_a_run() {
    let again = LOG
        .replace("2aeeb5bc", "ffffffff")
        .replace("d69cd4fb", "eeeeeeee");
    let log = [LOG, &again.replace(r#""name":"shop""#, r#""name":"mall""#)].concat();
    for (arguments, help) in [
        ("user-1", "add --workload with `mall` or `shop`"),
        (
            "conv",
            "add --run with `2aeeb5bc2c62e920` or `ffffffff2c62e920`",
        ),
        ("usr-1", "did you mean `user-1`?"),
        ("--workload shoop", "did you mean `shop`?"),
    ] {
        assert_refused(&format!("sessions {arguments}"), &log, help);
    }
    for (one, alone) in [
        ("user-1 --workload shop", "user-1"),
        ("conv --run ff", "conv"),
    ] {
        let expected = read(&format!("sessions {alone}"), LOG);
        assert_eq!(read(&format!("sessions {one}"), &log), expected);
    }
}

#[test]
fn what_is_no_json_log_is_named_with_its_fix() {
    let (_, text, _) = read("watch", LOG);
    for subcommand in ["watch", "sessions"] {
        assert_refused(subcommand, &text, "run Weir with `--log-format json`");
        assert_refused(subcommand, b"\x1f\x8b\x08", "zcat");
    }
    assert_eq!(
        read("sessions", ""),
        (0, "No sessions.\n".into(), "".into())
    );
    let (status, events, warning) = read("watch --json", text.clone() + LOG);
    assert_eq!((status, &*events), (0, LOG));
    assert!(warning.contains("lines written without `--log-format json`"));

    // It is still being written.
    let mut watch = command("watch").stdin(Stdio::piped()).spawn().unwrap();
    let input = watch.stdin.as_mut().unwrap();
    input.write_all(text.as_bytes()).unwrap();
    wait_until("it gives up", || watch.try_wait().unwrap().is_some());
    assert_eq!(watch.wait().unwrap().code(), Some(1));

    let mut missing = Command::new(Weir::binary());
    let missing = missing
        .args(["watch", "--file", "/no/such"])
        .output()
        .unwrap();
    let error = String::from_utf8(missing.stderr).unwrap();
    assert!(error.starts_with("error: cannot read /no/such: No such file"));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for arguments in ["watch", "watch --json", "sessions", "sessions user-1"] {
        let (_, closed) = io::pipe().unwrap();
        let mut command = command(arguments);
        let command = command.stdin(file(LOG)).stdout(closed);
        let output = command.output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    }
}

#[track_caller]
fn assert_refused(arguments: &str, log: impl AsRef<[u8]>, help: &str) {
    let (status, output, error) = read(arguments, log);
    assert_eq!((status, &*output), (1, ""));
    assert!(
        error.split_once("help: ").unwrap().1.contains(help),
        "{error}"
    );
}

/// Gives `log` to a subcommand, and returns its status, its output and its standard error.
pub(crate) fn read(arguments: &str, log: impl AsRef<[u8]>) -> (i32, String, String) {
    let output = command(arguments).stdin(file(log)).output().unwrap();
    let [text, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), text, error)
}

fn command(arguments: &str) -> Command {
    let mut command = Command::new(Weir::binary());
    command.args(arguments.split(' ')).args(["--file", "-"]);
    command.env("COLUMNS", "80").stderr(Stdio::piped());
    command
}

fn file(contents: impl AsRef<[u8]>) -> File {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    file.into_file()
}

const LOG: &str = include_str!("../../released/0.1/agents.jsonl");
