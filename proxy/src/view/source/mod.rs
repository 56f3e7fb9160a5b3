//! Where events are read from: a running Weir's feed, or a saved log.

mod feed;
mod file;

use std::path::Path;

use tokio::sync::mpsc::{self, Receiver, Sender};

use super::Record;
use crate::error::Error;
use crate::output::Filter;
use crate::output::admin::client::Address;

/// Events in order. The feed's `feed_notice` records, which tell of loss, are among them.
pub(crate) struct Source {
    items: Receiver<Item>,
    skipped: Option<String>,
}

enum Item {
    Record(Box<Record>),
    /// What of a file could not be read. It comes last.
    Skipped(String),
    Failed(Error),
}

impl Source {
    /// Reads a JSON log to its end. `-` is standard input.
    pub(crate) fn file(path: &Path, filter: Filter) -> Result<Self, Error> {
        let (sender, source) = Self::new();
        file::spawn(path, filter, sender)?;
        Ok(source)
    }

    /// Follows a running Weir until it stops. With `replay`, the events that it keeps come first.
    pub(crate) async fn feed(
        address: Address,
        filter: &Filter,
        replay: bool,
    ) -> Result<Self, Error> {
        let (sender, source) = Self::new();
        feed::spawn(address, filter, replay, sender).await?;
        Ok(source)
    }

    /// `None` is a clean end. Nothing is lost if it is cancelled.
    pub(crate) async fn next(&mut self) -> Result<Option<Record>, Error> {
        loop {
            match self.items.recv().await {
                Some(Item::Record(record)) => return Ok(Some(*record)),
                Some(Item::Skipped(remark)) => self.skipped = Some(remark),
                Some(Item::Failed(error)) => return Err(error),
                None => return Ok(None),
            }
        }
    }

    /// Whether [`next`](Self::next) may have to wait.
    pub(crate) fn is_idle(&self) -> bool {
        self.items.is_empty()
    }

    /// Once a file has ended, a sentence on the events in it that could not be read.
    pub(crate) fn skipped(&self) -> Option<&str> {
        self.skipped.as_deref()
    }

    fn new() -> (Sender<Item>, Self) {
        let (sender, items) = mpsc::channel(READ_AHEAD);
        let skipped = None;
        (sender, Self { items, skipped })
    }
}

const READ_AHEAD: usize = 128;
/// More than the longest event, which is a full batch with all its content.
const MAX_LINE: usize = 64 << 20;
