//! What Weir needs of the machine, checked before anything is attached.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use nix::sched::{CloneFlags, setns};
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};

use crate::error::Error;

/// A machine that Weir can capture on.
pub(crate) struct Host {
    /// The cgroup v2 hierarchy.
    pub(super) hierarchy: Mount,
    /// The soft and hard limits on open files that Weir was started with.
    pub(super) open_files: (rlim_t, rlim_t),
}

impl Host {
    /// Checks the kernel, privileges and cgroups, and raises the limit on open files.
    pub(crate) fn prepare() -> Result<Self, Error> {
        kernel()?;
        privileges()?;
        let host = Self::find()?;
        raise_open_files()?;
        Ok(host)
    }

    /// Finds the cgroups, which takes no privileges.
    pub(super) fn find() -> Result<Self, Error> {
        let mounts = Mount::all().map_err(unreadable)?.into_iter();
        let hierarchy = mounts
            .filter(|mount| mount.kind == "cgroup2")
            .min_by_key(|mount| mount.root.as_os_str().len())
            .ok_or_else(|| {
                Error::new("cannot find cgroup v2: it is not mounted").help(
                    "boot with systemd.unified_cgroup_hierarchy=1, or, in a container, mount the \
                     host's /sys/fs/cgroup",
                )
            })?;

        Ok(Self {
            hierarchy,
            open_files: open_files()?,
        })
    }

    /// The ids of the cgroup that a process is in and of those above it, as far as Weir can see them.
    pub(crate) fn lineage(&self, pid: u32) -> io::Result<Vec<u64>> {
        let cgroup = match self.cgroup_of(pid) {
            Err(error) if error.kind() == io::ErrorKind::Other => return Ok(Vec::new()),
            found => found?,
        };
        let paths = cgroup.ancestors();
        let paths = paths.take_while(|path| path.starts_with(&self.hierarchy.point));
        paths.map(|path| Ok(fs::metadata(path)?.ino())).collect()
    }

    /// The directory of the cgroup that a process is in.
    pub(super) fn cgroup_of(&self, pid: u32) -> io::Result<PathBuf> {
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
        let path = cgroups.lines().find_map(|line| line.strip_prefix("0::"));
        path.and_then(|path| Path::new(path).strip_prefix(&self.hierarchy.root).ok())
            .filter(|path| !path.components().any(|part| part == Component::ParentDir))
            .map(|path| self.hierarchy.point.join(path))
            .ok_or_else(|| io::Error::other("its cgroup is outside those that Weir can see"))
    }
}

/// Kubernetes gives a pod that is not privileged a cgroup namespace of its own, in which other pods'
/// cgroups have no path. If the cgroups that are mounted reach above it, this joins pid 1's.
///
/// It moves this thread and those that it starts later. It fails only without the privileges that
/// [`Host::prepare`] asks for.
pub(crate) fn join_cgroup_namespace() {
    let is_above = |mount: &Mount| mount.kind == "cgroup2" && mount.root.starts_with("/..");
    if Mount::all().is_ok_and(|mounts| mounts.iter().any(is_above)) {
        let joined = fs::File::open("/proc/1/ns/cgroup")
            .and_then(|namespace| Ok(setns(namespace, CloneFlags::CLONE_NEWCGROUP)?));
        if let Err(error) = joined {
            tracing::debug!("cannot join the cgroup namespace of pid 1: {error}");
        }
    }
}

/// Each connection takes two descriptors, and the usual soft limit is 1,024.
pub(crate) fn raise_open_files() -> Result<(), Error> {
    let open_files = open_files()?;
    if let Err(errno) = setrlimit(Resource::RLIMIT_NOFILE, open_files.1, open_files.1) {
        tracing::warn!(
            "cannot raise the limit of {} open files: {errno}",
            open_files.0
        );
    }
    Ok(())
}

/// The soft and the hard limit.
pub(super) fn open_files() -> Result<(rlim_t, rlim_t), Error> {
    getrlimit(Resource::RLIMIT_NOFILE)
        .map_err(|errno| Error::new(format!("cannot read the limit on open files: {errno}")))
}

/// The kernel's release, if it is new enough.
pub(super) fn kernel() -> Result<String, Error> {
    let system = nix::sys::utsname::uname().map_err(|errno| unreadable(errno.into()))?;
    let release = system.release().to_string_lossy();
    check_kernel(&release).map(|()| release.into_owned())
}

/// The names of the capabilities that Weir needs, if it has them.
pub(super) fn privileges() -> Result<String, Error> {
    check_privileges(&fs::read_to_string("/proc/self/status").map_err(unreadable)?)?;
    Ok(CAPABILITIES.map(|(_, name)| name).join(", "))
}

/// Which of Weir's pid and cgroup namespaces are not the host's.
pub(super) fn nested_namespaces() -> Vec<&'static str> {
    let is_nested = |(kind, first): &(&str, u64)| {
        fs::metadata(format!("/proc/self/ns/{kind}")).is_ok_and(|file| file.ino() != *first)
    };
    let nested = FIRST_NAMESPACES.into_iter().filter(is_nested);
    nested.map(|(kind, _)| kind).collect()
}

fn unreadable(error: io::Error) -> Error {
    Error::new(format!("cannot read /proc: {error}")).help("mount procfs at /proc")
}

/// A line of `/proc/self/mountinfo`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mount {
    pub(super) id: u64,
    /// What part of the file system is mounted.
    pub(super) root: PathBuf,
    pub(super) point: PathBuf,
    /// Whether what is mounted below it is also mounted below its peers.
    pub(super) is_shared: bool,
    pub(super) kind: String,
    pub(super) source: String,
}

impl Mount {
    pub(super) fn all() -> io::Result<Vec<Self>> {
        Ok(Self::parse_all(&fs::read("/proc/self/mountinfo")?))
    }

    pub(super) fn parse_all(table: &[u8]) -> Vec<Self> {
        let lines = table.split(|&byte| byte == b'\n');
        lines.filter_map(Self::parse).collect()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        Some(Self {
            id: str::from_utf8(fields.next()?).ok()?.parse().ok()?,
            root: unescape(fields.nth(2)?),
            point: unescape(fields.next()?),
            is_shared: (fields.by_ref().take_while(|field| *field != b"-"))
                .filter(|field| field.starts_with(b"shared:"))
                .count()
                > 0,
            kind: String::from_utf8_lossy(fields.next()?).into(),
            source: String::from_utf8_lossy(fields.next()?).into(),
        })
    }
}

/// The kernel writes a space, a tab, a line feed and a backslash in octal.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        field = match field {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ] => {
                path.push((high & 7) << 6 | (middle & 7) << 3 | low & 7);
                rest
            }
            [byte, rest @ ..] => {
                path.push(*byte);
                rest
            }
            [] => return OsString::from_vec(path).into(),
        };
    }
}

fn check_kernel(release: &str) -> Result<(), Error> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST_KERNEL => {
            let (major, minor) = OLDEST_KERNEL;
            Err(
                Error::new(format!("cannot capture on Linux {release}: it is too old"))
                    .help(format!("use Linux {major}.{minor} or newer")),
            )
        }
        _ => Ok(()),
    }
}

fn check_privileges(status: &str) -> Result<(), Error> {
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    let missing = CAPABILITIES
        .iter()
        .filter(|(bit, _)| effective.unwrap_or(0) >> bit & 1 == 0);
    let missing: Vec<_> = missing.map(|(_, name)| *name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let missing = missing.join(", ");
    Err(Error::new(format!(
        "cannot capture without privileges: Weir lacks {missing}"
    ))
    .help("run it as root, with sudo; in a container, add those capabilities. `weir run` with --forward and --reverse alone needs none"))
}

/// The kernel gives the namespaces that it boots with fixed inodes.
const FIRST_NAMESPACES: [(&str, u64); 2] = [("pid", 0xEFFF_FFFC), ("cgroup", 0xEFFF_FFFB)];

/// The first on which a `connect` hook can name its caller and choose its error.
const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// To attach network programs, to open other processes' namespaces, and to enter them.
const CAPABILITIES: [(u32, &str); 3] = [
    (12, "CAP_NET_ADMIN"),
    (19, "CAP_SYS_PTRACE"),
    (21, "CAP_SYS_ADMIN"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_releases_compare_as_numbers() {
        for release in ["6.1.0-40-amd64", "6.12.3", "10.0", "7.0-rc1", "unknown"] {
            assert!(check_kernel(release).is_ok(), "{release}");
        }
        for release in ["6.0.19", "5.15.0-91-generic", "4.19"] {
            assert!(check_kernel(release).is_err(), "{release}");
        }
    }

    #[test]
    fn a_mount_may_have_optional_fields_and_escapes() {
        let line = br"36 35 0:29 /pods /mnt/my\040cgroups rw shared:1 master:2 - cgroup2 none rw";
        let mount = Mount {
            id: 36,
            root: "/pods".into(),
            point: "/mnt/my cgroups".into(),
            is_shared: true,
            kind: "cgroup2".into(),
            source: "none".into(),
        };
        assert_eq!(Mount::parse(line), Some(mount));
    }
}
