//! Shares a bounded resource among workloads, so that none can starve the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One workload's access to a resource that all workloads draw on.
#[derive(Clone, Debug)]
pub(crate) struct Share(Arc<Holder>);

impl Share {
    pub(crate) fn of(pool: Arc<Pool>) -> Self {
        Self(Arc::new(Holder {
            pool,
            held: AtomicUsize::new(0),
        }))
    }

    /// An empty lease, to [`grow`](Lease::grow).
    pub(crate) fn lease(&self) -> Lease {
        Lease {
            share: self.clone(),
            amount: 0,
        }
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn unlimited() -> Self {
        Self::of(Pool::new(usize::MAX / 16))
    }

    /// How much the workload holds now.
    pub(crate) fn held(&self) -> usize {
        self.0.held.load(Relaxed)
    }
}

#[derive(Debug)]
struct Holder {
    pool: Arc<Pool>,
    held: AtomicUsize,
}

/// A resource, and how much of it is in use.
#[derive(Debug)]
pub(crate) struct Pool {
    limit: AtomicUsize,
    used: AtomicUsize,
}

impl Pool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: AtomicUsize::new(limit),
            used: AtomicUsize::new(0),
        })
    }

    /// What is leased stays so, even if it is now over the limit.
    pub(crate) fn resize(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }
}

/// An amount taken from a pool, and given back on drop.
#[derive(Debug)]
pub(crate) struct Lease {
    share: Share,
    amount: usize,
}

impl Lease {
    pub(crate) fn grow(&mut self, more: usize) -> Result<(), Exhausted> {
        let Holder { pool, held } = &*self.share.0;
        let wanted = held.load(Relaxed).saturating_add(more);
        let take = |used: usize| {
            let free = pool
                .limit
                .load(Relaxed)
                .checked_sub(used.checked_add(more)?)?;
            is_fair(wanted, free).then_some(used + more)
        };
        let taken = pool.used.fetch_update(Relaxed, Relaxed, take);
        taken.map_err(|_| Exhausted)?;
        held.fetch_add(more, Relaxed);
        self.amount += more;
        Ok(())
    }

    pub(crate) fn release(&mut self) {
        let amount = std::mem::take(&mut self.amount);
        if amount > 0 {
            self.share.0.pool.used.fetch_sub(amount, Relaxed);
            self.share.0.held.fetch_sub(amount, Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}

/// The pool, or the workload's share of it, is used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exhausted;

/// Bytes whose capacity is leased.
#[derive(Debug)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    lease: Lease,
}

impl Buffer {
    pub(crate) fn new(memory: &Share) -> Self {
        Self {
            bytes: Vec::new(),
            lease: memory.lease(),
        }
    }

    pub(crate) fn extend(&mut self, more: &[u8]) -> Result<(), Exhausted> {
        let needed = self.bytes.len() + more.len();
        if needed > self.lease.amount {
            // Geometric growth keeps appending linear; a half wastes less of the budget than doubling.
            let capacity = needed.max(self.lease.amount + self.lease.amount / 2);
            self.lease.grow(capacity - self.lease.amount)?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Empties the buffer, and gives back its memory unless that is little.
    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        if self.lease.amount > KEPT_CAPACITY {
            self.bytes = Vec::new();
            self.lease.release();
        }
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Whether a workload may hold `held` of a resource that then has `free` left.
///
/// A workload alone gets seven eighths, and however many are greedy, some stays free for one that
/// holds little. Fixed shares would waste most of the pool on workloads that are idle.
pub(crate) fn is_fair(held: usize, free: usize) -> bool {
    held <= free.saturating_mul(7)
}

/// About one ordinary frame, so that a stream of them does not allocate for each.
const KEPT_CAPACITY: usize = 512;

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(share: &Share) -> Lease {
        let mut lease = share.lease();
        while lease.grow(1).is_ok() {}
        lease
    }

    #[test]
    fn a_greedy_workload_leaves_room_for_the_next() {
        let pool = Pool::new(6400);
        let (first, second) = (Share::of(pool.clone()), Share::of(pool.clone()));
        let leases = (take_all(&first), take_all(&second));
        assert_eq!((first.held(), second.held()), (5600, 700));
        drop(leases);
        assert_eq!((first.held(), pool.used.load(Relaxed)), (0, 0));
    }

    #[test]
    fn a_buffer_is_refused_whole_and_gives_its_memory_back() {
        let share = Share::of(Pool::new(8000));
        let mut buffer = Buffer::new(&share);
        assert_eq!(buffer.extend(&[1; 5000]), Ok(()));
        assert_eq!(buffer.extend(&[2; 5000]), Err(Exhausted));
        assert_eq!((buffer.len(), share.held()), (5000, 5000));
        buffer.clear();
        assert_eq!(share.held(), 0);
    }
}
