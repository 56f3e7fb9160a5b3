//! Which processes a workload has in each mount namespace. None of this touches its files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use crate::capture::cgroup::Cgroup;

pub(super) struct Census {
    pub(super) cgroup: Cgroup,
    /// Its `cpu.stat`, and the microseconds that this showed last.
    usage: (File, Option<u64>),
    /// The namespaces of Weir and of pid 1.
    host: Vec<u64>,
}

/// What one census has found.
#[derive(Default)]
pub(super) struct Count {
    /// By the inode of their namespace.
    pub(super) inside: BTreeMap<u64, Members>,
    /// Those in one of the host's, but for a runtime's, which pass through it or stay behind there.
    pub(super) on_host: Members,
}

/// A process and its executable: one that runs another may use other bundles.
pub(super) type Member = (u32, PathBuf);
pub(super) type Members = BTreeSet<Member>;

impl Census {
    pub(super) fn open(cgroup: &Cgroup) -> io::Result<Self> {
        Ok(Self {
            usage: (File::open(cgroup.path.join("cpu.stat"))?, None),
            cgroup: Cgroup::open(cgroup.path.clone())?,
            host: ["self", "1"].into_iter().flat_map(namespace_of).collect(),
        })
    }

    /// Whether any of the processes may have run since the last call. None can start another, run a
    /// program, change its namespace or end without that.
    pub(super) fn has_run(&mut self) -> bool {
        let (file, last) = &mut self.usage;
        let mut text = [0; 40];
        let length = file.read_at(&mut text, 0).unwrap_or(0);
        let line = text[..length].split(|&byte| byte == b'\n').next();
        let digits = line.and_then(|line| line.strip_prefix(b"usage_usec "));
        let usage = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        std::mem::replace(last, usage) != usage || usage.is_none()
    }

    pub(super) async fn take(&self) -> io::Result<Count> {
        let mut count = Count::default();
        for pid in self.cgroup.processes()? {
            // The other workloads have their turn, however many processes this one has.
            tokio::task::coop::consume_budget().await;
            let Ok((inode, member)) = member(pid) else {
                continue;
            };
            if !self.is_the_hosts(inode) {
                count.inside.entry(inode).or_default().insert(member);
            } else if !super::program::is_idle(&member.1) {
                count.on_host.insert(member);
            }
        }
        Ok(count)
    }

    pub(super) fn is_the_hosts(&self, namespace: u64) -> bool {
        self.host.contains(&namespace)
    }
}

/// The process `pid`, after the inode of its mount namespace.
pub(super) fn member(pid: u32) -> io::Result<(u64, Member)> {
    let executable = fs::read_link(format!("/proc/{pid}/exe"))?;
    Ok((namespace_of(pid)?, (pid, executable)))
}

/// The namespace with `inode`, if one of `members` is still in it.
pub(super) fn open_namespace(inode: u64, members: &Members) -> Option<File> {
    let open = |(pid, _): &_| File::open(format!("/proc/{pid}/ns/mnt"));
    let is_it = |file: &File| file.metadata().is_ok_and(|file| file.ino() == inode);
    members.iter().flat_map(open).find(is_it)
}

fn namespace_of(process: impl std::fmt::Display) -> io::Result<u64> {
    Ok(fs::metadata(format!("/proc/{process}/ns/mnt"))?.ino())
}
