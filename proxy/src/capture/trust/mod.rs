//! Makes a workload trust Weir's CA, by mounting a copy over each of its certificate bundles.
//!
//! The workload's files may hang whoever touches them, so only a [`helper`] process does. Each
//! workload has a [`follower`], a task that starts those and waits for them. All followers share one
//! thread, which carries no traffic.

mod census;
mod enclosure;
mod follower;
pub(crate) mod helper;
mod job;
mod journal;
mod node;
mod place;
mod program;
mod question;
mod site;
mod store;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use census::Census;
pub(super) use enclosure::Enclosure;
use follower::Follower;
pub(super) use node::ExtraCertificates;
pub(super) use program::is_runtime;
pub(super) use question::Answer;
use question::Question;
use site::Sites;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::target::Target;
use super::wait::MAX_WAITERS;
use crate::error::Error;
use crate::runtime;
use crate::session::Workload;

/// Injects one CA into workloads. Dropping it waits until each [`Injection`] is undone.
pub(super) struct Injector {
    certificate: Arc<str>,
    /// Started by the first injection.
    thread: RefCell<Option<(mpsc::UnboundedSender<Request>, JoinHandle<()>)>>,
    wishes: watch::Sender<Wishes>,
}

impl Injector {
    pub(super) fn new(certificate: &str) -> Self {
        Self {
            certificate: certificate.into(),
            thread: RefCell::default(),
            wishes: watch::Sender::default(),
        }
    }

    /// Names the cgroups whose injections are not undone, because another Weir has them too.
    pub(super) fn share(&self, cgroups: BTreeSet<u64>) {
        self.wishes.send_modify(|wishes| wishes.shared = cgroups);
    }

    /// Whether another Weir has injected into any but `cgroups`.
    pub(super) fn is_shared_beyond(&self, cgroups: &BTreeSet<u64>) -> bool {
        !self.wishes.borrow().shared.is_subset(cgroups)
    }

    /// Looks at every namespace again, since another Weir may have changed its mounts.
    pub(super) fn doubt(&self) {
        self.wishes.send_modify(|wishes| wishes.doubts += 1);
    }

    /// Injects into what `target` runs now, and from then on into what it starts.
    pub(super) async fn inject(&self, target: &Target) -> Result<Injection, Error> {
        let failed = |error: io::Error| target.refusal(format!("cannot inject trust: {error}"));
        let (questions, asked) = mpsc::channel(MAX_WAITERS);
        let ((_lease, lease), (report, begun)) = (oneshot::channel(), oneshot::channel());
        let injection = Injection {
            refresh: Arc::default(),
            questions,
            _lease,
        };
        let request = Request {
            census: Census::open(&target.cgroup).map_err(failed)?,
            workload: Arc::clone(&target.workload),
            enclosure: target.enclosure.clone(),
            refresh: Arc::clone(&injection.refresh),
            asked,
            lease,
            report,
        };
        self.send(request).map_err(failed)?;
        if target.workload.pod.is_some() {
            // Until this returns, the pod's traffic goes direct and no other pod is attached. So a
            // pod is not refused: the follower warns of the same.
            let _ = tokio::time::timeout(LONGEST_FOR_POD, begun).await;
            return Ok(injection);
        }
        let ended = |_| failed(io::Error::other("its thread has ended"));
        begun.await.map_err(ended)??;
        Ok(injection)
    }

    fn send(&self, request: Request) -> io::Result<()> {
        let mut thread = self.thread.borrow_mut();
        if thread.as_ref().is_none_or(|(it, _)| it.is_closed()) {
            let (sender, requests) = mpsc::unbounded_channel();
            let (certificate, wishes) = (Arc::clone(&self.certificate), self.wishes.subscribe());
            let work = move || match runtime::local() {
                Ok(runtime) => {
                    runtime.block_on(follow_all(requests, certificate, wishes));
                    // It may be closing a namespace whose file systems do not answer.
                    runtime.shutdown_background();
                }
                Err(error) => tracing::warn!("cannot start to inject trust: {error}"),
            };
            let builder = thread::Builder::new().name("weir-trust".into());
            *thread = Some((sender, builder.spawn(work)?));
        }
        if let Some((sender, _)) = &*thread {
            // If it fails, the request's `report` says so.
            let _ = sender.send(request);
        }
        Ok(())
    }
}

impl Drop for Injector {
    fn drop(&mut self) {
        self.wishes.send_modify(|wishes| wishes.is_over = true);
        if let Some((requests, thread)) = self.thread.take() {
            drop(requests);
            // The panic hook has said why.
            let _ = thread.join();
        }
    }
}

/// The CA in one workload. Dropping it starts to take the CA out, and does not wait.
pub(super) struct Injection {
    refresh: Arc<Notify>,
    questions: mpsc::Sender<Question>,
    _lease: oneshot::Sender<()>,
}

impl Injection {
    /// Asks whether the CA is in the bundles of the process `pid`.
    pub(super) fn ask(&self, pid: u32) -> Answer {
        let (reply, answer) = oneshot::channel();
        if let Err(mpsc::error::TrySendError::Full(question)) =
            self.questions.try_send(Question { pid, reply })
        {
            question.answer(Err("injecting trust is slow"));
        }
        answer
    }

    /// Looks for new processes now, rather than within a second of their running.
    pub(super) fn refresh(&self) {
        self.refresh.notify_one();
    }
}

/// Returns once there can be no more requests, and each has been undone.
async fn follow_all(
    mut requests: mpsc::UnboundedReceiver<Request>,
    certificate: Arc<str>,
    wishes: watch::Receiver<Wishes>,
) {
    let (sites, mut followers) = (Rc::new(Sites::new(certificate)), JoinSet::new());
    loop {
        tokio::select! {
            Some(request) = requests.recv() => {
                followers.spawn_local(Follower::run(request, Rc::clone(&sites), wishes.clone()));
            }
            Some(_) = followers.join_next() => {}
            else => return,
        }
    }
}

/// The follower's side of an [`Injection`].
struct Request {
    census: Census,
    workload: Arc<Workload>,
    enclosure: Option<Arc<Enclosure>>,
    refresh: Arc<Notify>,
    asked: mpsc::Receiver<Question>,
    /// Resolves when the injection is dropped.
    lease: oneshot::Receiver<()>,
    /// Takes the outcome of the first injection.
    report: oneshot::Sender<Result<(), Error>>,
}

/// What the injector asks of all followers.
#[derive(Default)]
struct Wishes {
    /// The cgroups whose CA another Weir keeps too.
    shared: BTreeSet<u64>,
    /// How often [`Injector::doubt`] has been called.
    doubts: u64,
    is_over: bool,
}

/// The likeliest bundles are covered in a small part of this. The search goes on afterwards.
const LONGEST_FOR_POD: Duration = Duration::from_secs(1);
