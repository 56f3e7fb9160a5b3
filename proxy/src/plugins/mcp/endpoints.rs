//! Joins the two halves of HTTP+SSE, where a call is posted on one connection and answered on another.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard};

use tokio::sync::mpsc;

use super::identity;
use crate::pipeline::{Exchange, Request};
use crate::session::{Mcp, Scalar};
use crate::sync::lock;

/// The open streams, and the calls that wait for an answer on them.
#[derive(Default)]
pub(super) struct Endpoints {
    /// By the workload's id, so that none can see another's calls or push them out.
    workloads: Mutex<HashMap<String, Workload>>,
    hasher: RandomState,
}

/// A keyed hash of the URL that a stream told its client to post to, which holds a session's id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint(u64);

#[derive(Default)]
struct Workload {
    /// How many open streams have named each endpoint. A stream names only one.
    streams: HashMap<Endpoint, usize>,
    /// The way into the latest of them, if any plugin can deny a call.
    inboxes: HashMap<Endpoint, mpsc::Sender<String>>,
    /// Oldest first.
    waiting: VecDeque<(Endpoint, Mcp)>,
}

impl Endpoints {
    /// Registers the stream whose `endpoint` frame has this data, if that is a URL.
    pub(super) fn open(&self, data: &[u8], exchange: &mut Exchange) -> Option<Endpoint> {
        let url = str::from_utf8(data).ok()?.trim();
        if !url.contains(['/', '?']) || url.contains([' ', '\n', '"', '{']) {
            return None;
        }
        let url = url.split('#').next()?;
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let path = if path.is_empty() {
            exchange.path()
        } else {
            path
        };
        let endpoint = self.endpoint(path, query, exchange);
        let mut workloads = self.lock();
        let workload = workloads
            .entry(exchange.workload_id().to_owned())
            .or_default();
        *workload.streams.entry(endpoint).or_default() += 1;
        workload
            .inboxes
            .extend(exchange.open_inbox().map(|inbox| (endpoint, inbox)));
        Some(endpoint)
    }

    /// Frees what an ended stream held.
    pub(super) fn close(&self, endpoint: Endpoint, exchange: &Exchange) {
        let mut workloads = self.lock();
        let Some(workload) = workloads.get_mut(exchange.workload_id()) else {
            return;
        };
        match workload.streams.get_mut(&endpoint) {
            Some(streams @ 2..) => *streams -= 1,
            _ => {
                workload.streams.remove(&endpoint);
                workload.inboxes.remove(&endpoint);
                workload.waiting.retain(|(on, _)| *on != endpoint);
            }
        }
        if workload.streams.is_empty() {
            workloads.remove(exchange.workload_id());
        }
    }

    /// The open endpoint that this request is posted to.
    pub(super) fn find(&self, request: &Request<'_>, exchange: &Exchange) -> Option<Endpoint> {
        if request.method() != "POST" {
            return None;
        }
        let workloads = self.lock();
        let streams = &workloads.get(exchange.workload_id())?.streams;
        let endpoint = self.endpoint(
            request.path(),
            request.query().unwrap_or_default(),
            exchange,
        );
        streams.contains_key(&endpoint).then_some(endpoint)
    }

    pub(super) fn inbox(
        &self,
        endpoint: Endpoint,
        exchange: &Exchange,
    ) -> Option<mpsc::Sender<String>> {
        self.lock()
            .get(exchange.workload_id())?
            .inboxes
            .get(&endpoint)
            .cloned()
    }

    /// Remembers calls until their answers come.
    pub(super) fn expect<'c>(
        &self,
        endpoint: Endpoint,
        calls: impl Iterator<Item = &'c Mcp>,
        exchange: &Exchange,
    ) {
        let mut workloads = self.lock();
        let workload = workloads.get_mut(exchange.workload_id());
        let Some(workload) = workload.filter(|workload| workload.streams.contains_key(&endpoint))
        else {
            return;
        };
        for call in calls {
            // A cancelled call is never answered, and its id may be used again.
            workload.take(endpoint, call.id.as_ref());
            if workload.waiting.len() == MAX_WAITING {
                workload.waiting.pop_front();
            }
            workload.waiting.push_back((endpoint, identity(call)));
        }
    }

    /// Gives the call that has this id, and forgets it.
    pub(super) fn take(&self, endpoint: Endpoint, id: &Scalar, exchange: &Exchange) -> Option<Mcp> {
        self.lock()
            .get_mut(exchange.workload_id())?
            .take(endpoint, Some(id))
    }

    /// Only a path's last segment counts, which is the same whether the URL is relative or not. The
    /// host is the stream's own, since clients refuse an endpoint on any other.
    fn endpoint(&self, path: &str, query: &str, exchange: &Exchange) -> Endpoint {
        let segment = path.trim_end_matches('/').rsplit('/').next();
        Endpoint(self.hasher.hash_one((exchange.host(), segment, query)))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Workload>> {
        lock(&self.workloads)
    }
}

impl Workload {
    fn take(&mut self, endpoint: Endpoint, id: Option<&Scalar>) -> Option<Mcp> {
        let mut waiting = self.waiting.iter();
        let position = waiting.position(|(on, call)| *on == endpoint && call.id.as_ref() == id)?;
        self.waiting.remove(position).map(|(_, call)| call)
    }
}

/// For one workload. Past it the oldest call is forgotten, and its answer is logged by id alone.
const MAX_WAITING: usize = 512;
