//! Makes a workload trust Weir's CA, by mounting a copy over each of its certificate bundles.
//!
//! The workload's files may hang whoever touches them. So only a [`helper`] process does, and only a
//! thread of the workload's own, its [`follower`], waits for that.

mod enclosure;
mod follower;
pub(crate) mod helper;
mod job;
mod journal;
mod node;
mod program;
mod question;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle, Thread};

pub(super) use enclosure::Enclosure;
use follower::Follower;
pub(super) use node::ExtraCertificates;
pub(super) use question::Answer;
use question::Question;
use tokio::sync::{oneshot, watch};

use super::target::Target;
use super::wait::MAX_WAITERS;
use crate::error::Error;

/// Injects one CA into workloads. Dropping it waits until each [`Injection`] is undone.
pub(super) struct Injector {
    certificate: Arc<str>,
    /// By the id of their cgroup.
    followers: RefCell<HashMap<u64, (Injection, JoinHandle<()>)>>,
    shared: watch::Sender<BTreeSet<u64>>,
}

impl Injector {
    pub(super) fn new(certificate: &str) -> Self {
        Self {
            certificate: certificate.into(),
            followers: RefCell::default(),
            shared: watch::Sender::default(),
        }
    }

    /// Names the cgroups whose injections are not undone, because another Weir has them too.
    pub(super) fn share(&self, cgroups: BTreeSet<u64>) {
        self.shared.send_replace(cgroups);
    }

    /// Injects into what `target` runs now, and from then on into what it starts.
    pub(super) async fn inject(&self, target: &Target) -> Result<Injection, Error> {
        let is_over = Arc::<AtomicBool>::default();
        let mut follower =
            Follower::new(target, &self.certificate, &is_over, self.shared.subscribe())?;
        let (enclosure, (report, begun)) = (target.enclosure.clone(), oneshot::channel());
        let (questions, asked) = mpsc::sync_channel(MAX_WAITERS);
        let earlier = self.followers.borrow_mut().remove(&target.cgroup.id);
        let follow = move || {
            // One of an earlier attach may still be taking the CA out, and would take this one's.
            if let Some((_, thread)) = earlier {
                let _ = thread.join();
            }
            match follower.begin(enclosure) {
                Ok(()) => {
                    drop(report.send(Ok(())));
                    follower.follow(&asked);
                }
                Err(error) => {
                    drop(follower);
                    drop(report.send(Err(error)));
                }
            }
        };
        let thread = thread::Builder::new().name("weir-trust".into());
        let thread = thread
            .spawn(follow)
            .map_err(|error| target.refusal(error))?;
        let injection = || Injection {
            follower: thread.thread().clone(),
            is_over: Arc::clone(&is_over),
            questions: questions.clone(),
        };
        let (kept, given) = (injection(), injection());
        self.keep(target.cgroup.id, kept, thread);
        begun
            .await
            .map_err(|_| target.refusal("injecting trust has failed"))??;
        Ok(given)
    }

    fn keep(&self, cgroup: u64, injection: Injection, thread: JoinHandle<()>) {
        let mut followers = self.followers.borrow_mut();
        followers.retain(|_, (_, thread)| !thread.is_finished());
        followers.insert(cgroup, (injection, thread));
    }
}

impl Drop for Injector {
    fn drop(&mut self) {
        // All are told before any is waited for, so that their deadlines run together.
        let (injections, threads): (Vec<_>, Vec<_>) = self.followers.take().into_values().unzip();
        drop(injections);
        for thread in threads {
            // The panic hook has said why.
            let _ = thread.join();
        }
    }
}

/// The CA in one workload. Dropping it starts to take the CA out, and does not wait.
pub(super) struct Injection {
    follower: Thread,
    is_over: Arc<AtomicBool>,
    questions: mpsc::SyncSender<Question>,
}

impl Injection {
    /// Asks whether the CA is in the bundles of the process `pid`.
    pub(super) fn ask(&self, pid: u32) -> Answer {
        let (reply, answer) = oneshot::channel();
        if let Err(mpsc::TrySendError::Full(question)) =
            self.questions.try_send(Question { pid, reply })
        {
            question.answer(Err("injecting trust is slow"));
        }
        self.refresh();
        answer
    }

    /// Looks for new processes now, rather than within a second.
    pub(super) fn refresh(&self) {
        self.follower.unpark();
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.follower.unpark();
    }
}
