//! What is checked and opened before any workload is touched.

use std::sync::Arc;

use super::loader::{Loaded, Loader};
use super::options::Options;
use super::pods;
use super::takeover::{self, Predecessor};
use crate::capture::{Host, Kubepods, Target};
use crate::config::{Config, Registry, Source, Trust};
use crate::error::Error;
use crate::explicit::Bound;
use crate::output::admin::Socket;
use crate::output::admin::takeover::Claim;
use crate::output::metrics;
use crate::port::Named;
use crate::session::Workload;

/// All that can be checked before any workload is touched.
pub(super) struct Plan {
    /// `None` while nothing is to be captured, which takes no privileges.
    pub(super) host: Option<Host>,
    pub(super) targets: Vec<Target>,
    pub(super) pods: Option<pods::Wanted>,
    pub(super) seat: Seat,
    /// The workload that the listeners count this machine as.
    pub(super) local: Option<Arc<Workload>>,
    pub(super) options: Options,
    pub(super) source: Option<Source>,
    pub(super) loader: Loader,
    pub(super) loaded: Loaded,
}

impl Plan {
    /// With `has_command`, the caller goes on to [`add_command`](Self::add_command).
    pub(super) fn new(
        options: Options,
        registry: &Registry,
        has_command: bool,
    ) -> Result<Self, Error> {
        let source = options.config.as_deref().map(Source::read).transpose()?;
        let mut loader = Loader::new(&options, registry);
        let mut config = loader.read(source.as_ref())?;
        let selectors = options.selection.selectors();
        let query = options.cluster.query(has_command)?;
        let captures = has_command || !selectors.is_empty() || query.is_some();
        check_flags(&options, &config, captures)?;
        let pipeline = loader.pipeline(&config)?;
        let host = captures.then(Host::prepare).transpose()?;
        let targets = host.as_ref().map(|host| Target::resolve(&selectors, host));
        let mut targets = targets.transpose()?.unwrap_or_default();
        for target in &mut targets {
            target.inbound.extend(&options.inbound);
        }
        let pods = query.zip(host.as_ref()).map(|(query, host)| {
            Ok(pods::Wanted {
                query,
                kubepods: Kubepods::open(options.cluster.cgroup_root.as_deref(), host)?,
                inbound: options.inbound.clone(),
            })
        });
        let pods = pods.transpose()?;
        let has_one_workload = !captures && options.forward_allow.is_empty();
        config.sessions.expects_callers = has_one_workload && !options.reverse.is_empty();
        let loaded = loader.load(config, pipeline)?;
        let claim = (!has_command).then(|| takeover::claim(&options, &targets));
        Ok(Self {
            seat: Seat::take(&options, claim.transpose()?)?,
            host,
            targets,
            pods,
            local: None,
            options,
            source,
            loader,
            loaded,
        })
    }

    /// The machine, once it is known to be one that Weir can capture on.
    pub(super) fn host(&mut self) -> Result<&Host, Error> {
        let host = self.host.take().map_or_else(Host::prepare, Ok)?;
        Ok(self.host.insert(host))
    }

    /// Captures a command too. It is the agent on this machine, so the listeners' traffic is its own.
    pub(super) fn add_command(&mut self, command: Target) {
        self.local = Some(command.workload.clone());
        self.targets.push(command);
    }

    /// The certificate that workloads are made to trust, if they are.
    pub(super) fn injected_certificate(&self) -> Option<&str> {
        let Loaded { config, tls, .. } = &self.loaded;
        let tls = tls.as_ref().filter(|_| config.tls.trust == Trust::Inject)?;
        Some(tls.authority.certificate())
    }
}

/// What only one Weir can have at a time, and the Weir that has it still.
pub(super) struct Seat {
    pub(super) listeners: Bound,
    pub(super) metrics: Option<metrics::Listener>,
    /// The old Weir answers on it, so this one must not until it is ready.
    pub(super) shares_metrics: bool,
    /// The admin socket, or why Weir goes without its default one.
    pub(super) socket: Result<Socket, Error>,
    pub(super) named: Named,
    /// `None` under `weir exec`, which neither takes over nor hands over.
    pub(super) claim: Option<Claim>,
    /// Last, so that no other Weir gets its turn while this one has any of the rest.
    pub(super) predecessor: Option<Predecessor>,
}

impl Seat {
    fn take(options: &Options, claim: Option<Claim>) -> Result<Self, Error> {
        let path =
            (options.admin.clone()).unwrap_or_else(|| Socket::default_path(&options.state_dir));
        let mut named = Named::default();
        let predecessor = match &claim {
            Some(claim) => Predecessor::find(&path, claim, &mut named)?,
            None => None,
        };
        // Its predecessor has died. Two that watch pods would each get some, and neither would know.
        if predecessor.is_none() && options.cluster.kubernetes && Socket::is_awaited(&path) {
            return Err(Error::new("another Weir is already taking over this node")
                .help("try again once it is ready"));
        }
        let shares_metrics = options.metrics.is_some_and(|it| named.is_inherited(it));
        let metrics = (options.metrics).map(|address| metrics::Listener::open(address, &mut named));
        let (forward, allowed) = (&options.forward, &options.forward_allow);
        Ok(Self {
            metrics: metrics.transpose()?,
            listeners: Bound::open(forward, allowed, &options.reverse, &mut named)?,
            socket: match (&predecessor, &options.admin) {
                (Some(_), _) => Ok(Socket::open_beside(&path)?),
                (None, Some(_)) => Ok(Socket::open(&path)?),
                (None, None) => Socket::open(&path),
            },
            shares_metrics,
            named,
            claim,
            predecessor,
        })
    }
}

fn check_flags(options: &Options, config: &Config, captures: bool) -> Result<(), Error> {
    if config.tls.trust == Trust::Inject && !captures && options.admin.is_none() {
        return Err(
            Error::usage("trust is injected only into captured workloads").help(
                "leave out --inject-trust and `tls.trust`, and have the proxy's clients trust \
                     what `weir ca` prints",
            ),
        );
    }
    if !options.inbound.is_empty() && !captures {
        return Err(
            Error::usage("--inbound is for the ports of captured workloads")
                .help("with no target, use --reverse LISTEN=BACKEND, or give it to `weir attach`"),
        );
    }
    if options.fail_closed && !captures && options.admin.is_none() {
        return Err(Error::usage("--fail-closed is for captured workloads")
            .help("leave it out: a listener's clients are refused anyway while Weir is down"));
    }
    Ok(())
}
