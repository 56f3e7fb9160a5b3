//! The mount namespaces that are injected into. Workloads may share one, and so its copies.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::job::{Job, Order, Report, Turn, Users, lend};
use super::store::Store;

pub(super) struct Sites {
    certificate: Arc<str>,
    by_inode: RefCell<HashMap<u64, Weak<Site>>>,
    /// It lasts for as long as any site does.
    store: RefCell<Weak<Store>>,
    queue: Rc<Semaphore>,
}

impl Sites {
    pub(super) fn new(certificate: Arc<str>) -> Self {
        Self {
            certificate,
            by_inode: RefCell::default(),
            store: RefCell::default(),
            queue: Rc::new(Semaphore::new(MAX_QUEUED)),
        }
    }

    /// Counts a workload as one more that uses `namespace`. If that `is_alone`, as a command's is,
    /// there is no other to share copies with.
    pub(super) fn join(&self, inode: u64, namespace: File, is_alone: bool) -> Tenancy {
        let mut by_inode = self.by_inode.borrow_mut();
        by_inode.retain(|_, site| site.strong_count() > 0);
        let site = by_inode.get(&inode).and_then(Weak::upgrade);
        let site = site.unwrap_or_else(|| {
            Rc::new(Site {
                namespace: Some(namespace),
                certificate: Arc::clone(&self.certificate),
                store: if is_alone { None } else { self.store() },
                tenants: Cell::new(0),
                turns: Arc::default(),
                helpers: Rc::default(),
                queue: Rc::clone(&self.queue),
            })
        });
        by_inode.insert(inode, Rc::downgrade(&site));
        site.tenants.update(|tenants| tenants + 1);
        Tenancy(site)
    }

    fn store(&self) -> Option<Rc<Store>> {
        let known = self.store.borrow().upgrade();
        let store = known.or_else(|| {
            let explain = |error: &_| tracing::debug!("copies of bundles are not shared: {error}");
            Store::new().inspect_err(explain).ok().map(Rc::new)
        })?;
        self.store.replace(Rc::downgrade(&store));
        Some(store)
    }
}

/// One workload's use of a namespace. Dropping it leaves the CA there.
pub(super) struct Tenancy(Rc<Site>);

impl Tenancy {
    /// Covers the bundles of `users`, and searches for others for as long as `search`.
    pub(super) fn visit(
        &self,
        users: Users,
        search: Duration,
        is_one_of_many: bool,
    ) -> impl Future<Output = Vec<Report>> + use<> {
        let site = Rc::clone(&self.0);
        async move {
            let order = Order {
                certificate: site.certificate.to_string(),
                users,
                search,
                store: site.store.as_ref().map(|store| store.path()),
            };
            let visit = async { site.job(Some(order)).run(site.turn().await).await };
            match is_one_of_many {
                true => site.queue(visit).await,
                false => visit.await,
            }
        }
    }

    /// Whether a helper is still there. Even a killed one may hang.
    pub(super) fn has_helper(&self) -> bool {
        Rc::strong_count(&self.0.helpers) > 1
    }

    /// Takes the CA out, unless another workload wants it there, or this one does again.
    pub(super) fn leave(self) -> impl Future<Output = Vec<Report>> {
        let site = Rc::clone(&self.0);
        drop(self);
        async move {
            let undoing = async {
                let turn = site.turn().await;
                match site.tenants.get() {
                    0 => site.job(None).run(turn).await,
                    _ => Vec::new(),
                }
            };
            site.queue(undoing).await
        }
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.tenants.update(|tenants| tenants - 1);
    }
}

/// A mount namespace, which stays alive as long as this does.
struct Site {
    /// Present until it is dropped.
    namespace: Option<File>,
    certificate: Arc<str>,
    store: Option<Rc<Store>>,
    tenants: Cell<usize>,
    /// One helper at a time, or two would each mount a copy, or one take out the other's.
    turns: Arc<Mutex<()>>,
    helpers: Rc<()>,
    queue: Rc<Semaphore>,
}

impl Site {
    /// Does `work` that all of a node's workloads may want at the same time.
    async fn queue<T>(&self, work: impl Future<Output = T>) -> T {
        let (permit, mut work) = (self.queue.acquire().await, pin!(work));
        if let Ok(result) = timeout(SLOW, &mut work).await {
            return result;
        }
        drop(permit);
        work.await
    }

    async fn turn(&self) -> Turn {
        Turn {
            guard: Arc::clone(&self.turns).lock_owned().await,
            presence: Rc::clone(&self.helpers),
        }
    }

    fn job(&self, order: Option<Order>) -> Job {
        let namespace = self.namespace.as_ref().map(lend).unwrap_or_default();
        Job { namespace, order }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Whoever closes a namespace last unmounts its file systems, and waits for each to be synced.
        let namespace = self.namespace.take();
        tokio::task::spawn_blocking(move || drop(namespace));
    }
}

/// Helpers that have come from the queue, at once. One that is [`SLOW`] no longer counts, so that it
/// holds up no other.
const MAX_QUEUED: usize = 4;
const SLOW: Duration = Duration::from_millis(500);
