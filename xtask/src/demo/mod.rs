//! `cargo xtask demo`: a small agent under `weir exec`, and its server in another namespace.
//!
//! There is nothing to clean up. The namespaces have no name, so the kernel frees them with the
//! last process, and Weir removes the cgroup that it made.

mod network;
mod server;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::command;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The built `weir`. The task runs itself again with this, as root.
    #[arg(long, hide = true)]
    weir: Option<PathBuf>,
    /// Flags for Weir, such as `--content` or `--log-format json`
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    flags: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    // Before any build, which may replace this program's file.
    let xtask = env::current_exe().context("cannot find this program")?;
    if let Some(weir) = &options.weir {
        return show(weir, &xtask.with_file_name(AGENT), &options.flags);
    }
    let weir = crate::run::build_weir("dev")?;
    command::build(AGENT, &["--package=xtask", "--bin", AGENT])?;
    let mut again = command::as_root(xtask, &[]);
    command::hand_over(
        again
            .args(["demo", "--weir"])
            .arg(weir)
            .args(&options.flags),
    )
}

fn show(weir: &Path, agent: &Path, flags: &[OsString]) -> Result<()> {
    let listener = network::enter().context(
        "cannot make the demo's network namespaces, which takes root and a kernel with veth",
    )?;
    let address = network::SERVER;
    eprintln!("An agent with no proxy settings is calling {address}. This is what Weir sees:\n");

    let state = tempfile::tempdir().context("cannot make a state directory")?;
    let weir = Command::new(weir)
        .env("WEIR_STATE_DIR", state.path())
        .arg("exec")
        .args(flags)
        .arg("--")
        .arg(agent)
        .arg(address.to_string())
        // Under `exec`, events go to standard error. Here they are the output.
        .stderr(io::stdout())
        .spawn()
        .with_context(|| format!("cannot run {}", weir.display()))?;

    // After the spawn and before the thread, since both inherit the mask.
    let signals = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGTERM,
    ]);
    signals.thread_block()?;
    thread::spawn(move || server::serve(&listener));
    supervise(weir, &signals)
}

/// Outlives Weir, so that the prompt comes back only when all is gone.
fn supervise(mut weir: Child, signals: &SigSet) -> Result<()> {
    let mut interrupted = false;
    let status = loop {
        if let Some(status) = weir.try_wait()? {
            break status;
        }
        if signals.wait()? != Signal::SIGCHLD {
            interrupted = true;
            kill(Pid::from_raw(weir.id().cast_signed()), Signal::SIGTERM)?;
        }
    };
    ensure!(!interrupted, "interrupted");
    ensure!(status.success(), "weir ended with {status}");
    eprintln!("\nNext: `cargo xtask demo --content`, or `cargo xtask run --container NAME`.");
    Ok(())
}

const AGENT: &str = "demo-agent";
