//! `weir detach`.

use std::process::ExitCode;

use clap::{ArgGroup, Args};

use super::attach::change;
use super::client::Address;
use super::options::{Selection, TARGETS};
use crate::error::Error;
use crate::output::admin::Targets;

/// Have a running Weir let go of workloads
///
/// Their new connections go direct, and open ones finish through Weir, which keeps running.
#[derive(Args)]
#[command(group = ArgGroup::new(TARGETS).multiple(true).required(true), after_help = EXAMPLES)]
#[command(mut_arg("container", |it| it.help("A container, by id, id prefix or name")))]
#[command(mut_arg("cgroup", |it| it.help("A cgroup v2 directory")))]
#[command(mut_arg("pid", |it| it.help("The cgroup that a process is in")))]
pub(super) struct Detach {
    /// A workload, by the id or the name that its events have
    #[arg(group = TARGETS)]
    workload: Vec<String>,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    address: Address,
}

impl Detach {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        let targets = Targets {
            workloads: self.workload,
            ..self.selection.into_targets()?
        };
        change(&self.address, "/v1/detach", &targets, "detached")
    }
}

const EXAMPLES: &str = "\
Examples:
  sudo weir detach --container my-agent
  sudo weir detach agent.service";
