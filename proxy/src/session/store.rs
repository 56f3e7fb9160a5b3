//! The sessions of all workloads, under bounds that they share.

use std::collections::BTreeMap;
use std::time::Instant;

use super::book::Book;
use super::{Retired, SessionSettings};

pub(super) struct Store {
    pub(super) settings: SessionSettings,
    pub(super) books: BTreeMap<u64, Book>,
    opened: u64,
    /// Of all books together.
    sessions: usize,
    bytes: usize,
}

impl Store {
    pub(super) fn new(settings: SessionSettings) -> Self {
        Self {
            settings,
            books: BTreeMap::new(),
            opened: 0,
            sessions: 0,
            bytes: 0,
        }
    }

    /// Gives the number that the book goes by.
    pub(super) fn open(&mut self, book: Book) -> u64 {
        self.opened += 1;
        self.bytes += book.bytes;
        self.books.insert(self.opened, book);
        self.opened
    }

    pub(super) fn close(&mut self, number: u64, reason: Retired) {
        if let Some(book) = self.books.remove(&number) {
            self.sessions -= book.ids.len();
            self.bytes -= book.bytes;
            book.close(reason);
        }
    }

    /// Acts on a book unless it is closed, and then evicts what is over the bounds.
    pub(super) fn with<T>(&mut self, number: u64, act: impl FnOnce(&mut Book) -> T) -> Option<T> {
        let SessionSettings { max, memory, .. } = self.settings;
        let has_room = self.sessions < max && self.bytes <= memory;
        let books = self.books.len();
        let result = self.weigh(number, |book| {
            // Sessions in use cannot be evicted, but one workload's must not shut out another.
            let is_modest = || book.ids.len() < max.div_ceil(books) && book.bytes < memory / books;
            book.admits = has_room || book.can_evict_session() || is_modest();
            act(book)
        });
        while self.sessions > max
            && let Some(largest) = self.largest(|book| book.ids.len(), Book::can_evict_session)
        {
            self.weigh(largest, Book::evict_session);
        }
        while self.bytes > memory
            && let Some(largest) = self.largest(|book| book.bytes, Book::can_evict_bytes)
        {
            self.weigh(largest, Book::evict_bytes);
        }
        result
    }

    pub(super) fn sweep(&mut self, number: u64, now: Instant) {
        let idle = self.settings.idle;
        self.weigh(number, |book| book.sweep(idle, now));
    }

    fn weigh<T>(&mut self, number: u64, act: impl FnOnce(&mut Book) -> T) -> Option<T> {
        let book = self.books.get_mut(&number)?;
        self.sessions -= book.ids.len();
        self.bytes -= book.bytes;
        let result = act(book);
        self.sessions += book.ids.len();
        self.bytes += book.bytes;
        Some(result)
    }

    /// The book that is to give way: the largest that can.
    fn largest(&self, size: fn(&Book) -> usize, can_evict: fn(&Book) -> bool) -> Option<u64> {
        let able = self.books.iter().filter(|(_, book)| can_evict(book));
        able.max_by_key(|(_, book)| size(book))
            .map(|(number, _)| *number)
    }
}
