//! A2A's operations, by their JSON-RPC names and by their HTTP+JSON routes.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::pipeline::{Exchange, Request};

/// An operation's JSON-RPC method in each version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Operation {
    pub(super) v0_3: &'static str,
    pub(super) v1_0: &'static str,
}

impl Operation {
    pub(super) fn named(method: &str) -> Option<Self> {
        OPERATIONS
            .into_iter()
            .find(|operation| operation.v0_3 == method || operation.v1_0 == method)
    }

    pub(super) fn sends_message(self) -> bool {
        self == SEND || self == STREAM
    }

    pub(super) fn streams(self) -> bool {
        self == STREAM || self == SUBSCRIBE
    }

    /// The methods that send a message.
    pub(super) fn sends() -> impl Iterator<Item = &'static str> {
        [SEND, STREAM].into_iter().flat_map(|it| [it.v0_3, it.v1_0])
    }

    const fn new(v0_3: &'static str, v1_0: &'static str) -> Self {
        Self { v0_3, v1_0 }
    }
}

/// What version 1.0 calls a method. One that is no known operation's stays as it is.
pub(in crate::plugins) fn name_in_1_0(method: &str) -> &str {
    Operation::named(method).map_or(method, |operation| operation.v1_0)
}

/// A request that has the form of an HTTP+JSON operation.
pub(super) struct Route<'a> {
    pub(super) operation: Operation,
    /// The path before the operation's own part.
    pub(super) base: &'a str,
    pub(super) task: Option<&'a str>,
}

impl<'a> Route<'a> {
    pub(super) fn of(request: &Request<'a>) -> Option<Self> {
        let method = request.method();
        let (parent, last) = request.path().trim_end_matches('/').rsplit_once('/')?;
        let route = |operation, base, task| {
            Some(Self {
                operation,
                base,
                task,
            })
        };
        let of_task = |operation, path: &'a str| {
            let (parent, task) = path.rsplit_once('/')?;
            route(operation, parent.strip_suffix("/tasks")?, Some(task))
        };
        match (method, last) {
            ("POST", "message:send") => return route(SEND, parent, None),
            ("POST", "message:stream") => return route(STREAM, parent, None),
            ("GET", "tasks") => return route(LIST, parent, None),
            ("GET", "extendedAgentCard") => return route(EXTENDED_CARD, parent, None),
            ("GET", "card") if parent.ends_with("/v1") => {
                return route(EXTENDED_CARD, parent, None);
            }
            ("POST", "pushNotificationConfigs") => return of_task(SET_PUSH, parent),
            ("GET", "pushNotificationConfigs") => return of_task(LIST_PUSH, parent),
            _ => {}
        }
        if let Some(task) = parent.strip_suffix("/pushNotificationConfigs") {
            return match method {
                "GET" => of_task(GET_PUSH, task),
                "DELETE" => of_task(DELETE_PUSH, task),
                _ => None,
            };
        }
        let base = parent.strip_suffix("/tasks")?;
        match (method, last.rsplit_once(':')) {
            ("POST", Some((task, "cancel"))) => route(CANCEL, base, Some(task)),
            ("GET" | "POST", Some((task, "subscribe"))) => route(SUBSCRIBE, base, Some(task)),
            ("GET", _) => route(GET, base, Some(last)),
            _ => None,
        }
    }
}

/// The base URLs that workloads have sent messages to.
///
/// Version 0.3 has no header, so nothing else tells its `GET /v1/tasks/1` from any other service's.
/// This is a cache of keyed hashes with one to a slot: a newcomer may push an older base out, until
/// the next message to it.
#[derive(Default)]
pub(super) struct Routes {
    slots: OnceLock<Box<[AtomicU64]>>,
    hasher: RandomState,
}

impl Routes {
    pub(super) fn learn(&self, base: &str, exchange: &Exchange) {
        let slots = self
            .slots
            .get_or_init(|| (0..SLOTS).map(|_| AtomicU64::new(0)).collect());
        let hash = self.hash(base, exchange);
        slots[hash as usize % SLOTS].store(hash, Relaxed);
    }

    pub(super) fn knows(&self, base: &str, exchange: &Exchange) -> bool {
        let hash = self.hash(base, exchange);
        self.slots
            .get()
            .is_some_and(|slots| slots[hash as usize % SLOTS].load(Relaxed) == hash)
    }

    fn hash(&self, base: &str, exchange: &Exchange) -> u64 {
        self.hasher
            .hash_one((exchange.workload_id(), exchange.host(), base))
    }
}

/// 128 KiB, in which a node's few hundred pairs of workload and agent seldom meet.
const SLOTS: usize = 16 * 1024;

const SEND: Operation = Operation::new("message/send", "SendMessage");
const STREAM: Operation = Operation::new("message/stream", "SendStreamingMessage");
const GET: Operation = Operation::new("tasks/get", "GetTask");
const LIST: Operation = Operation::new("tasks/list", "ListTasks");
const CANCEL: Operation = Operation::new("tasks/cancel", "CancelTask");
const SUBSCRIBE: Operation = Operation::new("tasks/resubscribe", "SubscribeToTask");
const SET_PUSH: Operation = Operation::new(
    "tasks/pushNotificationConfig/set",
    "CreateTaskPushNotificationConfig",
);
const GET_PUSH: Operation = Operation::new(
    "tasks/pushNotificationConfig/get",
    "GetTaskPushNotificationConfig",
);
const LIST_PUSH: Operation = Operation::new(
    "tasks/pushNotificationConfig/list",
    "ListTaskPushNotificationConfigs",
);
const DELETE_PUSH: Operation = Operation::new(
    "tasks/pushNotificationConfig/delete",
    "DeleteTaskPushNotificationConfig",
);
const EXTENDED_CARD: Operation =
    Operation::new("agent/getAuthenticatedExtendedCard", "GetExtendedAgentCard");

const OPERATIONS: [Operation; 11] = [
    SEND,
    STREAM,
    GET,
    LIST,
    CANCEL,
    SUBSCRIBE,
    SET_PUSH,
    GET_PUSH,
    LIST_PUSH,
    DELETE_PUSH,
    EXTENDED_CARD,
];
