//! The exchange by which a new `weir run` takes over from a live one.
//!
//! 1. The new one posts its [`Claim`]. If the two would collide, the old one answers 101, with an
//!    [`Offer`] and its descriptors, and from then on takes no other claim and no change.
//! 2. The new one attaches beside the old, whose programs come first, and sends [`Ready`].
//! 3. The old one sends [`AGREED`], or an error. That write is the one step that decides: until it has
//!    succeeded, the old one has given up nothing.
//! 4. The old one stops redirecting and accepting, the new one renames its admin socket, and each then
//!    closes its side.
//!
//! Each message is a line of JSON. They pass between releases, so unknown fields and
//! descriptors are ignored. `docs/handover.md` describes them.

mod predecessor;
mod successor;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::predecessor::Predecessor;
pub(super) use self::successor::{Inbox, Outcome, Succession, Successor, deserted, vacate};
use super::options::Options;
use crate::capture::{Holding, Pins, Target};
use crate::error::Error;
use crate::output::admin::takeover::Claim;

/// What the old Weir has.
#[derive(Deserialize, Serialize)]
struct Offer {
    pid: u32,
    workloads: Vec<Holding>,
    /// The cgroups that `weir attach` has added, or that are pinned, which pass on without being named.
    added: BTreeSet<u64>,
    /// The cgroups that it keeps its CA in.
    trusting: BTreeSet<u64>,
    /// What each of the descriptors that come with it is.
    descriptors: Vec<Descriptor>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Descriptor {
    /// One that was claimed.
    Listener,
    /// The map whose keys are [`weir_common::Dial`]s. With another layout, it needs another name.
    Dials,
    #[serde(other)]
    Unknown,
}

/// The new Weir covers all that it is going to.
#[derive(Deserialize, Serialize)]
pub(super) struct Ready {
    /// Those that it captures.
    pub(super) cgroups: BTreeSet<u64>,
    /// Those that it keeps its CA in.
    pub(super) trusting: BTreeSet<u64>,
}

/// What a `weir run` with these options and targets claims.
pub(super) fn claim(options: &Options, targets: &[Target]) -> Result<Claim, Error> {
    let mut listeners = options.forward.clone();
    listeners.extend(options.reverse.iter().map(|reverse| reverse.listen));
    let kubernetes = options.cluster.kubernetes;
    let is_waiting = targets.is_empty() && listeners.is_empty() && !kubernetes;
    listeners.extend(options.metrics);
    Ok(Claim {
        pid: std::process::id(),
        state_dir: Pins::of(&options.state_dir)?.state_directory(),
        cgroups: targets.iter().map(Target::cgroup_id).collect(),
        kubernetes,
        is_waiting,
        network: fs::metadata("/proc/self/ns/net").ok().map(|it| it.ino()),
        listeners,
    })
}

fn line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, vec![b'\n']].concat())
}

const AGREED: &[u8] = b"{}\n";

/// How long either waits for a step that the other takes at once.
const PATIENCE: Duration = Duration::from_secs(10);

/// As many as the kernel passes in one message.
const MOST_DESCRIPTORS: usize = 253;
