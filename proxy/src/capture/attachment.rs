//! One captured workload: its programs, a listener in each of its namespaces, and its end.

mod gaps;
mod inbound;
mod pinning;
mod watch;

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

pub(super) use gaps::sandboxed;
pub(super) use inbound::refuse_the_host;
use tokio::sync::{Notify, Semaphore};

use super::cgroup::{Monitor, State};
use super::misses::Misses;
use super::owner::Predecessor;
use super::pins::Set;
use super::programs::{Failure, Links, Programs, describe};
use super::sites::Sites;
use super::target::Target;
use super::trust::{Answer, Injection, Injector};
use super::watches::Watch;
use super::{Context, Fails, SHUT, survey, wait};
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
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if self.context.fails == Fails::ClosedIfKilled {
            self.unpin();
        }
        self.detach();
    }
}
