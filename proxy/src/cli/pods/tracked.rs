//! One pod, and what has been done about it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::SHORT_TICK;
use crate::capture::PodCgroup;
use crate::error::{Error, HELP};
use crate::kubernetes::{Inbound, Pod};
use crate::output::Escaped;
use crate::session::{self, Workload};

pub(super) struct Tracked {
    pub(super) pod: Pod,
    pub(super) is_selected: bool,
    pub(super) cgroup: Option<PodCgroup>,
    /// The API says that a pod runs for a while after its cgroup has gone.
    pub(super) has_had_cgroup: bool,
    /// Whether a cgroup of its has had a process.
    pub(super) has_run: bool,
    pub(super) holds_weir: bool,
    pub(super) workload: Arc<Workload>,
    /// The inbound ports that it is attached with.
    pub(super) attached: Option<Inbound>,
    pub(super) failure: Option<Failure>,
    /// What is uncovered, and has been said.
    pub(super) reported: Vec<String>,
}

impl Tracked {
    pub(super) fn new(pod: Pod, cgroup: Option<PodCgroup>) -> Self {
        let (namespace, name) = (&pod.metadata.namespace, &pod.metadata.name);
        let (id, path) = match &cgroup {
            Some(cgroup) => (cgroup.id.to_string(), cgroup.path.clone()),
            None => (pod.metadata.uid.clone(), Default::default()),
        };
        let workload = Workload {
            id,
            name: format!("{namespace}/{name}"),
            pod: Some(Arc::new(session::Pod::new(namespace, name, path))),
            ..Workload::default()
        };
        Self {
            pod,
            is_selected: true,
            has_had_cgroup: cgroup.is_some(),
            has_run: false,
            holds_weir: cgroup.as_ref().is_some_and(PodCgroup::holds_weir),
            cgroup,
            workload: Arc::new(workload),
            attached: None,
            failure: None,
            reported: Vec::new(),
        }
    }

    /// Starts afresh if the cgroup is another. Capture lets go of a removed one by itself.
    pub(super) fn move_to(&mut self, cgroup: Option<PodCgroup>) {
        // A scan also misses a cgroup when descriptors have run out.
        let is_missed =
            || cgroup.is_none() && self.cgroup.as_ref().is_some_and(|it| it.path.exists());
        if self.cgroup != cgroup && !is_missed() {
            *self = Self {
                is_selected: self.is_selected,
                has_had_cgroup: true,
                has_run: self.has_run,
                reported: std::mem::take(&mut self.reported),
                ..Self::new(self.pod.clone(), cgroup)
            };
        }
    }

    /// A forced deletion takes a pod from the API before its processes have ended.
    pub(super) fn is_wanted(&self) -> bool {
        let is_alive = || self.cgroup.as_ref().is_some_and(PodCgroup::is_populated);
        self.is_selected || (self.pod.is_terminating() && is_alive())
    }

    /// Whether it waits for something that gives no sign.
    pub(super) fn is_unsettled(&self) -> bool {
        !self.is_selected || self.failure.is_some()
    }

    /// Fails if it has a cgroup that is `held`, and attaching to that has failed.
    pub(super) fn ensure_not_lost(&self, held: &BTreeSet<u64>) -> Result<(), Error> {
        let is_held = |it: &PodCgroup| held.contains(&it.id) && it.path.exists();
        match &self.failure {
            Some(Failure { reason, .. }) if self.cgroup.as_ref().is_some_and(is_held) => {
                let name = Escaped(&self.workload.name);
                let problem = format!("not taking over, since the pod {name} would be lost");
                Err(Error::new(format!("{problem}: {reason}"))
                    .help("the old Weir goes on; to do without that pod, `weir detach` it first"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn name_containers(&self) {
        if let Some(pod) = &self.workload.pod {
            pod.name_containers(self.pod.containers());
        }
    }
}

/// An attach that has failed.
pub(super) struct Failure {
    pub(super) reason: String,
    pause: Duration,
    pub(super) retry: Instant,
}

impl Failure {
    pub(super) fn after(previous: Option<Self>, error: &Error) -> Self {
        let pause = previous.map_or(SHORT_TICK, |it| LONGEST_PAUSE.min(it.pause * 2));
        Self {
            reason: error.to_string().replace(HELP, "; "),
            pause,
            retry: Instant::now() + pause,
        }
    }
}

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
