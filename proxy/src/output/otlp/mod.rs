//! Exports exchanges as OpenTelemetry spans.
//!
//! The data path only copies an exchange into a bounded [`Queue`]. A [`Batcher`] on the service
//! thread makes spans of them, and hands those to the [`Collector`].

mod batcher;
mod collector;
mod conventions;
mod identity;
mod proto;
mod queue;
mod settings;
#[cfg(test)]
mod tests;
mod variables;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use batcher::Batcher;
use collector::Collector;
use http::uri::Authority;
use identity::{Identity, Sampler};
use queue::Queue;
use settings::Settings;
use tokio::sync::watch;
use variables::Variables;

use super::Service;
use crate::session::{Call, Direction, Event, Sink};

/// Takes the events that become spans.
pub(crate) struct Exporter {
    queue: Arc<Queue>,
    sampler: Sampler,
    collector: Option<Authority>,
    /// True once no more spans will come. The batcher drops its receivers when it has ended.
    closing: watch::Sender<bool>,
}

/// What has become of the sampled spans that are no longer waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) exported: u64,
    pub(crate) dropped: u64,
}

impl Exporter {
    /// `None` unless the environment asks for export. No mistake there stops Weir, since under
    /// `weir exec` the variables may be meant for the command.
    pub(crate) fn start(service: &Service) -> Option<Arc<Self>> {
        let look_up = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let mut variables = Variables::new(&look_up);
        let settings = Settings::read(&mut variables);
        for warning in variables.warnings {
            tracing::warn!("{warning}");
        }
        let settings =
            settings.inspect_err(|error| tracing::warn!("no spans are exported: {error}"));
        let settings = settings.ok()??;
        tracing::info!("spans go to {}", settings.destination);
        let (exporter, batcher) = Self::new(settings);
        service.spawn(|| batcher.run());
        Some(Arc::new(exporter))
    }

    fn new(settings: Settings) -> (Self, Batcher) {
        let (closing, closed) = watch::channel(false);
        let exporter = Self {
            queue: Arc::new(Queue::new(settings.queue_size, settings.batch_size)),
            sampler: settings.sampler,
            collector: settings.destination.url.authority().cloned(),
            closing,
        };
        let collector = Collector::new(settings.destination, closed.clone());
        let queue = exporter.queue.clone();
        let batcher = Batcher::new(queue, collector, settings.resource, settings.delay, closed);
        (exporter, batcher)
    }

    pub(crate) fn counts(&self) -> Counts {
        Counts {
            exported: self.queue.exported.load(Relaxed),
            dropped: self.queue.dropped.load(Relaxed),
        }
    }

    /// Sends what is waiting, for at most two seconds.
    pub(crate) async fn close(&self) {
        self.closing.send_replace(true);
        self.closing.closed().await;
    }

    /// Whether it is a workload's own export to the same collector, as under `weir exec`.
    fn is_telemetry(&self, call: &Call) -> bool {
        let is_collector = |(host, collector): (&str, &Authority)| collector == host;
        let is_signal = |signal| call.path.ends_with(signal);
        call.protocol.is_none()
            && call.peers.direction == Direction::Outbound
            && (call.host.as_deref().zip(self.collector.as_ref())).is_some_and(is_collector)
            && (call.path.starts_with("/opentelemetry.proto.collector.")
                || ["/v1/traces", "/v1/metrics", "/v1/logs"]
                    .into_iter()
                    .any(is_signal))
    }
}

impl Sink for Exporter {
    fn emit(&self, event: Event<'_>) {
        if let Event::Response(call, outcome) = event
            && !self.is_telemetry(call)
            && self.sampler.takes(&Identity::of(call))
        {
            self.queue.push(call, outcome);
        }
    }
}
