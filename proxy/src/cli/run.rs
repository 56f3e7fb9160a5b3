//! `weir run`.

use std::process::ExitCode;

use clap::{ArgGroup, Args};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};

use super::notify;
use super::options::{Options, TARGETS};
use super::plan::Plan;
use super::proxy::block_on;
use super::signals::Signals;
use crate::config::Registry;
use crate::error::Error;
use crate::output::Destination;

/// Capture running workloads or listen as their proxy, and print their events
///
/// Weir runs until SIGTERM or Ctrl-C or, if it has targets and no listener, until they have all
/// ended. It then lets new connections go direct, or refuses them under --fail-closed, and gives
/// open ones `timeouts.drain` to finish; a second signal ends them at once.
///
/// Started with the --state-dir of a running Weir and any of its targets or listeners, it takes over
/// from that one, and no connection fails.
#[derive(Args)]
#[command(group = ArgGroup::new(TARGETS).multiple(true).required(true), after_help = EXAMPLES)]
pub(super) struct Run {
    #[command(flatten)]
    options: Options,
}

impl Run {
    pub(super) fn execute(self, registry: &Registry) -> Result<ExitCode, Error> {
        block_on(async {
            let signals = Signals::take(&[SIGHUP, SIGINT, SIGTERM])?;
            let is_in_cluster = self.options.cluster.kubernetes;
            let plan = Plan::new(self.options, registry, false)?;
            // The first list of pods is awaited for as long as the API server is away.
            let stopped = async { while signals.next().await.signal == SIGHUP {} };
            let proxy = tokio::select! {
                proxy = plan.start(Destination::Stdout) => proxy?,
                () = stopped, if is_in_cluster => return Ok(ExitCode::SUCCESS),
            };
            notify::ready();
            proxy.serve(&signals, is_in_cluster).await;
            Ok(ExitCode::SUCCESS)
        })
    }
}

const EXAMPLES: &str = "\
Examples:
  sudo weir run --container my-agent
  sudo weir run --pid 4242 --content
  sudo weir run --kubernetes --node worker-1
  sudo weir run --admin /run/weir.sock
  weir run --forward 127.0.0.1:3128 --reverse 0.0.0.0:8080=127.0.0.1:9000
  sudo weir run --cgroup /sys/fs/cgroup/system.slice/agent.service --log-format json | jq .";
