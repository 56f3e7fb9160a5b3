//! `weir doctor`.

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::options::{Selection, TARGETS};
use super::proxy::block_on;
use super::signals::Signals;
use crate::capture::doctor::{Examination, Finding};
use crate::error::Error;
use crate::output::Escaped;
use crate::state;

/// Check that Weir can capture on this machine, and say how to fix what fails
///
/// It loads the programs, and redirects real connections in a scratch cgroup and network namespace,
/// which it then removes. A target is examined, and not attached to. It exits with 1 if a check fails.
#[derive(Args)]
#[command(group = ArgGroup::new(TARGETS).multiple(true), after_help = EXAMPLES)]
pub(super) struct Doctor {
    #[command(flatten)]
    selection: Selection,

    /// Check that the targets could have an inbound port too (repeatable)
    #[arg(long, value_name = "PORT", requires = TARGETS)]
    inbound: Vec<NonZeroU16>,

    /// The --state-dir of the Weir that is to run, to tell it from another; nothing is written there
    #[arg(long, value_name = "DIR", default_value_os_t = state::directory())]
    state_dir: PathBuf,
}

impl Doctor {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        let examination = Examination {
            selectors: &self.selection.selectors(),
            is_inbound: !self.inbound.is_empty(),
            state_directory: &self.state_dir,
        };
        block_on(async {
            let signals = Signals::take(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
            let mut failures = 0;
            let report = |name: &str, finding: Finding| {
                failures += usize::from(matches!(finding, Finding::Failed(_)));
                say(&describe(name, &finding));
            };
            tokio::select! {
                biased;
                received = signals.next() => return Ok(ExitCode::from(128 + received.signal as u8)),
                () = examination.run(report) => {}
            }
            say(&match failures {
                0 => "\nNo check failed.\n".to_owned(),
                1 => "\n1 check failed.\n".to_owned(),
                _ => format!("\n{failures} checks failed.\n"),
            });
            Ok(ExitCode::from(u8::from(failures > 0)))
        })
    }
}

/// One line, with any fix or verifier's log indented below it.
fn describe(name: &str, finding: &Finding) -> String {
    let (status, text) = match finding {
        Finding::Passed(text) => ("ok", text.clone()),
        Finding::Warned(error) => ("warn", error.to_string()),
        Finding::Failed(error) => ("FAIL", error.to_string()),
        Finding::Skipped(text) => ("skip", text.clone()),
    };
    let mut start = format!("{status:4}  {name}");
    let line = |line: &str| {
        let start = std::mem::take(&mut start);
        format!("{start:16}  {}\n", Escaped(line.trim_start()))
    };
    text.lines().map(line).collect()
}

/// The exit code carries the answer, so a closed pipe loses nothing.
fn say(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}

const EXAMPLES: &str = "\
Examples:
  sudo weir doctor
  sudo weir doctor --container my-agent --inbound 8080
  weir doctor                            Only what can be checked without root";
