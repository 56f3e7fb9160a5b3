//! A cheap sign that a namespace's listeners may have changed.
//!
//! To list them, the kernel walks a table of all namespaces' listeners, which on a full node takes
//! some hundred microseconds. It keeps a count of each namespace's TCP sockets anyway.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::capture::namespace::Namespace;

pub(super) struct Tally {
    /// For IPv4 and IPv6.
    files: [Option<File>; 2],
    counts: [Option<u32>; 2],
    calls: u32,
}

impl Tally {
    pub(super) fn of(namespace: &Namespace) -> Self {
        Self {
            files: ["sockstat", "sockstat6"].map(|name| namespace.statistics(name).ok()),
            counts: [None; 2],
            // Namespaces that are attached together take their turns at different times.
            calls: namespace.inode as u32 % BLIND_CALLS,
        }
    }

    /// Whether the number of sockets that listen or are connected differs from the last call's. Now
    /// and then it says so regardless, since one may have closed just as another opened.
    pub(super) fn has_changed(&mut self) -> bool {
        let counts = self.files.each_ref().map(|file| count(file.as_ref()?));
        self.calls = (self.calls + 1) % BLIND_CALLS;
        std::mem::replace(&mut self.counts, counts) != counts
            || counts[0].is_none()
            || self.calls == 0
    }
}

/// The number in `TCP: inuse 7` or `TCP6: inuse 7`, which is the first that has this name.
fn count(file: &File) -> Option<u32> {
    let mut text = [0; 64];
    let length = file.read_at(&mut text, 0).ok()?;
    let (_, rest) = str::from_utf8(&text[..length]).ok()?.split_once("inuse ")?;
    rest.split_once([' ', '\n'])?.0.parse().ok()
}

const BLIND_CALLS: u32 = 10;
