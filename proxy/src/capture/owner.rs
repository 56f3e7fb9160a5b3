//! Keeps two Weirs off one workload, unless one is taking the other's place.
//!
//! The kernel is asked who is attached, and who is alive. Unlike a lock file, its answer cannot
//! outlive a crash, and a workload cannot forge it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aya::Ebpf;
use aya::maps::{Array, IterableMap, Map, MapData, MapError, MapInfo};
use aya::programs::{ProgramInfo, loaded_programs};
use weir_common::Owner;

use super::programs::{CONNECT4, Failure, describe};
use super::syscall::{self, Hook};
use super::{Target, maps};
use crate::error::Error;

/// This Weir, as the kernel knows it.
pub(super) struct Identity {
    program: u32,
    /// The id of `pulse`, which tells this run from any other since the machine started.
    pub(super) run: u32,
    state_directory: PathBuf,
    card: Array<MapData, Owner>,
    /// A map that no program holds, so it goes when this process does.
    pulse: RefCell<Option<Array<MapData, u32>>>,
    /// The pids of the live Weirs whose place this one is taking.
    succeeded: RefCell<BTreeSet<u32>>,
}

/// A Weir with the same state directory, whose programs are still attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Predecessor {
    /// It has ended or stopped redirecting, and its programs only refuse.
    Dead,
    Alive,
}

impl Identity {
    /// Leaves this Weir's pid and state directory with its programs.
    pub(super) fn publish(object: &mut Ebpf, state_directory: &Path) -> Result<Self, Failure> {
        let state_directory = resolve(state_directory)?;
        let pulse = Array::create(1, 0)?;
        let mut owner = Owner {
            pid: std::process::id(),
            pulse: pulse.map().info()?.id(),
            state_directory: [0; _],
        };
        let path = state_directory.as_os_str().as_bytes();
        for (to, from) in owner.state_directory.iter_mut().zip(path) {
            *to = *from;
        }
        let mut card: Array<_, Owner> = maps::take(object, MAP)?;
        card.set(0, owner, 0)?;

        let program = object
            .program(CONNECT4)
            .ok_or("the object lacks a program")?;
        let identity = Self {
            program: program.info()?.id(),
            run: owner.pulse,
            state_directory,
            card,
            pulse: RefCell::new(Some(pulse)),
            succeeded: RefCell::default(),
        };
        identity.sign(program.fd()?.as_fd())?;
        Ok(identity)
    }

    /// Lets other Weirs find out whose `program` is.
    pub(super) fn sign(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        syscall::bind_map(program, self.card.map().fd().as_fd())
    }

    /// Lets this Weir attach beside the one with `pid`, if that has the same state directory.
    pub(super) fn succeed(&self, pid: u32) {
        self.succeeded.borrow_mut().insert(pid);
    }

    /// From now on other Weirs take this one for dead.
    pub(super) fn resign(&self) {
        self.pulse.take();
    }

    /// Fails if a Weir other than a predecessor has `target`, or a cgroup above or below it. Of
    /// several predecessors, it tells of a live one.
    ///
    /// Call it after attaching, so that of two Weirs that start together at least one sees the other.
    pub(super) fn ensure_alone(&self, target: &Target) -> Result<Option<Predecessor>, Error> {
        let others = self.others(target);
        let others = others.map_err(|error| target.refusal(describe(&*error)))?;
        others.iter().try_fold(None, |found, other| {
            let predecessor = self.as_predecessor(other);
            let predecessor = predecessor.ok_or_else(|| self.collision(target, other))?;
            Ok(found.max(Some(predecessor)))
        })
    }

    /// Whether a program that has been [signed](Self::sign) is a dead predecessor's.
    pub(super) fn outlives(&self, program: &ProgramInfo) -> bool {
        owner_of(program).and_then(|other| self.as_predecessor(&other)) == Some(Predecessor::Dead)
    }

    fn as_predecessor(&self, other: &Owner) -> Option<Predecessor> {
        if state_directory(other) != self.state_directory {
            None
        } else if is_alive(other.pulse) {
            (self.succeeded.borrow().contains(&other.pid)).then_some(Predecessor::Alive)
        } else {
            Some(Predecessor::Dead)
        }
    }

    fn collision(&self, target: &Target, other: &Owner) -> Error {
        let directory = state_directory(other);
        let (pid, shown) = (other.pid, directory.display());
        if !is_alive(other.pulse) {
            return target
                .refusal(format!(
                    "a Weir with another --state-dir ({shown}) has ended, and left it, or a cgroup \
                     above or below it, refusing connections"
                ))
                .help(format!(
                    "start Weir with that --state-dir, or run `weir detach --all --state-dir {shown}`"
                ));
        }
        let which = if directory == self.state_directory {
            "the same"
        } else {
            "another"
        };
        target
            .refusal(format!(
                "the Weir with pid {pid} and {which} --state-dir ({shown}) already captures it, \
                 or a cgroup above or below it"
            ))
            .help(format!(
                "read that Weir's log, or stop it with `kill {pid}`"
            ))
    }

    fn others(&self, target: &Target) -> Result<Vec<Owner>, Failure> {
        let mut ids = BTreeSet::new();
        for path in target.cgroup.subtree()? {
            // One that cannot be opened has just been removed.
            if let Ok(cgroup) = File::open(path) {
                ids.extend(syscall::effective_programs(cgroup.as_fd(), Hook::Connect4)?);
            }
        }
        ids.remove(&self.program);
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        Ok(loaded_programs()
            .flatten()
            .filter(|program| ids.contains(&program.id()))
            .filter(|program| program.name_as_str() == Some(CONNECT4))
            .filter_map(|program| owner_of(&program))
            .collect())
    }
}

/// Whether the Weir with this [`Owner::pulse`] still redirects. In doubt, it does.
pub(super) fn is_alive(pulse: u32) -> bool {
    let found = MapInfo::from_id(pulse);
    !matches!(found, Err(MapError::SyscallError(it)) if it.io_error.kind() == io::ErrorKind::NotFound)
}

/// The one spelling of a state directory, whether or not it exists yet.
pub(super) fn resolve(directory: &Path) -> io::Result<PathBuf> {
    let directory = std::path::absolute(directory)?;
    let resolved = directory.ancestors().find_map(|above| {
        let mut path = above.canonicalize().ok()?;
        path.extend(directory.strip_prefix(above).ok()?);
        Some(path)
    });
    Ok(resolved.unwrap_or(directory))
}

fn state_directory(owner: &Owner) -> &Path {
    let path = owner.state_directory.split(|&byte| byte == 0).next();
    Path::new(OsStr::from_bytes(path.unwrap_or_default()))
}

/// `None` if that Weir is exiting.
fn owner_of(program: &ProgramInfo) -> Option<Owner> {
    let is_wanted = |id: &u32| MapInfo::from_id(*id).is_ok_and(|map| map.name() == MAP.as_bytes());
    let id = program.map_ids().ok()??.into_iter().find(is_wanted)?;
    let map = Array::<_, Owner>::try_from(Map::Array(MapData::from_id(id).ok()?)).ok()?;
    map.get(&0, 0).ok()
}

const MAP: &str = "OWNER";
