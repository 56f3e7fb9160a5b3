//! `weir watch` and `weir sessions` against a running Weir.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Stdio};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use weir_tests::{Network, Scene, Weir, succeed, wait_until};

use crate::saved::read;

#[test]
fn sessions_are_the_same_live_as_from_the_log_across_pages() {
    let scene = Scene::create();
    let weir = scene.weir_with_config("sessions: {max: 2000, events: 2000}");
    let mut line = Line::open(&scene);
    (0..1100).for_each(|user| line.call(&format!("user-{user}"), "/"));
    (0..1100).for_each(|_| line.call("a/b c?d", "/"));
    weir.events("response", 2200);
    let log = String::from_iter(weir.log().iter().map(|event| format!("{event}\n")));

    // The store and the log each read the clock for themselves.
    let timeless = |text: &str| {
        let words = text.split_whitespace();
        let words = words.filter(|word| !word.contains([':', '.']) && !word.starts_with("20"));
        Vec::from_iter(words.map(str::to_owned))
    };
    let mut table = weir.client("sessions");
    let table = succeed(table.env("COLUMNS", "80"));
    assert!(table.contains("\n1101 sessions."), "{table}");
    assert_eq!(timeless(&table), timeless(&read("sessions", &log).1));

    let live = succeed(weir.client("sessions").args(["--json", "a/b"]));
    let [live, saved] = [live, read("sessions --json a/b", &log).1].map(|json| {
        let mut session: Value = serde_json::from_str(&json).unwrap();
        let remove = |object: &mut Value| {
            let keys = ["run", "seq", "time", "started", "last_active"];
            let object = object.as_object_mut().unwrap();
            object.retain(|key, _| !keys.contains(&key.as_str()));
        };
        remove(&mut session);
        let events = session["events"].as_array_mut().unwrap();
        assert_eq!(events.len(), 1100);
        events.iter_mut().for_each(remove);
        session
    });
    assert_eq!(live, saved);
}

#[test]
fn watch_prints_live_what_it_prints_from_the_log() {
    let scene = Scene::create();
    let mut weir = scene.weir(&[]);
    let filter = "--type=ready,response";
    let watch = Watch::start(&weir, &[filter]);
    let mut line = Line::open(&scene);
    (0..3).for_each(|_| line.call("alice", "/"));
    drop(line);
    assert!(weir.stop().success());

    let (status, live, warnings) = watch.finish();
    assert_eq!((status, live.lines().count(), &*warnings), (0, 4, ""));
    let log = String::from_iter(weir.log().iter().map(|event| format!("{event}\n")));
    assert_eq!(live, read(&format!("watch {filter}"), log).1);
}

#[test]
fn a_watch_that_overflows_resumes_and_misses_nothing() {
    let (log, (status, watched, warnings)) = fall_behind(200, "/");
    assert_eq!((status, &*warnings), (0, ""));
    assert_eq!(parse(&watched), log);
}

#[test]
fn a_watch_that_falls_behind_what_is_kept_says_so() {
    let (log, (status, watched, warnings)) = fall_behind(600, &"/long".repeat(400));
    let (notices, events): (Vec<_>, Vec<_>) =
        (parse(&watched).into_iter()).partition(|it| it["type"] == "feed_notice");
    let missed = log.len() - events.len();
    assert_eq!((status, notices.len()), (3, 1));
    assert_eq!(notices[0]["count"], missed);
    assert!(warnings.contains(&format!("missed up to {missed} events")));
}

#[test]
fn a_weir_that_is_killed_is_no_clean_end() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let watch = Watch::start(&weir, &[]);
    drop(weir);
    let (status, _, error) = watch.finish();
    assert_eq!(status, 1);
    assert!(error.starts_with("error: the feed broke off"), "{error}");
}

#[test]
fn a_closed_pipe_ends_a_watch_that_has_nothing_to_print() {
    let scene = Scene::create();
    let weir = scene.weir(&[]);
    let (_, closed) = io::pipe().unwrap();
    let mut watch = weir.client("watch").stdout(closed).spawn().unwrap();
    wait_until("it ends", || watch.try_wait().unwrap().is_some());
    assert!(watch.wait().unwrap().success());
}

/// Makes calls while a watch is stopped. Returns the log, and how the watch finished.
fn fall_behind(calls: usize, path: &str) -> (Vec<Value>, (i32, String, String)) {
    let scene = Scene::create();
    // So few fit the socket, which lets Weir close it at once.
    let mut weir = scene.weir_with_config("limits: {pending_events: 16}");
    let mut line = Line::open(&scene);
    line.call("alice", path);
    let mut watch = Watch::start(&weir, &["--json"]);
    let (pid, descriptors) = (watch.process.id(), weir.descriptors());
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGSTOP).unwrap();
    wait_until("it is stopped", || {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| it.contains("State:\tT"))
    });
    (0..calls).for_each(|_| line.call("alice", path));
    line.call("alice", "/last");
    wait_until("its feed overflows", || weir.descriptors() < descriptors);
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGCONT).unwrap();
    watch.read_until(r#""/last","status""#);
    drop(line);
    let watch = thread::spawn(|| watch.finish());
    assert!(weir.stop().success());
    (weir.log(), watch.join().unwrap())
}

fn parse(lines: &str) -> Vec<Value> {
    Vec::from_iter(lines.lines().map(|it| serde_json::from_str(it).unwrap()))
}

/// A `weir watch` that has subscribed.
struct Watch {
    process: Child,
    output: BufReader<ChildStdout>,
    read: String,
}

impl Watch {
    fn start(weir: &Weir, arguments: &[&str]) -> Self {
        let mut command = weir.client("watch");
        command.arg("--replay").args(arguments);
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut watch = Self {
            output: BufReader::new(process.stdout.take().unwrap()),
            process,
            read: String::new(),
        };
        watch.read_until("ready");
        watch
    }

    fn read_until(&mut self, word: &str) {
        let mut line = String::new();
        while !line.contains(word) {
            line.clear();
            assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "no {word}");
            self.read += &line;
        }
    }

    /// Its status, its output and its standard error.
    fn finish(mut self) -> (i32, String, String) {
        self.output.read_to_string(&mut self.read).unwrap();
        let end = self.process.wait_with_output().unwrap();
        let error = String::from_utf8(end.stderr).unwrap();
        (end.status.code().unwrap(), self.read, error)
    }
}

/// The agent's end of a connection, and the server's.
struct Line(TcpStream, TcpStream);

impl Line {
    fn open(scene: &Scene) -> Self {
        let (client, server) = scene.connect(&scene.listen(Network::SERVER_V4));
        Self(client, server)
    }

    fn call(&mut self, session: &str, path: &str) {
        let pass = |message: &str, mut from: &TcpStream, mut to: &TcpStream| {
            from.write_all(message.as_bytes()).unwrap();
            to.read_exact(&mut vec![0; message.len()]).unwrap();
        };
        let request = format!("GET {path} HTTP/1.1\r\nhost: a\r\nx-session-id: {session}\r\n\r\n");
        pass(&request, &self.0, &self.1);
        pass("HTTP/1.1 204 No Content\r\n\r\n", &self.1, &self.0);
    }
}
