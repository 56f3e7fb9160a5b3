//! What a helper is asked and what it answers, and the wait for it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::helper::SUBCOMMAND;
use super::program::Program;

/// One visit to a mount namespace.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) namespace: PathBuf,
    /// `None` only takes out what any Weir has mounted.
    pub(super) order: Option<Order>,
}

/// What to inject, and for whom.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) certificate: String,
    pub(super) users: Users,
    /// How long to look beyond where the users point.
    pub(super) search: Duration,
}

/// Whose bundles are wanted.
#[derive(Serialize, Deserialize)]
pub(super) enum Users {
    Processes(Vec<u32>),
    /// A program that is about to run, and the root that it will have.
    Command(Program, PathBuf),
}

/// One line of a helper's answer. Paths are for people to read.
#[derive(Serialize, Deserialize, PartialEq, Eq)]
pub(super) enum Report {
    Injected(String),
    /// It held the CA already.
    Present(String),
    /// A mount there would show in other namespaces.
    Shared(String),
    /// What was left as it is, and why.
    Skipped(String, String),
    /// A runtime is still building the namespace, or its processes have ended.
    Unready,
    Failed(String),
    Done,
}

/// A helper at work. Dropping it kills it.
pub(super) struct Running {
    child: Option<Child>,
    answer: io::PipeReader,
    deadline: Instant,
}

impl Job {
    pub(super) fn start(&self) -> io::Result<Running> {
        let (answer, output) = io::pipe()?;
        let mut child = Command::new("/proc/self/exe")
            .arg0("weir")
            .arg(SUBCOMMAND)
            .stdin(Stdio::piped())
            .stdout(output)
            // One that hangs must not keep Weir's own output open.
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let input = child.stdin.take();
        let running = Running {
            child: Some(child),
            answer,
            deadline: Instant::now() + DEADLINE,
        };
        // The helper reads all of this before it touches the workload.
        if let Some(mut input) = input {
            input.write_all(&serde_json::to_vec(self)?)?;
        }
        Ok(running)
    }
}

impl Running {
    /// Returns the reports so far, once the helper is done or late, or `is_cancelled`. The last is
    /// `Done` or `Failed`, unless it was cancelled.
    pub(super) fn finish(mut self, is_cancelled: impl Fn() -> bool) -> Vec<Report> {
        let mut answer = Vec::new();
        let ending = self.read(&mut answer, &is_cancelled);
        let lines = answer.split(|&byte| byte == b'\n');
        let mut reports: Vec<_> = lines.flat_map(serde_json::from_slice).collect();
        if !matches!(reports.last(), Some(Report::Done | Report::Failed(_))) && !is_cancelled() {
            reports.push(Report::Failed(match ending {
                Ok(()) => "the helper ended early".into(),
                Err(error) => error.to_string(),
            }));
        }
        reports
    }

    fn read(&mut self, answer: &mut Vec<u8>, is_cancelled: impl Fn() -> bool) -> io::Result<()> {
        let mut buffer = [0; 4096];
        while !is_cancelled() {
            let mut wanted = [PollFd::new(self.answer.as_fd(), PollFlags::POLLIN)];
            if poll(&mut wanted, POLL_MILLISECONDS).is_ok_and(|ready| ready > 0) {
                match self.answer.read(&mut buffer)? {
                    0 => break,
                    length => answer.extend(&buffer[..length]),
                }
            } else if Instant::now() > self.deadline {
                let reason = format!("its files did not answer within {DEADLINE:?}");
                return Err(io::Error::other(reason));
            }
        }
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else {
            return;
        };
        let _ = child.kill();
        // A mount under way must land before anything is undone. But even SIGKILL waits for a FUSE
        // server that has taken a request, so such a helper is left to a thread.
        for _ in 0..200 {
            if !matches!(child.try_wait(), Ok(None)) {
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
        let _ = thread::Builder::new().spawn(move || child.wait());
    }
}

/// The path by which a helper opens one of Weir's descriptors.
pub(super) fn lend(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into()
}

/// Several times what the longest search takes.
const DEADLINE: Duration = Duration::from_secs(8);

/// How soon a cancellation is noticed.
const POLL_MILLISECONDS: u8 = 20;
