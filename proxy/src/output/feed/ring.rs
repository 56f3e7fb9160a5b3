//! The latest events' lines, numbered from 1, in one buffer that wraps round.

use std::collections::VecDeque;

use crate::output::filter::Keys;

pub(super) struct Ring {
    bytes: VecDeque<u8>,
    entries: VecDeque<Entry>,
    /// The number of the oldest entry.
    first: u64,
    /// How many bytes have left the front.
    evicted: u64,
    /// How many bytes it holds, unless one line alone is more.
    limit: usize,
    /// No subscriber's budget takes a longer line.
    longest: usize,
    /// A subscriber sleeps until the next event.
    is_awaited: bool,
    /// Why the feed has ended, if it has.
    pub(super) ending: Option<&'static str>,
}

impl Ring {
    /// The memory is reserved now, and is resident only once it has been used.
    pub(super) fn new(budget: usize) -> Self {
        Self {
            bytes: VecDeque::with_capacity(KEPT_BYTES),
            entries: VecDeque::with_capacity(KEPT_BYTES / SHORT_LINE),
            first: 1,
            evicted: 0,
            limit: KEPT_BYTES,
            longest: budget.max(KEPT_BYTES),
            is_awaited: false,
            ending: None,
        }
    }

    /// Keeps lines whole that a budget of so many bytes would take.
    pub(super) fn allow(&mut self, budget: usize) {
        self.longest = self.longest.max(budget);
    }

    /// While anyone reads it, it may grow, so that a burst can wait for the service thread.
    pub(super) fn set_watched(&mut self, is_watched: bool) {
        if is_watched {
            self.limit = BURST_BYTES + self.longest;
        } else {
            self.limit = KEPT_BYTES;
            self.make_room(0);
            self.bytes.shrink_to(KEPT_BYTES);
            self.entries.shrink_to(KEPT_BYTES / SHORT_LINE);
        }
    }

    /// Adds a line, and says whether subscribers must be woken.
    pub(super) fn push(&mut self, line: &[u8]) -> bool {
        let outline = (line.len() > self.longest).then(|| outline(line));
        let kept = outline.as_deref().unwrap_or(line);
        self.make_room(kept.len());
        if self.bytes.len() + kept.len() > self.bytes.capacity() {
            // Doubling alone would overshoot the limit, and a ring comes to touch all that it has.
            let doubled = self.limit.min(2 * self.bytes.capacity());
            let more = doubled.saturating_sub(self.bytes.len()).max(kept.len());
            self.bytes.reserve_exact(more);
        }
        self.entries.push_back(Entry {
            start: self.evicted + self.bytes.len() as u64,
            kept: kept.len(),
            size: line.len(),
        });
        self.bytes.extend(kept);
        std::mem::take(&mut self.is_awaited)
    }

    /// The number of the oldest event that is kept.
    pub(super) fn first(&self) -> u64 {
        self.first
    }

    /// The number that the next event will have.
    pub(super) fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    /// Asks for a wake-up at the event numbered `next`. False if that has come already.
    pub(super) fn await_event(&mut self, next: u64) -> bool {
        let is_to_come = next == self.end();
        self.is_awaited |= is_to_come;
        is_to_come
    }

    /// Fills `batch` with the events from the one numbered `next`, which is not before the first.
    pub(super) fn copy(&self, next: u64, batch: &mut Batch) {
        batch.bytes.clear();
        batch.bytes.shrink_to(BATCH_BYTES);
        batch.read = 0;
        let (front, back) = self.bytes.as_slices();
        for entry in self.entries.range((next - self.first) as usize..) {
            if !batch.entries.is_empty() && batch.bytes.len() + entry.kept > BATCH_BYTES {
                break;
            }
            let start = (entry.start - self.evicted) as usize;
            let (end, split) = (start + entry.kept, front.len());
            batch.bytes.extend(&front[start.min(split)..end.min(split)]);
            let wrapped = start.saturating_sub(split)..end.saturating_sub(split);
            batch.bytes.extend(&back[wrapped]);
            batch.entries.push_back(*entry);
        }
    }

    fn make_room(&mut self, bytes: usize) {
        while (self.bytes.len() + bytes > self.limit
            || self.entries.len() >= self.limit / SHORT_LINE)
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes.drain(..oldest.kept);
            self.evicted += oldest.kept as u64;
            self.first += 1;
        }
    }
}

/// Events copied out, so that a subscriber takes the ring's lock seldom and briefly.
#[derive(Default)]
pub(super) struct Batch {
    bytes: Vec<u8>,
    entries: VecDeque<Entry>,
    read: usize,
}

impl Batch {
    /// The next line, and how long it really is: of one that no budget takes, only its keys are kept.
    pub(super) fn peek(&self) -> Option<(&[u8], usize)> {
        let entry = self.entries.front()?;
        Some((&self.bytes[self.read..][..entry.kept], entry.size))
    }

    pub(super) fn advance(&mut self) {
        self.read += self.entries.pop_front().map_or(0, |entry| entry.kept);
    }
}

#[derive(Clone, Copy)]
struct Entry {
    /// Among all the bytes that were ever kept.
    start: u64,
    kept: usize,
    size: usize,
}

/// As much of a line as says who must be told of it. Like the line, it has a comma for its brace.
fn outline(line: &[u8]) -> Vec<u8> {
    let object = [b"{", &line[1..]].concat();
    let keys: Keys<'_> = serde_json::from_slice(&object).unwrap_or_default();
    let mut outline = serde_json::to_vec(&keys).expect("the keys are strings");
    outline[0] = b',';
    outline.push(b'\n');
    outline
}

/// About two thousand events without content.
const KEPT_BYTES: usize = 1 << 20;
/// A quarter of a second of the busiest traffic that one core carries.
const BURST_BYTES: usize = 8 << 20;
/// Bounds the entries. Few lines are shorter.
const SHORT_LINE: usize = 256;
/// Microseconds of copying, which traffic may have to wait for.
const BATCH_BYTES: usize = 32 << 10;
