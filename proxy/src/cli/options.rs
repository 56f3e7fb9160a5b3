//! The options that `run` and `exec` share.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser, TypedValueParser};

use super::cluster::Cluster;
use crate::capture::Selector;
use crate::config::HostPattern;
use crate::error::Error;
use crate::explicit::{Reverse, parse_listen};
use crate::output::Format;
use crate::output::admin::Targets;
use crate::state;

#[derive(Args)]
pub(super) struct Options {
    #[command(flatten)]
    pub(super) selection: Selection,

    #[command(flatten)]
    pub(super) cluster: Cluster,

    /// See the calls that arrive at a port of the targets, and tie their own calls to them (repeatable)
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) inbound: Vec<u16>,

    /// Be the proxy that HTTP_PROXY and HTTPS_PROXY name, as in 127.0.0.1:3128
    #[arg(long, value_name = "ADDR", group = TARGETS, help_heading = LISTENERS)]
    #[arg(value_parser = parse_listen)]
    pub(super) forward: Vec<SocketAddr>,

    /// Serve only this address or network on --forward; required unless that is on loopback
    #[arg(long, value_name = "NETWORK", requires = "forward", help_heading = LISTENERS)]
    #[arg(value_parser = HostPattern::network)]
    pub(super) forward_allow: Vec<HostPattern>,

    /// Take an agent's inbound calls, as in 0.0.0.0:8080=127.0.0.1:9000
    #[arg(long, value_name = "LISTEN=BACKEND", group = TARGETS, help_heading = LISTENERS)]
    pub(super) reverse: Vec<Reverse>,

    /// Read timeouts, limits, exclusions, TLS settings and plugins from a YAML file, and again when it changes
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,

    /// See inside TLS to a host: a name, '*.example.com', '*', an address or a network (repeatable)
    #[arg(long, value_name = "HOST")]
    pub(super) intercept: Vec<HostPattern>,

    /// Add Weir's CA to the workload's certificate bundles, for as long as it is captured
    #[arg(long)]
    pub(super) inject_trust: bool,

    /// Refuse the targets' connections whenever Weir cannot carry them, even after it stops or crashes
    #[arg(long)]
    pub(super) fail_closed: bool,

    /// How events are written
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub(super) log_format: Format,

    /// Append events to a file, which SIGHUP reopens
    #[arg(long, value_name = "FILE")]
    pub(super) log_file: Option<PathBuf>,

    /// Log prompts, arguments and results too
    #[arg(long)]
    pub(super) content: bool,

    /// Where Weir keeps its admin socket and its CA; WEIR_STATE_DIR sets the default
    #[arg(long, value_name = "DIR", default_value_os_t = state::directory())]
    pub(super) state_dir: PathBuf,

    /// Serve the admin API here, not in --state-dir; with no target, wait for `weir attach`
    #[arg(long, value_name = "SOCKET", group = TARGETS)]
    pub(super) admin: Option<PathBuf>,

    /// Serve Prometheus's /metrics, /healthz and /readyz, as in 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = parse_listen)]
    pub(super) metrics: Option<SocketAddr>,

    /// How many threads carry traffic
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024).try_map(NonZeroUsize::try_from))]
    pub(super) threads: NonZeroUsize,
}

/// The flags that name workloads.
#[derive(Args)]
pub(super) struct Selection {
    /// Capture a container, by id, id prefix or name
    #[arg(long, value_name = "ID|NAME", group = TARGETS, help_heading = "Targets (each repeatable)")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    container: Vec<String>,

    /// Capture a cgroup v2 directory and those below it
    #[arg(long, value_name = "PATH", group = TARGETS, help_heading = "Targets (each repeatable)")]
    cgroup: Vec<PathBuf>,

    /// Capture the whole cgroup that a process is in
    #[arg(long, group = TARGETS, help_heading = "Targets (each repeatable)")]
    pid: Vec<u32>,
}

impl Selection {
    pub(super) fn selectors(&self) -> Vec<Selector> {
        Selector::list(&self.container, &self.cgroup, &self.pid)
    }

    /// The same for a running Weir, whose working directory is another.
    pub(super) fn into_targets(self) -> Result<Targets, Error> {
        let absolute = |path: &PathBuf| {
            std::path::absolute(path).map_err(|error| {
                Error::new(format!("cannot find {}: {error}", path.display()))
                    .help("give the whole path")
            })
        };
        Ok(Targets {
            cgroups: self.cgroup.iter().map(absolute).collect::<Result<_, _>>()?,
            containers: self.container,
            pids: self.pid,
            ..Targets::default()
        })
    }
}

const LISTENERS: &str = "Listeners, which need no privileges (each repeatable)";

/// The group of the options that bring traffic.
pub(super) const TARGETS: &str = "targets";
