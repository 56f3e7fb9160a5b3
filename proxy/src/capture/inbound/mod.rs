//! Steers the connections that arrive at workloads' ports through Weir.
//!
//! A port belongs to a network namespace, which workloads may share. So a namespace has one
//! [`Entrance`], and each workload in it is a [`Member`] of that.

mod dial;
mod entrance;
mod member;
mod program;
mod tally;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use entrance::Entrance;
pub(super) use member::{Adoption, Member};
pub(super) use program::Program;

use super::namespace::Namespace;
use super::{Context, Task};

/// The entrances, by the inode of their namespace.
#[derive(Default)]
pub(super) struct Entrances(RefCell<HashMap<u64, Weak<Running>>>);

impl Entrances {
    /// Takes note that a workload has begun to listen on some inbound port.
    pub(super) fn notice_listen(&self) {
        for running in self.0.borrow().values().filter_map(Weak::upgrade) {
            running.entrance.notice_listen();
        }
    }
}

/// One workload's inbound ports in one namespace. They are steered until it is dropped.
pub(super) struct Steering {
    running: Rc<Running>,
    member: Arc<Member>,
    /// How many were connected before it started.
    pub(super) older_callers: usize,
}

impl Steering {
    pub(super) fn start(
        member: &Arc<Member>,
        namespace: &Arc<Namespace>,
        context: &Rc<Context>,
    ) -> io::Result<Self> {
        let mut known = context.entrances.0.borrow_mut();
        known.retain(|_, running| running.strong_count() > 0);
        let running = match known.get(&namespace.inode).and_then(Weak::upgrade) {
            Some(running) => running,
            None => {
                let entrance = Rc::new(Entrance::open(namespace, &member.ports, context)?);
                let _tasks = entrance.spawn_tasks();
                Rc::new(Running { entrance, _tasks })
            }
        };
        known.insert(namespace.inode, Rc::downgrade(&running));
        let steering = Self {
            older_callers: running.entrance.unseen_callers(member)?,
            member: Arc::clone(member),
            running,
        };
        steering.running.entrance.admit(&steering.member)?;
        Ok(steering)
    }

    pub(super) fn is_for(&self, member: &Arc<Member>) -> bool {
        Arc::ptr_eq(&self.member, member)
    }

    /// Has callers refused once it stops, where the ports are guarded.
    pub(super) fn keep_guarded(&self) {
        self.member.stays_guarded.store(true, Ordering::Relaxed);
    }

    /// Lets new callers go direct. Those that are steered already are still accepted.
    pub(super) fn stop(&self) {
        self.running.entrance.dismiss(&self.member);
    }

    /// The namespace's cookie, and the link that steers there.
    pub(super) fn link(&self) -> (u64, Rc<OwnedFd>) {
        let entrance = &self.running.entrance;
        (entrance.cookie, Rc::clone(&entrance.link))
    }

    /// Stops, and hands over what waits to be accepted.
    pub(super) fn close(self) {
        self.stop();
        self.running.entrance.accept_waiting();
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Running {
    entrance: Rc<Entrance>,
    _tasks: Vec<Task>,
}
