//! One subscriber: its place in the ring, its budget, and how it ends.

use std::fmt::Arguments;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until};

use super::outbox::Outbox;
use super::ring::Batch;
use super::{Feed, FeedCounts, LastEvent, Policy};
use crate::output::filter::Filter;
use crate::output::json::{self, Envelope};
use crate::sync::lock;

pub(in crate::output) struct Subscriber {
    feed: Arc<Feed>,
    policy: Policy,
    filter: Filter,
    envelope: Envelope,
    batch: Batch,
    outbox: Outbox,
    /// The number of the next event to look at.
    next: u64,
    /// The first event that it wants. Earlier ones only teach the filter.
    wanted: u64,
    /// The first event since it subscribed.
    live: u64,
    /// The event to resume after, unless it is the last whose id the reader was given.
    passed: Option<u64>,
    /// Until it first catches up, events wait for room in the budget.
    is_replaying: bool,
    /// A notice that comes before any further event.
    notice: Option<Vec<u8>>,
    /// When an event did not fit, if the reader has not caught up since.
    full_since: Option<Instant>,
    /// When the ring last had something new.
    last_news: Instant,
    last_output: Instant,
    has_ended: bool,
    /// What it has done since it last told the feed, and what the feed takes to be pending.
    counts: FeedCounts,
}

/// What a subscriber waits for, besides its reader and its timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// Only for other tasks to have their turn.
    Turn,
    Events,
    Reader,
    /// It has finished.
    Nothing,
}

impl Subscriber {
    pub(super) fn new(feed: Arc<Feed>, filter: Filter, last: Option<LastEvent>) -> Self {
        let (first, live) = {
            let ring = lock(&feed.ring);
            (ring.first(), ring.end())
        };
        let (wanted, notice) = match last {
            None => (live, None),
            Some(LastEvent::OfThisRun(0)) => (first, None),
            Some(LastEvent::OfThisRun(last)) if last < live => (last + 1, None),
            Some(_) => (first, Some(notice("gap", format_args!("")))),
        };
        let next = match filter.follows_renames() {
            true => wanted.min(first),
            false => wanted,
        };
        let mut outbox = Outbox::new(feed.unread);
        outbox.append(HEAD);
        outbox.append(HEARTBEAT);
        let (policy, now) = (*lock(&feed.policy), Instant::now());
        Self {
            feed,
            policy,
            filter,
            envelope: Envelope::new(),
            batch: Batch::default(),
            outbox,
            next,
            wanted,
            live,
            passed: Some(wanted - 1),
            is_replaying: wanted < live,
            notice,
            full_since: None,
            last_news: now,
            last_output: now,
            has_ended: false,
            counts: FeedCounts::default(),
        }
    }

    /// Writes the whole response, head included, to a client whose request has been read.
    ///
    /// No HTTP server stands between, because the budget must know what the client has taken.
    pub(in crate::output) async fn serve(mut self, stream: UnixStream) {
        if let Err(error) = self.try_serve(&stream).await {
            tracing::debug!("a subscriber has gone: {error}");
        }
    }

    async fn try_serve(&mut self, stream: &UnixStream) -> io::Result<()> {
        let feed = Arc::clone(&self.feed);
        loop {
            // Both before the step, so that nothing that happens during it is missed. The socket
            // signals again whenever the reader takes something and leaves it nearly empty.
            let changed = feed.changed.notified();
            let forget = || Err::<(), _>(io::ErrorKind::WouldBlock.into());
            let _ = stream.try_io(Interest::WRITABLE, forget);

            let now = Instant::now();
            let alarm = match self.step(&SockRef::from(stream), now)? {
                Wait::Nothing => return Ok(()),
                Wait::Turn => now,
                Wait::Reader => self.alarm(now),
                // While events keep coming, it wakes by its own timer, and traffic wakes nobody.
                Wait::Events if now < self.last_news + LINGER => self.last_news + LINGER,
                Wait::Events if lock(&feed.ring).await_event(self.next) => self.alarm(now),
                Wait::Events => now,
            };
            if alarm <= now {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                () = changed => {}
                () = sleep_until(alarm) => {}
                ready = stream.ready(Interest::WRITABLE) => {
                    if ready?.is_write_closed() {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Does a bounded part of what can be done without waiting.
    pub(super) fn step(&mut self, socket: &Socket, now: Instant) -> io::Result<Wait> {
        self.outbox.settle(socket, now)?;
        if now >= self.outbox.progress + self.policy.stall {
            if self.has_ended {
                return Ok(Wait::Nothing);
            }
            self.end("output_stalled");
            // What was accepted has as long again to drain.
            self.outbox.progress = now;
        }
        let wait = match self.has_ended {
            true => Wait::Reader,
            false => self.take_events(now),
        };
        if !self.outbox.is_taken() {
            self.last_output = now;
        } else if now >= self.last_output + QUIET {
            self.outbox.append(HEARTBEAT);
            self.last_output = now;
        }
        self.publish_counts();
        self.outbox.write(socket, now)?;
        Ok(match wait {
            // What the socket holds can still be read once it is closed.
            _ if self.has_ended && self.outbox.is_written() => Wait::Nothing,
            // The reader was so quick that there is room already.
            Wait::Reader if self.outbox.is_taken() => Wait::Turn,
            wait => wait,
        })
    }

    /// When time alone calls for the next step.
    fn alarm(&self, now: Instant) -> Instant {
        if self.outbox.is_taken() {
            return self.last_output + QUIET;
        }
        // A slow reader's progress comes with no signal while the socket is fairly full.
        let look = (now + self.policy.stall / 8).min(self.outbox.progress + self.policy.stall);
        let verdict = self.full_since.filter(|_| !self.has_ended);
        verdict.map_or(look, |since| look.min(since + CATCH_UP))
    }

    /// Offers the budget a batch of events.
    fn take_events(&mut self, now: Instant) -> Wait {
        if self.outbox.is_taken() {
            self.full_since = None;
        }
        if self.full_since.is_some_and(|since| now < since + CATCH_UP) {
            return Wait::Reader;
        }
        if self.batch.peek().is_none()
            && let Some(wait) = self.refill(now)
        {
            return wait;
        }
        let mut frame = Vec::new();
        loop {
            if let Some(notice) = self.notice.take() {
                if !self.fits(&notice) {
                    self.notice = Some(notice);
                    return self.run_out_of_room(now);
                }
                self.outbox.charge(&notice);
                self.passed = Some(self.next.max(self.wanted) - 1);
            }
            let Some((line, size)) = self.batch.peek() else {
                return Wait::Turn;
            };
            frame.clear();
            let _ = write!(frame, "id: {}-{}\ndata: ", json::run(), self.next);
            let data = frame.len();
            self.envelope.begin(self.next, &mut frame);
            frame.extend_from_slice(line);
            frame.push(b'\n');
            if self.filter.admits(&frame[data..]) && self.next >= self.wanted {
                let bytes = frame.len() - line.len() + size;
                if bytes > self.policy.bytes || size != line.len() {
                    let fields = format_args!(r#","seq":{},"bytes":{bytes}"#, self.next);
                    self.notice = Some(notice("oversized", fields));
                    self.counts.oversized += 1;
                } else if self.fits(&frame) {
                    self.outbox.charge(&frame);
                    self.counts.accepted += 1;
                    self.passed = None;
                } else {
                    return self.run_out_of_room(now);
                }
            } else if self.next >= self.wanted {
                self.passed = Some(self.next);
            }
            self.batch.advance();
            self.next += 1;
        }
    }

    /// Copies the next batch from the ring, or says what to wait for if there is nothing to offer.
    fn refill(&mut self, now: Instant) -> Option<Wait> {
        let ring = lock(&self.feed.ring);
        let (first, ending) = (ring.first(), ring.ending);
        let missed = first.saturating_sub(self.next.max(self.wanted));
        if missed > 0 && first > self.live {
            drop(ring);
            return Some(self.overflow());
        }
        // A second gap must not take the place of a notice that still waits for room.
        if self.notice.is_none() {
            self.next = self.next.max(first);
            ring.copy(self.next, &mut self.batch);
            drop(ring);
            self.notice = (missed > 0).then(|| notice("gap", format_args!(r#","count":{missed}"#)));
        } else {
            drop(ring);
        }
        if self.notice.is_some() || self.batch.peek().is_some() {
            self.last_news = now;
            return None;
        }
        (self.is_replaying, self.full_since) = (false, None);
        if let Some(reason) = ending {
            self.end(reason);
        }
        Some(Wait::Events)
    }

    fn fits(&self, frame: &[u8]) -> bool {
        let (events, bytes) = self.outbox.pending();
        events < self.policy.events && bytes + frame.len() <= self.policy.bytes
    }

    /// Weir can fill a budget faster than any reader can be scheduled. So before an event that does
    /// not fit ends the feed, the reader has a moment to take all that is pending.
    fn run_out_of_room(&mut self, now: Instant) -> Wait {
        if !self.is_replaying && now >= *self.full_since.get_or_insert(now) + CATCH_UP {
            return self.overflow();
        }
        Wait::Reader
    }

    fn overflow(&mut self) -> Wait {
        self.counts.overflow += 1;
        self.end("output_overflow");
        Wait::Reader
    }

    /// The ending is outside the budget, and follows all that was accepted.
    fn end(&mut self, reason: &str) {
        // Without it, a reader that was given no event could only resume with a silent gap.
        if let Some(passed) = self.passed {
            (self.outbox).append(format!("id: {}-{passed}\n", json::run()).as_bytes());
        }
        let ending =
            format!("data: {{\"v\":1,\"type\":\"feed_ended\",\"reason\":\"{reason}\"}}\n\n");
        self.outbox.append(ending.as_bytes());
        self.has_ended = true;
    }

    fn publish_counts(&mut self) {
        let (events, bytes) = self.outbox.pending();
        let pending = FeedCounts {
            pending_events: events as u64,
            pending_bytes: bytes as u64,
            ..FeedCounts::default()
        };
        let own = std::mem::replace(&mut self.counts, pending);
        let mut all = lock(&self.feed.counts);
        all.pending_events = all.pending_events - own.pending_events + pending.pending_events;
        all.pending_bytes = all.pending_bytes - own.pending_bytes + pending.pending_bytes;
        all.accepted += own.accepted;
        all.oversized += own.oversized;
        all.overflow += own.overflow;
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.outbox = Outbox::new(self.feed.unread);
        self.publish_counts();
        self.feed.leave();
    }
}

/// It has no id, so that a client that reconnects resumes from its last event.
fn notice(reason: &str, fields: Arguments<'_>) -> Vec<u8> {
    format!("data: {{\"v\":1,\"type\":\"feed_notice\",\"reason\":\"{reason}\"{fields}}}\n\n")
        .into_bytes()
}

const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\
    cache-control: no-store\r\nconnection: close\r\n\r\n";
const HEARTBEAT: &[u8] = b": heartbeat\n\n";
/// How long a feed is silent before a heartbeat.
const QUIET: Duration = Duration::from_secs(10);
/// Many turns of a busy machine's scheduler.
pub(super) const CATCH_UP: Duration = Duration::from_millis(100);
/// Too short for a person to notice, and long enough for a write to carry many events.
const LINGER: Duration = Duration::from_millis(5);
