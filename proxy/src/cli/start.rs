//! Puts the ways in, the relay and the outputs together.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::mpsc::unbounded_channel;
use tokio::task::spawn_local;

use super::captor::Captor;
use super::loader::{Loaded, warn_of_plugins};
use super::options::Options;
use super::plan::{Plan, Seat};
use super::pods;
use super::proxy::{Outputs, Proxy};
use super::reload::Reloader;
use super::takeover::{Inbox, Ready, Succession};
use crate::capture::{self, Capture, Fails, Pins, Verified};
use crate::config::Config;
use crate::error::{Error, HELP};
use crate::explicit;
use crate::output::admin::takeover::Claims;
use crate::output::admin::{Admin, Socket};
use crate::output::metrics::{self, Metrics};
use crate::output::{Destination, Exporter, Feed, Hub, Log, LogOptions, Service};
use crate::relay::{self, Relay};
use crate::session::{Event, Events};

impl Plan {
    /// Attaches to the targets, and then retires any Weir that had them. Events go to `destination`
    /// unless there is a `--log-file`.
    pub(super) async fn start(self, destination: Destination) -> Result<Proxy, Error> {
        if self.host.is_none() {
            capture::raise_open_files()?;
        }
        let trust = self.injected_certificate().map(str::to_owned);
        let (mut seat, options, config) = (self.seat, self.options, self.loaded.config.clone());
        let outputs = Outputs::open(&options, &config, destination)?;
        let events = outputs.events.clone();
        let early = seat.metrics.take_if(|_| !seat.shares_metrics);
        let early = outputs.serve_metrics(early);
        let relay = start_relay(self.loaded, &options, &outputs)?;

        let has_command = self.local.is_some();
        let load = capture_loader(&options, has_command, trust, &relay, &events);
        let pins = Pins::of(&options.state_dir)?;
        let captor = Captor::new(self.host, config, pins, Rc::clone(&relay), load);
        if let Some(predecessor) = &mut seat.predecessor {
            captor.succeed(predecessor.inheritance());
        }
        captor.attach(self.targets).await?;
        if let Some(predecessor) = &seat.predecessor {
            captor.inherit(predecessor.added()).await?;
        }
        if !has_command {
            captor.adopt(self.pods.is_some()).await;
        }
        captor.keep_sweeping();
        if let Some(wanted) = self.pods {
            let held = seat.predecessor.iter().flat_map(|it| it.held()).collect();
            pods::cover(wanted, &held, &captor, &outputs.service, events.clone()).await?;
        }

        let swap = swapper(&relay, &outputs.feed, &captor);
        let follow = |source| Reloader::start(source, self.loader, events.clone(), swap);
        let reloader = self.source.map(follow).transpose()?;
        let claims = serve_admin(&seat, &relay, &captor, &outputs)?;
        retire_predecessor(&mut seat, &captor)?;

        // Nothing may fail from here on, since traffic has no other Weir.
        let server = Rc::clone(&relay);
        let explicit = seat.listeners.serve(explicit::Settings {
            local: self.local,
            events: events.clone(),
            serve: Box::new(move |accepted| server.serve(accepted)),
        });
        // Starting has just freed several times the memory that Weir needs at rest.
        mimalloc::collect(true);
        events.emit(Event::Ready);
        let succeed = |claim| Succession::open(claim, seat.named.opened, &captor, claims);
        Ok(Proxy {
            succession: seat.claim.map(succeed),
            socket: seat.socket.ok(),
            scrapes: early.or_else(|| outputs.serve_metrics(seat.metrics)),
            captor,
            explicit,
            relay,
            outputs,
            reloader,
        })
    }
}

impl Outputs {
    fn open(options: &Options, config: &Config, destination: Destination) -> Result<Self, Error> {
        let log = Log::open(LogOptions {
            format: options.log_format,
            destination: (options.log_file.clone()).map_or(destination, Destination::File),
        })?;
        let service = Service::start()?;
        let exporter = Exporter::start(&service);
        let feed = Feed::new(
            &config.limits,
            &config.timeouts,
            crate::capture::unread_by_peer,
        );
        let metrics = options.metrics.map(|_| {
            Metrics::new(metrics::Outputs {
                log: log.clone(),
                feed: feed.clone(),
                exporter: exporter.clone(),
            })
        });
        let mut observers = Vec::from_iter(exporter.clone().map(|it| it as _));
        observers.extend(metrics.clone().map(|it| it as Events));
        let events = Arc::new(Hub {
            log: log.clone(),
            feed: feed.clone(),
            observers,
        });
        Ok(Self {
            events,
            log,
            feed,
            exporter,
            metrics,
            service,
        })
    }

    fn serve_metrics(&self, listener: Option<metrics::Listener>) -> Option<metrics::Serving> {
        Some(listener?.serve(&self.service, self.metrics.clone()?))
    }
}

fn start_relay(loaded: Loaded, options: &Options, outputs: &Outputs) -> Result<Rc<Relay>, Error> {
    warn_of_plugins(&loaded.pipeline);
    let relay = Relay::start(relay::Settings {
        pipeline: loaded.pipeline,
        timeouts: loaded.config.timeouts,
        limits: loaded.config.limits,
        sessions: loaded.config.sessions.clone(),
        events: outputs.events.clone(),
        threads: options.threads,
        tls: loaded.tls,
    });
    let relay =
        Rc::new(relay.map_err(|error| Error::new(format!("cannot start the relay: {error}")))?);
    if let Some(metrics) = outputs.metrics.clone() {
        let relay = Rc::clone(&relay);
        spawn_local(metrics.follow(async move || relay.load().await));
    }
    Ok(relay)
}

/// What starts capture at the first attach, with the config that is in force then.
fn capture_loader(
    options: &Options,
    has_command: bool,
    trust: Option<String>,
    relay: &Rc<Relay>,
    events: &Events,
) -> impl Fn(Verified, &Config) -> Result<Capture, Error> + use<> {
    let (relay, events, state) = (Rc::clone(relay), events.clone(), options.state_dir.clone());
    let fails = match (options.fail_closed, has_command) {
        (false, _) => Fails::Open,
        (true, false) => Fails::Closed,
        (true, true) => Fails::ClosedIfKilled,
    };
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
}

/// What puts a reloaded config in force.
fn swapper(relay: &Rc<Relay>, feed: &Arc<Feed>, captor: &Rc<Captor>) -> impl Fn(Loaded) + use<> {
    let (relay, feed, captor) = (Rc::clone(relay), feed.clone(), Rc::clone(captor));
    move |loaded: Loaded| {
        // First, so that nothing goes direct once a plugin enforces.
        captor.reload(&loaded);
        relay.reload(loaded.replace_in(&relay.settings()));
        feed.configure(&loaded.config.limits, &loaded.config.timeouts);
    }
}

/// Gives the claims that new Weirs make on the socket.
fn serve_admin(
    seat: &Seat,
    relay: &Relay,
    captor: &Rc<Captor>,
    outputs: &Outputs,
) -> Result<Inbox, Error> {
    let (claims, inbox) = unbounded_channel();
    let serve = |socket: &Socket| {
        let admin = Admin {
            sessions: relay.sessions(),
            control: captor.control(),
            claims: Claims(claims),
            feed: outputs.feed.clone(),
        };
        admin.serve(socket, &outputs.service)
    };
    match &seat.socket {
        Ok(socket) => serve(socket)?,
        Err(error) => report_no_socket(error, seat.claim.is_none()),
    }
    Ok(inbox)
}

fn retire_predecessor(seat: &mut Seat, captor: &Captor) -> Result<(), Error> {
    if let (Some(predecessor), Ok(socket)) = (seat.predecessor.take(), &mut seat.socket) {
        let ready = Ready {
            cgroups: captor.holdings().iter().map(|it| it.id).collect(),
            trusting: captor.trusting(),
        };
        predecessor.retire(&ready, socket)?;
        captor.succeeded();
    }
    Ok(())
}

/// Under `exec` standard error is the command's too, and several at once are usual.
fn report_no_socket(error: &Error, has_command: bool) {
    let reason = error.to_string().replace(HELP, "; ");
    match has_command {
        true => tracing::debug!("running with no admin API: {reason}"),
        false => tracing::warn!("running with no admin API: {reason}"),
    }
}
