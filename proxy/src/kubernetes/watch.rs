//! Lists this node's pods, and follows them for as long as Weir runs.
//!
//! kube's `watcher` does not say when an outage is over, and it keeps each pod's whole metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as _;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use kube::{Client, Config};
use serde::Deserialize;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::body;
use super::pod::{Metadata, Pod};
use crate::error::{Error, HELP};
use crate::output::Service;

/// Which pods are wanted.
#[derive(Clone)]
pub(crate) struct Query {
    pub(crate) node: String,
    pub(crate) labels: String,
}

/// The selected pods, as the API server last gave them.
pub(crate) struct Watch {
    changes: UnboundedReceiver<Result<Change, Error>>,
    /// By uid.
    pods: BTreeMap<String, Pod>,
}

/// What is selected now, and the last that was seen of the pods that have just ceased to be.
pub(crate) struct Listing {
    /// By [`Pod::running_uid`].
    pub(crate) selected: BTreeMap<String, Pod>,
    pub(crate) departed: Vec<Pod>,
}

enum Change {
    Listed(Vec<Pod>),
    Applied(Pod),
    Departed(Pod),
    /// The pod with this uid was deleted while there was no watch.
    Vanished(String),
}

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
    items: Vec<Pod>,
}

impl Watch {
    /// Talks to the API server on the `service` thread.
    pub(crate) fn start(query: Query, service: &Service) -> Self {
        let (sender, changes) = unbounded_channel();
        service.spawn(async move || {
            let error = match Follower::new(query, sender.clone()).await {
                Ok(follower) => follower.follow().await,
                Err(error) => error,
            };
            drop(sender.send(Err(error)));
        });
        Self {
            changes,
            pods: BTreeMap::new(),
        }
    }

    /// Waits for a change, and loses none if it is cancelled. Only the first call can fail.
    pub(crate) async fn next(&mut self) -> Result<Listing, Error> {
        let Some(first) = self.changes.recv().await else {
            return std::future::pending().await;
        };
        let mut departed = Vec::new();
        let mut waiting = Some(first);
        while let Some(change) = waiting {
            let keyed = |pod: Pod| (pod.metadata.uid.clone(), pod);
            match change? {
                Change::Listed(pods) => self.pods = pods.into_iter().map(keyed).collect(),
                Change::Applied(pod) => self.pods.extend([keyed(pod)]),
                Change::Departed(pod) => {
                    self.pods.remove(&pod.metadata.uid);
                    departed.push(pod);
                }
                Change::Vanished(uid) => {
                    if let Some(mut pod) = self.pods.remove(&uid) {
                        pod.terminate();
                        departed.push(pod);
                    }
                }
            }
            waiting = self.changes.try_recv().ok();
        }
        let keyed = |pod: &Pod| (pod.running_uid().to_owned(), pod.clone());
        let selected = self.pods.values().map(keyed).collect();
        Ok(Listing { selected, departed })
    }
}

struct Follower {
    client: Client,
    server: String,
    query: Query,
    changes: UnboundedSender<Result<Change, Error>>,
    has_listed: bool,
    /// The uids of the pods that are selected.
    known: BTreeSet<String>,
    /// The advice that was last given in this outage, if there is one.
    outage: Option<&'static str>,
    pause: Duration,
}

impl Follower {
    async fn new(
        query: Query,
        changes: UnboundedSender<Result<Change, Error>>,
    ) -> Result<Self, Error> {
        let unusable = |error: &dyn std::error::Error| {
            Error::new(format!("cannot find the Kubernetes API server: {error}"))
                .help("run Weir in a pod that has a service account's token, or set KUBECONFIG")
        };
        let mut config = Config::infer().await.map_err(|error| unusable(&error))?;
        // Its retries would hide an outage for minutes.
        config.default_retry = false;
        Ok(Self {
            server: config.cluster_url.to_string(),
            client: Client::try_from(config).map_err(|error| unusable(&error))?,
            query,
            changes,
            has_listed: false,
            known: BTreeSet::new(),
            outage: None,
            pause: SHORTEST_PAUSE,
        })
    }

    /// Returns only if the first list is refused, which waiting will not mend.
    async fn follow(mut self) -> Error {
        loop {
            let Err(failure) = self.list_and_watch().await;
            let (code, cause) = match &failure {
                kube::Error::Api(status) => (status.code, status.message.clone()),
                other => (0, innermost(other)),
            };
            let (server, help) = (&self.server, advice(code));
            let problem = format!("cannot watch pods at {server}: {cause}");
            match code {
                400 if !self.has_listed => return Error::usage(problem).help(help),
                401 | 403 if !self.has_listed => return Error::new(problem).help(help),
                // The watch has expired, which is routine.
                410 => {}
                _ if self.outage.replace(help) == Some(help) => {}
                _ => tracing::warn!("{problem}{HELP}{help}"),
            }
            // Every node loses the server at once, and they should not all come back at once.
            let share = RandomState::new().hash_one(()) as u8;
            sleep(self.pause / 2 + self.pause * share.into() / 512).await;
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
        }
    }

    async fn list_and_watch(&mut self) -> kube::Result<std::convert::Infallible> {
        let list = self.list(&self.query.labels).await?;
        let listed = BTreeSet::from_iter(list.items.iter().map(|it| it.metadata.uid.clone()));
        for uid in self.deleted_among(&self.known - &listed).await? {
            self.send(Change::Vanished(uid));
        }
        (self.known, self.has_listed) = (listed, true);
        self.send(Change::Listed(list.items));

        let mut version = list.metadata.resource_version;
        loop {
            let start = Instant::now();
            within(TERM + PATIENCE, self.watch(&mut version)).await?;
            self.pause = SHORTEST_PAUSE;
            // Something on the way may end each watch at once.
            sleep_until(start + SHORTEST_PAUSE).await;
        }
    }

    /// A pod that is `missing` from a list has lost its label, or else it has been deleted, and its
    /// processes may still run. Only a list of all the node's pods tells which.
    async fn deleted_among(&self, mut missing: BTreeSet<String>) -> kube::Result<BTreeSet<String>> {
        if !missing.is_empty() {
            let all = self.list("").await?.items;
            for pod in all.iter().filter(|pod| !pod.is_terminating()) {
                missing.remove(&pod.metadata.uid);
            }
        }
        Ok(missing)
    }

    async fn list(&self, labels: &str) -> kube::Result<List> {
        let wanted = ListParams::default().fields(&self.fields()).labels(labels);
        let request = Request::new(PODS).list(&wanted);
        let request = request.map_err(kube::Error::BuildRequest)?;
        within(PATIENCE, body::fetch(&self.client, request)).await
    }

    /// Follows changes from `version` on, until the server ends the watch.
    async fn watch(&mut self, version: &mut String) -> kube::Result<()> {
        let wanted = WatchParams::default().fields(&self.fields());
        let wanted = (wanted.labels(&self.query.labels)).timeout(TERM.as_secs() as u32);
        let request = Request::new(PODS).watch(&wanted, version);
        let request = request.map_err(kube::Error::BuildRequest)?;
        let events = self.client.request_events::<Pod>(request).await?;
        if self.outage.take().is_some() {
            tracing::info!("watching pods at {} again", self.server);
        }
        let mut events = pin!(events);
        while let Some(event) = events.next().await.transpose()? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    version.clone_from(&pod.metadata.resource_version);
                    self.known.insert(pod.metadata.uid.clone());
                    self.send(Change::Applied(pod));
                }
                WatchEvent::Deleted(pod) => {
                    version.clone_from(&pod.metadata.resource_version);
                    self.known.remove(&pod.metadata.uid);
                    self.send(Change::Departed(pod));
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
            self.pause = SHORTEST_PAUSE;
        }
        Ok(())
    }

    fn fields(&self) -> String {
        format!("spec.nodeName={}", self.query.node)
    }

    fn send(&self, change: Change) {
        // Nobody listens once Weir is stopping.
        let _ = self.changes.send(Ok(change));
    }
}

/// A server that has lost power closes no connection.
async fn within<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> kube::Result<T> {
    let late = |_| kube::Error::Service(format!("no answer in {} s", limit.as_secs()).into());
    timeout(limit, call).await.map_err(late)?
}

fn innermost(error: &kube::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().unwrap_or(error).to_string()
}

fn advice(status: u16) -> &'static str {
    match status {
        400 => "give --selector as kubectl takes it, as in 'weir/capture=enabled,tier!=test'",
        401 => "renew the token of Weir's service account, or the credentials in KUBECONFIG",
        403 => "bind Weir's account to a ClusterRole that may `list` and `watch` pods",
        _ => "Weir keeps trying; meanwhile captured pods stay so, and new ones are not seen",
    }
}

const PODS: &str = "/api/v1/pods";

/// How long the server is asked to keep one watch. A silent loss is noticed soon after.
const TERM: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(30);

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

/// A pod that starts after an outage may go unseen for this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
