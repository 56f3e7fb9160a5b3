//! A mount namespace for the command of `weir exec`, made before the command is.

use std::fs::File;
use std::process::Command;
use std::{io, panic, thread};

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{chroot, fchdir};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountPropagationFlags, mount_change};

use super::job::{Users, lend};
use super::program::Program;

/// A copy of Weir's own namespace. The host's later mounts come in, and none goes out.
pub(in crate::capture) struct Enclosure {
    pub(super) namespace: File,
    /// Entering a namespace loses the root and the working directory.
    root: File,
    directory: File,
    program: Program,
}

impl Enclosure {
    pub(in crate::capture) fn new(command: &Command) -> io::Result<Self> {
        let program = Program::of_command(command);
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS)?;
            let propagation = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
            mount_change("/", propagation)?;
            let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            Ok(Self {
                namespace: File::open("/proc/thread-self/ns/mnt")?,
                root: open("/")?.into(),
                directory: open(".")?.into(),
                program,
            })
        })
    }

    /// Moves a process that has just been forked inside. It neither allocates nor locks.
    pub(in crate::capture) fn enter(&self) -> nix::Result<()> {
        setns(&self.namespace, CloneFlags::CLONE_NEWNS)?;
        fchdir(&self.root)?;
        chroot(c".")?;
        fchdir(&self.directory)
    }

    pub(super) fn users(&self) -> Users {
        Users::Command(self.program.clone(), lend(&self.root))
    }
}

/// For work that changes what a thread is, with no way back.
pub(super) fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread
            .join()
            .unwrap_or_else(|why| panic::resume_unwind(why))
    })
}
