//! Where [helpers](super::helper) keep the copies that workloads share.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::CWD;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags,
    fsconfig_create, fsmount, fsopen, mount_change, move_mount, unmount,
};

use super::enclosure::on_own_thread;
use super::job::lend;

/// A mount namespace with no process, whose root is a tmpfs. It is a namespace because, before Linux
/// 6.15, nothing can be made from a mount that is attached nowhere.
///
/// No workload depends on it: a copy lasts for as long as it is mounted anywhere.
pub(super) struct Store(File);

impl Store {
    pub(super) fn new() -> io::Result<Self> {
        on_own_thread(|| {
            let isolate = || {
                let propagation = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
                mount_change("/", propagation)
            };
            unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS)?;
            let namespace = File::open("/proc/thread-self/ns/mnt")?;
            // It must not keep the host's volumes mounted. `pivot_root` would see to that too, but
            // runtimes' seccomp profiles forbid it.
            isolate()?;
            unmount("/", UnmountFlags::DETACH)?;
            // This leads to the root that lay below.
            setns(&namespace, CloneFlags::CLONE_NEWNS)?;
            isolate()?;

            let context = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            let (flags, attributes) = (FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty());
            let root = fsmount(&context, flags, attributes)?;
            move_mount(root, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            Ok(Self(namespace))
        })
    }

    /// By which a helper enters it.
    pub(super) fn path(&self) -> PathBuf {
        lend(&self.0)
    }
}
