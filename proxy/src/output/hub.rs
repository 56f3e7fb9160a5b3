//! Hands each event to every output. It is encoded once, however many of them want its line.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::SystemTime;

use super::feed::Feed;
use super::json;
use super::log::Log;
use crate::session::{Coverage, Event, Events, Sink};

/// The [`Sink`] of a running Weir.
pub(crate) struct Hub {
    pub(crate) log: Arc<Log>,
    pub(crate) feed: Arc<Feed>,
    /// The outputs that read an event's fields.
    pub(crate) observers: Vec<Events>,
}

impl Sink for Hub {
    fn emit(&self, event: Event<'_>) {
        thread_local! {
            static LINE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        // First, so that whoever has read an event's line finds it counted too.
        Coverage::count(event);
        for observer in &self.observers {
            observer.emit(event);
        }
        let emit = |line: &mut Vec<u8>| {
            json::encode(event, SystemTime::now(), line);
            self.feed
                .push(line, |number| self.log.push(number, event, line));
            line.clear();
            line.shrink_to(KEPT_LINE_BYTES);
        };
        // The buffer is gone if an exchange is dropped while its thread is ending.
        if LINE.try_with(|line| emit(&mut line.borrow_mut())).is_err() {
            emit(&mut Vec::new());
        }
    }
}

/// Enough for any line without content.
const KEPT_LINE_BYTES: usize = 16 << 10;
