//! What a helper is asked and what it answers, and the wait for it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{sleep, timeout};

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
    /// Without one, no copy is shared.
    pub(super) store: Option<PathBuf>,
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
    /// The namespace had no copy with this CA, or had some with another.
    Fresh,
    /// A runtime is still building the namespace, or its processes have ended.
    Unready,
    Failed(String),
    Done,
}

impl Report {
    pub(super) fn is_trusting(&self) -> bool {
        matches!(self, Self::Injected(_) | Self::Present(_))
    }
}

/// A helper's right to work in its namespace.
pub(super) struct Turn {
    pub(super) guard: OwnedMutexGuard<()>,
    /// Kept for as long as the process exists.
    pub(super) presence: Rc<()>,
}

impl Job {
    /// Returns a helper's reports once it is done or late. The last is `Done` or `Failed`. Dropping
    /// the future kills the helper.
    pub(super) async fn run(self, turn: Turn) -> Vec<Report> {
        let mut answer = Vec::new();
        let ending = timeout(DEADLINE, self.ask(turn, &mut answer)).await;
        let lines = answer.split(|&byte| byte == b'\n');
        let mut reports: Vec<_> = lines.flat_map(serde_json::from_slice).collect();
        if !matches!(reports.last(), Some(Report::Done | Report::Failed(_))) {
            reports.push(Report::Failed(match ending {
                Ok(Ok(())) => "the helper ended early".into(),
                Ok(Err(error)) => format!("cannot run a helper: {error}"),
                Err(_) => format!("its files did not answer within {DEADLINE:?}"),
            }));
        }
        reports
    }

    async fn ask(&self, turn: Turn, answer: &mut Vec<u8>) -> io::Result<()> {
        let ((mut question, input), (output, mut replies)) = (pipe::pipe()?, pipe::pipe()?);
        let child = Command::new("/proc/self/exe")
            .arg0("weir")
            .arg(SUBCOMMAND)
            .stdin(input.into_blocking_fd()?)
            .stdout(output.into_blocking_fd()?)
            // One that hangs must not keep Weir's own output open.
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let _helper = Helper(Some((child, turn)));
        question.write_all(&serde_json::to_vec(self)?).await?;
        drop(question);
        replies.read_to_end(answer).await.map(drop)
    }
}

/// Dropping it kills it.
struct Helper(Option<(Child, Turn)>);

impl Drop for Helper {
    fn drop(&mut self) {
        let Some((mut child, Turn { guard, presence })) = self.0.take() else {
            return;
        };
        let _ = child.kill();
        tokio::task::spawn_local(async move {
            // A mount under way must land before anything is undone. But even SIGKILL waits for a
            // FUSE server that has taken a request.
            let _ = timeout(LAST_WORDS, reap(&mut child)).await;
            drop(guard);
            reap(&mut child).await;
            drop(presence);
        });
    }
}

async fn reap(child: &mut Child) {
    let mut pause = Duration::from_millis(1);
    while matches!(child.try_wait(), Ok(None)) {
        sleep(pause).await;
        pause = DEADLINE.min(pause * 2);
    }
}

/// The path by which a helper opens one of Weir's descriptors.
pub(super) fn lend(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into()
}

/// Several times what the longest search takes.
const DEADLINE: Duration = Duration::from_secs(8);

/// How long a killed helper keeps its turn.
const LAST_WORDS: Duration = Duration::from_millis(200);
