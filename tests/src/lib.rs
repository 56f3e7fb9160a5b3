//! What the end-to-end tests share: real cgroups, network namespaces, containers, and a running Weir.
//!
//! Start at [`Scene`], which puts the usual pieces together. Every piece has a name of its own and
//! cleans up when dropped, so tests run in parallel. All of it needs root, and panics with the
//! reason when it cannot do its job.

mod admin;
mod agent;
mod bpffs;
mod cgroup;
mod container;
mod load;
mod namespace;
mod pki;
mod process;
mod python;
mod scene;
mod traffic;
mod weir;

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use admin::Admin;
pub use agent::Agent;
pub use bpffs::Bpffs;
pub use cgroup::Cgroup;
pub use container::Container;
pub use load::{Course, Protocol, Running, pinned};
pub use namespace::{Namespace, Network};
pub use pki::{Pki, put};
pub use process::Process;
pub use python::{Python, Server, tool};
pub use scene::Scene;
pub use traffic::{assert_connected, is_proxied};
pub use weir::Weir;

/// How long anything is waited for. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds, and panics, naming `what`, if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs `command` to its end and returns its standard output. Panics if it fails.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}"),
    };
    assert!(
        output.status.success(),
        "{command:?} ended with {}:\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A script that names a bundle in `directory`, and makes that a file system that never answers for as
/// long as the shell's process lives.
pub fn hang(directory: &str) -> String {
    format!(
        "mkdir {directory}; exec 3<>/dev/fuse
        mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung {directory}
        export CURL_CA_BUNDLE={directory}/ca.pem"
    )
}

/// A name that no other test has, in this process or another.
pub fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let serial = NEXT.fetch_add(1, Ordering::Relaxed);
    // The serial has a fixed width, so that no name is a prefix of another.
    format!("weir-test-{}-{serial:04}", std::process::id())
}

fn require_root() {
    assert!(
        nix::unistd::geteuid().is_root(),
        "this needs root, to make cgroups and namespaces: `cargo xtask test` gets it through sudo"
    );
}
