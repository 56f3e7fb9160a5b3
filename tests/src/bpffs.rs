//! A mount namespace in which Weir can mount a bpffs, and pin programs.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

use crate::namespace::on_own_thread;
use crate::{Namespace, require_root, succeed};

/// Nothing is mounted at `/sys/fs/bpf` there at first. It has no name, so its pins go however the
/// test ends.
#[derive(Debug)]
pub struct Bpffs(File);

impl Bpffs {
    /// Makes the namespace.
    pub fn create() -> Self {
        require_root();
        Self(on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNS).expect("make a mount namespace");
            let (none, private) = (None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
            mount(none, "/", none, private, none).expect("keep mounts from spreading");
            while umount2("/sys/fs/bpf", MntFlags::MNT_DETACH).is_ok() {}
            File::open("/proc/thread-self/ns/mnt").expect("open the new namespace")
        }))
    }

    /// A command that runs `program` there and in `network`, under the pid that spawning it gives.
    pub fn command(&self, network: &Namespace, program: impl AsRef<OsStr>) -> Command {
        let (pid, descriptor) = (std::process::id(), self.0.as_raw_fd());
        let mut command = network.command("nsenter");
        command.arg(format!("--mount=/proc/{pid}/fd/{descriptor}"));
        command.arg("--").arg(program).env_remove("RUST_LOG");
        command
    }

    /// The names of the sets of pins.
    #[track_caller]
    pub fn sets(&self, network: &Namespace) -> Vec<String> {
        let listing = succeed(self.command(network, "ls").arg("/sys/fs/bpf/weir"));
        listing.lines().map(str::to_owned).collect()
    }
}
