//! A workload that has inbound ports, and how its own sockets are told from others'.

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};

use socket2::Socket;

use crate::capture::Target;
use crate::capture::cgroup;
use crate::capture::namespace::Namespace;
use crate::capture::sockets::TcpSocket;
use crate::session::{Direction, Workload};
use crate::sync::lock;

pub(in crate::capture) struct Member {
    pub(in crate::capture) ports: BTreeSet<u16>,
    /// Whether the guards on its ports outlast the steering.
    pub(in crate::capture) stays_guarded: AtomicBool,
    pub(super) workload: Arc<Workload>,
    pub(super) cgroup: u64,
    path: PathBuf,
    /// The inodes of the sockets by which Weir carries the workload's own calls to one of `ports`.
    proxies: Arc<Mutex<HashSet<u32>>>,
}

impl Member {
    /// `None` if there are no `ports`. The `former` is the same target with other ports.
    pub(in crate::capture) fn of(
        target: &Target,
        ports: &BTreeSet<u16>,
        former: Option<&Self>,
    ) -> Option<Arc<Self>> {
        (!ports.is_empty()).then(|| {
            Arc::new(Self {
                ports: ports.clone(),
                stays_guarded: AtomicBool::new(false),
                workload: Arc::clone(&target.workload),
                cgroup: target.cgroup.id,
                path: target.cgroup.path.clone(),
                proxies: former.map(|it| Arc::clone(&it.proxies)).unwrap_or_default(),
            })
        })
    }

    /// Counts `socket` as the workload's own, until the result is dropped.
    pub(in crate::capture) fn adopt(self: &Arc<Self>, socket: &Socket) -> io::Result<Adoption> {
        let inode = nix::sys::stat::fstat(socket)?.st_ino as u32;
        self.proxies().insert(inode);
        let member = Arc::clone(self);
        Ok(Adoption { member, inode })
    }

    /// Whether a caller is a user, or the workload itself.
    ///
    /// A local caller that has closed already can no longer be told from the workload, and waits for
    /// no answer.
    pub(super) fn direction(
        &self,
        namespace: &Namespace,
        source: SocketAddr,
        destination: SocketAddr,
    ) -> Direction {
        // Locked first, so that a proxy which is found open is still listed.
        let proxies = self.proxies();
        let is_own = match TcpSocket::find(namespace, source, destination) {
            Ok(Some(caller)) => {
                caller.inode == 0 || proxies.contains(&caller.inode) || self.holds(&caller)
            }
            _ => source.ip().is_loopback() || source.ip() == destination.ip(),
        };
        if is_own {
            Direction::Looped
        } else {
            Direction::Inbound
        }
    }

    /// Whether `socket` was made in the workload's cgroup or below it.
    pub(super) fn holds(&self, socket: &TcpSocket) -> bool {
        let is_it = |path: &PathBuf| fs::metadata(path).is_ok_and(|it| it.ino() == socket.cgroup);
        socket.cgroup == self.cgroup
            || cgroup::subtree(&self.path).is_ok_and(|paths| paths.iter().any(is_it))
    }

    /// Of nested workloads, the innermost has the greatest.
    pub(super) fn depth(&self) -> usize {
        self.path.components().count()
    }

    fn proxies(&self) -> MutexGuard<'_, HashSet<u32>> {
        lock(&self.proxies)
    }
}

pub(in crate::capture) struct Adoption {
    member: Arc<Member>,
    inode: u32,
}

impl Drop for Adoption {
    fn drop(&mut self) {
        self.member.proxies().remove(&self.inode);
    }
}
