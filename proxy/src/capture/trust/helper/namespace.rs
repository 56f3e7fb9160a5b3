//! The helper's place in a workload's mount namespace, and the mounts that it makes there.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::fchdir;
use rustix::fs::{AtFlags, OFlags, StatxFlags, fstatvfs, readlinkat, statx};
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, UnmountFlags, mount_change, move_mount, unmount,
};

use super::copy::Node;
use super::root::{Root, open_at};
use super::shelf;
use crate::capture::host::Mount;

/// The namespace that the helper is in. The working directory is always Weir's `/proc`, since the
/// workload's own could be anything.
pub(super) struct Namespace {
    workload: File,
    home: File,
    proc: File,
    /// A private namespace, for making the copies that are not shared.
    workshop: OnceCell<File>,
}

impl Namespace {
    pub(super) fn enter(path: &Path) -> io::Result<Self> {
        unshare(CloneFlags::CLONE_FS)?;
        let namespace = Self {
            workload: File::open(path)?,
            home: File::open("/proc/self/ns/mnt")?,
            proc: File::open("/proc")?,
            workshop: OnceCell::new(),
        };
        namespace.go_to(&namespace.workload).map_err(|error| {
            io::Error::other(format!(
                "cannot enter its mount namespace, which takes CAP_SYS_CHROOT too: {error}"
            ))
        })?;
        Ok(namespace)
    }

    /// Opens a path that starts with `/proc` in Weir's own `/proc`.
    pub(super) fn open_proc(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let path = path.strip_prefix("/proc").map_err(io::Error::other)?;
        open_at(&self.proc, path, flags)
    }

    /// Whether the process whose directory in `/proc` is `process` is inside.
    pub(super) fn holds(&self, process: &File) -> io::Result<bool> {
        let inode = |file: &File| rustix::fs::fstat(file).map(|status| status.st_ino);
        Ok(inode(&open_at(process, "ns/mnt", OFlags::RDONLY)?)? == inode(&self.workload)?)
    }

    /// Opens for reading the very file that `file` names.
    pub(super) fn reopen(&self, file: &File) -> io::Result<File> {
        // Without `NONBLOCK`, a lease would hold this up.
        open_at(&self.proc, link(file), OFlags::RDONLY | OFlags::NONBLOCK)
    }

    /// Where `file` is, from the namespace's root.
    pub(super) fn path_of(&self, file: &File) -> io::Result<PathBuf> {
        read_link(&self.proc, link(file))
    }

    pub(super) fn mounts(&self) -> io::Result<Vec<Mount>> {
        Ok(Mount::parse_all(&fs::read("self/mountinfo")?))
    }

    /// How much memory the copies among `mounts` take.
    pub(super) fn size_of_copies(&self, mounts: &[Mount]) -> u64 {
        let copies = mounts.iter().filter(|mount| is_copy(mount));
        let usage = copies.flat_map(|mount| Ok::<_, io::Error>(fstatvfs(self.open(mount)?)?));
        usage
            .map(|usage| (usage.f_blocks - usage.f_bfree).saturating_mul(usage.f_frsize))
            .fold(0, u64::saturating_add)
    }

    /// Mounts `node` over `original`, read-only. It is shared through `store`, if that works: the
    /// kernel may have no overlayfs.
    pub(super) fn mount_over(
        &self,
        original: &File,
        node: &Node,
        label: &str,
        store: Option<&File>,
    ) -> io::Result<()> {
        let shared = store.and_then(|store| {
            self.go_to(store).ok()?;
            shelf::shared_copy(node, label).ok()
        });
        let own = || (self.go_to_workshop()).and_then(|()| shelf::own_copy(node, label));
        let copy = shared.map_or_else(own, Ok);
        if let Err(error) = self.go_to(&self.workload) {
            // Nothing more may be done from the wrong namespace.
            super::report(&super::Report::Failed(error.to_string()));
            std::process::exit(1);
        }
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(move_mount(copy?, "", original, "", flags)?)
    }

    /// Takes out the copies of any Weir, but for those with the label `keep`.
    pub(super) fn unmount_copies(&self, keep: Option<&str>) -> io::Result<()> {
        loop {
            let mut copies = self.mounts()?;
            copies.retain(|mount| is_copy(mount) && Some(&*mount.source) != keep);
            let (mut has_progressed, mut failure) = (false, None);
            for copy in copies.iter().rev() {
                // A file that is open stays readable, and does not keep the mount.
                let unmount = |file| Ok(unmount(link(&file), UnmountFlags::DETACH)?);
                match self.open(copy).and_then(unmount) {
                    Ok(()) => has_progressed = true,
                    Err(error) => failure = Some((&copy.point, error)),
                }
            }
            // One may have hidden another.
            match failure {
                None => return Ok(()),
                Some(_) if has_progressed => {}
                Some((point, error)) => {
                    return Err(io::Error::other(format!(
                        "cannot unmount {point:?}: {error}"
                    )));
                }
            }
        }
    }

    fn open(&self, mount: &Mount) -> io::Result<File> {
        let file = Root::open(self, Path::new("/proc/self/root"))?.resolve(&mount.point)?;
        match mount_id(&file)? == mount.id {
            true => Ok(file),
            false => Err(io::Error::other("another mount hides it")),
        }
    }

    fn go_to_workshop(&self) -> io::Result<()> {
        if let Some(workshop) = self.workshop.get() {
            return self.go_to(workshop);
        }
        self.go_to(&self.home)?;
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )?;
        let workshop = open_at(&self.proc, "thread-self/ns/mnt", OFlags::RDONLY)?;
        self.workshop.get_or_init(|| workshop);
        Ok(())
    }

    fn go_to(&self, namespace: &File) -> io::Result<()> {
        setns(namespace, CloneFlags::CLONE_NEWNS)?;
        Ok(fchdir(&self.proc)?)
    }
}

/// The source that the mount table shows for copies with `certificate`. By it, a later Weir knows
/// what a killed one has left, and whether that is still right.
pub(super) fn label(certificate: &str) -> String {
    let hash = digest(&SHA256, certificate.as_bytes());
    format!("{LABEL}{}", hexadecimal(&hash.as_ref()[..8]))
}

pub(super) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether there are copies among `mounts`, and all have `label`.
pub(super) fn has_only(mounts: &[Mount], label: &str) -> bool {
    let mut copies = mounts.iter().filter(|mount| is_copy(mount)).peekable();
    copies.peek().is_some() && copies.all(|copy| copy.source == label)
}

pub(super) fn is_copy(mount: &Mount) -> bool {
    matches!(&*mount.kind, "overlay" | "tmpfs") && mount.source.starts_with(LABEL)
}

/// The one of `mounts` that `file` is on.
pub(super) fn mount_of<'a>(file: &File, mounts: &'a [Mount]) -> io::Result<&'a Mount> {
    let id = mount_id(file)?;
    let mount = mounts.iter().find(|mount| mount.id == id);
    mount.ok_or_else(|| io::Error::other("it is outside the workload's mount namespace"))
}

pub(super) fn mount_id(file: &File) -> io::Result<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    Ok(statx(file, "", flags, StatxFlags::MNT_ID)?.stx_mnt_id)
}

pub(super) fn read_link(directory: impl AsFd, path: impl AsRef<Path>) -> io::Result<PathBuf> {
    let target = readlinkat(directory, path.as_ref(), Vec::new())?;
    Ok(OsString::from_vec(target.into_bytes()).into())
}

/// The path of a descriptor, from `/proc`.
pub(super) fn link(file: &File) -> String {
    format!("self/fd/{}", file.as_raw_fd())
}

const LABEL: &str = "weir-trust-";
