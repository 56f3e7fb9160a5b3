//! The idle and stall timers. A stream has one timer for both, which is moved only when it fires.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Instant, Sleep, sleep_until};

use super::link::Legs;
use crate::limits::Timeouts;
use crate::session::End;

/// Watches one stream at a time.
#[derive(Default)]
pub(super) struct Watchdog {
    timer: Option<Pin<Box<Sleep>>>,
    silence: Option<Since>,
    stall: Option<Stall>,
}

/// A stream's state when its task has done all that it can for now.
pub(super) struct Pulse {
    /// If the stream is waiting on a peer that may not be silent: a count that any byte raises.
    pub(super) listening: Option<u64>,
    /// If output is pending: a count that any progress raises.
    pub(super) pending: Option<u64>,
}

/// When a count last changed.
#[derive(Clone, Copy)]
struct Since {
    count: u64,
    at: Instant,
}

struct Stall {
    since: Since,
    /// What the client's socket held when it was last looked at.
    unread: Option<u32>,
    next_look: Instant,
}

impl Watchdog {
    /// Forgets the last stream. The timer is kept, so that an exchange need not register one.
    pub(super) fn reset(&mut self) {
        (self.silence, self.stall) = (None, None);
    }

    /// Ready when the stream has been idle or stalled for too long.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        legs: &Legs,
        timeouts: &Timeouts,
        pulse: &Pulse,
    ) -> Poll<End> {
        let look_interval = timeouts.stall / LOOKS;
        self.silence = pulse.listening.map(|count| match self.silence {
            Some(since) if since.count == count => since,
            _ => Since::now(count),
        });
        self.stall = pulse.pending.map(|count| match self.stall.take() {
            Some(stall) if stall.since.count == count => stall,
            _ => {
                let since = Since::now(count);
                Stall {
                    since,
                    unread: None,
                    next_look: since.at + look_interval,
                }
            }
        });
        loop {
            let idle_at = self.silence.map(|since| since.at + timeouts.idle);
            let look_at = self.stall.as_ref().map(|stall| stall.next_look);
            let Some(deadline) = idle_at.into_iter().chain(look_at).min() else {
                return Poll::Pending;
            };
            ready!(self.poll_timer(cx, deadline));
            let now = Instant::now();
            if idle_at.is_some_and(|at| at <= now) {
                return Poll::Ready(End::IdleTimeout);
            }
            if let Some(stall) = self.stall.as_mut().filter(|stall| stall.next_look <= now) {
                let unread = legs
                    .client
                    .is_blocked()
                    .then(|| legs.unread_by_client())
                    .flatten();
                if std::mem::replace(&mut stall.unread, unread) != unread {
                    stall.since.at = now;
                }
                let stalled_at = stall.since.at + timeouts.stall;
                if stalled_at <= now {
                    return Poll::Ready(End::OutputStalled);
                }
                stall.next_look = stalled_at.min(now + look_interval);
            }
        }
    }

    /// Ready at `deadline`, or at an earlier one that is still set.
    fn poll_timer(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < timer.deadline() || (timer.is_elapsed() && deadline > timer.deadline()) {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(cx)
    }
}

impl Since {
    fn now(count: u64) -> Self {
        let at = Instant::now();
        Self { count, at }
    }
}

/// How often in a stall period the client's socket is looked at. A reader that stops is noticed at
/// most one interval late, and never early.
const LOOKS: u32 = 8;
