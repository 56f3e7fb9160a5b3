//! `weir attach`.

use std::io::Write;
use std::num::NonZeroU16;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use serde::Deserialize;

use super::options::{Selection, TARGETS};
use super::proxy::block_on;
use crate::error::Error;
use crate::output::Escaped;
use crate::output::admin::Targets;
use crate::output::admin::client::Address;

/// Have a running Weir capture more workloads
///
/// It attaches to all of the targets, or to none. One that is attached already stays as it is.
#[derive(Args)]
#[command(group = ArgGroup::new(TARGETS).multiple(true).required(true), after_help = EXAMPLES)]
pub(super) struct Attach {
    #[command(flatten)]
    selection: Selection,

    /// See the calls that arrive at a port of the targets, and tie their own calls to them (repeatable)
    #[arg(long, value_name = "PORT")]
    inbound: Vec<NonZeroU16>,

    #[command(flatten)]
    address: Address,
}

impl Attach {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        let targets = Targets {
            inbound: self.inbound.into_iter().collect(),
            ..self.selection.into_targets()?
        };
        change(&self.address, "/v1/attach", &targets, "attached")
    }
}

/// Asks for a change, and prints a line for each workload that it was about.
pub(super) fn change(
    address: &Address,
    path: &str,
    targets: &Targets,
    state: &str,
) -> Result<ExitCode, Error> {
    let Changed { workloads } = block_on(address.post(path, targets))?;
    for Workload { id, name } in workloads {
        say(&name, &id, state);
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn say(name: &str, id: &str, state: &str) {
    // The change is made, whether or not anyone reads of it.
    let _ = writeln!(std::io::stdout(), "{} ({id}) is {state}", Escaped(name));
}

#[derive(Deserialize)]
struct Changed {
    workloads: Vec<Workload>,
}

#[derive(Deserialize)]
struct Workload {
    id: String,
    name: String,
}

const EXAMPLES: &str = "\
Examples:
  sudo weir attach --container my-agent --inbound 8080
  sudo weir attach --pid 4242 --admin /run/weir.sock";
