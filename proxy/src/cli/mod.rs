//! The command line: one file a subcommand, and what they share.

mod attach;
mod ca;
mod captor;
mod check;
mod cluster;
mod completions;
mod detach;
mod diagnostics;
mod doctor;
mod exec;
mod loader;
mod notify;
mod options;
mod plan;
mod pods;
mod printer;
mod proxy;
mod reload;
mod run;
mod sessions;
mod signals;
mod start;
mod takeover;
mod top;
mod wait;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use diagnostics::Diagnostics;

use crate::capture::doctor::probe;
use crate::capture::trust::helper;
use crate::config::Registry;
use crate::error::Error;

/// See what an AI agent asks of tools, other agents and models, with no change to the agent
#[derive(Parser)]
#[command(name = "weir", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Exec(exec::Exec),
    Attach(attach::Attach),
    Detach(detach::Detach),
    Wait(wait::Wait),
    Doctor(doctor::Doctor),
    Check(check::Check),
    Ca(ca::Ca),
    Sessions(sessions::Sessions),
    Watch(watch::Watch),
    Top(top::Top),
    Completions(completions::Completions),
}

/// Does what the process's arguments ask, with the plugins of `registry` on offer.
pub(crate) fn main(registry: Registry) -> ExitCode {
    match std::env::args_os().nth(1) {
        Some(first) if first == helper::SUBCOMMAND => return helper::main(),
        Some(first) if first == probe::SUBCOMMAND => return probe::main(),
        _ => {}
    }
    let command = Arguments::parse().command;
    let diagnostics = Diagnostics::start();
    if matches!(command, Command::Run(_) | Command::Doctor(_)) {
        crate::capture::join_cgroup_namespace();
    }
    let result: Result<ExitCode, Error> = match command {
        Command::Run(run) => run.execute(&registry),
        Command::Exec(exec) => exec.execute(&registry),
        Command::Attach(attach) => attach.execute(),
        Command::Detach(detach) => detach.execute(),
        Command::Wait(wait) => wait.execute(),
        Command::Doctor(doctor) => doctor.execute(),
        Command::Check(check) => check.execute(&registry),
        Command::Ca(ca) => ca.execute(),
        Command::Sessions(sessions) => sessions.execute(),
        Command::Watch(watch) => watch.execute(),
        Command::Top(top) => top.execute(),
        Command::Completions(completions) => completions.execute(),
    };
    let code = result.unwrap_or_else(|error| {
        diagnostics.error(&error);
        error.exit_code()
    });
    diagnostics.finish();
    code
}

const EXAMPLES: &str = "\
Examples:
  sudo weir run --container my-agent     Watch a running container
  sudo weir exec -- python agent.py      Run a command and watch it
  sudo weir sessions                     List the sessions that it has seen
  sudo weir top                          See them live, on the whole terminal
  sudo weir doctor                       Check that this machine can capture
  weir check weir.yaml                   Check a config file
  sudo weir ca > weir-ca.pem             Save the certificate that clients must trust";

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definition_is_consistent() {
        super::Arguments::command().debug_assert();
    }
}
