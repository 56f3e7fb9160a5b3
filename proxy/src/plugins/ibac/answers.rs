//! The verdicts that the judge has given lately, and those that it is working on.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Refusal;

/// Holds `None` until the verdict is in.
pub(super) type Awaited = watch::Receiver<Option<Result<(), Refusal>>>;

#[derive(Default)]
pub(super) struct Answers {
    by_question: HashMap<Fingerprint, Awaited>,
    /// Those that are in, with when they came, the oldest first.
    kept: VecDeque<(Fingerprint, Instant)>,
}

impl Answers {
    pub(super) fn find(&mut self, question: Fingerprint) -> Option<Awaited> {
        while let Some((oldest, _)) = self
            .kept
            .pop_front_if(|(_, came)| came.elapsed() >= LIFETIME)
        {
            self.by_question.remove(&oldest);
        }
        self.by_question.get(&question).cloned()
    }

    pub(super) fn expect(&mut self, question: Fingerprint, verdict: Awaited) {
        self.by_question.insert(question, verdict);
    }

    /// Keeps an expected verdict, in place of the oldest if there is no room.
    pub(super) fn keep(&mut self, question: Fingerprint) {
        if self.kept.len() == MOST
            && let Some((oldest, _)) = self.kept.pop_front()
        {
            self.by_question.remove(&oldest);
        }
        self.kept.push_back((question, Instant::now()));
    }

    /// Gives up an expected verdict.
    pub(super) fn forget(&mut self, question: Fingerprint) {
        self.by_question.remove(&question);
    }
}

/// SHA-256, so that an agent cannot make one action pass for another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 32]);

impl Fingerprint {
    /// Workloads share no verdicts: the speed of one would tell what another has asked.
    pub(super) fn of(workload: &str, question: &str) -> Self {
        let mut context = Context::new(&SHA256);
        context.update(&workload.len().to_le_bytes());
        context.update(workload.as_bytes());
        context.update(question.as_bytes());
        let mut bytes = [0; 32];
        bytes.copy_from_slice(context.finish().as_ref());
        Self(bytes)
    }
}

/// Long enough for an agent's retries and polls within a turn.
const LIFETIME: Duration = Duration::from_secs(300);

/// About 3 MiB.
pub(super) const MOST: usize = 4096;
