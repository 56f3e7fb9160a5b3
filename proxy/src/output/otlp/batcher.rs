//! Takes batches from the queue, encodes and exports them, and accounts for every span.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prost::Message;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep};

use super::collector::{Collector, closed};
use super::identity::{Identity, SpanId};
use super::queue::{Ended, Queue};
use super::{conventions, proto};
use crate::session::Lineage;

pub(super) struct Batcher {
    queue: Arc<Queue>,
    collector: Collector,
    resource: BTreeMap<String, String>,
    delay: Duration,
    closing: Receiver<bool>,
    roots: Roots,
    in_flight: u64,
    /// Why spans were last lost, unless it was for want of room.
    problem: Option<String>,
    /// When the last warning was given, and how many spans had been dropped by then.
    warned: Option<(Instant, u64)>,
}

impl Batcher {
    pub(super) fn new(
        queue: Arc<Queue>,
        collector: Collector,
        resource: BTreeMap<String, String>,
        delay: Duration,
        closing: Receiver<bool>,
    ) -> Self {
        Self {
            queue,
            collector,
            resource,
            delay,
            closing,
            roots: Roots::default(),
            in_flight: 0,
            problem: None,
            warned: None,
        }
    }

    pub(super) async fn run(mut self) {
        let closing = self.closing.clone();
        let deadline = async {
            closed(&closing).await;
            sleep(FLUSH).await;
        };
        tokio::select! {
            () = self.work() => {}
            () = deadline => {
                let lost = self.in_flight + self.queue.len() as u64;
                self.queue.dropped.fetch_add(lost, Relaxed);
                self.problem = Some("it had not taken them when Weir stopped".to_owned());
            }
        }
        self.warn(Duration::ZERO);
    }

    async fn work(&mut self) {
        loop {
            let delayed = async {
                self.queue.occupied().await;
                tokio::select! {
                    () = sleep(self.delay) => {}
                    () = self.queue.ripe() => {}
                }
            };
            tokio::select! {
                () = delayed => {}
                () = closed(&self.closing) => {}
            }
            let batch = self.queue.take();
            if batch.is_empty() {
                return;
            }
            self.export(batch).await;
            self.warn(QUIET);
        }
    }

    async fn export(&mut self, batch: Vec<Ended>) {
        let (request, roots) = self.encode(&batch);
        self.in_flight = (batch.len() + roots.len()) as u64;
        drop(batch);
        let result = self.collector.export(request).await;
        let sent = std::mem::take(&mut self.in_flight);
        let (lost, problem) = match result {
            Ok(rejected) => (
                rejected.min(sent),
                "it rejected them; its own log says why".to_owned(),
            ),
            Err(problem) => {
                // The next call of each conversation brings its root again.
                roots.iter().for_each(|root| self.roots.forget(root));
                (sent, problem)
            }
        };
        self.queue.exported.fetch_add(sent - lost, Relaxed);
        self.queue.dropped.fetch_add(lost, Relaxed);
        if lost > 0 {
            self.problem = Some(problem);
        }
    }

    /// Also gives the conversations' roots that it has added.
    fn encode(&mut self, batch: &[Ended]) -> (Vec<u8>, Vec<SpanId>) {
        let (mut workloads, mut roots) = (BTreeMap::new(), Vec::new());
        for ended in batch {
            let peers = &ended.call.peers;
            let entry = workloads.entry((&peers.workload.id, peers.container_id()));
            let (_, spans) = entry.or_insert((peers, Vec::new()));
            if ended.call.placement.lineage == Lineage::Conversation {
                let root = Identity::of_conversation(&ended.call);
                if self.roots.insert(root.span) {
                    spans.push(conventions::conversation(ended, &root));
                    roots.push(root.span);
                }
            }
            spans.push(conventions::span(ended, &Identity::of(&ended.call)));
        }
        let group = |(peers, spans): (&Arc<_>, _)| proto::ResourceSpans {
            resource: conventions::resource(peers, &self.resource),
            scope_spans: proto::ScopeSpans {
                scope: conventions::scope(),
                spans,
            },
        };
        let resource_spans = workloads.into_values().map(group).collect();
        (
            proto::ExportRequest { resource_spans }.encode_to_vec(),
            roots,
        )
    }

    /// Tells of new drops, unless the last warning is less than `quiet` ago.
    fn warn(&mut self, quiet: Duration) {
        let dropped = self.queue.dropped.load(Relaxed);
        let is_due = |(time, told): (Instant, u64)| dropped > told && time.elapsed() >= quiet;
        if self.warned.map_or(dropped > 0, is_due) {
            let problem = self.problem.take();
            let problem = problem.as_deref().unwrap_or(OVERFLOW);
            let collector = &self.collector.destination;
            tracing::warn!("spans for {collector} are dropped, {dropped} so far: {problem}");
            self.warned = Some((Instant::now(), dropped));
        }
    }
}

/// The conversations whose root has been sent. Those that are longest silent are forgotten.
#[derive(Default)]
struct Roots {
    recent: HashSet<SpanId>,
    older: HashSet<SpanId>,
}

impl Roots {
    /// Whether it is new.
    fn insert(&mut self, root: SpanId) -> bool {
        if self.recent.len() >= RECENT_ROOTS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(root) && !self.older.remove(&root)
    }

    fn forget(&mut self, root: &SpanId) {
        self.recent.remove(root);
        self.older.remove(root);
    }
}

const OVERFLOW: &str = "they come faster than it takes them; lower the rate with OTEL_TRACES_SAMPLER, or raise \
     OTEL_BSP_MAX_QUEUE_SIZE";
const RECENT_ROOTS: usize = 16 << 10;
/// How long a collector may hold up Weir's exit.
const FLUSH: Duration = Duration::from_secs(2);
/// Between two warnings.
const QUIET: Duration = Duration::from_secs(60);
