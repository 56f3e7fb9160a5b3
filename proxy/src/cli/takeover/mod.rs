//! The exchange by which a new `weir run` takes over from a live one.
//!
//! 1. The new one posts its [`Claim`]. If the two would collide, the old one answers 101, with an
//!    [`Offer`] and descriptors, and from then on takes no other claim and no change.
//! 2. The new one attaches beside the old, whose programs come first, and sends [`Ready`].
//! 3. The old one sends [`AGREED`]. That write is the one step that decides: until it has succeeded,
//!    the old one has given up nothing.
//! 4. The old one stops redirecting and accepting, the new one renames its admin socket, and each then
//!    closes its side.
//!
//! Each message is a line of JSON. They pass between releases, so unknown fields are ignored.

mod predecessor;
mod successor;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::predecessor::Predecessor;
pub(super) use self::successor::{Inbox, Succession, Successor};
use super::options::Options;
use crate::capture::{Holding, Target};
use crate::output::admin::takeover::Claim;

/// What the old Weir has. Its descriptors are the listeners that were claimed, and then the dials.
#[derive(Deserialize, Serialize)]
struct Offer {
    pid: u32,
    workloads: Vec<Holding>,
    /// The cgroups that `weir attach` has added, or that are pinned, which pass on without being named.
    added: BTreeSet<u64>,
    /// The cgroups that it keeps its CA in.
    trusting: BTreeSet<u64>,
    has_dials: bool,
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
pub(super) fn claim(options: &Options, targets: &[Target]) -> Claim {
    let mut listeners = options.forward.clone();
    listeners.extend(options.reverse.iter().map(|reverse| reverse.listen));
    let kubernetes = options.cluster.kubernetes;
    let is_waiting = targets.is_empty() && listeners.is_empty() && !kubernetes;
    listeners.extend(options.metrics);
    let state = &options.state_dir;
    Claim {
        pid: std::process::id(),
        state_directory: std::path::absolute(state).unwrap_or_else(|_| state.clone()),
        state_inode: inode(state),
        cgroups: targets.iter().map(Target::cgroup_id).collect(),
        kubernetes,
        is_waiting,
        network: inode(Path::new("/proc/self/ns/net")).map(|(_, inode)| inode),
        listeners,
    }
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).map(|file| (file.dev(), file.ino())).ok()
}

fn line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, vec![b'\n']].concat())
}

const AGREED: &[u8] = b"{}\n";

/// How long either waits for a step that the other takes at once.
const PATIENCE: Duration = Duration::from_secs(10);

/// As many as the kernel passes in one message.
const MOST_DESCRIPTORS: usize = 253;
