//! Skips the frames that can add nothing to the record.
//!
//! Nearly every frame of a stream is the one before it with other text. When text is not recorded
//! and there are no tool calls, all that a frame does is to set fields, so doing it again is idle.

use crate::plugins::json::Stencil;

#[derive(Default)]
pub(super) struct Repeats {
    /// Of the last frame that was applied.
    last: Option<Stencil>,
    /// Frames in a row that repeated nothing.
    misses: u32,
}

impl Repeats {
    /// Whether applying the frame would repeat the last that was [`applied`](Self::applied).
    pub(super) fn is_repeat(&mut self, frame: &[u8]) -> bool {
        let fits = self.last.as_ref().is_some_and(|last| last.fits(frame));
        if fits {
            self.misses = 0;
        } else {
            self.forget();
        }
        fits
    }

    pub(super) fn forget(&mut self) {
        self.last = None;
        self.misses = self.misses.saturating_add(1);
    }

    /// Notes a frame that is valid JSON, and did nothing but set fields.
    pub(super) fn applied(&mut self, frame: &[u8]) {
        // Less and less often, since some servers put a new count in every frame.
        if self.misses.is_power_of_two() && frame.len() <= LONGEST {
            self.last = Stencil::cut(frame, is_unread);
        }
    }
}

/// The keys that differ from frame to frame, and whose values no dialect reads unless it records text.
fn is_unread(key: &[u8], is_string: bool) -> bool {
    match key {
        br#""content""#
        | br#""text""#
        | br#""delta""#
        | br#""thinking""#
        | br#""reasoning""#
        | br#""reasoning_content""#
        | br#""obfuscation""# => is_string,
        br#""sequence_number""# | br#""created""# => true,
        _ => false,
    }
}

/// Every open stream keeps one frame.
const LONGEST: usize = 1024;
