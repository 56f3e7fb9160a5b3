//! One captured workload: its programs, a listener in each of its namespaces, and its end.

mod inbound;
mod pinning;

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use inbound::refuse_the_host;
use tokio::sync::{Notify, Semaphore};
use weir_common::Notice;

use super::cgroup::{self, Monitor, State};
use super::misses::Misses;
use super::owner::Predecessor;
use super::pins::Set;
use super::programs::{Failure, Links, Programs, describe};
use super::sites::Sites;
use super::target::{Lifetime, Target};
use super::trust::{Answer, Injection, Injector};
use super::watches::Watch;
use super::{Context, Fails, SHUT, process_name, survey, tick, wait};
use crate::error::Error;
use crate::session::{Captured, Event};

pub(super) struct Attachment {
    pub(super) slot: u32,
    pub(super) context: Rc<Context>,
    pub(super) target: Target,
    monitor: Monitor,
    /// Empty once redirecting has stopped.
    redirectors: RefCell<Links>,
    /// After a detach they are handed on, to outlast the rest.
    pub(super) followers: RefCell<Links>,
    /// Empty unless QUIC is refused, which ends when redirecting does.
    quic: RefCell<Links>,
    /// `None` if the workload fails open.
    pinned: RefCell<Option<Set>>,
    /// Lasts as long as the redirecting.
    trust: RefCell<Option<Injection>>,
    sites: Sites,
    cgroups: Rc<Watch>,
    /// Signalled when the kernel has seen a namespace that has no listener.
    stranger: Notify,
    /// Another Weir's programs have carried or refused its connections until now.
    has_predecessor: bool,
    is_sandboxed: Cell<bool>,
    is_in_the_host: Cell<bool>,
    /// It has asked for inbound ports that it cannot have.
    lacks_ports: Cell<bool>,
    has_failed_to_steer: Cell<bool>,
    /// Where the attach could not listen, until that is reported.
    unheard: Cell<Option<String>>,
    /// What steering has missed, and is yet to be reported.
    unsteered: Cell<Option<String>>,
    misses: Misses,
    /// Bounds how many ask at once whether it is covered.
    pub(super) waiting_room: Arc<Semaphore>,
}

impl Attachment {
    /// Redirects nothing yet.
    pub(super) fn prepare(
        target: Target,
        slot: u32,
        programs: &mut Programs,
        context: &Rc<Context>,
    ) -> Result<Self, Error> {
        let failed = |error: Failure| target.refusal(describe(&*error));
        let followers = programs.attach_followers(&target.cgroup).map_err(failed)?;
        let redirectors = programs
            .attach_redirectors(&target.cgroup)
            .map_err(failed)?;
        let predecessor = programs.identity.ensure_alone(&target)?;
        if predecessor == Some(Predecessor::Dead) {
            pinning::warn_if_out_of_reach(&target, &context.pins);
        }

        let attachment = Self {
            slot,
            context: Rc::clone(context),
            monitor: Monitor::new(&target.cgroup).map_err(|error| target.refusal(error))?,
            sites: Sites::new(slot, &target, context),
            cgroups: context.watches.watch(&target.cgroup),
            target,
            redirectors: RefCell::new(redirectors),
            followers: RefCell::new(followers),
            quic: RefCell::default(),
            pinned: RefCell::default(),
            trust: RefCell::default(),
            stranger: Notify::new(),
            has_predecessor: predecessor.is_some(),
            lacks_ports: Cell::new(false),
            is_sandboxed: Cell::new(false),
            is_in_the_host: Cell::new(false),
            has_failed_to_steer: Cell::new(false),
            unheard: Cell::new(None),
            unsteered: Cell::new(None),
            misses: Misses::default(),
            waiting_room: Arc::new(Semaphore::new(wait::MAX_WAITERS)),
        };
        let followed = attachment.follow_quic_setting(programs);
        followed.map_err(|error| attachment.target.refusal(describe(&*error)))?;
        if survey::is_starting(&attachment.target.cgroup) {
            attachment.cgroups.birth.notify_one();
        }
        let listening = match attachment.monitor.state() {
            State::Empty => attachment.sites.listen_at_home(),
            State::Populated | State::Removed => attachment.sites.scan(&attachment.target.cgroup),
        };
        if let Err(error) = listening {
            // Otherwise a workload could make a namespace that keeps the next Weir from all of it.
            if attachment.sites.namespaces().is_empty() {
                let reason = format!("cannot listen in its network namespace: {error}");
                return Err(attachment.target.refusal(reason));
            }
            let reason = format!("Weir cannot listen in all its network namespaces: {error}");
            attachment.unheard.set(Some(reason));
        }
        attachment.ensure_steerable()?;
        Ok(attachment)
    }

    /// Resolves once what the workload runs now trusts Weir.
    pub(super) async fn inject(&self, injector: &Injector) -> Result<(), Error> {
        let injection = injector.inject(&self.target).await?;
        self.trust.replace(Some(injection));
        Ok(())
    }

    /// Starts redirecting.
    pub(super) fn activate(&self) -> Result<(), Error> {
        let set = self.context.maps.set_slot(self.target.cgroup.id, self.slot);
        set.map_err(|error| self.target.refusal(error))?;
        match self.steer() {
            // As for a listener. The next look reports it.
            Err(_) if self.sites.is_steering_a_pod() => Ok(()),
            steered => steered.map_err(|reason| self.target.refusal(reason)),
        }
    }

    /// Takes up what a reload has changed, which has been `written` to the maps.
    pub(super) fn reload(&self, programs: &mut Programs, written: &io::Result<()>) {
        if let Err(error) = written {
            self.uncovered(&format!(
                "the kernel has not taken all the new config: {error}"
            ));
        }
        if let Err(error) = self.follow_quic_setting(programs) {
            self.uncovered(&format!(
                "its QUIC cannot be refused: {}",
                describe(&*error)
            ));
        }
        if let Err(reason) = self.pin_links() {
            self.uncovered(&reason);
        }
    }

    fn follow_quic_setting(&self, programs: &mut Programs) -> Result<(), Failure> {
        let mut links = self.quic.borrow_mut();
        if !self.context.refuses_quic.get() || self.redirectors.borrow().is_empty() {
            links.clear();
        } else if links.is_empty() {
            *links = programs.attach_quic(&self.target.cgroup)?;
        }
        Ok(())
    }

    /// Says what is covered now, and what is not.
    pub(super) fn announce(&self) {
        self.look_for_sandbox();
        if !self.is_sandboxed.get() {
            let reason = format!("cgroup {}", self.target.cgroup.path.display());
            self.context
                .events
                .emit(Event::Attached(&self.target.workload, &reason));
        }
        // Whoever names any other target knows that it is running.
        if self.target.workload.pod.is_some()
            && !self.has_predecessor
            && cgroup::has_run(&self.target.cgroup.path)
        {
            self.uncovered("it began before the attach, so any connection until now went unseen");
        }
        self.unheard.take().inspect(|reason| self.uncovered(reason));
        self.look_for_older_connections();
        self.report_unsteered();
        self.look_for_host();
    }

    /// Asks whether the process `pid` trusts Weir, if trust is injected.
    pub(super) fn ask_for_trust(&self, pid: u32) -> Option<Answer> {
        Some(self.trust.borrow().as_ref()?.ask(pid))
    }

    pub(super) fn captured(&self) -> Captured {
        Captured {
            workload: Arc::clone(&self.target.workload),
            cgroup: self.target.cgroup.path.clone(),
            inbound: self.inbound(),
        }
    }

    pub(super) fn is_for(&self, target: &Target) -> bool {
        self.target.cgroup.id == target.cgroup.id
    }

    pub(super) fn notice(&self, notice: &Notice) {
        let (pid, process) = (
            notice.origin.caller.pid,
            process_name(&notice.origin.caller),
        );
        let destination = SocketAddr::from(notice.origin.destination);
        let missed = |why| {
            self.misses.noticed();
            let what = match self.context.enforces.get() {
                true if self.context.fails != Fails::Open => {
                    format!("was refused a connection to {destination} that Weir could not carry")
                }
                true => {
                    format!("was refused a connection to {destination} that no plugin could judge")
                }
                false => format!("connected to {destination} unseen"),
            };
            self.uncovered(&format!("{process} (pid {pid}) {what}: {why}"));
        };
        match notice.kind {
            Notice::NEW_NAMESPACE => self.stranger.notify_one(),
            Notice::NO_LISTENER if notice.workload & SHUT != 0 => {
                missed("Weir has stopped redirecting")
            }
            Notice::NO_LISTENER => {
                self.stranger.notify_one();
                missed("Weir had no listener on the loopback of its network namespace");
            }
            Notice::TIED_TO_INTERFACE => missed("the connection is tied to an interface"),
            Notice::OVER_SHARE => tracing::warn!(
                workload = self.target.workload.name,
                "refusing connections, such as one to {destination}: too many wait to be accepted"
            ),
            _ => {}
        }
    }

    /// Keeps a listener in each of the workload's namespaces, and returns when the workload has ended.
    pub(super) async fn watch(&self) {
        let mut state = self.monitor.state();
        // A runtime puts a process in its cgroup first and in its namespace a moment later, with no
        // sign. So from the first of those on, scans come fast, and then ever slower.
        let mut settling: Option<Instant> = None;
        let mut next_tick = tick::next();
        loop {
            match (state, self.target.lifetime) {
                (State::Removed, _) => return self.end("its cgroup was removed"),
                (State::Empty, Lifetime::Processes) => return self.end("its last process ended"),
                _ => {}
            }
            let soon = |since: Instant| (Instant::now() + since.elapsed() / 8).into();
            let due = settling.map_or(next_tick, soon).min(next_tick);
            let (mut has_stranger, mut has_birth) = (false, false);
            tokio::select! {
                () = self.monitor.changed() => settling = Some(Instant::now()),
                () = self.cgroups.birth.notified() => has_birth = true,
                () = self.cgroups.arrival.notified() => has_stranger = true,
                () = self.stranger.notified() => has_stranger = true,
                () = tokio::time::sleep_until(due) => {}
            }

            let start = Instant::now();
            let is_tick = start >= next_tick.into_std();
            if has_birth {
                self.cgroups.renew(&self.target.cgroup);
                settling = Some(start);
            } else if is_tick && self.cgroups.has_lost_signs() {
                if self.cgroups.renew(&self.target.cgroup) {
                    settling = Some(start);
                }
                has_stranger = true;
            }
            let is_late = settling.is_some_and(|since| since.elapsed() > SETTLING);
            // Before the scan, which must come after the runtime's last move.
            let has_settled = is_late && !survey::is_starting(&self.target.cgroup);
            let before = std::mem::replace(&mut state, self.monitor.state());
            let must_scan = has_stranger || settling.is_some() || self.sites.has_lost_a_witness();
            if must_scan && let Err(error) = self.sites.scan(&self.target.cgroup) {
                // The kernel reports each connection that this lets through.
                tracing::debug!(
                    workload = self.target.workload.name,
                    "cannot listen: {error}"
                );
            }
            // After a failure, once a tick is enough.
            if (must_scan && !self.has_failed_to_steer.get()) || is_tick {
                self.keep_steering();
            }
            if must_scan && let Some(trust) = &*self.trust.borrow() {
                trust.refresh();
            }
            if (before, state) == (State::Empty, State::Populated) {
                self.look_for_older_connections();
            }
            settling.take_if(|_| has_settled);
            if is_late {
                self.look_for_sandbox();
                self.look_for_host();
            }
            if is_tick {
                next_tick = tick::next();
                self.sites.tidy();
                self.report_misses(Misses::tick);
            }
            // Whatever a workload does to set this off, it takes about a fifth of the thread at most.
            if start.elapsed() > BRIEF {
                tokio::time::sleep(start.elapsed() * 4).await;
            }
        }
    }

    pub(super) fn stop_redirecting(&self, reason: &str) {
        if self.detach() {
            let reason = match (&*self.pinned.borrow(), self.context.fails) {
                (Some(_), Fails::Closed) => {
                    &format!("{reason}; connections are refused until it is back")
                }
                _ => reason,
            };
            self.context
                .events
                .emit(Event::Detached(&self.target.workload, reason));
        }
    }

    /// Closes the listeners, after handing over what waits in them: a process may have sent its last
    /// words and gone.
    pub(super) fn close(&self) {
        self.sites.close();
        self.report_misses(Misses::rest);
    }

    fn end(&self, reason: &str) {
        self.unpin();
        self.stop_redirecting(reason);
        self.followers.take();
        self.close();
    }

    /// Says whether it was still redirecting.
    fn detach(&self) -> bool {
        let redirectors = self.redirectors.take();
        let is_pinned = self.pinned.borrow().is_some();
        if !redirectors.is_empty() {
            let slot = if is_pinned { self.slot | SHUT } else { 0 };
            // The cgroup keeps its slot past a detach. This fails only if the cgroup is gone.
            let _ = self.context.maps.set_slot(self.target.cgroup.id, slot);
        }
        if is_pinned {
            self.sites.keep_guarded();
        }
        self.sites.stop_steering();
        self.quic.take();
        self.trust.take();
        !redirectors.is_empty()
    }

    fn report_misses(&self, unreported: fn(&Misses, u64) -> u64) {
        let connections = match unreported(&self.misses, self.context.maps.shares.missed(self.slot))
        {
            0 => return,
            1 => "1 more connection".to_owned(),
            count => format!("{count} more connections"),
        };
        self.uncovered(&format!("{connections} could not be redirected"));
        // A full ring may have lost the notice of their namespace too.
        self.stranger.notify_one();
    }

    fn look_for_sandbox(&self) {
        let sandbox = survey::sandbox(&self.target.cgroup);
        let was_sandboxed = self.is_sandboxed.replace(sandbox.is_some());
        if let Some(sandbox) = sandbox.filter(|_| !was_sandboxed) {
            self.uncovered(&sandboxed(sandbox));
        }
    }

    fn look_for_older_connections(&self) {
        let namespaces = self.sites.namespaces();
        let config = self.context.config.borrow();
        match survey::direct_connections(&self.target.cgroup, &namespaces, &config).as_deref() {
            Ok([]) => {}
            Ok([only]) => {
                self.uncovered(&format!("a connection to {only} is older than the attach"))
            }
            Ok(all @ [first, ..]) => self.uncovered(&format!(
                "{} connections, such as one to {first}, are older than the attach",
                all.len()
            )),
            Err(error) => self.uncovered(&format!(
                "connections older than the attach cannot be listed: {error}"
            )),
        }
    }

    fn uncovered(&self, reason: &str) {
        self.context
            .events
            .emit(Event::Uncovered(&self.target.workload, reason));
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if self.context.fails == Fails::ClosedIfKilled {
            self.unpin();
        }
        self.detach();
    }
}

/// Why a workload in `sandbox` is not covered.
pub(super) fn sandboxed(sandbox: &str) -> String {
    format!("it runs in {sandbox}, whose connections this kernel does not make")
}

/// How long a container may take to start, unless its runtime is still seen at work.
const SETTLING: Duration = Duration::from_secs(2);

/// A fifth of the shortest sleep that the runtime has.
const BRIEF: Duration = Duration::from_micros(200);
