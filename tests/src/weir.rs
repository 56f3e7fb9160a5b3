//! The `weir` binary, running.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Admin, Namespace, PATIENCE, wait_until};

/// A running Weir whose events can be awaited. Dropping it kills it.
#[derive(Debug)]
pub struct Weir {
    process: Child,
    events: Arc<Lines<Value>>,
    diagnostics: Arc<Lines<String>>,
    admin: Admin,
    _state: TempDir,
}

impl Weir {
    /// The binary under test: `WEIR_BIN`, or else the `weir` built with this executable's profile.
    pub fn binary() -> PathBuf {
        if let Some(path) = env::var_os("WEIR_BIN") {
            return path.into();
        }
        let executable = env::current_exe().expect("find this executable");
        let directories = executable.ancestors().skip(1).take(2);
        directories
            .map(|directory| directory.join("weir"))
            .find(|path| path.is_file())
            .expect("`weir` is built: run `cargo build`, or set WEIR_BIN")
    }

    /// A command that runs the binary in `namespace`.
    pub fn command(namespace: &Namespace) -> Command {
        let mut command = namespace.command(Self::binary());
        command.env_remove("RUST_LOG");
        command
    }

    /// Starts `weir run` in `namespace` with a JSON log and `arguments`, and waits until it is ready.
    #[track_caller]
    pub fn run(namespace: &Namespace, arguments: &[&str]) -> Self {
        let mut command = Self::command(namespace);
        let weir = Self::spawn(command.args(["run", "--log-format=json"]).args(arguments));
        weir.event("ready");
        weir
    }

    /// Starts `command`, which writes JSON events to its standard output. Unless it names a state
    /// directory, it gets a fresh one.
    pub fn spawn(command: &mut Command) -> Self {
        let state = TempDir::new().expect("make a directory");
        command.env("WEIR_STATE_DIR", state.path());
        let admin = Admin::of(command, state.path());
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().expect("start weir");
        // A line that is not JSON is kept as a string, for a failing test to show.
        let parse = |line: String| serde_json::from_str(&line).unwrap_or(Value::String(line));
        Self {
            events: Lines::collect(process.stdout.take().expect("it is piped"), parse),
            diagnostics: Lines::collect(process.stderr.take().expect("it is piped"), |line| line),
            process,
            admin,
            _state: state,
        }
    }

    /// Where its admin socket is.
    pub fn admin_socket(&self) -> &Path {
        &self.admin.0
    }

    /// Asks its admin API, and returns the status and the body.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, Value) {
        self.admin.request("GET", path, "")
    }

    /// Posts to its admin API, and returns the status and the body.
    #[track_caller]
    pub fn post(&self, path: &str, body: &str) -> (u16, Value) {
        self.admin.request("POST", path, body)
    }

    /// A command that runs a subcommand, such as `sessions`, against this Weir.
    pub fn client(&self, subcommand: &str) -> Command {
        let mut command = Command::new(Self::binary());
        command.args([subcommand, "--admin"]).arg(&self.admin.0);
        command.env_remove("RUST_LOG");
        command
    }

    /// Waits for the first event of type `kind`.
    #[track_caller]
    pub fn event(&self, kind: &str) -> Value {
        self.event_where(kind, |_| true)
    }

    /// Waits for the first event of type `kind` that `matches`.
    #[track_caller]
    pub fn event_where(&self, kind: &str, matches: impl Fn(&Value) -> bool) -> Value {
        let wanted = |event: &Value| event["type"] == kind && matches(event);
        match self.events.wait_for(1, wanted) {
            Some(mut found) => found.swap_remove(0),
            None => panic!("no such `{kind}` event came\n{}", self.transcript()),
        }
    }

    /// Waits for at least `count` events of type `kind`, and returns all of that type so far.
    #[track_caller]
    pub fn events(&self, kind: &str, count: usize) -> Vec<Value> {
        match self.events.wait_for(count, |event| event["type"] == kind) {
            Some(found) => found,
            None => panic!("fewer than {count} `{kind}` events\n{}", self.transcript()),
        }
    }

    /// Every event so far. After [`wait`](Self::wait) or [`stop`](Self::stop), that is all of them.
    pub fn log(&self) -> Vec<Value> {
        self.events.lock().lines.clone()
    }

    /// Waits for a line of standard error that contains `text`.
    #[track_caller]
    pub fn diagnostic(&self, text: &str) -> String {
        match self.diagnostics.wait_for(1, |line| line.contains(text)) {
            Some(mut found) => found.swap_remove(0),
            None => panic!("weir never said {text:?}\n{}", self.transcript()),
        }
    }

    /// Its standard error so far.
    pub fn diagnostics(&self) -> String {
        self.diagnostics.lock().lines.join("\n")
    }

    /// Its pid.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// How many descriptors it has open.
    pub fn descriptors(&self) -> usize {
        let directory = fs::read_dir(format!("/proc/{}/fd", self.pid()));
        directory.expect("weir is running").count()
    }

    /// How many cgroups it redirects. Each takes six links.
    pub fn attachments(&self) -> usize {
        let directory = fs::read_dir(format!("/proc/{}/fd", self.pid())).expect("weir is running");
        let targets = directory.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        let is_link = |target: &PathBuf| target.to_string_lossy().ends_with("link");
        targets.filter(is_link).count().div_ceil(6)
    }

    /// Stops it, as a debugger would, until it is sent SIGCONT.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        wait_until("weir is stopped", || {
            let status = fs::read_to_string(format!("/proc/{}/status", self.pid()));
            status.is_ok_and(|status| status.contains("State:\tT"))
        });
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("signal weir");
    }

    /// Sends it SIGTERM, and waits as [`wait`](Self::wait) does.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Waits until it has exited and all its output is read.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("weir exits", || {
            !matches!(self.process.try_wait(), Ok(None))
                && self.events.lock().ended
                && self.diagnostics.lock().ended
        });
        self.process.wait().expect("wait for weir")
    }

    fn transcript(&self) -> String {
        let events = self.log();
        let latest = &events[events.len().saturating_sub(40)..];
        let latest: Vec<_> = latest.iter().map(Value::to_string).collect();
        let (latest, diagnostics) = (latest.join("\n"), self.diagnostics());
        format!("latest events:\n{latest}\nstandard error:\n{diagnostics}")
    }
}

impl Drop for Weir {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The lines of a pipe, gathered by a thread of their own.
#[derive(Debug)]
struct Lines<T> {
    gathered: Mutex<Gathered<T>>,
    changed: Condvar,
}

#[derive(Debug)]
struct Gathered<T> {
    lines: Vec<T>,
    ended: bool,
}

impl<T: Clone + Send + 'static> Lines<T> {
    fn collect(pipe: impl Read + Send + 'static, parse: fn(String) -> T) -> Arc<Self> {
        let lines = Arc::new(Self {
            gathered: Mutex::new(Gathered {
                lines: Vec::new(),
                ended: false,
            }),
            changed: Condvar::new(),
        });
        let shared = Arc::clone(&lines);
        thread::spawn(move || {
            for line in BufReader::new(pipe).lines().map_while(Result::ok) {
                let line = parse(line);
                shared.lock().lines.push(line);
                shared.changed.notify_all();
            }
            shared.lock().ended = true;
            shared.changed.notify_all();
        });
        lines
    }

    fn wait_for(&self, count: usize, matches: impl Fn(&T) -> bool) -> Option<Vec<T>> {
        let (mut found, mut seen) = (Vec::new(), 0);
        let is_waiting = |gathered: &mut Gathered<T>| {
            let new = gathered.lines[seen..].iter();
            found.extend(new.filter(|line| matches(line)).cloned());
            seen = gathered.lines.len();
            found.len() < count && !gathered.ended
        };
        drop(
            self.changed
                .wait_timeout_while(self.lock(), PATIENCE, is_waiting),
        );
        (found.len() >= count).then_some(found)
    }

    fn lock(&self) -> MutexGuard<'_, Gathered<T>> {
        self.gathered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
