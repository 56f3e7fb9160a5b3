//! Accounts for each connection that the kernel could not redirect.
//!
//! The kernel counts them all, but sends a notice of only one a second, and of none if its ring is full.

use std::cell::Cell;

/// One workload's account.
#[derive(Default)]
pub(super) struct Misses {
    reported: Cell<u64>,
    /// The kernel's count at the last tick. Any notice of those has been read by now.
    settled: Cell<u64>,
}

impl Misses {
    /// One has been reported from its notice.
    pub(super) fn noticed(&self) {
        self.reported.update(|reported| reported + 1);
    }

    /// How many to report, now that the kernel's count is `total`. The newest wait for the next tick,
    /// since a notice, which says more, may be on its way.
    pub(super) fn tick(&self, total: u64) -> u64 {
        self.rest(self.settled.replace(total))
    }

    /// How many of `total` are yet to be reported. From now on they count as reported.
    pub(super) fn rest(&self, total: u64) -> u64 {
        let rest = total.saturating_sub(self.reported.get());
        self.reported.update(|reported| reported + rest);
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_reported_once() {
        let misses = Misses::default();
        assert_eq!(misses.tick(5), 0);
        misses.noticed();
        assert_eq!(misses.tick(7), 4);
        assert_eq!(misses.rest(8), 3);
        assert_eq!(misses.tick(8), 0);
    }
}
