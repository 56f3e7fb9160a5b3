//! How far one workload's injection has come in one mount namespace.

use std::time::Duration;

use tokio::time::Instant;

use super::census::{Member, Members};
use super::job::{Report, Users};
use super::journal::Journal;
use super::program::is_idle;
use super::question::Verdict;
use super::site::Tenancy;

pub(super) struct Place {
    pub(super) tenancy: Tenancy,
    /// Those whose bundles have been looked for.
    served: Members,
    pub(super) is_visited: bool,
    is_searched: bool,
    has_been_served: bool,
    doubt: Doubt,
    has_bundle: bool,
    /// Whether the last visit has left copies there.
    has_copies: bool,
    /// A bundle was left without the CA, because a mount there would propagate.
    is_shared: bool,
    /// How many visits in a row have failed.
    failures: u32,
    found: Instant,
    pub(super) next_visit: Instant,
    pub(super) last_used: Instant,
}

/// Whether the mounts are still as the visits have left them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    None,
    /// A visit that is under way proves nothing.
    Raised,
    /// The next visit will tell. All of a node's namespaces are in this state at once.
    Checking,
}

/// A visit that has ended.
pub(super) struct Visit {
    pub(super) reports: Vec<Report>,
    /// Whom it was for. A command that has yet to start is nobody.
    members: Members,
    start: Instant,
}

impl Place {
    pub(super) fn new(tenancy: Tenancy) -> Self {
        let now = Instant::now();
        Self {
            tenancy,
            served: Members::new(),
            is_visited: false,
            is_searched: false,
            has_been_served: false,
            doubt: Doubt::None,
            has_bundle: false,
            has_copies: false,
            is_shared: false,
            failures: 0,
            found: now,
            next_visit: now,
            last_used: now,
        }
    }

    /// Takes note of who is there now, and gives those for whom a visit is wanted.
    pub(super) fn newcomers(&mut self, members: &Members) -> Members {
        self.last_used = Instant::now();
        if self.doubt == Doubt::Raised && !self.is_visited {
            self.doubt = Doubt::Checking;
            self.served.clear();
        }
        self.served.retain(|member| members.contains(member));
        let new = members.difference(&self.served);
        new.take(MAX_PROCESSES).cloned().collect()
    }

    pub(super) fn doubt(&mut self) {
        self.doubt = Doubt::Raised;
    }

    pub(super) fn is_due(&self) -> bool {
        // Another helper might hang as the last does, and they would pile up.
        let is_stuck = self.failures > 0 && self.tenancy.has_helper();
        !self.is_visited && !is_stuck && Instant::now() >= self.next_visit
    }

    /// The result is for [`conclude`](Self::conclude).
    pub(super) fn visit(
        &mut self,
        users: Users,
        members: Members,
    ) -> impl Future<Output = Visit> + use<> {
        let search = match users {
            _ if self.is_searched => Duration::ZERO,
            Users::Processes(_) => SEARCH,
            Users::Command(..) => SEARCH / 8,
        };
        self.is_visited = true;
        let is_one_of_many = self.doubt == Doubt::Checking;
        let reports = self.tenancy.visit(users, search, is_one_of_many);
        let start = Instant::now();
        async move {
            Visit {
                reports: reports.await,
                members,
                start,
            }
        }
    }

    pub(super) fn conclude(&mut self, visit: &Visit, journal: &mut Journal) {
        let Visit {
            reports,
            members,
            start,
        } = visit;
        journal.record(reports);
        self.is_visited = false;
        self.is_shared |= reports.iter().any(|it| matches!(it, Report::Shared(_)));
        self.has_bundle |= reports.iter().any(Report::is_trusting);
        let is_done = reports.last() == Some(&Report::Done);
        self.failures = if is_done { 0 } else { self.failures + 1 };

        let is_fresh = reports.contains(&Report::Fresh);
        let has_injected = reports.iter().any(|it| matches!(it, Report::Injected(_)));
        let has_lost_all = is_fresh && std::mem::take(&mut self.has_copies);
        let has_lost_some = self.doubt == Doubt::Checking && has_injected;
        // Only a search finds some of the bundles that those covered.
        let has_lost_copies = self.is_searched && (has_lost_all || has_lost_some);
        self.has_copies |= match is_fresh {
            true => has_injected,
            false => reports.iter().any(Report::is_trusting),
        };
        if has_lost_copies {
            self.is_searched = false;
            self.served.clear();
        }

        let rest = if !is_done {
            REST * 2_u32.pow(self.failures.min(MAX_DOUBLINGS))
        } else if !self.is_searched && reports.contains(&Report::Unready) {
            if self.found.elapsed() > OVERDUE {
                journal.warn(UNBUILT);
            }
            (self.found.elapsed() / 8).clamp(SOON, OVERDUE)
        } else if has_lost_copies {
            SOON
        } else {
            let was_queued = self.doubt == Doubt::Checking;
            if was_queued {
                self.doubt = Doubt::None;
            }
            let needs_none = !members.is_empty() && members.iter().all(|it| is_idle(&it.1));
            if !self.has_bundle && !needs_none {
                journal.warn(NOTHING_FOUND);
            }
            self.served.extend(members.iter().cloned());
            self.is_searched = true;
            match std::mem::replace(&mut self.has_been_served, true) {
                false => SOON,
                true if was_queued => REST,
                true => REST.max(start.elapsed() * 4),
            }
        };
        self.last_used = Instant::now();
        self.next_visit = self.last_used + rest;
    }

    /// `None` until the bundles of `member` have been looked for.
    pub(super) fn judge(&self, member: &Member) -> Option<Verdict> {
        if self.is_shared {
            Some(Err(CANNOT))
        } else if self.served.contains(member) {
            Some(Ok(()))
        } else {
            (self.failures > 0).then_some(Err(CANNOT))
        }
    }

    /// Whether it should be let go: a descriptor holds its namespace, and with it the volumes of a
    /// dead container.
    pub(super) fn is_deserted(&self) -> bool {
        !self.is_visited && self.last_used.elapsed() > LINGER
    }
}

const CANNOT: &str = "trust cannot be injected";
const NOTHING_FOUND: &str = "found no certificate bundle to inject trust into: give the workload \
    the output of `weir ca`";
const UNBUILT: &str = "trust is not injected yet: a mount namespace has the host's root, and no \
    program has been started in it";

/// The longest search of a namespace. A command gets less: a person waits for it, it says which
/// program it is, and its files are the whole machine's.
pub(super) const SEARCH: Duration = Duration::from_secs(2);

/// A container's program starts some tens of milliseconds after its namespace is made.
const SOON: Duration = Duration::from_millis(10);

/// Between later visits. It doubles with each failure, up to about four minutes.
const REST: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u32 = 8;

/// Longer than a runtime takes to build a namespace.
const OVERDUE: Duration = Duration::from_secs(10);

/// How long the CA outlasts the last process in a namespace, so that the next one of a series of
/// short commands finds it there.
const LINGER: Duration = Duration::from_secs(3);

/// For one visit. The others are served by the next.
const MAX_PROCESSES: usize = 128;
