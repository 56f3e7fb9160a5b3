//! Makes plugins and TLS settings of a config and the flags that add to it, at start and at a reload.

use std::path::PathBuf;
use std::sync::Arc;

use super::options::Options;
use crate::config::{CaFiles, Config, HostPattern, Registry, Source, Trust};
use crate::error::Error;
use crate::pipeline::Pipeline;
use crate::relay;
use crate::tls::{Authority, Interception};

/// A config, and what has been made of it.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) config: Arc<Config>,
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) tls: Option<Arc<Interception>>,
}

impl Loaded {
    /// `settings`, with these in place of what came from the old config.
    pub(super) fn replace_in(&self, settings: &relay::Settings) -> relay::Settings {
        relay::Settings {
            pipeline: self.pipeline.clone(),
            timeouts: self.config.timeouts,
            limits: self.config.limits,
            sessions: self.config.sessions.clone(),
            tls: self.tls.clone(),
            ..settings.clone()
        }
    }
}

/// What one config leaves to the next.
pub(super) struct Loader {
    registry: Registry,
    intercept: Vec<HostPattern>,
    inject_trust: bool,
    content: bool,
    state_directory: PathBuf,
    in_force: Arc<Config>,
    /// The latest CA to be used, and the files that it came from.
    authority: Option<(Option<CaFiles>, Arc<Authority>)>,
}

impl Loader {
    pub(super) fn new(options: &Options, registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            intercept: options.intercept.clone(),
            inject_trust: options.inject_trust,
            content: options.content,
            state_directory: options.state_dir.clone(),
            in_force: Arc::default(),
            authority: None,
        }
    }

    /// The config, with what the flags add to it.
    pub(super) fn read(&self, source: Option<&Source>) -> Result<Config, Error> {
        let mut config = source.map(Config::of).transpose()?.unwrap_or_default();
        config.tls.intercept.extend_from_slice(&self.intercept);
        if self.inject_trust {
            config.tls.trust = Trust::Inject;
        }
        if config.tls.trust == Trust::Inject && config.tls.intercept.is_empty() {
            return Err(
                Error::usage("there is no trust to inject: no host is intercepted")
                    .help("name hosts with --intercept or `tls.intercept`; '*' is all of them"),
            );
        }
        Ok(config)
    }

    pub(super) fn pipeline(&self, config: &Config) -> Result<Pipeline, Error> {
        config.pipeline(&self.registry, self.content)
    }

    /// Takes `config` to be in force from now on. It may make the CA, so it comes after every check.
    pub(super) fn load(&mut self, config: Config, pipeline: Pipeline) -> Result<Loaded, Error> {
        let tls = Interception::load(&config.tls, || self.authority(config.tls.ca.as_ref()))?;
        Ok(self.adopt(config, pipeline, tls))
    }

    /// Also gives the keys that keep their old values, since only a start can change them.
    pub(super) fn reload(&mut self, source: &Source) -> Result<(Loaded, Vec<&'static str>), Error> {
        let mut config = self.read(Some(source))?;
        let pipeline = self.pipeline(&config)?;
        crate::tls::check(&config.tls)?;
        let mut kept = keep_fixed(&self.in_force, &mut config);
        let tls = Interception::load(&config.tls, || {
            let authority = self.authority(config.tls.ca.as_ref())?;
            match &self.authority {
                // The workloads have that one in their bundles, and would refuse another's leaves.
                Some((_, injected))
                    if config.tls.trust == Trust::Inject
                        && injected.certificate() != authority.certificate() =>
                {
                    kept.push(CA);
                    Ok(injected.clone())
                }
                _ => Ok(authority),
            }
        })?;
        if kept.contains(&CA) {
            config.tls.ca = self.authority.as_ref().and_then(|(files, _)| files.clone());
        }
        Ok((self.adopt(config, pipeline, tls), kept))
    }

    /// The operator's own CA is read again. Weir's is not: if its file had gone, an edit of any key
    /// would make a new one that no agent trusts.
    fn authority(&self, own: Option<&CaFiles>) -> Result<Arc<Authority>, Error> {
        match (&self.authority, own) {
            (Some((None, known)), None) => Ok(known.clone()),
            _ => Authority::load(own, &self.state_directory).map(Arc::new),
        }
    }

    fn adopt(&mut self, config: Config, pipeline: Pipeline, tls: Option<Interception>) -> Loaded {
        if let Some(tls) = &tls {
            self.authority = Some((config.tls.ca.clone(), tls.authority.clone()));
        }
        self.in_force = Arc::new(config);
        Loaded {
            config: self.in_force.clone(),
            pipeline: Arc::new(pipeline),
            tls: tls.map(Arc::new),
        }
    }
}

/// Gives `new` the old values of what cannot change while Weir runs, and names those that differed.
fn keep_fixed(old: &Config, new: &mut Config) -> Vec<&'static str> {
    fn keep<T: Clone + PartialEq>(key: &'static str, old: &T, new: &mut T) -> Option<&'static str> {
        (std::mem::replace(new, old.clone()) != *old).then_some(key)
    }
    new.sessions.expects_callers = old.sessions.expects_callers;
    let mut kept = Vec::new();
    // The listeners' own ports were chosen to avoid these.
    kept.extend(keep(
        "capture.loopback",
        &old.capture.loopback,
        &mut new.capture.loopback,
    ));
    // Each open session would go on under another id.
    kept.extend(keep(
        "sessions.headers",
        &old.sessions.headers,
        &mut new.sessions.headers,
    ));
    // A process reads its roots once, and under `exec` its mounts are made before it starts.
    let awaits_trust = (old.tls.trust, new.tls.trust) == (Trust::None, Trust::Inject);
    kept.extend(keep("tls.trust", &old.tls.trust, &mut new.tls.trust));
    if awaits_trust {
        // Until they trust the CA, the workloads' calls to a newly listed host would all fail.
        kept.extend(keep(
            "tls.intercept",
            &old.tls.intercept,
            &mut new.tls.intercept,
        ));
        kept.extend(keep("tls.bypass", &old.tls.bypass, &mut new.tls.bypass));
    }
    kept
}

pub(super) fn warn_of_plugins(pipeline: &Pipeline) {
    for (plugin, warning) in pipeline.warnings() {
        tracing::warn!("the plugin `{plugin}` {warning}");
    }
    for plugin in pipeline.rewriters() {
        tracing::warn!(
            "the plugin `{plugin}` rewrites whole bodies, so the event streams that it takes are \
             buffered, up to limits.body, and reach the agent only when they end"
        );
    }
}

const CA: &str = "tls.ca";
