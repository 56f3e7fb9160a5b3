//! What a history forgets, and in which order.

use super::{Exchange, History, Session};
use crate::view::Record;

/// How much a [`History`] holds. Totals outlive the exchanges that they count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// Of sessions, and of workloads.
    pub(crate) sessions: usize,
    /// Of exchanges.
    pub(crate) bytes: usize,
}

/// Whether a session is the one that a reader has asked for. The least wanted is forgotten first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interest {
    /// It has only totals.
    Unwanted,
    Possible,
    Certain,
}

impl History {
    pub(super) fn trim(&mut self) {
        // A good part goes at once, so that the search for it is rare.
        if self.bytes > self.bounds.bytes {
            let interest = |it: &Exchange| self.session(it.session).map(|it| it.interest);
            let rank = |it: &Exchange| (it.is_open(), interest(it), it.key);
            let mut oldest: Vec<_> = self.exchanges().map(rank).collect();
            oldest.sort_unstable();
            for (.., key) in oldest {
                if self.bytes > self.bounds.bytes / 8 * 7 {
                    self.remove_exchange(key);
                }
            }
        }
        if self.sessions.len() > self.bounds.sessions {
            let rank = |it: &Session| (it.interest, it.open > 0, it.touched, it.key);
            let mut idlest: Vec<_> = self.sessions().map(rank).collect();
            idlest.sort_unstable();
            for (.., key) in idlest.drain(..idlest.len().div_ceil(8)) {
                self.remove_session(key);
                self.forgotten_sessions += 1;
            }
        }
        if self.workloads.len() > self.bounds.sessions {
            let mut touched: Vec<_> = self.workloads().map(|it| it.touched).collect();
            let eighth = touched.len() / 8;
            let oldest = *touched.select_nth_unstable(eighth).1;
            self.workloads.retain(|_, it| it.touched > oldest);
        }
    }
}

/// Its line, the same again in its fields, and the fields themselves.
pub(super) fn weight(record: &Record) -> usize {
    2 * (record.line.len() + size_of::<Record>())
}
