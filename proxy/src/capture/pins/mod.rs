//! Keeps programs attached when Weir is gone, so that they refuse what they cannot redirect.
//!
//! The names here are read by other versions of Weir. `docs/upgrades.md` describes them.

mod bpffs;
mod leftover;
mod set;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) use leftover::Leftover;
use serde::{Deserialize, Serialize};
pub(super) use set::Set;

use super::owner;
use crate::error::Error;

/// What becomes of a workload's new connections once Weir is gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fails {
    Open,
    Closed,
    /// They are refused after a crash, and go direct after any other end.
    ClosedIfKilled,
}

/// The pins of one state directory.
#[derive(Clone)]
pub(crate) struct Pins {
    state_directory: PathBuf,
    state: u64,
}

impl Pins {
    pub(crate) fn of(state_directory: &Path) -> Result<Self, Error> {
        let state_directory = owner::resolve(state_directory).map_err(|error| {
            Error::new(format!("cannot find the state directory: {error}"))
                .help("give --state-dir a whole path")
        })?;
        Ok(Self {
            state: fnv1a(state_directory.as_os_str().as_bytes()),
            state_directory,
        })
    }

    /// The directory's one spelling, as text.
    pub(crate) fn state_directory(&self) -> String {
        self.state_directory.display().to_string()
    }

    /// Mounts bpffs if need be, and makes Weir's directory there.
    pub(super) fn prepare() -> Result<(), Error> {
        bpffs::prepare()
    }

    /// The sets that no running Weir holds, newest first.
    pub(crate) fn leftovers(&self) -> Result<Vec<Leftover>, Error> {
        leftovers(|name| name.state == self.state)
    }

    /// The same for every state directory.
    pub(super) fn all_leftovers() -> Result<Vec<Leftover>, Error> {
        leftovers(|_| true)
    }

    /// Whether there is any set, held or not.
    pub(crate) fn exist(&self) -> Result<bool, Error> {
        let names = Name::all().map_err(unreadable)?;
        Ok(names.iter().any(|name| name.state == self.state))
    }

    /// Removes the leftovers of a cgroup that this Weir now redirects.
    pub(super) fn supersede(&self, cgroup: u64) -> Result<(), Error> {
        let found = leftovers(|name| (name.state, name.cgroup) == (self.state, cgroup))?;
        found.iter().try_for_each(Leftover::remove)
    }

    /// Removes the sets of `cgroups` but those of `run`. It does not ask whether their Weirs live: one
    /// that is dying closes its sockets and its maps in no fixed order.
    pub(super) fn remove_others(&self, cgroups: &BTreeSet<u64>, run: u32) -> Result<(), Error> {
        let mut names = Name::all().map_err(unreadable)?;
        names.retain(|it| it.state == self.state && cgroups.contains(&it.cgroup) && it.run != run);
        (names.into_iter()).try_for_each(|name| Leftover::read(name).remove())
    }
}

fn leftovers(is_wanted: impl Fn(&Name) -> bool) -> Result<Vec<Leftover>, Error> {
    let mut names = Name::all().map_err(unreadable)?;
    names.retain(is_wanted);
    let mut runs: BTreeSet<_> = names.iter().map(|name| name.run).collect();
    runs.retain(|&run| !owner::is_alive(run));
    names.retain(|name| runs.contains(&name.run));
    names.sort_by_key(|name| std::cmp::Reverse(name.run));
    Ok(names.into_iter().map(Leftover::read).collect())
}

fn unreadable(error: io::Error) -> Error {
    Error::new(format!("cannot read {}: {error}", bpffs::DIRECTORY))
        .help("run this as root, with sudo")
}

/// The name of the directory that holds one Weir's pins for one workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Name {
    /// A hash of the state directory, whose path may be longer than a name can be.
    state: u64,
    cgroup: u64,
    /// That Weir's [`pulse`](weir_common::Owner::pulse).
    run: u32,
}

impl Name {
    fn all() -> io::Result<Vec<Self>> {
        if !bpffs::is_prepared()? {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(bpffs::DIRECTORY)?.flatten();
        let names = entries.filter_map(|entry| Self::parse(entry.file_name().to_str()?));
        Ok(names.collect())
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '-');
        Some(Self {
            state: u64::from_str_radix(parts.next()?, 16).ok()?,
            cgroup: parts.next()?.parse().ok()?,
            run: parts.next()?.parse().ok()?,
        })
    }

    fn path(self) -> PathBuf {
        Path::new(bpffs::DIRECTORY).join(self.to_string())
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}-{}-{}", self.state, self.cgroup, self.run)
    }
}

/// What the next Weir needs to capture the workload again. bpffs has no ordinary files, so this is
/// the target of a symbolic link, in JSON.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Record {
    state_dir: String,
    name: String,
    inbound: BTreeSet<u16>,
    /// It ends with its last process, and not only with its cgroup.
    until_empty: bool,
    /// `--kubernetes` chose it.
    pod: bool,
}

/// The standard library's hashes may change from one release to the next.
fn fnv1a(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// Two processes may remove the same pin.
fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

const RECORD: &str = "workload";

/// Starts the name of a namespace's link, which all the workloads in that namespace pin.
const INBOUND: &str = "inbound-";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_names_stay_as_they_are() {
        // From the test vectors of FNV.
        let (state, cgroup, run) = (fnv1a(b"foobar"), 4242, 17);
        let name = Name { state, cgroup, run };
        let path = "/sys/fs/bpf/weir/85944171f73967e8-4242-17";
        assert_eq!(name.path(), Path::new(path));
        assert_eq!(Name::parse(&name.to_string()), Some(name));
        for other in ["", "maps", "ff-1", "ff-1-2-3", "ff-x-2"] {
            assert_eq!(Name::parse(other), None, "{other}");
        }

        let record =
            r#"{"state_dir":"/s","name":"a","inbound":[80],"until_empty":true,"pod":true}"#;
        let read: Record = serde_json::from_str(record).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), record);
        let later: Record = serde_json::from_str(r#"{"later":{"a":[1]},"name":"b"}"#).unwrap();
        assert_eq!(later.name, "b");
    }

    #[test]
    fn a_state_directory_has_one_name_however_it_is_spelt_and_before_it_exists() {
        let parent = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(".", parent.path().join("link")).unwrap();
        let state = |path| Pins::of(&parent.path().join(path)).unwrap().state;
        let before = state("link/./state/");
        fs::create_dir(parent.path().join("state")).unwrap();
        assert_eq!(state("state"), before);
        assert_ne!(state("other"), before);
    }
}
