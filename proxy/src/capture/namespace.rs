//! Sockets inside a workload's network namespace.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::sched::{CloneFlags, setns};
use socket2::{Domain, Protocol, Socket, Type};

use super::host::Mount;

/// A network namespace, which stays alive as long as this does.
pub(super) struct Namespace {
    file: File,
    pub(super) inode: u64,
    /// Where a thread returns to. `None` if this is Weir's own, which needs no entering.
    home: Option<Arc<Self>>,
}

impl Namespace {
    pub(super) fn own() -> io::Result<Arc<Self>> {
        let file = File::open("/proc/thread-self/ns/net")?;
        let (inode, home) = (file.metadata()?.ino(), None);
        Ok(Arc::new(Self { file, inode, home }))
    }

    pub(super) fn of_thread(thread: u32, home: &Arc<Self>) -> io::Result<Arc<Self>> {
        let file = File::open(format!("/proc/{thread}/ns/net"))?;
        let inode = file.metadata()?.ino();
        if inode == home.inode {
            return Ok(Arc::clone(home));
        }
        let home = Some(Arc::clone(home));
        Ok(Arc::new(Self { file, inode, home }))
    }

    /// The inode of a thread's namespace. It needs no descriptor.
    pub(super) fn inode_of(thread: u32) -> io::Result<u64> {
        Ok(fs::metadata(format!("/proc/{thread}/ns/net"))?.ino())
    }

    /// Whether it is Weir's own or pid 1's, whose ports are the whole machine's.
    pub(super) fn is_the_hosts(&self) -> bool {
        self.is_own() || Self::inode_of(1).is_ok_and(|inode| inode == self.inode)
    }

    pub(super) fn is_own(&self) -> bool {
        self.home.is_none()
    }

    /// Whether it would outlive its processes anyway: it is Weir's own, or has a name.
    pub(super) fn is_permanent(&self) -> bool {
        let name = format!("net:[{}]", self.inode);
        let is_named =
            |mounts: Vec<Mount>| mounts.iter().any(|mount| mount.root == Path::new(&name));
        self.is_own() || Mount::all().is_ok_and(is_named)
    }

    /// A non-blocking TCP socket inside.
    pub(super) fn tcp_socket(&self, domain: Domain) -> io::Result<Socket> {
        self.socket(domain, Type::STREAM, None)
    }

    /// A non-blocking socket inside. It belongs to Weir's cgroup, so it is never redirected.
    pub(super) fn socket(
        &self,
        domain: Domain,
        kind: Type,
        protocol: Option<Protocol>,
    ) -> io::Result<Socket> {
        let _visit = self.enter()?;
        Socket::new(domain, kind.nonblocking(), protocol)
    }

    /// One of its files in `/proc/net`.
    pub(super) fn statistics(&self, name: &str) -> io::Result<File> {
        let _visit = self.enter()?;
        File::open(format!("/proc/thread-self/net/{name}"))
    }

    fn enter(&self) -> io::Result<Option<Visit<'_>>> {
        let Some(home) = &self.home else {
            return Ok(None);
        };
        setns(&self.file, CloneFlags::CLONE_NEWNET)?;
        Ok(Some(Visit { home }))
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Takes the thread home when dropped.
struct Visit<'a> {
    home: &'a Namespace,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if let Err(errno) = setns(&self.home.file, CloneFlags::CLONE_NEWNET) {
            // Going on would send one workload's traffic from another's network.
            eprintln!("error: cannot return to Weir's own network namespace: {errno}");
            std::process::abort();
        }
    }
}
