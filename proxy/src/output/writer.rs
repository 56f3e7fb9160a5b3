//! The log's thread. It numbers lines as it writes them, and accounts for those that it cannot.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::json;
use super::log::Encoder;
use super::queue::{Batch, Queue};
use super::target::Target;
use crate::session::Event;

pub(super) struct Writer {
    queue: Arc<Queue>,
    encoder: Encoder,
    target: Target,
    /// The lines of the next write.
    chunk: Vec<u8>,
    /// The line that was too long for it, and begins the write after.
    held_over: Vec<u8>,
    written: u64,
    /// Events that are lost, and that no `dropped` event has counted yet.
    lost: u64,
    last_failure: Option<Instant>,
}

impl Writer {
    pub(super) fn new(queue: Arc<Queue>, encoder: Encoder, target: Target) -> Self {
        Self {
            queue,
            encoder,
            target,
            chunk: Vec::new(),
            held_over: Vec::new(),
            written: 0,
            lost: 0,
            last_failure: None,
        }
    }

    pub(super) fn run(mut self) {
        let mut batch = Batch::default();
        while !batch.is_last {
            let is_behind = self.lost > 0 || self.target.is_mid_line();
            self.queue.take(&mut batch, is_behind.then_some(RETRY));
            if batch.reopen {
                self.reopen();
            }
            // Nothing is written after a gap until the gap has been told.
            let lost = if self.catch_up() {
                self.write(&batch.lines)
            } else {
                count_lines(&batch.lines)
            };
            self.lost += lost;
            self.queue.lose(lost);
            if batch.dropped > 0 || batch.is_last {
                self.lost += batch.dropped;
                self.catch_up();
            }
        }
        if self.lost > 0 {
            tracing::warn!("the last {} events could not be logged", self.lost);
        }
        self.queue.writer_ended();
    }

    fn reopen(&mut self) {
        match self.target.reopen() {
            Ok(()) => self.last_failure = None,
            Err(error) => {
                let path = self.target.destination();
                tracing::warn!("cannot reopen {path}: {error}; the log stays in the old file");
            }
        }
    }

    /// Writes the `dropped` event that is due, if any. False if it is still due.
    fn catch_up(&mut self) -> bool {
        if self.lost > 0 {
            let mut line = Vec::new();
            json::encode(Event::Dropped(self.lost), SystemTime::now(), &mut line);
            if self.write(&line) == 0 {
                self.lost = 0;
            }
        }
        self.lost == 0
    }

    /// Returns how many of the lines are lost.
    fn write(&mut self, mut lines: &[u8]) -> u64 {
        loop {
            let (count, rest) = self.fill_chunk(lines);
            if let Err(failure) = self.target.write(&self.chunk) {
                let written = count_lines(&self.chunk[..failure.taken]);
                self.written += written;
                self.report(&failure.error);
                let held_over = count_lines(&std::mem::take(&mut self.held_over));
                return count - written + held_over + count_lines(rest);
            }
            self.written += count;
            if rest.is_empty() && self.held_over.is_empty() {
                return 0;
            }
            lines = rest;
        }
    }

    /// Takes as many lines as suit one write, and returns their number and the rest.
    fn fill_chunk<'a>(&mut self, mut lines: &'a [u8]) -> (u64, &'a [u8]) {
        let size = self.target.chunk_size();
        self.chunk.clear();
        self.chunk.shrink_to(2 * size);
        self.chunk.append(&mut self.held_over);
        let mut count = u64::from(!self.chunk.is_empty());
        while let Some(end) = memchr::memchr(b'\n', lines) {
            let (line, rest) = lines.split_at(end + 1);
            lines = rest;
            let before = self.chunk.len();
            let sequence = self.written + count + 1;
            self.encoder.finish(sequence, line, &mut self.chunk);
            if count > 0 && self.chunk.len() > size {
                self.held_over = self.chunk.split_off(before);
                break;
            }
            count += u64::from(self.chunk.len() > before);
        }
        (count, lines)
    }

    fn report(&mut self, error: &std::io::Error) {
        let previous = self.last_failure.replace(Instant::now());
        if previous.is_none_or(|previous| previous.elapsed() > SAME_OUTAGE) {
            tracing::warn!(
                "cannot write the log to {}: {error}; traffic goes on, and events are dropped \
                 and counted until it works again",
                self.target.destination()
            );
        }
    }
}

fn count_lines(lines: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', lines).count() as u64
}

/// How often a log that has failed is tried when no event comes.
const RETRY: Duration = Duration::from_millis(500);
/// A disk that is nearly full fails, takes a short line and fails again. That is one outage.
const SAME_OUTAGE: Duration = Duration::from_secs(60);
