//! The log's thread. Each event's number ends up on its own line, or in the range of a `dropped` one.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use memchr::memchr_iter;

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
    /// One for each of them.
    marks: Vec<Mark>,
    /// The number of the latest event that has come.
    offered: u64,
    /// The log has each event up to this one, or has told of its loss.
    told: u64,
    /// How many of the batch's events have been written.
    delivered: usize,
    last_failure: Option<Instant>,
}

/// A line in the chunk.
struct Mark {
    end: usize,
    number: u64,
    /// It is not a `dropped`.
    is_event: bool,
}

impl Writer {
    pub(super) fn new(queue: Arc<Queue>, encoder: Encoder, target: Target) -> Self {
        Self {
            queue,
            encoder,
            target,
            chunk: Vec::new(),
            marks: Vec::new(),
            offered: 0,
            told: 0,
            delivered: 0,
            last_failure: None,
        }
    }

    pub(super) fn run(mut self) {
        let mut batch = Batch::default();
        while !batch.is_last {
            let is_behind = self.told < self.offered || self.target.is_mid_line();
            self.queue.take(&mut batch, is_behind.then_some(RETRY));
            if batch.reopen {
                self.reopen();
            }
            self.write(&batch);
        }
        if self.told < self.offered {
            // A disk that has no room for the last events may have room for their count.
            self.write(&Batch::default());
        }
        if let lost @ 1.. = self.offered - self.told {
            tracing::warn!("the last {lost} events could not be logged");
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

    /// Gives up the rest of the batch at the first failure.
    fn write(&mut self, batch: &Batch) {
        self.offered = batch.latest.unwrap_or(self.offered);
        self.delivered = 0;
        if let Err(error) = self.try_write(batch) {
            self.report(&error);
        }
        self.queue
            .lose((batch.numbers.len() - self.delivered) as u64);
        self.marks.clear();
        self.chunk.clear();
        self.chunk.shrink_to(2 * self.target.chunk_size());
    }

    fn try_write(&mut self, batch: &Batch) -> io::Result<()> {
        let mut start = 0;
        for (&number, end) in batch.numbers.iter().zip(memchr_iter(b'\n', &batch.lines)) {
            self.tell_of_loss(number - 1)?;
            self.add(number, &batch.lines[start..=end], true)?;
            start = end + 1;
        }
        self.tell_of_loss(self.offered)?;
        self.flush(self.chunk.len())
    }

    /// Adds a `dropped` line for the events up to `last` that have no line, if there are any.
    fn tell_of_loss(&mut self, last: u64) -> io::Result<()> {
        let count = last - self.marks.last().map_or(self.told, |mark| mark.number);
        if count == 0 {
            return Ok(());
        }
        let mut line = Vec::new();
        json::encode(Event::Dropped(count), SystemTime::now(), &mut line);
        self.add(last, &line, false)
    }

    /// Adds a line to the chunk. If that is then too long, the lines before it are written.
    fn add(&mut self, number: u64, line: &[u8], is_event: bool) -> io::Result<()> {
        let before = self.chunk.len();
        if !self.encoder.finish(number, line, &mut self.chunk) {
            return Ok(());
        }
        if before > 0 && self.chunk.len() > self.target.chunk_size() {
            self.flush(before)?;
        }
        let end = self.chunk.len();
        self.marks.push(Mark {
            end,
            number,
            is_event,
        });
        Ok(())
    }

    /// Writes the lines that have marks, which are the chunk's first `length` bytes.
    fn flush(&mut self, length: usize) -> io::Result<()> {
        let written = self.target.write(&self.chunk[..length]);
        let taken = written
            .as_ref()
            .err()
            .map_or(length, |failure| failure.taken);
        for mark in self.marks.drain(..).take_while(|mark| mark.end <= taken) {
            self.told = mark.number;
            self.delivered += usize::from(mark.is_event);
        }
        self.chunk.drain(..length);
        written.map_err(|failure| failure.error)
    }

    fn report(&mut self, error: &io::Error) {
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

/// How often a log that has failed is tried when no event comes.
const RETRY: Duration = Duration::from_millis(500);
/// A disk that is nearly full fails, takes a short line and fails again. That is one outage.
const SAME_OUTAGE: Duration = Duration::from_secs(60);
