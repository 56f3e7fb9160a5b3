//! `weir exec`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode};

use clap::{ArgGroup, Args};
use nix::sys::signal::Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::options::{Options, TARGETS};
use super::plan::Plan;
use super::proxy::{Proxy, block_on};
use super::signals::Signals;
use crate::capture::Scratch;
use crate::config::Registry;
use crate::error::Error;
use crate::output::Destination;

/// Run a command, and print its events to standard error
///
/// The command is captured from its first connection. Under sudo it runs as the user who called
/// sudo. Signals are passed on to it, and Weir exits with its status.
#[derive(Args)]
#[command(group = ArgGroup::new(TARGETS).multiple(true), after_help = EXAMPLES)]
pub(super) struct Exec {
    #[command(flatten)]
    options: Options,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Exec {
    pub(super) fn execute(self, registry: &Registry) -> Result<ExitCode, Error> {
        if !self.options.inbound.is_empty() {
            return Err(Error::usage(
                "`weir exec` cannot have --inbound: its command runs in the host's network namespace",
            )
            .help("use --reverse LISTEN=BACKEND; or run the agent in a container, and use `weir run --container NAME --inbound PORT`"));
        }
        let program = &self.command[0];
        let mut command = Command::new(program);
        command.args(&self.command[1..]);

        block_on(async {
            let signals =
                Signals::take(&[SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
            let mut plan = Plan::new(self.options, registry, true)?;
            let mut scratch = Scratch::create(plan.host()?)?;
            scratch.restore_environment(&mut command);
            if let Some(certificate) = plan.injected_certificate() {
                scratch.enclose(&mut command, certificate)?;
            }
            plan.add_command(scratch.target(program)?);
            let proxy = plan.start(Destination::Stderr).await?;

            let result = match scratch.spawn(command, signals.inherited_mask) {
                Ok(child) => supervise(child, &proxy, &signals).await,
                Err(error) => Err(cannot_run(program, &error)),
            };
            proxy.shut_down("the command ended", &signals).await;
            result
        })
    }
}

async fn supervise(mut child: Child, proxy: &Proxy, signals: &Signals) -> Result<ExitCode, Error> {
    let pid = Pid::from_raw(child.id().cast_signed());
    loop {
        let status = child.try_wait();
        let status =
            status.map_err(|error| Error::new(format!("cannot wait for the command: {error}")));
        if let Some(status) = status? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)));
        }

        let received = signals.next().await;
        match received.signal {
            SIGCHLD => continue,
            // The terminal sends these to its whole foreground group, so the command has its own.
            SIGINT | SIGQUIT if received.is_from_kernel => continue,
            SIGHUP => proxy.hang_up(),
            _ => {}
        }
        // The pid is still the command's, because it has not been waited for.
        let _ = kill(pid, received.signal);
    }
}

/// With the statuses that a shell gives.
fn cannot_run(program: &OsString, error: &io::Error) -> Error {
    let problem = format!("cannot run {}", program.display());
    if error.kind() == io::ErrorKind::NotFound {
        Error::new(format!("{problem}: it was not found"))
            .help("sudo has a PATH of its own: give the whole path, or keep yours with `sudo env PATH=\"$PATH\" weir exec ...`")
            .status(127)
    } else {
        Error::new(format!("{problem}: {error}")).status(126)
    }
}

const EXAMPLES: &str = "\
Examples:
  sudo weir exec -- python agent.py
  sudo weir exec --intercept '*' --inject-trust -- python agent.py
  sudo -E weir exec --log-format json --log-file events.jsonl -- node agent.js";
