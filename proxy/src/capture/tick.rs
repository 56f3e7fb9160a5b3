//! When quiet workloads are looked at.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

/// About a second from now. Workloads share ten instants a second, because waking the thread costs
/// more than a look, and looking at all of them at once would hold up traffic.
pub(super) fn next() -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let due = Instant::now() + Duration::from_secs(1);
    let excess = (due - *EPOCH).subsec_nanos() % 100_000_000;
    due - Duration::from_nanos(excess.into())
}
