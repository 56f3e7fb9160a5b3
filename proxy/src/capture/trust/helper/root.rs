//! A workload's files, reached so that no link of its making leads out of them.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags, openat, openat2};
use rustix::io::Errno;

use super::namespace::{Namespace, mount_of};
use crate::capture::host::Mount;

/// What some of the workload's processes have as `/`.
pub(super) struct Root<'a> {
    pub(super) directory: File,
    /// From the namespace's root. They differ after a `chroot`.
    path: PathBuf,
    namespace: &'a Namespace,
}

impl<'a> Root<'a> {
    /// `link` is in `/proc`.
    pub(super) fn open(namespace: &'a Namespace, link: &Path) -> io::Result<Self> {
        Self::new(namespace, namespace.open_proc(link, OFlags::PATH)?)
    }

    pub(super) fn new(namespace: &'a Namespace, directory: File) -> io::Result<Self> {
        Ok(Self {
            path: namespace.path_of(&directory)?,
            directory,
            namespace,
        })
    }

    /// Finds `path` without opening it: opening a device or a FIFO has effects.
    pub(super) fn resolve(&self, path: &Path) -> io::Result<File> {
        self.open_inside(path, OFlags::PATH)
    }

    /// `path` with its links followed.
    pub(super) fn real(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.inside(&self.namespace.path_of(&self.resolve(path)?)?))
    }

    /// A path from the namespace's root, as it reads from this one.
    pub(super) fn inside(&self, path: &Path) -> PathBuf {
        Path::new("/").join(path.strip_prefix(&self.path).unwrap_or(path))
    }

    /// The first entries of a directory. There are none if it cannot be read.
    pub(super) fn list(&self, path: &Path) -> impl Iterator<Item = (OsString, FileType)> + use<> {
        let directory = self.open_inside(path, OFlags::DIRECTORY);
        let entries = directory.and_then(entries).into_iter().flatten();
        entries.map_while(Result::ok).take(MAX_ENTRIES)
    }

    /// The start of a stored file. Reading one that the kernel makes up can have effects.
    pub(super) fn head(&self, path: &Path, mounts: &[Mount]) -> io::Result<Vec<u8>> {
        let (file, mut head) = (self.resolve(path)?, Vec::new());
        if holds_files(mount_of(&file, mounts)?) && file.metadata()?.is_file() {
            let file = self.namespace.reopen(&file)?;
            file.take(256).read_to_end(&mut head)?;
        }
        Ok(head)
    }

    fn open_inside(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let flags = flags | OFlags::CLOEXEC;
        // The kernel gives up on a `..` if anything on the machine is mounted or renamed meanwhile.
        for _ in 0..1000 {
            match openat2(&self.directory, path, flags, Mode::empty(), resolve) {
                Err(Errno::AGAIN) => {}
                opened => return Ok(opened?.into()),
            }
        }
        Err(Errno::AGAIN.into())
    }
}

pub(super) fn open_at(
    directory: impl AsFd,
    path: impl AsRef<Path>,
    flags: OFlags,
) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC;
    Ok(openat(directory, path.as_ref(), flags, Mode::empty())?.into())
}

/// What an open directory holds, without `.` and `..`.
pub(super) fn entries(
    directory: File,
) -> io::Result<impl Iterator<Item = io::Result<(OsString, FileType)>>> {
    let entries = Dir::new(directory)?.map(|entry| {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        Ok((name.to_owned(), entry.file_type()))
    });
    Ok(entries.filter(|entry| !matches!(entry, Ok((name, _)) if name == "." || name == "..")))
}

/// Whether `mount` stores files, rather than being a way to talk to the kernel.
pub(super) fn holds_files(mount: &Mount) -> bool {
    const INTERFACES: &str = "autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts \
        devtmpfs efivarfs fusectl mqueue nsfs proc pstore securityfs selinuxfs sysfs tracefs";
    !INTERFACES.split(' ').any(|kind| kind == mount.kind)
}

const MAX_ENTRIES: usize = 4096;
