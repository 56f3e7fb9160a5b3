//! `--kubernetes`: keeps what is attached equal to the pods that are selected.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::captor::Captor;
use crate::capture::{Capture, Kubepods, PodCgroup};
use crate::error::{Error, HELP};
use crate::kubernetes::{Listing, Pod, Query, Watch};
use crate::output::Service;
use crate::session::{self, Event, Events, Workload};

/// Which pods to capture, and where to look for them.
pub(super) struct Wanted {
    pub(super) query: Query,
    pub(super) kubepods: Kubepods,
    /// The ports of `--inbound`, which every pod has.
    pub(super) inbound: Vec<u16>,
}

/// Returns once each pod of the first list is attached or reported, and goes on until Weir stops.
pub(super) async fn cover(
    wanted: Wanted,
    captor: &Rc<Captor>,
    service: &Service,
    events: Events,
) -> Result<(), Error> {
    let mut watch = Watch::start(wanted.query.clone(), service);
    let mut pods = Pods {
        capture: captor.stand_by()?,
        captor: Rc::clone(captor),
        tracked: BTreeMap::new(),
        is_ready: false,
        wanted,
        events,
    };
    pods.take(watch.next().await?);
    pods.reconcile().await;
    pods.is_ready = true;
    let captor = Rc::clone(captor);
    spawn_local(async move { captor.until_stopping(pods.follow(watch)).await });
    Ok(())
}

struct Pods {
    wanted: Wanted,
    captor: Rc<Captor>,
    capture: Rc<Capture>,
    events: Events,
    /// By the uid that their cgroups are named after.
    tracked: BTreeMap<String, Tracked>,
    is_ready: bool,
}

impl Pods {
    async fn follow(mut self, mut watch: Watch) {
        loop {
            let pause = match self.tracked.values().any(Tracked::is_unsettled) {
                true => SHORT_TICK,
                false => LONG_TICK,
            };
            tokio::select! {
                Ok(listing) = watch.next() => self.take(listing),
                () = self.wanted.kubepods.changed() => {}
                () = sleep(pause) => {}
            }
            self.reconcile().await;
        }
    }

    fn take(&mut self, listing: Listing) {
        for pod in listing.departed {
            let tracked = self.tracked.get_mut(pod.running_uid());
            if let Some(tracked) = tracked.filter(|it| it.pod.metadata.uid == pod.metadata.uid) {
                tracked.pod = pod;
            }
        }
        (self.tracked.values_mut()).for_each(|tracked| tracked.is_selected = false);
        for (uid, pod) in listing.selected {
            let tracked = self.tracked.entry(uid);
            let tracked = tracked.or_insert_with(|| Tracked::new(pod.clone(), None));
            (tracked.pod, tracked.is_selected) = (pod, true);
            tracked.name_containers();
        }
    }

    async fn reconcile(&mut self) {
        let mut cgroups = self.wanted.kubepods.scan();
        let mut tracked = std::mem::take(&mut self.tracked);
        for (uid, it) in &mut tracked {
            it.move_to(cgroups.remove(uid));
        }
        let own = tracked.values().find(|it| it.holds_weir);
        let own = own.map(|it| it.pod.clone());
        // Attaching comes first, since a container may be about to start.
        for it in tracked.values_mut().filter(|it| it.is_wanted()) {
            let is_weir =
                it.holds_weir || own.as_ref().is_some_and(|own| own.is_sibling_of(&it.pod));
            let gaps = self.settle(it, is_weir).await;
            for gap in gaps.iter().filter(|gap| !it.reported.contains(gap)) {
                self.events.emit(Event::Uncovered(&it.workload, gap));
            }
            it.reported = gaps;
        }
        let (staying, leaving) = tracked.into_iter().partition(|(_, it)| it.is_wanted());
        self.tracked = staying;
        self.release(&leaving).await;
        let selected = self.tracked.values().map(|it| it.workload.name.as_str());
        self.captor.release_pods(&selected.collect());
    }

    /// Attaches one pod as it should be, and says what of it is not covered.
    async fn settle(&self, tracked: &mut Tracked, is_weir: bool) -> Vec<String> {
        if is_weir {
            return vec!["it is one of Weir's own pods; leave them out of --selector".to_owned()];
        }
        let Some(cgroup) = tracked.cgroup.clone() else {
            let is_lost = tracked.pod.is_running() && !tracked.has_had_cgroup;
            return Vec::from_iter(is_lost.then(|| {
                let root = self.wanted.kubepods.root.display();
                format!(
                    "it is running, but Weir finds no cgroup of it under {root}; mount the \
                     node's cgroup v2 hierarchy, or give --cgroup-root"
                )
            }));
        };
        if let Some(class) = tracked.pod.sandbox() {
            return vec![format!(
                "its runtime class, {class}, is a sandbox whose connections this kernel does not make"
            )];
        }
        let inbound = tracked.pod.inbound(&self.wanted.inbound);
        // A slip in an edit does not take away the ports that were steered before it.
        let ports = inbound.clone().ok().or_else(|| tracked.attached.clone());
        let ports = ports.unwrap_or_default();
        let is_due = (tracked.failure.as_ref()).is_none_or(|it| it.retry <= Instant::now());
        if tracked.attached.as_ref() != Some(&ports) && is_due {
            let error = self.attach(tracked, &cgroup, ports).await.err();
            tracked.failure = error.map(|error| Failure::after(tracked.failure.take(), &error));
        }
        let unsteered = inbound.err();
        let unsteered = unsteered.map(|why| format!("its inbound ports are not taken up: {why}"));
        let failure = tracked.failure.as_ref().map(|it| it.reason.clone());
        unsteered.into_iter().chain(failure).collect()
    }

    async fn attach(
        &self,
        tracked: &mut Tracked,
        cgroup: &PodCgroup,
        ports: BTreeSet<u16>,
    ) -> Result<(), Error> {
        let mut target = cgroup.target(&tracked.workload)?;
        target.inbound.clone_from(&ports);
        let was_attached = tracked.attached.take().is_some();
        if was_attached {
            let reason = "its inbound ports have changed";
            self.capture.suspend(&tracked.workload.id, reason).await;
        }
        for captured in self.captor.attach(vec![target]).await? {
            // One that had not quite gone is taken up again.
            tracked.workload = captured.workload;
        }
        tracked.attached = Some(ports);
        tracked.name_containers();
        // Such connections leave no trace. That the first pods are older than Weir needs no saying.
        if self.is_ready && !was_attached && cgroup.is_populated() {
            let reason = "it began before the attach, so any connection until now went unseen";
            (self.events).emit(Event::Uncovered(&tracked.workload, reason));
        }
        Ok(())
    }

    async fn release(&self, leaving: &BTreeMap<String, Tracked>) {
        for (is_terminating, reason) in [
            (false, "its pod is no longer selected"),
            (true, "its pod was deleted"),
        ] {
            let attached = leaving.values().filter(|it| it.attached.is_some());
            let alike = attached.filter(|it| it.pod.is_terminating() == is_terminating);
            let ids: Vec<_> = alike.map(|it| it.workload.id.as_str()).collect();
            if !ids.is_empty() {
                self.capture.detach(&ids, reason).await;
            }
        }
    }
}

/// A pod, and what has been done about it.
struct Tracked {
    pod: Pod,
    is_selected: bool,
    cgroup: Option<PodCgroup>,
    /// The API says that a pod runs for a while after its cgroup has gone.
    has_had_cgroup: bool,
    holds_weir: bool,
    workload: Arc<Workload>,
    /// The inbound ports that it is attached with.
    attached: Option<BTreeSet<u16>>,
    failure: Option<Failure>,
    /// What is uncovered, and has been said.
    reported: Vec<String>,
}

impl Tracked {
    fn new(pod: Pod, cgroup: Option<PodCgroup>) -> Self {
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
            holds_weir: cgroup.as_ref().is_some_and(PodCgroup::holds_weir),
            cgroup,
            workload: Arc::new(workload),
            attached: None,
            failure: None,
            reported: Vec::new(),
        }
    }

    /// Starts afresh if the cgroup is another. Capture lets go of a removed one by itself.
    fn move_to(&mut self, cgroup: Option<PodCgroup>) {
        // A scan also misses a cgroup when descriptors have run out.
        let is_missed =
            || cgroup.is_none() && self.cgroup.as_ref().is_some_and(|it| it.path.exists());
        if self.cgroup != cgroup && !is_missed() {
            *self = Self {
                is_selected: self.is_selected,
                has_had_cgroup: true,
                ..Self::new(self.pod.clone(), cgroup)
            };
        }
    }

    /// A forced deletion takes a pod from the API before its processes have ended.
    fn is_wanted(&self) -> bool {
        let is_alive = || self.cgroup.as_ref().is_some_and(PodCgroup::is_populated);
        self.is_selected || (self.pod.is_terminating() && is_alive())
    }

    /// Whether it waits for something that gives no sign.
    fn is_unsettled(&self) -> bool {
        !self.is_selected || self.failure.is_some()
    }

    fn name_containers(&self) {
        if let Some(pod) = &self.workload.pod {
            pod.name_containers(self.pod.containers());
        }
    }
}

/// An attach that has failed.
struct Failure {
    reason: String,
    pause: Duration,
    retry: Instant,
}

impl Failure {
    fn after(previous: Option<Self>, error: &Error) -> Self {
        let pause = previous.map_or(SHORT_TICK, |it| LONGEST_PAUSE.min(it.pause * 2));
        Self {
            reason: error.to_string().replace(HELP, "; "),
            pause,
            retry: Instant::now() + pause,
        }
    }
}

const SHORT_TICK: Duration = Duration::from_millis(250);

/// Finds a cgroup that inotify had no room to tell of.
const LONG_TICK: Duration = Duration::from_secs(5);

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
