//! The store as the relay's threads share it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use http::HeaderName;

use super::book::Book;
use super::store::Store;
use super::{Events, Retired, SessionSettings, Workload};
use crate::sync::lock;

/// The sessions of all workloads.
pub(crate) struct Sessions {
    store: Mutex<Store>,
    /// Each book's workload, as the way in has it: once that is gone, no more traffic can come.
    workloads: Mutex<Vec<(Weak<Workload>, u64)>>,
    /// As at start. The bounds that a reload changes are the store's, and `kept_events`.
    settings: SessionSettings,
    kept_events: AtomicUsize,
    events: Events,
}

impl Sessions {
    pub(crate) fn new(settings: SessionSettings, events: Events) -> Arc<Self> {
        Arc::new(Self {
            store: Mutex::new(Store::new(settings.clone())),
            workloads: Mutex::default(),
            kept_events: AtomicUsize::new(settings.events),
            settings,
            events,
        })
    }

    /// Takes the bounds of `settings`. What is over them is evicted as calls come.
    pub(crate) fn resize(&self, settings: &SessionSettings) {
        lock(&self.store).settings = settings.clone();
        self.kept_events.store(settings.events, SeqCst);
    }

    /// Begins a workload's sessions. They end when the last reference to `workload` has gone.
    pub(crate) fn ledger(self: &Arc<Self>, workload: &Arc<Workload>) -> Arc<Ledger> {
        // A cgroup that is attached again must not have two books under its one id.
        self.close_the_gone();
        let copy = Arc::new(Workload::clone(workload));
        let mut book = Book::new(copy.clone(), self.events.clone(), now());
        book.serves = self.settings.expects_callers;
        let number = lock(&self.store).open(book);
        lock(&self.workloads).push((Arc::downgrade(workload), number));
        Arc::new(Ledger {
            workload: copy,
            sessions: self.clone(),
            number,
            serves: AtomicBool::new(self.settings.expects_callers),
            converses: AtomicBool::new(false),
        })
    }

    /// Ends what is idle or gone, for as long as it is polled.
    pub(crate) async fn tend(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP).await;
            self.close_the_gone();
            for (_, number) in lock(&self.workloads).iter() {
                lock(&self.store).sweep(*number, now());
            }
        }
    }

    fn close_the_gone(&self) {
        let mut workloads = lock(&self.workloads);
        for (_, number) in workloads.extract_if(.., |(workload, _)| workload.strong_count() == 0) {
            lock(&self.store).close(number, Retired::Detached);
        }
    }

    /// Shows `read` the books, by their numbers, under the lock.
    pub(super) fn read<T>(&self, read: impl FnOnce(&BTreeMap<u64, Book>) -> T) -> T {
        read(&lock(&self.store).books)
    }

    /// Ends every session, and logs all totals.
    pub(crate) fn close(&self) {
        for (_, number) in lock(&self.workloads).drain(..) {
            lock(&self.store).close(number, Retired::Shutdown);
        }
    }
}

/// One workload's way to its sessions.
pub(crate) struct Ledger {
    /// What its events are to refer to, since those that are kept must not keep the original alive.
    pub(crate) workload: Arc<Workload>,
    sessions: Arc<Sessions>,
    number: u64,
    /// What the book last said, so that a call that cannot join a session needs no lock to know it.
    serves: AtomicBool,
    converses: AtomicBool,
}

impl Ledger {
    /// Notes that the workload has been attached, with inbound ports or without.
    pub(crate) fn attached(&self, expects_callers: bool) {
        self.with(|book, _| (book.is_captured, book.serves) = (true, expects_callers));
    }

    /// Whether the workload has an inbound side.
    pub(crate) fn serves(&self) -> bool {
        self.serves.load(SeqCst)
    }

    /// Whether there may be a session that a call could join without naming it.
    pub(super) fn has_sessions(&self) -> bool {
        self.serves() || self.converses.load(SeqCst)
    }

    /// The request headers that name a session.
    pub(super) fn headers(&self) -> &[HeaderName] {
        &self.sessions.settings.headers
    }

    /// How many events one session keeps.
    pub(super) fn kept_events(&self) -> usize {
        self.sessions.kept_events.load(SeqCst)
    }

    /// Gives the default once the workload's sessions have ended.
    pub(super) fn with<T: Default>(&self, act: impl FnOnce(&mut Book, Instant) -> T) -> T {
        let now = now();
        let act = |book: &mut Book| {
            let result = act(book, now);
            for (flag, value) in [
                (&self.serves, book.serves),
                (&self.converses, !book.ids.is_empty()),
            ] {
                if flag.load(SeqCst) != value {
                    flag.store(value, SeqCst);
                }
            }
            result
        };
        let result = lock(&self.sessions.store).with(self.number, act);
        result.unwrap_or_default()
    }
}

/// By the runtime's clock, which tests can move.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

const SWEEP: Duration = Duration::from_secs(1);
