//! `GET /v1/events`: the live events, for readers that may be slow or stuck.
//!
//! Traffic only copies each line into one [`Ring`], however many subscribe. Each [`Subscriber`]
//! reads the ring on the service thread, filters, and charges what passes to a budget of its own.

mod outbox;
mod ring;
mod subscriber;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ring::Ring;
pub(super) use subscriber::Subscriber;
use tokio::sync::Notify;

use super::filter::Filter;
use crate::error::Error;
use crate::limits::{Limits, Timeouts};
use crate::sync::lock;

/// The latest events, and what their subscribers share.
pub(crate) struct Feed {
    ring: Mutex<Ring>,
    /// Signalled when the ring has an event that someone awaits, or is closed.
    changed: Notify,
    /// Signalled when a subscriber has gone.
    left: Notify,
    policy: Mutex<Policy>,
    counts: Mutex<FeedCounts>,
    unread: Unread,
}

/// Asks the kernel how much a Unix socket holds that its peer has not read.
type Unread = fn(BorrowedFd<'_>) -> io::Result<usize>;

impl Feed {
    pub(crate) fn new(limits: &Limits, timeouts: &Timeouts, unread: Unread) -> Arc<Self> {
        Arc::new(Self {
            ring: Mutex::new(Ring::new(limits.pending_bytes)),
            changed: Notify::new(),
            left: Notify::new(),
            policy: Mutex::new(Policy::new(limits, timeouts)),
            counts: Mutex::default(),
            unread,
        })
    }

    /// Sets the budget and the stall time of those who subscribe from now on.
    pub(crate) fn configure(&self, limits: &Limits, timeouts: &Timeouts) {
        lock(&self.ring).allow(limits.pending_bytes);
        *lock(&self.policy) = Policy::new(limits, timeouts);
    }

    /// Takes an event's JSON line, less the envelope, and numbers it. It is called on the data path.
    ///
    /// `numbered` runs before the next event gets its number, so the log has the feed's order too.
    pub(super) fn push(&self, line: &[u8], numbered: impl FnOnce(u64)) {
        let mut ring = lock(&self.ring);
        numbered(ring.end());
        let is_awaited = ring.push(line);
        drop(ring);
        if is_awaited {
            self.changed.notify_waiters();
        }
    }

    /// Begins after the event `last`, or else with the next one. Fails if there are too many.
    pub(super) fn subscribe(
        self: &Arc<Self>,
        filter: Filter,
        last: Option<LastEvent>,
    ) -> Result<Subscriber, Error> {
        let mut counts = lock(&self.counts);
        if counts.subscribers == MOST_SUBSCRIBERS {
            let problem = format!("the feed already has {MOST_SUBSCRIBERS} subscribers");
            return Err(Error::new(problem).help("stop one of them, or read the log"));
        }
        counts.subscribers += 1;
        lock(&self.ring).set_watched(true);
        drop(counts);
        Ok(Subscriber::new(Arc::clone(self), filter, last))
    }

    pub(crate) fn counts(&self) -> FeedCounts {
        *lock(&self.counts)
    }

    /// Ends each subscription, so that its reader turns to the Weir that has the admin socket now.
    pub(crate) fn give_way(&self) {
        self.end("taken_over");
    }

    fn end(&self, reason: &'static str) {
        lock(&self.ring).ending.get_or_insert(reason);
        self.changed.notify_waiters();
    }

    /// Gives each subscriber the last events and an ending, unless it keeps Weir waiting too long.
    pub(crate) async fn close(&self) {
        self.end("shutdown");
        let deserted = async {
            while self.counts().subscribers > 0 {
                self.left.notified().await;
            }
        };
        if tokio::time::timeout(CLOSE_DEADLINE, deserted)
            .await
            .is_err()
        {
            tracing::warn!("a subscriber is not keeping up, so it misses the last events");
        }
    }

    fn leave(&self) {
        let mut counts = lock(&self.counts);
        counts.subscribers -= 1;
        lock(&self.ring).set_watched(counts.subscribers > 0);
        self.left.notify_one();
    }
}

/// The feed's state and history, over all subscribers. A send is one event for one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FeedCounts {
    pub(crate) subscribers: u64,
    /// Accepted, and not yet read.
    pub(crate) pending_events: u64,
    pub(crate) pending_bytes: u64,
    /// Sends that fitted the budget.
    pub(crate) accepted: u64,
    /// Sends that were larger than the whole budget.
    pub(crate) oversized: u64,
    /// Sends that did not fit what was left, and so ended a subscription.
    pub(crate) overflow: u64,
}

/// What a `Last-Event-ID` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LastEvent {
    /// The event with this `seq`. 0 is before all that are kept.
    OfThisRun(u64),
    OfAnotherRun,
}

impl LastEvent {
    /// Reads `RUN-SEQ`, or `SEQ` alone.
    pub(super) fn parse(id: &str) -> Result<Self, Error> {
        let ours = super::json::run();
        let (run, sequence) = id.rsplit_once('-').unwrap_or((ours, id));
        match sequence.parse() {
            Ok(sequence) if run == ours => Ok(Self::OfThisRun(sequence)),
            Ok(_) if !run.is_empty() => Ok(Self::OfAnotherRun),
            _ => Err(Error::usage(format!("`{id}` is not an event's id"))
                .help("give Last-Event-ID the `id` of an event, or 0 for all that are kept")),
        }
    }
}

/// What one subscriber is allowed.
#[derive(Clone, Copy)]
struct Policy {
    events: usize,
    bytes: usize,
    stall: Duration,
}

impl Policy {
    fn new(limits: &Limits, timeouts: &Timeouts) -> Self {
        Self {
            events: limits.pending_events,
            bytes: limits.pending_bytes,
            stall: timeouts.stall,
        }
    }
}

/// Each may hold `limits.pending_bytes`.
const MOST_SUBSCRIBERS: u64 = 64;
/// With the default `timeouts.drain` and the log's deadline, inside the 10 s that Docker gives.
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);
