//! Keeps the CA in each mount namespace of one workload, as they come and go.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::census::{self, Census, Count, Members};
use super::job::{Report, Users};
use super::journal::{Journal, NO_PROPAGATION, PROPAGATES};
use super::place::{Place, SEARCH, Visit};
use super::question::{Question, Verdict};
use super::site::Sites;
use super::{Enclosure, Request, Wishes};
use crate::capture::target::refusal;
use crate::capture::tick;
use crate::error::Error;

pub(super) struct Follower {
    census: Census,
    sites: Rc<Sites>,
    /// By the inode of their namespace.
    places: HashMap<u64, Place>,
    /// Side by side, so that one container's search, or its hung volume, does not delay the next.
    visits: JoinSet<(u64, Visit)>,
    undoings: JoinSet<Vec<Report>>,
    /// Processes that were in one of the host's namespaces a second ago.
    on_host: (Members, Instant),
    journal: Journal,
}

impl Follower {
    /// Injects until that is no longer wanted. Then it takes the CA out, unless that is shared.
    pub(super) async fn run(
        request: Request,
        sites: Rc<Sites>,
        mut wishes: watch::Receiver<Wishes>,
    ) {
        let mut follower = Self {
            census: request.census,
            sites,
            places: HashMap::new(),
            visits: JoinSet::new(),
            undoings: JoinSet::new(),
            on_host: (Members::new(), Instant::now()),
            journal: Journal::new(&request.workload.name),
        };
        let (latest, mut known) = (wishes.clone(), wishes.borrow().doubts);
        let is_doubted = move || {
            let doubts = latest.borrow().doubts;
            std::mem::replace(&mut known, doubts) != doubts
        };
        let work = async {
            let begun = match request.enclosure {
                Some(enclosure) => follower.begin_in(&enclosure).await,
                None => follower.begin().await,
            };
            // It fails if the attach has been given up. That ends the lease, as a refusal does.
            let _ = request.report.send(begun);
            (follower.follow(&request.refresh, request.asked, is_doubted)).await;
        };
        tokio::select! {
            biased;
            _ = request.lease => {}
            _ = wishes.wait_for(|wishes| wishes.is_over) => {}
            () = work => {}
        }

        follower.visits.shutdown().await;
        if !(wishes.borrow().shared).contains(&follower.census.cgroup.id) {
            follower.leave_all().await;
        }
        while let Some(undone) = follower.undoings.join_next().await {
            follower.journal.record_undoing(&undone.unwrap_or_default());
        }
    }

    /// Makes the first injection for a command that has yet to start.
    async fn begin_in(&mut self, enclosure: &Enclosure) -> Result<(), Error> {
        let namespace = enclosure.namespace.try_clone();
        let namespace = namespace.map_err(|error| self.failure(&error))?;
        let metadata = namespace.metadata().map_err(|error| self.failure(&error))?;
        let mut place = Place::new(self.sites.join(metadata.ino(), namespace, true));
        let visit = place.visit(enclosure.users(), Members::new());
        self.places.insert(metadata.ino(), place);
        self.conclude(metadata.ino(), &visit.await);
        Ok(())
    }

    /// Makes the first injection, and refuses a workload for which there can be none.
    async fn begin(&mut self) -> Result<(), Error> {
        let count = self.census.take().await;
        let mut count = count.map_err(|error| self.failure(&error))?;
        if count.inside.is_empty() && !count.on_host.is_empty() {
            let reason = "it shares the host's mount namespace, so all the host would trust Weir";
            return Err(refusal(&self.census.cgroup.path, reason).help(OWN_NAMESPACE));
        }

        let (mut reports, start) = (Vec::new(), Instant::now());
        self.start_visits(&count);
        while let Some(Ok((inode, visit))) = self.visits.join_next().await {
            self.conclude(inode, &visit);
            reports.extend(visit.reports);
            count.inside.remove(&inode);
            // An attach waits for this, and each of many namespaces may hang.
            if start.elapsed() < SEARCH * 2 {
                self.start_visits(&count);
            }
        }
        let shared = reports.iter().find_map(|report| match report {
            Report::Shared(path) => Some(path),
            _ => None,
        });
        match shared {
            Some(path) if !reports.iter().any(Report::is_trusting) => {
                let reason = format!("a mount over {path:?} {PROPAGATES}");
                Err(refusal(&self.census.cgroup.path, reason).help(NO_PROPAGATION))
            }
            _ => Ok(()),
        }
    }

    /// Never returns.
    async fn follow(
        &mut self,
        refresh: &Notify,
        mut asked: mpsc::Receiver<Question>,
        mut is_doubted: impl FnMut() -> bool,
    ) {
        let (mut questions, mut is_settled, mut due) = (Vec::new(), false, self.due());
        loop {
            let mut is_tick = false;
            tokio::select! {
                () = sleep_until(due) => is_tick = true,
                () = refresh.notified() => {}
                // Before the census, which must have those who ask.
                1.. = asked.recv_many(&mut questions, usize::MAX) => {}
                Some(Ok((inode, visit))) = self.visits.join_next() => self.conclude(inode, &visit),
                Some(Ok(reports)) = self.undoings.join_next() => {
                    self.journal.record_undoing(&reports);
                }
            }

            if is_doubted() {
                self.places.values_mut().for_each(Place::doubt);
                is_settled = false;
            }
            let start = Instant::now();
            if !self.census.has_run() && is_tick && is_settled {
                (self.places.values_mut()).for_each(|place| place.last_used = start);
                due = tick::next();
                continue;
            }
            let count = self.census.take().await;
            // Whatever a workload does to set this off, counting takes a fifth of a core at most.
            let rest = start.elapsed() * 4;
            let explain =
                |error: &_| tracing::debug!("cannot list a workload's processes: {error}");
            is_settled = (count.inspect_err(explain)).is_ok_and(|count| self.look(count));
            for question in std::mem::take(&mut questions) {
                match self.judge(question.pid) {
                    Some(verdict) => question.answer(verdict),
                    None if question.reply.is_closed() => {}
                    None => questions.push(question),
                }
            }
            is_settled &= questions.is_empty();
            due = self.due();
            if rest > BRIEF {
                sleep(rest.min(SECOND)).await;
            }
        }
    }

    /// When to look again: at the next tick, or once a namespace may be visited again.
    fn due(&self) -> Instant {
        let now = Instant::now();
        let visits = self.places.values().map(|place| place.next_visit);
        (visits.filter(|due| *due > now)).fold(tick::next(), Instant::min)
    }

    /// `None` until the bundles of the process `pid` have been looked for.
    fn judge(&self, pid: u32) -> Option<Verdict> {
        let Ok((inode, member)) = census::member(pid) else {
            return Some(Err("Weir cannot see its process, to inject trust"));
        };
        if self.census.is_the_hosts(inode) {
            return Some(Err("trust is not injected into the host's mount namespace"));
        }
        self.places.get(&inode)?.judge(&member)
    }

    /// Visits each namespace that has new processes, and lets go of deserted ones. Says whether
    /// nothing is left to do until the workload's processes change.
    fn look(&mut self, count: Count) -> bool {
        let is_served = self.start_visits(&count);
        for (_, place) in self.places.extract_if(|_, place| place.is_deserted()) {
            self.undoings.spawn_local(place.tenancy.leave());
        }
        let is_settled =
            is_served && self.places.len() == count.inside.len() && count.on_host.is_empty();
        self.warn_of(count.on_host);
        is_settled
    }

    /// Says whether no visit is wanted.
    fn start_visits(&mut self, count: &Count) -> bool {
        let mut is_served = true;
        for (&inode, members) in &count.inside {
            let has_room = self.visits.len() < MAX_VISITS;
            let Some(place) = self.place(inode, members) else {
                is_served = false;
                continue;
            };
            let new = place.newcomers(members);
            is_served &= new.is_empty();
            if !new.is_empty() && has_room && place.is_due() {
                let pids = new.iter().map(|(pid, _)| *pid).collect();
                let visit = place.visit(Users::Processes(pids), new);
                (self.visits).spawn_local(async move { (inode, visit.await) });
            }
        }
        is_served
    }

    fn place(&mut self, inode: u64, members: &Members) -> Option<&mut Place> {
        let is_full = self.places.len() + self.undoings.len() >= MAX_NAMESPACES;
        match self.places.entry(inode) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(_) if is_full => {
                let reason = format!("it has over {MAX_NAMESPACES} mount namespaces");
                self.journal.record(&[Report::Failed(reason)]);
                None
            }
            Entry::Vacant(new) => {
                let namespace = census::open_namespace(inode, members)?;
                Some(new.insert(Place::new(self.sites.join(inode, namespace, false))))
            }
        }
    }

    fn conclude(&mut self, inode: u64, visit: &Visit) {
        if let Some(place) = self.places.get_mut(&inode) {
            place.conclude(visit, &mut self.journal);
        }
    }

    /// A process may only be passing through the host's namespace, so only one that stays counts.
    fn warn_of(&mut self, on_host: Members) {
        let (before, since) = &self.on_host;
        if before.is_disjoint(&on_host) {
            self.on_host = (on_host, Instant::now());
        } else if since.elapsed() >= SECOND {
            self.journal.warn(&format!(
                "trust is not injected for processes that share the host's mount namespace: \
                 {OWN_NAMESPACE}"
            ));
            self.on_host = (on_host, Instant::now());
        }
    }

    async fn leave_all(&mut self) {
        // A namespace that was made since the last look has inherited the mounts.
        for (inode, members) in self.census.take().await.unwrap_or_default().inside {
            self.place(inode, &members);
        }
        for (_, place) in self.places.drain() {
            self.undoings.spawn_local(place.tenancy.leave());
        }
    }

    fn failure(&self, error: &io::Error) -> Error {
        let reason = format!("cannot inject trust: {error}");
        refusal(&self.census.cgroup.path, reason)
    }
}

const OWN_NAMESPACE: &str = "run it in a container or under `weir exec`, or add the output of \
    `weir ca` to its bundle yourself";

const SECOND: Duration = Duration::from_secs(1);

/// The shortest sleep that the runtime has.
const BRIEF: Duration = Duration::from_millis(1);

/// An unprivileged workload can make namespaces, and the copies in each are Weir's memory.
const MAX_NAMESPACES: usize = 32;

/// At once. Each is a process.
const MAX_VISITS: usize = 4;
