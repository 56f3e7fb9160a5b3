//! `--metrics`: Prometheus's `/metrics`, and the probes `/healthz` and `/readyz`.
//!
//! Counters are made from events. All else is gathered when a scrape asks for it.

mod counts;
mod histogram;
mod names;
mod page;
mod server;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use self::counts::Counts;
use self::page::Page;
pub(crate) use self::server::{Listener, Serving};
use super::{Exporter, Feed, Log};
use crate::load::Load;
use crate::session::{Event, Sink};
use crate::sync::lock;

/// Counts the events that it is given, and answers for Weir's health.
pub(crate) struct Metrics {
    counts: Mutex<Counts>,
    outputs: Outputs,
    is_ready: AtomicBool,
    /// Those who wait to hear of the relay's load.
    askers: Mutex<Vec<oneshot::Sender<Load>>>,
    asked: Notify,
}

/// The other outputs, which keep counts of their own.
pub(crate) struct Outputs {
    pub(crate) log: Arc<Log>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) exporter: Option<Arc<Exporter>>,
}

impl Metrics {
    pub(crate) fn new(outputs: Outputs) -> Arc<Self> {
        Arc::new(Self {
            counts: Mutex::new(Counts::new()),
            outputs,
            is_ready: AtomicBool::new(false),
            askers: Mutex::default(),
            asked: Notify::new(),
        })
    }

    /// Calls `survey` whenever the relay's load is wanted. To be run on the thread that accepts.
    ///
    /// One survey runs at a time, so questions do not pile up before a thread that is stuck.
    pub(crate) async fn follow(self: Arc<Self>, survey: impl AsyncFn() -> Option<Load>) {
        loop {
            self.asked.notified().await;
            let askers = std::mem::take(&mut *lock(&self.askers));
            if let Some(load) = survey().await {
                for asker in askers {
                    // It may have stopped waiting.
                    let _ = asker.send(load);
                }
            }
        }
    }

    /// Makes `/readyz` fail from now on.
    pub(crate) fn draining(&self) {
        self.is_ready.store(false, Ordering::Relaxed);
    }

    /// `None` unless every thread that carries traffic answers in time.
    async fn load(&self) -> Option<Load> {
        let (asker, answer) = oneshot::channel();
        {
            let mut askers = lock(&self.askers);
            askers.retain(|asker| !asker.is_closed());
            askers.push(asker);
        }
        self.asked.notify_one();
        timeout(PATIENCE, answer).await.ok()?.ok()
    }

    async fn scrape(&self) -> String {
        let load = self.load().await;
        // A copy, so that traffic does not wait for the encoding.
        let counts = lock(&self.counts).clone();
        let page = Page {
            counts,
            load,
            dropped_events: self.outputs.log.dropped(),
            feed: self.outputs.feed.counts(),
            spans: self
                .outputs
                .exporter
                .as_deref()
                .map(Exporter::counts)
                .unwrap_or_default(),
        };
        page.into_text()
    }
}

impl Sink for Metrics {
    fn emit(&self, event: Event<'_>) {
        match event {
            Event::Ready => self.is_ready.store(true, Ordering::Relaxed),
            // These are many and count for nothing, so they are spared the lock.
            Event::Request(_) | Event::Message(..) => {}
            _ => lock(&self.counts).count(event),
        }
    }
}

/// Far longer than a busy thread's turn, and well inside the 10 s that Prometheus gives a scrape.
const PATIENCE: Duration = Duration::from_secs(2);
