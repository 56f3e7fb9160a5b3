//! `--kubernetes`: keeps what is attached equal to the pods that are selected.

mod tracked;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::{spawn_local, yield_now};
use tokio::time::{Instant, sleep};
use tracked::{Failure, Tracked};

use super::captor::Captor;
use crate::capture::{Capture, Kubepods, PodCgroup};
use crate::error::Error;
use crate::kubernetes::{Inbound, Listing, Pod, Query, Watch};
use crate::output::Service;
use crate::session::{Event, Events};

/// Which pods to capture, and where to look for them.
pub(super) struct Wanted {
    pub(super) query: Query,
    pub(super) kubepods: Kubepods,
    /// The ports of `--inbound`, which every pod has.
    pub(super) inbound: Vec<u16>,
}

/// Returns once each pod of the first list is attached or reported, and goes on until Weir stops.
///
/// It fails if it cannot attach one of the cgroups that are `held` by a Weir that it is to retire.
pub(super) async fn cover(
    wanted: Wanted,
    held: &BTreeSet<u64>,
    captor: &Rc<Captor>,
    service: &Service,
    events: Events,
) -> Result<(), Error> {
    let mut watch = Watch::start(wanted.query.clone(), service);
    let mut pods = Pods {
        capture: captor.stand_by()?,
        captor: Rc::clone(captor),
        tracked: BTreeMap::new(),
        wanted,
        events,
    };
    pods.take(watch.next().await?);
    // Jobs that ended long ago stay listed, and an earlier Weir may well have covered them.
    (pods.tracked.values_mut()).for_each(|it| it.has_had_cgroup = it.pod.has_finished());
    // Attaching takes time, in which that Weir may have told a new pod that it is covered.
    while pods.reconcile().await {
        if let Some(Ok(listing)) = watch.next().now_or_never() {
            pods.take(listing);
        }
    }
    (pods.tracked.values()).try_for_each(|it| it.ensure_not_lost(held))?;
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
            let tracked = self.tracked.entry(pod.running_uid().to_owned());
            let tracked = tracked.or_insert_with(|| Tracked::new(pod.clone(), None));
            if tracked.pod.metadata.uid == pod.metadata.uid {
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

    /// Says whether it has attached any.
    async fn reconcile(&mut self) -> bool {
        let mut has_attached = false;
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
            let was_attached = it.attached.is_some();
            let gaps = self.settle(it, is_weir).await;
            has_attached |= it.attached.is_some() && !was_attached;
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
        has_attached
    }

    /// Attaches one pod as it should be, and says what of it is not covered.
    async fn settle(&self, tracked: &mut Tracked, is_weir: bool) -> Vec<String> {
        if is_weir {
            return vec!["it is one of Weir's own pods; leave them out of --selector".to_owned()];
        }
        let Some(cgroup) = tracked.cgroup.clone() else {
            let is_missed = tracked.pod.has_started() && !tracked.has_had_cgroup;
            return Vec::from_iter(is_missed.then(|| self.without_cgroup(&tracked.pod)));
        };
        if let Some(class) = tracked.pod.sandbox() {
            return vec![format!(
                "its runtime class, {class}, is a sandbox whose connections this kernel does not make"
            )];
        }
        let former = tracked.attached.as_ref().map(|it| &it.ports);
        let inbound = tracked.pod.inbound(&self.wanted.inbound, former);
        let is_due = (tracked.failure.as_ref()).is_none_or(|it| it.retry <= Instant::now());
        if tracked.attached.is_some() {
            self.steer(tracked, &inbound);
        } else if is_due {
            let error = self.attach(tracked, &cgroup, &inbound).await.err();
            tracked.failure = error.map(|error| Failure::after(tracked.failure.take(), &error));
            // The pods that are attached already need not wait for all the others.
            yield_now().await;
        }
        tracked.has_run = tracked.has_run || cgroup.has_run();
        let is_elsewhere = tracked.pod.has_running_container() && !tracked.has_run;
        let elsewhere = is_elsewhere.then(|| {
            format!(
                "its containers run outside its cgroup, {}; give the kubelet and the runtime the \
                 same cgroup driver",
                cgroup.path.display()
            )
        });
        let unsteered =
            (inbound.problem).map(|why| format!("its inbound ports are not taken up: {why}"));
        let failure = tracked.failure.as_ref().map(|it| it.reason.clone());
        [elsewhere, unsteered, failure]
            .into_iter()
            .flatten()
            .collect()
    }

    fn without_cgroup(&self, pod: &Pod) -> String {
        if pod.has_finished() || pod.is_terminating() {
            return "it ended before Weir could attach, so any connection went unseen".to_owned();
        }
        format!(
            "it is running, but Weir finds no cgroup of it under {}; mount the node's cgroup v2 \
             hierarchy, or give --cgroup-root",
            self.wanted.kubepods.root.display()
        )
    }

    async fn attach(
        &self,
        tracked: &mut Tracked,
        cgroup: &PodCgroup,
        inbound: &Inbound,
    ) -> Result<(), Error> {
        let mut target = cgroup.target(&tracked.workload)?;
        target.inbound.clone_from(&inbound.ports);
        for captured in self.captor.attach(vec![target]).await? {
            // One that had not quite gone is taken up again.
            tracked.workload = captured.workload;
        }
        tracked.name_containers();
        // Nothing has been awaited since redirecting began, so no waiter has had an answer yet.
        self.steer(tracked, inbound);
        Ok(())
    }

    fn steer(&self, tracked: &mut Tracked, inbound: &Inbound) {
        if tracked.attached.as_ref() != Some(inbound) {
            let (id, lacks_ports) = (&tracked.workload.id, inbound.problem.is_some());
            if let Some(captured) = self.capture.steer(id, &inbound.ports, lacks_ports) {
                self.captor.welcome(&captured);
            }
            tracked.attached = Some(inbound.clone());
        }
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

const SHORT_TICK: Duration = Duration::from_millis(250);

/// Finds a cgroup that inotify had no room to tell of.
const LONG_TICK: Duration = Duration::from_secs(5);
