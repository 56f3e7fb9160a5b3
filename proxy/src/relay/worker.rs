//! A thread's connections, and how they are drained and stopped.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::sleep;

use super::link::Link;
use super::{Settings, Shares, connection, forward};
use crate::budget::Lease;
use crate::load::Load;
use crate::net::{Accepted, Route};
use crate::runtime;

/// The connections of one thread.
pub(super) struct Worker {
    latest: RefCell<Latest>,
    /// This thread's copy of them, which it can share with no atomic operation.
    settings: RefCell<Rc<Settings>>,
    phase: Cell<Phase>,
    /// Another Weir takes this one's new connections.
    has_successor: Cell<bool>,
    tasks: RefCell<HashMap<u64, AbortHandle>>,
    serial: Cell<u64>,
    draining: Notify,
    emptied: Notify,
}

impl Worker {
    fn new(mut latest: Latest) -> Rc<Self> {
        let settings = copy(&mut latest);
        let worker = Rc::new(Self {
            latest: RefCell::new(latest),
            settings: RefCell::new(settings),
            phase: Cell::new(Phase::Serving),
            has_successor: Cell::new(false),
            tasks: RefCell::default(),
            serial: Cell::new(0),
            draining: Notify::new(),
            emptied: Notify::new(),
        });
        spawn_local(return_memory(Rc::downgrade(&worker)));
        worker
    }

    /// The latest settings. Whatever keeps them keeps their plugins alive, so only an exchange does.
    pub(super) fn settings(&self) -> Rc<Settings> {
        let mut latest = self.latest.borrow_mut();
        if latest.has_changed().unwrap_or(false) {
            self.settings.replace(copy(&mut latest));
        }
        self.settings.borrow().clone()
    }

    /// Resolves once the latest settings have a plugin that enforces.
    pub(super) async fn enforcing(&self) {
        let mut latest = self.latest.borrow().clone();
        let enforces = |settings: &Arc<Settings>| settings.pipeline.enforces();
        if latest.wait_for(enforces).await.is_err() {
            std::future::pending().await
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.phase.get() == Phase::Stopping
    }

    /// Resolves once Weir has been asked to stop.
    pub(super) async fn draining(&self) {
        if self.phase.get() == Phase::Serving {
            self.draining.notified().await;
        }
    }

    /// Whether clients are to be told to make their next request on a new connection.
    pub(super) fn has_successor(&self) -> bool {
        self.has_successor.get()
    }

    /// Resolves once an HTTP/1 connection that is idle from now on is to be closed.
    ///
    /// A close can cross the client's next request, which then fails. So in a take-over, a client
    /// that is still at work has time to send that request, and is told to leave in its response.
    pub(super) async fn closing_idle(&self) {
        self.draining().await;
        if self.has_successor() {
            let patience = LONGEST_IDLE.min(self.settings().timeouts.drain / 2);
            Box::pin(sleep(patience)).await;
        }
    }

    /// Strikes off a connection that has ended.
    pub(super) fn forget(&self, serial: u64) {
        let mut tasks = self.tasks.borrow_mut();
        tasks.remove(&serial);
        if tasks.is_empty() && self.phase.get() != Phase::Serving {
            self.emptied.notify_waiters();
        }
    }

    fn obey(self: &Rc<Self>, order: Order) {
        match order {
            Order::Serve(admitted) => self.serve(*admitted),
            Order::Enter(phase, done) => self.enter(phase, done),
            Order::GiveWay => self.has_successor.set(true),
            Order::Report(asker) => {
                // It may have stopped waiting.
                let _ = asker.send(Load::of_this_thread(self.tasks.borrow().len()));
            }
        }
    }

    fn serve(self: &Rc<Self>, admitted: Admitted) {
        let serial = self.serial.replace(self.serial.get() + 1);
        let (link, client) = Link::new(self.clone(), serial, admitted);
        let task = match link.network.route() {
            Route::Asked(directory) => spawn_local(forward::serve(link, client, directory)),
            _ => spawn_local(connection::serve(link, client)),
        };
        self.tasks.borrow_mut().insert(serial, task.abort_handle());
    }

    fn enter(self: &Rc<Self>, phase: Phase, done: oneshot::Sender<()>) {
        self.phase.set(phase);
        self.draining.notify_waiters();
        let worker = self.clone();
        spawn_local(async move {
            // In a task of its own, so that those which are halfway through a turn finish it first.
            if phase == Phase::Stopping {
                worker.tasks.borrow().values().for_each(AbortHandle::abort);
            }
            while !worker.tasks.borrow().is_empty() {
                worker.emptied.notified().await;
            }
            // The caller may have stopped waiting.
            let _ = done.send(());
        });
    }
}

type Latest = watch::Receiver<Arc<Settings>>;

fn copy(latest: &mut Latest) -> Rc<Settings> {
    Rc::new(Settings::clone(&latest.borrow_and_update()))
}

/// The allocator gives freed memory back only while it is being used, so a thread that has fallen
/// quiet would keep its peak. It would also keep the plugins that a reload has replaced.
async fn return_memory(worker: Weak<Worker>) {
    loop {
        sleep(Duration::from_secs(2)).await;
        if let Some(worker) = worker.upgrade() {
            worker.settings();
        }
        mimalloc::collect(true);
    }
}

/// Reaches a worker from the thread that accepts.
pub(super) enum Handle {
    Here(Rc<Worker>),
    /// The thread ends when this is dropped.
    Thread(mpsc::UnboundedSender<Order>),
}

impl Handle {
    pub(super) fn here(settings: Latest) -> Self {
        Self::Here(Worker::new(settings))
    }

    pub(super) fn thread(settings: Latest) -> io::Result<Self> {
        // Unbounded in type only: each connection in it holds a place that was admitted.
        let (orders, mut inbox) = mpsc::unbounded_channel();
        runtime::spawn("weir-relay", async move || {
            let worker = Worker::new(settings);
            while let Some(order) = inbox.recv().await {
                worker.obey(order);
            }
        })?;
        Ok(Self::Thread(orders))
    }

    pub(super) fn serve(&self, admitted: Admitted) {
        self.send(Order::Serve(Box::new(admitted)));
    }

    /// It fails if the thread has died.
    pub(super) fn load(&self) -> oneshot::Receiver<Load> {
        let (asker, answer) = oneshot::channel();
        self.send(Order::Report(asker));
        answer
    }

    pub(super) fn give_way(&self) {
        self.send(Order::GiveWay);
    }

    pub(super) fn drain(&self) -> impl Future<Output = ()> + use<> {
        self.enter(Phase::Draining)
    }

    pub(super) fn stop(&self) -> impl Future<Output = ()> + use<> {
        self.enter(Phase::Stopping)
    }

    /// Takes effect at once; the future resolves when the worker has no connection left.
    fn enter(&self, phase: Phase) -> impl Future<Output = ()> + use<> {
        let (done, emptied) = oneshot::channel();
        self.send(Order::Enter(phase, done));
        async { emptied.await.unwrap_or_default() }
    }

    fn send(&self, order: Order) {
        match self {
            Self::Here(worker) => worker.obey(order),
            // The thread outlives this sender.
            Self::Thread(orders) => drop(orders.send(order)),
        }
    }
}

/// A connection that has been given its place.
pub(super) struct Admitted {
    pub(super) accepted: Accepted,
    pub(super) shares: Shares,
    pub(super) place: Lease,
}

pub(super) enum Order {
    Serve(Box<Admitted>),
    Enter(Phase, oneshot::Sender<()>),
    GiveWay,
    Report(oneshot::Sender<Load>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Serving,
    Draining,
    Stopping,
}

/// Twice what the usual clients keep an idle connection for.
const LONGEST_IDLE: Duration = Duration::from_secs(10);
