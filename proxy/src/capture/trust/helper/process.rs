//! Reads a workload's processes. Even that can hang, on memory that is mapped from its files.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::OFlags;

use super::namespace::{Namespace, read_link};
use super::root::{Root, open_at};
use crate::capture::trust::program::{Program, is_runtime};

/// A directory's device and inode.
pub(super) type Identity = (u64, u64);

/// The roots of Weir and of pid 1.
pub(super) fn host_roots() -> Vec<Identity> {
    let roots = ["/", "/proc/1/root"].into_iter().flat_map(fs::metadata);
    roots.map(|root| identity(&root)).collect()
}

/// The programs that `pids` run, under their roots. There are none while a runtime is at work.
pub(super) fn by_root<'a>(
    namespace: &'a Namespace,
    pids: &[u32],
    host: &[Identity],
) -> Vec<(Root<'a>, Vec<Program>)> {
    let read = |pid: &u32| Process::read(namespace, *pid);
    let processes: Vec<_> = pids.iter().flat_map(read).collect();
    // Until `pivot_root`, a new namespace is a copy of the host's, and its only processes are a
    // fork of the runtime and the hooks that this runs.
    let is_rooted_on_host = |process: &Process<'_>| host.contains(&process.identity);
    let is_building = |process: &Process<'_>| process.is_runtime && is_rooted_on_host(process);
    let is_waiting = |process: &Process<'_>| process.is_fork && is_rooted_on_host(process);
    if processes.iter().any(is_building) || processes.iter().all(is_waiting) {
        return Vec::new();
    }
    // In the middle of `pivot_root`, the old root still lies on top of the new.
    let top = Root::open(namespace, Path::new("/proc/self/root"));
    let top = top.and_then(|top| top.directory.metadata());
    if top.is_ok_and(|top| host.contains(&identity(&top)))
        && processes.iter().any(|process| process.is_runtime)
    {
        return Vec::new();
    }

    let mut homes: Vec<(Identity, (Root<'_>, Vec<Program>))> = Vec::new();
    for process in processes {
        match homes.iter_mut().find(|home| home.0 == process.identity) {
            Some((_, (_, programs))) => programs.push(process.program),
            None => homes.push((process.identity, (process.root, vec![process.program]))),
        }
    }
    homes
        .into_iter()
        .map(|(_, home)| home)
        .take(MAX_ROOTS)
        .collect()
}

struct Process<'a> {
    root: Root<'a>,
    identity: Identity,
    program: Program,
    is_runtime: bool,
    /// It has run no program since it was forked.
    is_fork: bool,
}

impl<'a> Process<'a> {
    fn read(namespace: &'a Namespace, pid: u32) -> io::Result<Self> {
        // Through one descriptor, all is of one process even if the pid is used again.
        let process = namespace.open_proc(format!("/proc/{pid}").as_ref(), OFlags::PATH)?;
        let root = Root::new(namespace, open_at(&process, "root", OFlags::PATH)?)?;
        if !namespace.holds(&process)? {
            return Err(io::ErrorKind::NotFound.into());
        }
        let executable = read_link(&process, "exe")?;
        let variables = strings(&process, "environ")?.into_iter();
        let program = Program {
            executable: Some(root.inside(&executable).into()),
            arguments: strings(&process, "cmdline")?,
            directory: root.inside(&read_link(&process, "cwd")?).into(),
            environment: variables.filter_map(|text| variable(&text)).collect(),
        };

        let status = read(&process, "stat")?;
        let status = String::from_utf8_lossy(&status);
        let (name, fields) = status.rsplit_once(") ").unwrap_or_default();
        let flags = fields
            .split(' ')
            .nth(6)
            .and_then(|flags| flags.parse().ok());
        Ok(Self {
            identity: identity(&root.directory.metadata()?),
            root,
            program,
            is_runtime: is_runtime(&executable) || name.contains("(runc:["),
            is_fork: flags.is_some_and(|flags: u32| flags & PF_FORKNOEXEC != 0),
        })
    }
}

fn variable(text: &OsStr) -> Option<(OsString, OsString)> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
    let mut next = || Some(OsStr::from_bytes(parts.next()?).to_owned());
    Some((next()?, next()?))
}

fn strings(process: &File, name: &str) -> io::Result<Vec<OsString>> {
    let bytes = read(process, name)?;
    let strings = bytes
        .split(|&byte| byte == 0)
        .filter(|text| !text.is_empty());
    let strings = strings.map(|text| OsStr::from_bytes(text).to_owned());
    Ok(strings.take(MAX_STRINGS).collect())
}

fn read(process: &File, name: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = open_at(process, name, OFlags::RDONLY)?;
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn identity(directory: &Metadata) -> Identity {
    (directory.dev(), directory.ino())
}

const PF_FORKNOEXEC: u32 = 0x40;
const MAX_ROOTS: usize = 8;

/// Kubernetes sets seven variables for each service in a pod's namespace.
const MAX_STRINGS: usize = 4096;
const MAX_BYTES: u64 = 256 << 10;
