//! A file or directory in memory, with all that decides who may read it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use rustix::fs::{OFlags, XattrFlags, fgetxattr, fsetxattr, mkdirat, symlinkat};
use rustix::io::Errno;

use super::namespace::{Namespace, mount_id, read_link};
use super::root::{entries, holds_files, open_at};

#[derive(Hash)]
pub(super) struct Node {
    pub(super) contents: Contents,
    pub(super) access: Access,
}

#[derive(Hash)]
pub(super) enum Contents {
    File(Vec<u8>),
    Link(OsString),
    Directory(BTreeMap<OsString, Node>),
}

/// A copy lies where its original does and has the same of these, so it has the same readers.
#[derive(Clone, Default, Hash)]
pub(super) struct Access {
    owner: (u32, u32),
    mode: u32,
    attributes: Vec<(&'static str, Vec<u8>)>,
}

impl Node {
    /// `original` is only a path's descriptor. It is opened once its type is known.
    pub(super) fn read(namespace: &Namespace, original: &File) -> io::Result<Self> {
        let mut mounts = namespace.mounts()?;
        mounts.retain(holds_files);
        let mut reader = Reader {
            namespace,
            mounts: mounts.iter().map(|mount| mount.id).collect(),
            room: MAX_SIZE,
        };
        reader.read(original, MAX_DEPTH)
    }

    /// About what it takes on a tmpfs.
    pub(super) fn size(&self) -> u64 {
        match &self.contents {
            Contents::File(bytes) => (bytes.len() as u64).next_multiple_of(PAGE_SIZE),
            Contents::Link(_) => ENTRY_SIZE,
            Contents::Directory(entries) => {
                ENTRY_SIZE + entries.values().map(Self::size).sum::<u64>()
            }
        }
    }

    pub(super) fn write(&self, parent: &File, name: &OsStr) -> io::Result<()> {
        let file = match &self.contents {
            Contents::Link(target) => return Ok(symlinkat(target, parent, name)?),
            Contents::File(bytes) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let mut file = open_at(parent, name, flags)?;
                file.write_all(bytes)?;
                file
            }
            Contents::Directory(entries) => {
                mkdirat(parent, name, 0o700.into())?;
                let directory = open_at(parent, name, OFlags::DIRECTORY)?;
                for (name, node) in entries {
                    node.write(&directory, name)?;
                }
                directory
            }
        };
        self.access.apply(&file)
    }
}

struct Reader<'a> {
    namespace: &'a Namespace,
    /// Those that may be read from.
    mounts: Vec<u64>,
    room: u64,
}

impl Reader<'_> {
    fn read(&mut self, original: &File, depth: u8) -> io::Result<Node> {
        let metadata = original.metadata()?;
        let size = if metadata.is_file() {
            metadata.len()
        } else {
            0
        };
        let too_large = || io::Error::other(format!("it is larger than {} MiB", MAX_SIZE >> 20));
        self.room = (self.room.checked_sub(size.max(ENTRY_SIZE))).ok_or_else(too_large)?;
        if metadata.is_symlink() {
            return Ok(Node {
                contents: Contents::Link(read_link(original, "")?.into()),
                access: Access::default(),
            });
        }
        let is_ordinary = metadata.is_file() || metadata.is_dir() && depth > 0;
        if !is_ordinary || !self.mounts.contains(&mount_id(original)?) {
            return Err(io::Error::other(
                "it is neither a regular file nor a directory of them",
            ));
        }

        let file = self.namespace.reopen(original)?;
        let access = Access::of(&file)?;
        let contents = if metadata.is_file() {
            let mut bytes = Vec::new();
            file.take(size).read_to_end(&mut bytes)?;
            Contents::File(bytes)
        } else {
            let mut nodes = BTreeMap::new();
            for entry in entries(file)? {
                let (name, _) = entry?;
                let entry = open_at(original, &name, OFlags::PATH | OFlags::NOFOLLOW)?;
                nodes.insert(name, self.read(&entry, depth - 1)?);
            }
            Contents::Directory(nodes)
        };
        Ok(Node { contents, access })
    }
}

impl Access {
    pub(super) fn lets_all_write(&self) -> bool {
        self.mode & 0o002 != 0
    }

    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let mut attributes = Vec::new();
        for name in ["system.posix_acl_access", "security.selinux"] {
            let mut value = [0; 4096];
            match fgetxattr(file, name, &mut value) {
                Ok(length) => attributes.push((name, value[..length].to_vec())),
                Err(Errno::NODATA | Errno::NOTSUP) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(Self {
            owner: (metadata.uid(), metadata.gid()),
            mode: metadata.mode() & 0o777,
            attributes,
        })
    }

    fn apply(&self, file: &File) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(self.mode))?;
        for (name, value) in &self.attributes {
            fsetxattr(file, *name, value, XattrFlags::empty())?;
        }
        fchown(file, Some(self.owner.0), Some(self.owner.1))
    }
}

/// Several times the largest system bundle.
const MAX_SIZE: u64 = 4 << 20;

/// The least that an entry counts for, which bounds their number.
const ENTRY_SIZE: u64 = 1024;
const PAGE_SIZE: u64 = 4096;

/// Debian's directory of certificates has one below it, for Java.
const MAX_DEPTH: u8 = 2;
