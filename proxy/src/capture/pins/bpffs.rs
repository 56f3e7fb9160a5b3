//! The file system that holds pins, and Weir's directory in it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};

use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use crate::capture::host;
use crate::error::Error;

pub(super) fn prepare() -> Result<(), Error> {
    ensure_mounted().map_err(|error| {
        Error::new(format!(
            "cannot mount bpffs at {MOUNT_POINT}, which --fail-closed needs: {error}"
        ))
        .help(format!(
            "run `mount -t bpf bpf {MOUNT_POINT}` on the host; {SHARE}"
        ))
    })?;
    let failed = |error: io::Error| {
        Error::new(format!("cannot pin programs in {DIRECTORY}: {error}")).help(format!(
            "{MOUNT_POINT} must be writable, and {DIRECTORY} root's or absent"
        ))
    };
    match DirBuilder::new().mode(0o700).create(DIRECTORY) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(failed(error)),
        _ if is_prepared().map_err(failed)? => Ok(()),
        _ => Err(failed(io::Error::other("it is not a directory of root's"))),
    }
}

/// Whether Weir's directory is there. bpffs is often open to all, and a user who had made that
/// directory could remove pins from it, or name cgroups for Weir to adopt.
pub(super) fn is_prepared() -> io::Result<bool> {
    match fs::symlink_metadata(DIRECTORY) {
        Ok(found) => Ok(found.is_dir() && found.uid() == 0),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

fn ensure_mounted() -> io::Result<()> {
    // Of two Weirs that both mounted one, the second would hide the first's pins.
    let turn = File::open(MOUNT_POINT)?;
    if !is_mounted()? {
        turn.lock()?;
    }
    if is_mounted()? {
        return Ok(());
    }
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(
        Some("bpf"),
        MOUNT_POINT,
        Some("bpf"),
        flags,
        Some("mode=700"),
    )?;
    if !is_the_hosts() {
        tracing::warn!(
            "the bpffs that Weir has mounted at {MOUNT_POINT} ends with this mount namespace, and \
             connections then go direct: mount one on the host; {SHARE}"
        );
    }
    Ok(())
}

fn is_mounted() -> io::Result<bool> {
    Ok(statfs(MOUNT_POINT)?.filesystem_type() == BPF_FS_MAGIC)
}

/// Whether the machine's first process sees the same file system there.
fn is_the_hosts() -> bool {
    let device = |root| fs::metadata(format!("{root}{MOUNT_POINT}")).map(|it| it.dev());
    !host::nested_namespaces().contains(&"pid") && device("").ok() == device("/proc/1/root").ok()
}

const MOUNT_POINT: &str = "/sys/fs/bpf";
pub(super) const DIRECTORY: &str = "/sys/fs/bpf/weir";

const SHARE: &str = "give a container the host's, as a volume";
