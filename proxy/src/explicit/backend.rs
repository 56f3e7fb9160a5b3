//! Where a reverse listener's connections go.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Reverse;
use crate::error::Error;
use crate::listeners;
use crate::net::Found;
use crate::resolve::{Resolver, look_up};

/// A backend, and what its name last resolved to.
pub(super) struct Backend {
    reverse: Reverse,
    resolver: Resolver,
    pub(super) found: Arc<Found>,
    /// It is on Weir's own machine, or has no address yet.
    pub(super) is_local: bool,
    checked: Instant,
}

impl Backend {
    /// Call it once Weir's listeners are open. A name may begin to resolve later.
    pub(super) fn new(reverse: Reverse) -> Result<Self, Error> {
        let found = look_up(&reverse.host, reverse.port).map_err(|error| error.to_string());
        match &found {
            Ok(addresses) if loops(addresses) => {
                return Err(Error::usage(format!("--reverse {reverse}: {LOOPS}"))
                    .help("give the address that the agent itself listens on"));
            }
            Ok(_) => {}
            Err(cause) => tracing::warn!("--reverse {reverse} resets its callers while {cause}"),
        }
        Ok(Self {
            reverse,
            resolver: Resolver::default(),
            is_local: is_local(&found),
            found: Arc::new(found),
            checked: Instant::now(),
        })
    }

    /// Looks the name up again, if that is due. The last addresses outlive a resolver's failure.
    pub(super) async fn refresh(&mut self) {
        if self.checked.elapsed() < FRESH && self.found.is_ok() {
            return;
        }
        let lookup = self.resolver.resolve(&self.reverse.host, self.reverse.port);
        let found = match timeout(PATIENCE, lookup).await {
            Ok(Ok(addresses)) if loops(&addresses) => Some(Err(LOOPS.to_owned())),
            Ok(Ok(addresses)) => Some(Ok(addresses)),
            Ok(Err(_)) | Err(_) => None,
        };
        if let Some(found) = found {
            (self.is_local, self.found) = (is_local(&found), Arc::new(found));
        }
        self.checked = Instant::now();
    }

    pub(super) fn addresses(&self) -> &[SocketAddr] {
        self.found.as_deref().unwrap_or_default()
    }
}

fn loops(addresses: &[SocketAddr]) -> bool {
    addresses.iter().copied().any(listeners::is_own)
}

fn is_local(found: &Found) -> bool {
    let first = found.as_deref().unwrap_or_default().first();
    first.is_none_or(|address| listeners::is_this_machine(address.ip()))
}

const LOOPS: &str = "the backend is one of Weir's own listeners";

/// The system's resolver does not tell a record's lifetime.
const FRESH: Duration = Duration::from_secs(5);

/// Callers wait for the lookup.
const PATIENCE: Duration = Duration::from_secs(2);
