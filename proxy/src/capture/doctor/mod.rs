//! The checks of `weir doctor`. They run the code that capture itself runs, and go on past a failure.

mod pins;
pub(crate) mod probe;
mod targets;
mod trial;

use std::path::Path;
use std::sync::Arc;

use nix::sys::resource::rlim_t;
use tokio::sync::mpsc::unbounded_channel;
use trial::Trial;

use super::host::{self, Host, Mount};
use super::namespace::Namespace;
use super::sockets::TcpSocket;
use super::{Capture, Fails, Selector, Settings, raise_open_files};
use crate::config::CaptureConfig;
use crate::error::Error;
use crate::limits::Limits;
use crate::session::{Event, Sink};

/// What is to be checked besides the machine.
pub(crate) struct Examination<'a> {
    pub(crate) selectors: &'a [Selector],
    /// Whether the targets are to have inbound ports.
    pub(crate) is_inbound: bool,
    pub(crate) state_directory: &'a Path,
}

/// The result of one check.
pub(crate) enum Finding {
    Passed(String),
    /// Weir would run, and miss something.
    Warned(Error),
    Failed(Error),
    /// It cannot be made until another passes.
    Skipped(String),
}

impl Examination<'_> {
    /// Gives `report` each check's name and finding. Dropping the future undoes all that it has made.
    pub(crate) async fn run(&self, mut report: impl FnMut(&str, Finding)) {
        let kernel = host::kernel().map(|release| format!("Linux {release}"));
        report("kernel", kernel.into());
        report("sock_diag", socket_diagnostics().into());

        let privileges = host::privileges();
        let is_privileged = privileges.is_ok();
        report("privileges", privileges.into());
        report("namespaces", namespaces());
        let open_files = raise_open_files().and_then(|()| host::open_files());
        report("open files", open_files.map_or_else(Finding::Failed, room));

        let host = match Host::find() {
            Ok(host) => {
                report("cgroups", layout(&host).into());
                Some(host)
            }
            Err(error) => {
                report("cgroups", Finding::Failed(error));
                None
            }
        };

        let (arrivals, mut arrived) = unbounded_channel();
        let settings = Settings {
            config: &CaptureConfig::default(),
            connections: Limits::default().connections,
            state_directory: self.state_directory,
            trust: None,
            authority: Box::new(|| None),
            refuses_quic: true,
            enforces: false,
            fails: Fails::Open,
            events: Arc::new(Unlogged),
            serve: Box::new(move |accepted| drop(arrivals.send(accepted))),
        };
        let (capture, finding) = match is_privileged.then(|| Capture::load(settings)) {
            Some(Ok(capture)) => (Some(capture), Finding::Passed(LOADED.to_owned())),
            Some(Err(error)) => (None, Finding::Failed(error)),
            None => (None, needs("privileges")),
        };
        report("programs", finding);

        for (name, trial) in [("redirect", Trial::Outbound), ("inbound", Trial::Inbound)] {
            let finding = match (&host, &capture) {
                (Some(host), Some(capture)) => trial.run(host, capture, &mut arrived).await.into(),
                (None, _) => needs("cgroups"),
                (_, None) => needs("programs"),
            };
            report(name, finding);
        }

        let pins = is_privileged.then(pins::examine);
        for finding in pins.unwrap_or_else(|| vec![needs("privileges")]) {
            report("pins", finding);
        }

        for selector in self.selectors {
            let findings = match &host {
                Some(host) => targets::examine(selector, self.is_inbound, host, capture.as_ref()),
                None => vec![needs("cgroups")],
            };
            for finding in findings {
                report("target", finding);
            }
        }
    }
}

impl From<Result<String, Error>> for Finding {
    fn from(result: Result<String, Error>) -> Self {
        result.map_or_else(Self::Failed, Self::Passed)
    }
}

fn needs(check: &str) -> Finding {
    Finding::Skipped(format!("needs `{check}` to pass"))
}

fn socket_diagnostics() -> Result<String, Error> {
    match Namespace::own().and_then(|home| TcpSocket::all(&home)) {
        Ok(_) => Ok("the kernel lists TCP sockets".to_owned()),
        Err(error) => Err(
            Error::new(format!("cannot list TCP sockets: {error}")).help(
                "use a kernel with CONFIG_INET_DIAG; if it is a module, run `modprobe tcp_diag`",
            ),
        ),
    }
}

fn namespaces() -> Finding {
    let nested = host::nested_namespaces();
    if nested.is_empty() {
        return Finding::Passed("in the host's pid and cgroup namespaces".to_owned());
    }
    let problem = format!(
        "Weir is not in the host's {} namespace, so it finds only the workloads in its own",
        nested.join(" or ")
    );
    Finding::Warned(Error::new(problem).help(
        "share the host's: `docker run --pid=host --cgroupns=host`, or in Kubernetes `hostPID: true` and a mount of its /sys/fs/cgroup",
    ))
}

fn room((_, hard): (rlim_t, rlim_t)) -> Finding {
    let room = format!("at most {hard}, for about {} connections", hard / 2);
    if hard >= FEW_FILES {
        return Finding::Passed(room);
    }
    Finding::Warned(Error::new(room).help(
        "raise the hard limit: `ulimit -Hn`, `LimitNOFILE=` in a systemd unit, or `--ulimit nofile=` in Docker",
    ))
}

fn layout(host: &Host) -> Result<String, Error> {
    let point = host.hierarchy.point.display();
    host.cgroup_of(std::process::id()).map_err(|error| {
        Error::new(format!("cannot find Weir's own cgroup in {point}: {error}"))
            .help("run Weir in the host's cgroup namespace, with the host's /sys/fs/cgroup")
    })?;
    let has_v1 = Mount::all().is_ok_and(|mounts| mounts.iter().any(|it| it.kind == "cgroup"));
    let beside = if has_v1 { ", beside v1" } else { "" };
    Ok(format!("v2 at {point}{beside}"))
}

/// The events of the scratch workloads are of no use to anyone.
struct Unlogged;

impl Sink for Unlogged {
    fn emit(&self, event: Event<'_>) {
        tracing::debug!("{event:?}");
    }
}

const LOADED: &str = "the verifier accepts the cgroup programs";
/// Under this, a few busy workloads would wait for descriptors.
const FEW_FILES: rlim_t = 8192;
