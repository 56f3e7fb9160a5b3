//! Makes copies: in the store for all namespaces whose result is the same, or for one alone.
//!
//! A shared copy is like an image's layer. Each namespace sees it through an overlay of its own that
//! has no upper layer. No remount makes that writable, and its locks, leases and watches are its own.

use std::fs::{self, File};
use std::hash::{Hash, Hasher};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, OFlags, mkdirat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, FsPickFlags, MountAttrFlags, MountFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags, fsconfig_create, fsconfig_reconfigure, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen, fspick, mount_remount, move_mount, open_tree, unmount,
};

use super::copy::Node;
use super::namespace::{hexadecimal, link};
use super::root::open_at;

/// A mount of `node` that is attached nowhere. Call it in the store, which it leaves.
pub(super) fn shared_copy(node: &Node, label: &str) -> io::Result<OwnedFd> {
    let shelf = shelf_of(node);
    if !shelf.join(FULL).exists() {
        make_room(node.size())?;
        let top = fill(node, label)?;
        fs::create_dir_all(&shelf)?;
        attach(&top, &shelf)?;
    }

    // The overlay must be attached for a moment, where no other helper sees it.
    unshare(CloneFlags::CLONE_NEWNS)?;
    let layers = format!("{0}/{FULL}:{0}/{EMPTY}", shelf.display());
    let top = create("overlay", &[("source", label), ("lowerdir", &layers)])?;
    clone_read_only(&top, NAME)
}

/// The same, on a file system that nothing else uses. Call it in a namespace of the helper's own.
pub(super) fn own_copy(node: &Node, label: &str) -> io::Result<OwnedFd> {
    clone_read_only(&fill(node, label)?, &format!("{FULL}/{NAME}"))
}

/// Its name has the size, and a hash of all that a workload can see of `node`.
fn shelf_of(node: &Node) -> PathBuf {
    let mut digest = Digest(Context::new(&SHA256));
    node.hash(&mut digest);
    let hash = hexadecimal(digest.0.finish().as_ref());
    format!("/{}-{hash}", node.size()).into()
}

/// Empties the store if `size` more would not fit. What is mounted from it stays as it is.
fn make_room(size: u64) -> io::Result<()> {
    let shelves: Vec<_> = fs::read_dir("/")?.flatten().collect();
    let sizes = shelves.iter().filter_map(|shelf| {
        let name = shelf.file_name();
        name.to_str()?.split_once('-')?.0.parse::<u64>().ok()
    });
    if shelves.len() >= MAX_SHELVES || sizes.sum::<u64>() + size > MAX_STORED {
        for shelf in shelves {
            // Two helpers may have filled it at once, and another may be emptying it.
            while unmount(shelf.path(), UnmountFlags::DETACH).is_ok() {}
            let _ = fs::remove_dir(shelf.path());
        }
    }
    Ok(())
}

/// A read-only tmpfs with `node`, attached nowhere.
fn fill(node: &Node, label: &str) -> io::Result<File> {
    let top = create("tmpfs", &[("source", label)])?;
    for layer in [FULL, EMPTY] {
        mkdirat(&top, layer, 0o700.into())?;
    }
    node.write(&open_at(&top, FULL, OFlags::DIRECTORY)?, NAME.as_ref())?;
    // The file system as well as the mount: root in a user namespace can change the mount's flags.
    let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
    let context = fspick(&top, "", flags)?;
    fsconfig_set_flag(&context, "ro")?;
    fsconfig_reconfigure(&context)?;
    Ok(top)
}

fn create(kind: &str, options: &[(&str, &str)]) -> io::Result<File> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (name, value) in options {
        fsconfig_set_string(&context, *name, *value)?;
    }
    fsconfig_create(&context)?;
    let (flags, attributes) = (FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty());
    Ok(fsmount(&context, flags, attributes)?.into())
}

/// Before Linux 6.15, a file can be cloned only from a mount that is attached, so `top` is.
fn clone_read_only(top: &File, path: &str) -> io::Result<OwnedFd> {
    attach(top, Path::new("/"))?;
    let inert = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount_remount(link(top), MountFlags::BIND | inert, "")?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(top, path, flags)?)
}

fn attach(top: &File, point: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    Ok(move_mount(top, "", CWD, point, flags)?)
}

/// Workloads choose what is hashed, so a collision must be out of their reach.
struct Digest(Context);

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        let digest = self.0.clone().finish();
        u64::from_ne_bytes(digest.as_ref().first_chunk().copied().unwrap_or_default())
    }
}

/// An overlay with no upper layer needs two lower ones.
const FULL: &str = "full";
const EMPTY: &str = "empty";
const NAME: &str = "copy";

/// The store also keeps what is no longer mounted, up to these.
const MAX_SHELVES: usize = 128;
const MAX_STORED: u64 = 32 << 20;
