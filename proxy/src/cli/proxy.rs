//! Puts the ways in, the relay and the log together, and takes them apart in order.

use std::rc::Rc;
use std::sync::Arc;

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};

use super::captor::Captor;
use super::loader::{Loaded, Loader, warn_of_plugins};
use super::options::Options;
use super::pods;
use super::reload::Reloader;
use super::signals::Signals;
use crate::capture::{self, Capture, Fails, Host, Kubepods, Pins, Target};
use crate::config::{Config, Registry, Source, Trust};
use crate::error::{Error, HELP};
use crate::explicit::{self, Bound, Explicit};
use crate::output::admin::{Admin, Socket};
use crate::output::metrics::{self, Metrics};
use crate::output::{Destination, Exporter, Feed, Hub, Log, LogOptions, Service};
use crate::relay::{self, Relay};
use crate::session::{Event, Events, Sink, Workload};

/// All that can be checked before any workload is touched.
pub(super) struct Plan {
    /// `None` while nothing is to be captured, which takes no privileges.
    host: Option<Host>,
    targets: Vec<Target>,
    pods: Option<pods::Wanted>,
    listeners: Bound,
    /// The admin socket, or why Weir goes without its default one.
    socket: Result<Socket, Error>,
    metrics: Option<metrics::Listener>,
    /// The workload that the listeners count this machine as.
    local: Option<Arc<Workload>>,
    options: Options,
    source: Option<Source>,
    loader: Loader,
    loaded: Loaded,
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
                Error::usage("--inbound is for the ports of captured workloads").help(
                    "with no target, use --reverse LISTEN=BACKEND, or give it to `weir attach`",
                ),
            );
        }
        if options.fail_closed && !captures && options.admin.is_none() {
            return Err(Error::usage("--fail-closed is for captured workloads")
                .help("leave it out: a listener's clients are refused anyway while Weir is down"));
        }
        let pipeline = loader.pipeline(&config)?;
        let metrics = options.metrics.map(metrics::Listener::open).transpose()?;
        let listeners = Bound::open(&options.forward, &options.forward_allow, &options.reverse)?;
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
        let socket = match &options.admin {
            Some(path) => Ok(Socket::open(path)?),
            None => Socket::open_default(&options.state_dir),
        };
        Ok(Self {
            socket,
            host,
            targets,
            pods,
            listeners,
            metrics,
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

    /// Attaches to the targets. Events go to `destination` unless there is a `--log-file`.
    pub(super) async fn start(mut self, destination: Destination) -> Result<Proxy, Error> {
        if self.host.is_none() {
            capture::raise_open_files()?;
        }
        let log = Log::open(LogOptions {
            format: self.options.log_format,
            destination: self
                .options
                .log_file
                .clone()
                .map_or(destination, Destination::File),
        })?;
        let service = Service::start()?;
        let exporter = Exporter::start(&service);
        let feed = Feed::new(&self.loaded.config.limits, &self.loaded.config.timeouts);
        let metrics = self.metrics.take().map(|listener| {
            let outputs = metrics::Outputs {
                log: log.clone(),
                feed: feed.clone(),
                exporter: exporter.clone(),
            };
            listener.serve(&service, outputs)
        });
        let mut observers = Vec::from_iter(exporter.clone().map(|it| it as _));
        observers.extend(metrics.clone().map(|it| it as Events));
        let events = Arc::new(Hub {
            log: log.clone(),
            feed: feed.clone(),
            observers,
        });
        let trust = self.injected_certificate().map(str::to_owned);
        let Self {
            socket,
            host,
            targets,
            pods,
            listeners,
            local,
            options,
            source,
            loader,
            loaded:
                Loaded {
                    config,
                    pipeline,
                    tls,
                },
            ..
        } = self;
        warn_of_plugins(&pipeline);

        let relay = Relay::start(relay::Settings {
            pipeline,
            timeouts: config.timeouts,
            limits: config.limits,
            sessions: config.sessions.clone(),
            events: events.clone(),
            threads: options.threads,
            tls,
        });
        let relay =
            Rc::new(relay.map_err(|error| Error::new(format!("cannot start the relay: {error}")))?);
        if let Some(metrics) = metrics.clone() {
            let relay = Rc::clone(&relay);
            tokio::task::spawn_local(metrics.follow(async move || relay.load().await));
        }
        let fails = match (options.fail_closed, local.is_some()) {
            (false, _) => Fails::Open,
            (true, false) => Fails::Closed,
            (true, true) => Fails::ClosedIfKilled,
        };
        let load = {
            let (relay, events, state) =
                (Rc::clone(&relay), events.clone(), options.state_dir.clone());
            move |verified, config: &Config| {
                let (settings, relay) = (relay.settings(), Rc::clone(&relay));
                let interceptor = Rc::clone(&relay);
                Capture::start(
                    verified,
                    capture::Settings {
                        config: &config.capture,
                        connections: config.limits.connections,
                        state_directory: &state,
                        trust: trust.as_deref(),
                        authority: Box::new(move || {
                            let tls = interceptor.settings().tls.clone()?;
                            Some(tls.authority.certificate().to_owned())
                        }),
                        refuses_quic: config.tls.refuses_quic(),
                        enforces: settings.pipeline.enforces(),
                        fails,
                        events: events.clone(),
                        serve: Box::new(move |accepted| relay.serve(accepted)),
                    },
                )
            }
        };
        let pins = Pins::of(&options.state_dir)?;
        let captor = Captor::new(host, config.clone(), pins, Rc::clone(&relay), load);
        captor.attach(targets).await?;
        if local.is_none() {
            captor.adopt(pods.is_some()).await;
        }
        captor.keep_sweeping();
        if let Some(wanted) = pods {
            pods::cover(wanted, &captor, &service, events.clone()).await?;
        }
        let swap = {
            let (relay, feed, captor) = (Rc::clone(&relay), feed.clone(), Rc::clone(&captor));
            move |loaded: Loaded| {
                // First, so that nothing goes direct once a plugin enforces.
                captor.reload(&loaded);
                relay.reload(loaded.replace_in(&relay.settings()));
                feed.configure(&loaded.config.limits, &loaded.config.timeouts);
            }
        };
        let follow = |source| Reloader::start(source, loader, events.clone(), swap);
        let reloader = source.map(follow).transpose()?;
        let socket = socket.inspect_err(|error| report_no_socket(error, local.is_some()));
        if let Ok(socket) = &socket {
            let admin = Admin {
                sessions: relay.sessions(),
                control: captor.control(),
                feed: feed.clone(),
            };
            admin.serve(socket, &service)?;
        }
        let server = Rc::clone(&relay);
        let explicit = listeners.serve(explicit::Settings {
            local,
            events: events.clone(),
            serve: Box::new(move |accepted| server.serve(accepted)),
        });
        // Starting has just freed several times the memory that Weir needs at rest.
        mimalloc::collect(true);
        events.emit(Event::Ready);
        Ok(Proxy {
            _socket: socket.ok(),
            captor,
            explicit,
            log,
            feed,
            relay,
            exporter,
            metrics,
            _service: service,
            reloader,
        })
    }
}

/// A Weir that is serving.
pub(super) struct Proxy {
    _socket: Option<Socket>,
    captor: Rc<Captor>,
    explicit: Explicit,
    log: Arc<Log>,
    feed: Arc<Feed>,
    relay: Rc<Relay>,
    exporter: Option<Arc<Exporter>>,
    metrics: Option<Arc<Metrics>>,
    _service: Service,
    /// `None` if there is no config file.
    reloader: Option<Reloader>,
}

impl Proxy {
    /// Resolves once no more traffic can come.
    pub(super) async fn ended(&self) {
        match self.explicit.is_listening() {
            true => std::future::pending().await,
            false => self.captor.ended().await,
        }
    }

    /// Resolves at the next signal to stop, and obeys SIGHUP meanwhile.
    pub(super) async fn interrupted(&self, signals: &Signals) {
        loop {
            match signals.next().await.signal {
                SIGINT | SIGTERM => return,
                SIGHUP => self.hang_up(),
                _ => {}
            }
        }
    }

    /// Does what SIGHUP asks for.
    pub(super) fn hang_up(&self) {
        self.log.reopen();
        if let Some(reloader) = &self.reloader {
            reloader.ask();
        }
    }

    pub(super) async fn shut_down(mut self, reason: &str, signals: &Signals) {
        self.reloader = None;
        let patience = self.relay.settings().timeouts.drain;
        if let Some(metrics) = &self.metrics {
            metrics.draining();
        }
        self.captor.stop_redirecting(reason);
        self.explicit.close_reverse().await;
        let drained = async {
            if let Some(capture) = self.captor.capture() {
                capture.settled().await;
            }
            self.relay.drain().await;
        };
        tokio::select! {
            _ = tokio::time::timeout(patience, drained) => {}
            () = self.interrupted(signals) => {}
        }
        // First, so that nothing is accepted once the relay has stopped.
        self.explicit.close().await;
        self.captor.close();
        self.relay.stop().await;
        self.feed.close().await;
        self.log.close();
        if let Some(exporter) = &self.exporter {
            exporter.close().await;
        }
    }
}

/// Runs `work` on a runtime of the calling thread.
pub(super) fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = crate::runtime::local()
        .map_err(|error| Error::new(format!("cannot start a runtime: {error}")))?;
    runtime.block_on(work)
}

/// Under `exec` standard error is the command's too, and several at once are usual.
fn report_no_socket(error: &Error, has_command: bool) {
    let reason = error.to_string().replace(HELP, "; ");
    match has_command {
        true => tracing::debug!("running with no admin API: {reason}"),
        false => tracing::warn!("running with no admin API: {reason}"),
    }
}
