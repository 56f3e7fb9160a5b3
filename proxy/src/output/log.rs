//! The event log. Callers format and queue; a thread of its own does all the waiting.

use std::sync::Arc;
use std::time::Duration;

use super::json;
use super::queue::{Owner, Queue};
use super::target::{Destination, Target};
use super::text::Text;
use super::writer::Writer;
use crate::error::Error;
use crate::session::Event;
use crate::view::Record;

/// How and where to log.
#[derive(Clone, Debug)]
pub(crate) struct LogOptions {
    pub(crate) format: Format,
    pub(crate) destination: Destination,
}

/// The form of the log's lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// One aligned line an event, for people
    #[default]
    Text,
    /// One JSON object a line, for programs
    Json,
}

/// Writes a line for each event, and drops lines rather than make traffic wait.
pub(crate) struct Log {
    queue: Arc<Queue>,
}

impl Log {
    pub(crate) fn open(options: LogOptions) -> Result<Arc<Self>, Error> {
        let destination = options.destination;
        let target = Target::open(destination.clone()).map_err(|error| {
            Error::new(format!("cannot open the log, {destination}: {error}")).help(
                "give --log-file the path of a file, in a directory that exists and is writable",
            )
        })?;
        let encoder = match options.format {
            Format::Text => Encoder::Text(Text::new(target.takes_colour())),
            Format::Json => Encoder::Json(json::Envelope::new()),
        };
        let queue = Arc::new(Queue::new(QUEUE_BYTES));
        let writer = Writer::new(queue.clone(), encoder, target);
        std::thread::Builder::new()
            .name("weir-log".to_owned())
            .spawn(|| writer.run())
            .map_err(|error| {
                Error::new(format!("cannot start the log's thread: {error}"))
                    .help("raise the limit on processes")
            })?;
        Ok(Arc::new(Self { queue }))
    }

    /// Queues an event. `json` is its JSON line, less the envelope. Numbers must come in order, from 1.
    pub(super) fn push(&self, number: u64, event: Event<'_>, json: &[u8]) {
        self.queue.push(number, Owner::of(event), json);
    }

    /// How many events have been lost, even if the log cannot say so yet.
    pub(super) fn dropped(&self) -> u64 {
        self.queue.lost()
    }

    /// Opens the log file's path again, for when the file has been rotated.
    pub(crate) fn reopen(&self) {
        self.queue.ask_to_reopen();
    }

    /// Writes what is queued, unless the log's reader keeps it waiting too long.
    pub(crate) fn close(&self) {
        if !self.queue.close(CLOSE_DEADLINE) {
            tracing::warn!("the log's reader is not keeping up, so the last events are lost");
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.queue.close(Duration::ZERO);
    }
}

/// Finishes lines on the log's thread, so that traffic does not pay for it.
pub(super) enum Encoder {
    Text(Text),
    Json(json::Envelope),
}

impl Encoder {
    /// Appends the event's line, unless it would only repeat advice. False if the event is lost.
    pub(super) fn finish(&mut self, number: u64, queued: &[u8], line: &mut Vec<u8>) -> bool {
        match self {
            Self::Json(envelope) => {
                envelope.begin(number, line);
                line.extend_from_slice(queued);
                true
            }
            Self::Text(text) => {
                let json = [br#"{"v":1"#, queued].concat();
                let record = str::from_utf8(&json).ok().and_then(Record::parse);
                record.map(|record| text.render(&record, line)).is_some()
            }
        }
    }
}

/// A quarter of a second of the busiest traffic that one core carries. As much again may be in
/// the writer's hands.
const QUEUE_BYTES: usize = 8 << 20;
/// With the default `timeouts.drain`, inside the 10 s that Docker gives before SIGKILL.
const CLOSE_DEADLINE: Duration = Duration::from_secs(3);
