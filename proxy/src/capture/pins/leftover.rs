//! The pins of a Weir that is gone, which refuse a workload's connections until they are removed.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{INBOUND, Name, RECORD, Record, unless_gone};
use crate::capture::container::Containers;
use crate::capture::target::{Lifetime, Target};
use crate::capture::{Host, cgroup, syscall};
use crate::error::Error;

pub(crate) struct Leftover {
    name: Name,
    /// `None` if that Weir died before it had pinned anything.
    record: Option<Record>,
}

impl Leftover {
    pub(super) fn read(name: Name) -> Self {
        let parse = |text: PathBuf| serde_json::from_slice(text.as_os_str().as_bytes());
        let text = fs::read_link(name.path().join(RECORD)).ok();
        let record = text.map(|text| parse(text).unwrap_or_default());
        Self { name, record }
    }

    pub(crate) fn cgroup(&self) -> u64 {
        self.name.cgroup
    }

    /// The workload's id, which is its cgroup's.
    pub(crate) fn id(&self) -> String {
        self.name.cgroup.to_string()
    }

    pub(crate) fn name(&self) -> &str {
        self.record.as_ref().map_or("", |record| &record.name)
    }

    pub(crate) fn is_pod(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.pod)
    }

    /// `None` if it is too incomplete to refuse anything.
    pub(in crate::capture) fn state_directory(&self) -> Option<&str> {
        self.record.as_ref().map(|record| &*record.state_dir)
    }

    /// Removes those that are incomplete or whose cgroup is gone. Gives the others, each with its
    /// cgroup if Weir can see that.
    pub(crate) fn sift(all: Vec<Self>, host: &Host) -> Result<Vec<(Self, Option<PathBuf>)>, Error> {
        let top = &host.hierarchy.point;
        let by_id = cgroups(top)
            .map_err(|error| Error::new(format!("cannot list {}: {error}", top.display())))?;
        let sees_all = by_id.contains_key(&ROOT_CGROUP);
        let mut kept = Vec::new();
        for leftover in all {
            let path = by_id.get(&leftover.name.cgroup).cloned();
            if leftover.record.is_none() || (path.is_none() && sees_all) {
                leftover.remove()?;
            } else {
                kept.push((leftover, path));
            }
        }
        Ok(kept)
    }

    /// Each of what [`sift`](Self::sift) gave, with its workload as it was captured.
    pub(crate) fn targets(
        sifted: Vec<(Self, Option<PathBuf>)>,
        host: &Host,
    ) -> Vec<(Self, Result<Target, Error>)> {
        let containers = LazyCell::new(|| Containers::running(Path::new("/"), host));
        let target = |record: &Record, path: &Path| {
            let lifetime = match record.until_empty {
                true => Lifetime::Processes,
                false => Lifetime::Cgroup,
            };
            let name = Some(record.name.clone()).filter(|name| !name.is_empty());
            let mut target = Target::open(path, name, containers.at(path), lifetime)?;
            target.inbound.clone_from(&record.inbound);
            Ok(target)
        };
        let pair = |(leftover, path): (Self, Option<PathBuf>)| {
            let target = match leftover.record.as_ref().zip(path) {
                Some((record, path)) => target(record, &path),
                None => Err(Error::new("its cgroup is outside those that Weir can see")),
            };
            (leftover, target)
        };
        sifted.into_iter().map(pair).collect()
    }

    /// When it returns, these programs refuse nothing more.
    pub(crate) fn remove(&self) -> Result<(), Error> {
        let is_shared = |pin: &str| {
            let is_sibling = |it: &&Name| it.run == self.name.run && **it != self.name;
            let names = Name::all().unwrap_or_default();
            (names.iter().filter(is_sibling)).any(|it| it.path().join(pin).exists())
        };
        remove(self.name, is_shared).map_err(|error| {
            let path = self.name.path();
            Error::new(format!("cannot remove {}: {error}", path.display()))
                .help("that takes root, and a bpffs that is writable")
        })
    }
}

/// Removes a set, and detaches its links, but for those of namespaces that `is_shared` names. The
/// record goes last, so that what an interruption leaves is still a set.
pub(super) fn remove(name: Name, is_shared: impl Fn(&str) -> bool) -> io::Result<()> {
    let directory = name.path();
    let remove_all = || {
        for entry in fs::read_dir(&directory)?.collect::<io::Result<Vec<_>>>()? {
            let pin = entry.file_name().to_string_lossy().into_owned();
            if pin == RECORD {
                continue;
            }
            // Any other entry is a later release's, and need not be a link.
            if pin.parse::<u32>().is_ok() || (pin.starts_with(INBOUND) && !is_shared(&pin)) {
                detach(&entry.path())?;
            }
            unless_gone(match entry.file_type()?.is_dir() {
                true => fs::remove_dir_all(entry.path()),
                false => fs::remove_file(entry.path()),
            })?;
        }
        unless_gone(fs::remove_file(directory.join(RECORD)))?;
        fs::remove_dir(&directory)
    };
    unless_gone(remove_all())
}

/// A link that is only unpinned stays attached until the kernel gets round to freeing it.
pub(super) fn detach(pin: &Path) -> io::Result<()> {
    unless_gone(syscall::open_pin(pin).and_then(|link| syscall::detach_link(link.as_fd())))
}

/// The cgroups at and below `top`, by id.
fn cgroups(top: &Path) -> io::Result<HashMap<u64, PathBuf>> {
    let mut by_id = HashMap::new();
    for path in cgroup::subtree(top)? {
        match fs::metadata(&path) {
            Ok(found) => drop(by_id.insert(found.ino(), path)),
            Err(error) if cgroup::is_gone(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(by_id)
}

/// The id of the hierarchy's real root. A cgroup namespace shows another in its place.
const ROOT_CGROUP: u64 = 1;
