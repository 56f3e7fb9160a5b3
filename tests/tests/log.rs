//! Whatever becomes of the log, traffic goes on and every event is accounted for.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use weir_tests::{Network, PATIENCE, Scene, Weir, succeed, wait_until};

#[test]
fn a_blocked_pipe_blocks_no_traffic_and_the_loss_is_told() {
    let scene = Scene::create();
    let (mut weir, mut pipe) = start_on_pipe(&scene);
    // Well over what the queue and the pipe hold.
    let (mut line, long) = (Line::open(&scene), "x".repeat(2000));
    (0..5000).for_each(|_| line.call(&long));

    let events = account_for(10_000, &mut pipe);
    assert!(events.iter().any(|event| event["type"] == "dropped"));
    assert_gapless(&events);

    drop(line);
    assert_eq!(next_event(&mut pipe)["type"], "connection");
    assert!(weir.stop().success());
}

#[test]
fn a_blocked_pipe_does_not_keep_weir_from_stopping() {
    let scene = Scene::create();
    let (mut weir, mut pipe) = start_on_pipe(&scene);
    let mut line = Line::open(&scene);
    (0..500).for_each(|_| line.call("a"));
    drop(line);
    assert!(weir.stop().success());
    weir.diagnostic("the last events are lost");

    let mut rest = String::new();
    pipe.read_to_string(&mut rest).unwrap();
    assert_gapless(&parse(&rest));
}

#[test]
fn a_closed_pipe_is_reported_once_and_a_new_reader_learns_the_loss() {
    let scene = Scene::create();
    let (mut weir, pipe) = start_on_pipe(&scene);
    drop(pipe);
    let mut line = Line::open(&scene);
    line.call("a");
    weir.diagnostic("Broken pipe");
    (0..49).for_each(|_| line.call("a"));

    let mut pipe = BufReader::new(File::open(scene.directory.path().join("pipe")).unwrap());
    assert_eq!(account_for(100, &mut pipe)[0]["type"], "dropped");
    drop(line);
    assert!(weir.stop().success());
    assert_eq!(weir.diagnostics().matches("cannot write").count(), 1);
}

#[test]
fn closing_both_standard_streams_stops_no_traffic() {
    let scene = Scene::create();
    let (reader, writer) = io::pipe().unwrap();
    let mut weir = Weir::command(&scene.host)
        .args(["run", "--cgroup", scene.cgroup.as_str()])
        .stdout(writer.try_clone().unwrap())
        .stderr(Stdio::from(writer))
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(reader).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));
    drop(lines);

    let mut line = Line::open(&scene);
    (0..500).for_each(|_| line.call("a"));
    drop(line);
    kill(Pid::from_raw(weir.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(weir.wait().unwrap().success());
}

#[test]
fn a_full_disk_is_reported_once_and_leaves_no_torn_line() {
    let scene = Scene::create();
    let disk = Disk::mount(scene.directory.path().join("disk"));
    let (ballast, log) = (disk.0.join("ballast"), disk.0.join("log"));
    fs::write(&ballast, vec![0; 896 << 10]).unwrap();
    let mut weir = start_on_file(&scene, &log);

    let mut line = Line::open(&scene);
    (0..500).for_each(|_| line.call("a"));
    weir.diagnostic("No space left on device");
    fs::remove_file(ballast).unwrap();
    wait_until("every event is written or counted", || {
        accounted(&read(&log)) == 1000
    });
    line.call("after");
    drop(line);
    assert!(weir.stop().success());

    let events = parse(&fs::read_to_string(&log).unwrap());
    assert_gapless(&events);
    assert_eq!(accounted(&events), 1002);
    assert!(events.iter().any(|event| event["type"] == "dropped"));
    assert_eq!(weir.diagnostics().matches("cannot write").count(), 1);
}

#[test]
fn sighup_moves_the_log_to_a_new_private_file_and_loses_nothing() {
    let scene = Scene::create();
    let [log, rotated] = ["log", "log.1"].map(|name| scene.directory.path().join(name));
    let mut weir = start_on_file(&scene, &log);
    let mut line = Line::open(&scene);
    line.call("before");
    fs::rename(&log, &rotated).unwrap();
    weir.signal(Signal::SIGHUP);
    wait_until("there is a new file", || log.exists());
    line.call("after");
    drop(line);
    assert!(weir.stop().success());

    let (old, new) = (read(&rotated), read(&log));
    assert!(new.iter().any(|event| event["http"]["path"] == "/after"));
    let events = [old, new].concat();
    assert_gapless(&events);
    assert_eq!(accounted(&events), 4);
    assert_eq!(
        fs::metadata(log).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

/// Both ends of one of the agent's connections.
struct Line(TcpStream, TcpStream);

impl Line {
    fn open(scene: &Scene) -> Self {
        let (client, server) = scene.connect(&scene.listen(Network::SERVER_V4));
        Self(client, server)
    }

    /// One exchange, which makes two events.
    fn call(&mut self, path: &str) {
        let Self(client, server) = self;
        pass(
            &format!("GET /{path} HTTP/1.1\r\nhost: a\r\n\r\n"),
            client,
            server,
        );
        pass(
            "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok",
            server,
            client,
        );
    }
}

fn pass(message: &str, from: &mut TcpStream, to: &mut TcpStream) {
    from.write_all(message.as_bytes()).unwrap();
    let mut arrived = vec![0; message.len()];
    to.read_exact(&mut arrived).unwrap();
    assert_eq!(arrived, message.as_bytes());
}

/// A file system of 1 MiB.
struct Disk(PathBuf);

impl Disk {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        succeed(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=1m", "tmpfs"])
                .arg(&path),
        );
        Self(path)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn start_on_pipe(scene: &Scene) -> (Weir, BufReader<File>) {
    let path = scene.directory.path().join("pipe");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    // Open for writing too, so that this does not wait for a Weir that fails to start.
    let placeholder = File::options().read(true).write(true).open(&path).unwrap();
    let mut pipe = BufReader::new(File::open(&path).unwrap());
    let weir = start(scene, &path);
    while next_event(&mut pipe)["type"] != "ready" {}
    drop(placeholder);
    (weir, pipe)
}

fn start_on_file(scene: &Scene, log: &Path) -> Weir {
    let weir = start(scene, log);
    wait_until("weir is ready", || {
        read(log).iter().any(|event| event["type"] == "ready")
    });
    weir
}

fn start(scene: &Scene, log: &Path) -> Weir {
    let mut command = Weir::command(&scene.host);
    command.args([
        "run",
        "--log-format=json",
        "--cgroup",
        scene.cgroup.as_str(),
    ]);
    Weir::spawn(command.arg("--log-file").arg(log))
}

/// Reads until exactly `total` events have either come or been counted as dropped.
fn account_for(total: u64, pipe: &mut BufReader<File>) -> Vec<Value> {
    let (mut events, mut so_far) = (Vec::new(), 0);
    while so_far < total {
        events.push(next_event(pipe));
        so_far += accounted(&events[events.len() - 1..]);
    }
    assert_eq!(so_far, total);
    events
}

fn next_event(pipe: &mut BufReader<File>) -> Value {
    if pipe.buffer().is_empty() {
        let mut pipes = [PollFd::new(pipe.get_ref().as_fd(), PollFlags::POLLIN)];
        let patience = PollTimeout::try_from(PATIENCE).unwrap();
        assert_eq!(poll(&mut pipes, patience), Ok(1), "no event came");
    }
    serde_json::from_str(&pipe.lines().next().unwrap().unwrap()).unwrap()
}

/// The lines of a file that may be in the middle of a write.
fn read(log: &Path) -> Vec<Value> {
    let text = fs::read_to_string(log).unwrap_or_default();
    parse(text.rsplit_once('\n').unwrap_or_default().0)
}

fn parse(lines: &str) -> Vec<Value> {
    lines
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

/// How many of the exchanges' events are either there or counted as dropped.
fn accounted(events: &[Value]) -> u64 {
    let count = |event: &Value| {
        event["count"]
            .as_u64()
            .unwrap_or(event["exchange"].is_u64().into())
    };
    events.iter().map(count).sum()
}

/// Each number is an event's, or in the range of a `dropped`.
fn assert_gapless(events: &[Value]) {
    for [before, event] in events.array_windows() {
        let step = event["count"].as_u64().unwrap_or(1);
        assert_eq!(event["seq"], before["seq"].as_u64().unwrap() + step);
    }
}
