//! One subscriber's pending output. An event is pending until the reader has taken it out of the
//! socket, so the socket's buffer neither adds to the budget nor hides a stall.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::fd::AsFd;

use socket2::Socket;
use tokio::time::Instant;

use super::Unread;

pub(super) struct Outbox {
    unread: Unread,
    unwritten: VecDeque<u8>,
    written: u64,
    /// Each write that may be unread: its end in the output, and at most what the socket holds for it.
    /// The kernel counts its overhead too, which is more than a short event's bytes.
    writes: VecDeque<(u64, usize)>,
    /// The sum of those.
    weight: usize,
    /// The reader has taken at least so many bytes.
    taken: u64,
    /// Each pending event's end in the output, and its size.
    charges: VecDeque<(u64, usize)>,
    charged_bytes: usize,
    /// What the socket held after the last write.
    held: usize,
    /// When the reader last took something, or last had nothing to take.
    pub(super) progress: Instant,
}

impl Outbox {
    pub(super) fn new(unread: Unread) -> Self {
        Self {
            unread,
            unwritten: VecDeque::new(),
            written: 0,
            writes: VecDeque::new(),
            weight: 0,
            taken: 0,
            charges: VecDeque::new(),
            charged_bytes: 0,
            held: 0,
            progress: Instant::now(),
        }
    }

    /// How many events are pending, and their bytes.
    pub(super) fn pending(&self) -> (usize, usize) {
        (self.charges.len(), self.charged_bytes)
    }

    pub(super) fn is_written(&self) -> bool {
        self.unwritten.is_empty()
    }

    pub(super) fn is_taken(&self) -> bool {
        self.is_written() && self.taken == self.written
    }

    /// Adds an event, which counts until it is taken.
    pub(super) fn charge(&mut self, frame: &[u8]) {
        self.append(frame);
        let end = self.written + self.unwritten.len() as u64;
        self.charges.push_back((end, frame.len()));
        self.charged_bytes += frame.len();
    }

    /// Adds what is no event.
    pub(super) fn append(&mut self, bytes: &[u8]) {
        self.unwritten.extend(bytes);
    }

    /// Releases what the reader has taken.
    pub(super) fn settle(&mut self, socket: &Socket, now: Instant) -> io::Result<()> {
        let held = (self.unread)(socket.as_fd())?;
        if held < self.held || held == 0 {
            self.progress = now;
        }
        self.held = held;
        self.release();
        Ok(())
    }

    /// Writes as much as the socket takes.
    pub(super) fn write(&mut self, mut socket: &Socket, now: Instant) -> io::Result<()> {
        while !self.is_written() {
            let (front, _) = self.unwritten.as_slices();
            match socket.write(&front[..front.len().min(PIECE)]) {
                Ok(count) => {
                    self.unwritten.drain(..count);
                    self.written += count as u64;
                    self.weigh(count, socket, now)?;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        if self.is_written() {
            self.unwritten.shrink_to(KEPT_BYTES);
        }
        Ok(())
    }

    /// Notes a write of `count` bytes. If the reader took some meanwhile, it is given too little weight,
    /// which only delays a release.
    fn weigh(&mut self, count: usize, socket: &Socket, now: Instant) -> io::Result<()> {
        let held = (self.unread)(socket.as_fd())?;
        let weight = held.saturating_sub(self.held).max(count);
        self.writes.push_back((self.written, weight));
        self.weight += weight;
        // Only a read can keep a write from adding to it.
        if held <= self.held {
            self.progress = now;
        }
        self.held = held;
        self.release();
        Ok(())
    }

    fn release(&mut self) {
        // A write has been read if those after it account for all that the socket holds.
        while let Some((end, weight)) =
            (self.writes).pop_front_if(|it| self.weight - it.1 >= self.held)
        {
            self.weight -= weight;
            self.taken = end;
        }
        while let Some((_, size)) = self.charges.pop_front_if(|(end, _)| *end <= self.taken) {
            self.charged_bytes -= size;
        }
    }
}

/// The kernel shows that a write has been read only once all of it has.
const PIECE: usize = 4 << 10;
/// What a subscriber keeps of the memory that a burst took.
const KEPT_BYTES: usize = 64 << 10;
