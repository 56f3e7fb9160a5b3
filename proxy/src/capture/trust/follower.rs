//! Keeps the CA in each mount namespace of one workload, as they come and go.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::watch;

use super::Enclosure;
use super::job::{Job, Order, Report, Running, Users, lend};
use super::journal::{Journal, NO_PROPAGATION, PROPAGATES};
use super::question::{Question, Verdict};
use crate::capture::cgroup::Cgroup;
use crate::capture::target::{Target, refusal};
use crate::error::Error;

/// Dropping it takes the CA out, unless that is shared.
pub(super) struct Follower {
    cgroup: Cgroup,
    certificate: Arc<str>,
    /// By the inode of their namespace.
    places: HashMap<u64, Place>,
    /// The namespaces of Weir and of pid 1.
    host: Vec<u64>,
    /// Processes that were in one of those at the last tick.
    on_host: (Members, Instant),
    journal: Journal,
    is_over: Arc<AtomicBool>,
    /// The cgroups whose CA another Weir keeps too.
    shared: watch::Receiver<BTreeSet<u64>>,
}

/// A mount namespace, which stays alive as long as this does.
struct Place {
    namespace: File,
    stage: Stage,
    /// Those whose bundles have been looked for.
    served: Members,
    /// A bundle was left without the CA, because a mount there would propagate.
    is_shared: bool,
    found: Instant,
    next_visit: Instant,
    last_used: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unready,
    Injected,
    /// Another helper might hang as the last did, and they would pile up.
    Failed,
}

/// Processes, each with its executable: one that runs another may use other bundles.
type Members = BTreeSet<(u32, PathBuf)>;

impl Follower {
    pub(super) fn new(
        target: &Target,
        certificate: &Arc<str>,
        is_over: &Arc<AtomicBool>,
        shared: watch::Receiver<BTreeSet<u64>>,
    ) -> Result<Self, Error> {
        let failed = |error: io::Error| target.refusal(format!("cannot inject trust: {error}"));
        Ok(Self {
            cgroup: Cgroup::open(target.cgroup.path.clone()).map_err(failed)?,
            certificate: Arc::clone(certificate),
            places: HashMap::new(),
            host: ["self", "1"].into_iter().flat_map(namespace_of).collect(),
            on_host: (Members::new(), Instant::now()),
            journal: Journal::new(&target.workload.name),
            is_over: Arc::clone(is_over),
            shared,
        })
    }

    /// Makes the first injection, and refuses a workload for which there can be none.
    pub(super) fn begin(&mut self, enclosure: Option<Arc<Enclosure>>) -> Result<(), Error> {
        let cgroup = self.cgroup.path.clone();
        let failed = |error: io::Error| refusal(&cgroup, format!("cannot inject trust: {error}"));
        if let Some(enclosure) = enclosure {
            let inode = enclosure.namespace.metadata().map_err(failed)?.ino();
            let place = Place::new(enclosure.namespace.try_clone().map_err(failed)?);
            self.places.insert(inode, place);
            self.visit(inode, enclosure.users());
            return Ok(());
        }

        let census = self.census().map_err(failed)?;
        let is_on_host = |inode| self.host.contains(inode);
        let is_runtime = |(_, executable): &(u32, PathBuf)| super::program::is_runtime(executable);
        if census.keys().all(is_on_host) && !census.values().flatten().all(is_runtime) {
            let reason = "it shares the host's mount namespace, so all the host would trust Weir";
            return Err(refusal(&cgroup, reason).help(OWN_NAMESPACE));
        }
        let reports = self.look(census);
        let shared = reports.iter().find_map(|report| match report {
            Report::Shared(path) => Some(path),
            _ => None,
        });
        match shared {
            Some(path) if !reports.iter().any(is_trusting) => Err(refusal(
                &cgroup,
                format!("a mount over {path:?} {PROPAGATES}"),
            )
            .help(NO_PROPAGATION)),
            _ => Ok(()),
        }
    }

    /// Returns when the injection is over.
    pub(super) fn follow(mut self, asked: &Receiver<Question>) {
        let mut questions = Vec::new();
        while !self.is_over.load(Ordering::Relaxed) {
            // Before the census, which must have those who ask.
            questions.extend(asked.try_iter());
            let start = Instant::now();
            let census = self.census();
            // Whatever a workload does to set this off, counting takes a fifth of a core at most.
            let rest = start.elapsed() * 4;
            match census {
                Ok(census) => drop(self.look(census)),
                Err(error) => tracing::debug!("cannot list a workload's processes: {error}"),
            }
            for question in std::mem::take(&mut questions) {
                match self.judge(question.pid) {
                    Some(verdict) => question.answer(verdict),
                    None if question.reply.is_closed() => {}
                    None => questions.push(question),
                }
            }
            thread::sleep(rest.min(TICK));

            let waits = self.places.values().filter_map(|place| {
                let wait = place.next_visit.checked_duration_since(Instant::now());
                wait.or((place.stage == Stage::Unready).then_some(SOON))
            });
            thread::park_timeout(waits.fold(TICK, Duration::min));
        }
    }

    /// `None` until the bundles of the process `pid` have been looked for.
    fn judge(&self, pid: u32) -> Option<Verdict> {
        let Ok((inode, member)) = member(pid) else {
            return Some(Err("Weir cannot see its process, to inject trust"));
        };
        if self.host.contains(&inode) {
            return Some(Err("trust is not injected into the host's mount namespace"));
        }
        let place = self.places.get(&inode)?;
        if place.stage == Stage::Failed || place.is_shared {
            return Some(Err("trust cannot be injected"));
        }
        place.served.contains(&member).then_some(Ok(()))
    }

    /// The workload's processes, by mount namespace. None of this touches the workload's files.
    fn census(&self) -> io::Result<BTreeMap<u64, Members>> {
        let mut census = BTreeMap::<_, Members>::new();
        for (inode, member) in self.cgroup.processes()?.into_iter().flat_map(member) {
            census.entry(inode).or_default().insert(member);
        }
        Ok(census)
    }

    /// Visits each namespace that has new processes, and lets go of deserted ones.
    fn look(&mut self, mut census: BTreeMap<u64, Members>) -> Vec<Report> {
        let on_host = self.host.iter().filter_map(|inode| census.remove(inode));
        let on_host = on_host.flatten().collect();
        self.warn_of(on_host);

        // A descriptor holds its namespace, and with it the volumes of a dead container.
        let deserted = self.places.extract_if(|inode, place| {
            if census.contains_key(inode) {
                place.last_used = Instant::now();
            }
            place.last_used.elapsed() > LINGER
        });
        undo(deserted.map(|(_, place)| place), &mut self.journal);

        let (mut reports, start) = (Vec::new(), Instant::now());
        for (inode, members) in census {
            // An attach waits for the first look, and each of many namespaces may hang.
            if start.elapsed() > SEARCH * 2 {
                break;
            }
            let Some(place) = self.place(inode, &members) else {
                continue;
            };
            let new = members.difference(&place.served).map(|(pid, _)| *pid);
            let new: Vec<_> = new.take(MAX_PROCESSES).collect();
            if new.is_empty() || place.stage == Stage::Failed || Instant::now() < place.next_visit {
                continue;
            }
            reports.extend(self.visit(inode, Users::Processes(new.clone())));
            if let Some(place) = self.places.get_mut(&inode)
                && place.stage == Stage::Injected
            {
                let is_served = |member: &_| place.served.contains(member);
                let served = members.into_iter();
                place.served = served
                    .filter(|member| is_served(member) || new.contains(&member.0))
                    .collect();
            }
        }
        reports
    }

    fn place(&mut self, inode: u64, members: &Members) -> Option<&Place> {
        let is_full = self.places.len() >= MAX_NAMESPACES;
        match self.places.entry(inode) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(_) if is_full => {
                let reason = format!("it has over {MAX_NAMESPACES} mount namespaces");
                self.journal.record(&[Report::Failed(reason)]);
                None
            }
            Entry::Vacant(new) => {
                let open = |(pid, _): &_| File::open(format!("/proc/{pid}/ns/mnt"));
                let is_it = |file: &File| file.metadata().is_ok_and(|file| file.ino() == inode);
                Some(new.insert(Place::new(members.iter().flat_map(open).find(is_it)?)))
            }
        }
    }

    fn visit(&mut self, inode: u64, users: Users) -> Vec<Report> {
        let is_over = || self.is_over.load(Ordering::Relaxed);
        let Some(place) = self.places.get_mut(&inode).filter(|_| !is_over()) else {
            return Vec::new();
        };
        let (start, is_first) = (Instant::now(), place.stage == Stage::Unready);
        let search = match users {
            _ if !is_first => Duration::ZERO,
            Users::Processes(_) => SEARCH,
            Users::Command(..) => SEARCH / 8,
        };
        let reports = finish(
            place.start(Some(Order {
                certificate: self.certificate.to_string(),
                users,
                search,
            })),
            is_over,
        );
        self.journal.record(&reports);

        place.last_used = Instant::now();
        place.is_shared |= reports.iter().any(|it| matches!(it, Report::Shared(_)));
        let rest = match reports.last() {
            Some(Report::Done) if is_first && reports.contains(&Report::Unready) => {
                if place.found.elapsed() > OVERDUE {
                    self.journal.warn(UNBUILT);
                }
                (place.found.elapsed() / 8).clamp(SOON, OVERDUE)
            }
            Some(Report::Done) => {
                if is_first && !reports.iter().any(is_trusting) {
                    self.journal.warn(NOTHING_FOUND);
                }
                place.stage = Stage::Injected;
                if is_first {
                    SOON
                } else {
                    TICK.max(start.elapsed() * 4)
                }
            }
            _ => {
                place.stage = Stage::Failed;
                Duration::ZERO
            }
        };
        place.next_visit = Instant::now() + rest;
        reports
    }

    /// A runtime's process passes through the host's namespace, so only one that stays counts.
    fn warn_of(&mut self, on_host: Members) {
        let (before, since) = &self.on_host;
        if since.elapsed() >= TICK {
            if !before.is_disjoint(&on_host) {
                self.journal.warn(&format!(
                    "trust is not injected for processes that share the host's mount namespace: \
                     {OWN_NAMESPACE}"
                ));
            }
            self.on_host = (on_host, Instant::now());
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if self.shared.borrow().contains(&self.cgroup.id) {
            return;
        }
        // A namespace that was made since the last look has inherited the mounts.
        for (inode, members) in self.census().unwrap_or_default() {
            if !self.host.contains(&inode) {
                self.place(inode, &members);
            }
        }
        let places = self.places.drain().map(|(_, place)| place);
        undo(places, &mut self.journal);
    }
}

impl Place {
    fn new(namespace: File) -> Self {
        let now = Instant::now();
        Self {
            namespace,
            stage: Stage::Unready,
            served: Members::new(),
            is_shared: false,
            found: now,
            next_visit: now,
            last_used: now,
        }
    }

    fn start(&self, order: Option<Order>) -> io::Result<Running> {
        let namespace = lend(&self.namespace);
        Job { namespace, order }.start()
    }
}

/// All at once, so that their deadlines run together.
fn undo(places: impl Iterator<Item = Place>, journal: &mut Journal) {
    let helpers: Vec<_> = places.map(|place| (place.start(None), place)).collect();
    for (helper, _place) in helpers {
        for report in finish(helper, || false) {
            if let Report::Failed(reason) = report {
                journal.warn(&format!(
                    "Weir's CA may still be trusted, until the workload restarts: {reason}"
                ));
            }
        }
    }
}

fn finish(helper: io::Result<Running>, is_cancelled: impl Fn() -> bool) -> Vec<Report> {
    match helper {
        Ok(helper) => helper.finish(is_cancelled),
        Err(error) => vec![Report::Failed(format!("cannot start a helper: {error}"))],
    }
}

fn is_trusting(report: &Report) -> bool {
    matches!(report, Report::Injected(_) | Report::Present(_))
}

/// A process's mount namespace, and the process as one of its [`Members`].
fn member(pid: u32) -> io::Result<(u64, (u32, PathBuf))> {
    let executable = fs::read_link(format!("/proc/{pid}/exe"))?;
    Ok((namespace_of(pid)?, (pid, executable)))
}

fn namespace_of(process: impl std::fmt::Display) -> io::Result<u64> {
    Ok(fs::metadata(format!("/proc/{process}/ns/mnt"))?.ino())
}

const OWN_NAMESPACE: &str = "run it in a container or under `weir exec`, or add the output of \
    `weir ca` to its bundle yourself";
const NOTHING_FOUND: &str = "found no certificate bundle to inject trust into: give the workload \
    the output of `weir ca`";
const UNBUILT: &str = "trust is not injected yet: a mount namespace has the host's root, and no \
    program has been started in it";

/// How often a quiet workload is looked at.
const TICK: Duration = Duration::from_secs(1);

/// The longest search of a namespace. A command gets less: a person waits for it, it says which
/// program it is, and its files are the whole machine's.
const SEARCH: Duration = Duration::from_secs(2);

/// A container's program starts some tens of milliseconds after its namespace is made.
const SOON: Duration = Duration::from_millis(10);

/// Longer than a runtime takes to build a namespace.
const OVERDUE: Duration = Duration::from_secs(10);

/// How long the CA outlasts the last process in a namespace, so that the next one of a series of
/// short commands finds it there.
const LINGER: Duration = Duration::from_secs(3);

/// An unprivileged workload can make namespaces, and the copies in each are Weir's memory.
const MAX_NAMESPACES: usize = 32;

/// For one visit. The others are served by the next.
const MAX_PROCESSES: usize = 128;
