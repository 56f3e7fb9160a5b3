//! A waiting process's question to its workload's follower.

use tokio::sync::oneshot;

/// Whether the CA is in the bundles of a process.
pub(super) struct Question {
    pub(super) pid: u32,
    pub(super) reply: oneshot::Sender<Verdict>,
}

impl Question {
    pub(super) fn answer(self, verdict: Verdict) {
        // It fails if the process has stopped waiting.
        let _ = self.reply.send(verdict);
    }
}

/// Resolves once the CA is there, or cannot be. It fails if the injection ends first.
pub(in crate::capture) type Answer = oneshot::Receiver<Verdict>;

/// The workload reads the reason, so that names nothing outside it.
pub(super) type Verdict = Result<(), &'static str>;
