//! The store as operators read it. Traffic waits for the same lock, so each read is a small one.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Instant;

use super::book::Book;
use super::record::{Key, Kind, Session};
use super::{Event, Sessions, Totals, Workload};

/// A session's place among all: the number of its book, and its own. A rename does not change it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position(pub(crate) u64, pub(crate) u64);

/// A copy of what is known of a session.
pub(crate) struct Summary {
    pub(crate) position: Position,
    pub(crate) id: Arc<str>,
    pub(crate) workload: Arc<Workload>,
    pub(crate) started: Instant,
    pub(crate) active: Instant,
    /// Exchanges and turns. Those of a workload's own session are not counted.
    pub(crate) open: Option<usize>,
    pub(crate) totals: Totals,
}

/// A copy of what is known of a workload.
pub(crate) struct Account {
    /// Later workloads have higher ones.
    pub(crate) number: u64,
    pub(crate) workload: Arc<Workload>,
    /// It came by an attach, and not through a listener.
    pub(crate) is_captured: bool,
    pub(crate) totals: Totals,
}

impl Sessions {
    pub(crate) fn accounts(&self) -> Vec<Account> {
        let account = |(&number, book): (&u64, &Book)| Account {
            number,
            workload: book.workload.clone(),
            is_captured: book.is_captured,
            totals: book.totals.clone(),
        };
        self.read(|books| books.iter().map(account).collect())
    }

    /// The next `count` sessions, of the workloads with this id or name if one is given.
    pub(crate) fn after(
        &self,
        Position(first, key): Position,
        workload: Option<&str>,
        count: usize,
    ) -> Vec<Summary> {
        self.read(|books| {
            let books = books.range(first..).filter(|(_, it)| is_of(it, workload));
            let sessions = books.flat_map(|(&number, book)| {
                let start = match number == first {
                    true => Excluded(Key(key)),
                    false => Unbounded,
                };
                let sessions = book.sessions.range((start, Unbounded));
                sessions.map(move |(_, session)| summarise(number, book, session))
            });
            sessions.take(count).collect()
        })
    }

    /// The session with this id in each workload that has one.
    pub(crate) fn named(&self, id: &str, workload: Option<&str>) -> Vec<Summary> {
        let find = |(&number, book): (&u64, &Book)| {
            let own = (book.workload.id == id).then_some(&Key::OWN);
            let session = book.sessions.get(own.or(book.ids.get(id))?)?;
            is_of(book, workload).then(|| summarise(number, book, session))
        };
        self.read(|books| books.iter().filter_map(find).collect())
    }

    /// Shows `read` the first event of a session whose serial is above `after`, and gives that serial.
    pub(crate) fn event_after(
        &self,
        Position(book, key): Position,
        after: u64,
        read: impl FnOnce(Event<'_>, Instant),
    ) -> Option<u64> {
        self.read(|books| {
            let events = books.get(&book)?.sessions.get(&Key(key))?.events();
            let kept = events.get(events.partition_point(|kept| kept.serial <= after))?;
            read(Event::Response(&kept.call, &kept.outcome), kept.time);
            Some(kept.serial)
        })
    }
}

fn is_of(book: &Book, workload: Option<&str>) -> bool {
    workload.is_none_or(|wanted| book.workload.id == wanted || book.workload.name == wanted)
}

fn summarise(number: u64, book: &Book, session: &Session) -> Summary {
    Summary {
        position: Position(number, session.key.0),
        id: session.id.clone(),
        workload: book.workload.clone(),
        started: session.started,
        active: session.active,
        open: (session.kind != Kind::Own).then_some(session.seats),
        totals: session.totals.clone(),
    }
}
