//! Keeps two Weirs off one workload.
//!
//! The kernel is asked who is attached. Unlike a lock file, its answer cannot outlive a crash, and a
//! workload cannot forge it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aya::Ebpf;
use aya::maps::{Array, IterableMap, Map, MapData, MapInfo};
use aya::programs::{ProgramInfo, loaded_programs};
use weir_common::Owner;

use super::programs::{CONNECT4, Failure, describe};
use super::syscall::{self, Hook};
use super::{Target, maps};
use crate::error::Error;

/// This Weir, as the kernel knows it.
pub(super) struct Identity {
    program: u32,
    state_directory: PathBuf,
}

impl Identity {
    /// Leaves this Weir's pid and state directory with its programs.
    pub(super) fn publish(object: &mut Ebpf, state_directory: &Path) -> Result<Self, Failure> {
        let state_directory = state_directory
            .canonicalize()
            .or_else(|_| std::path::absolute(state_directory))?;
        let mut owner = Owner {
            pid: std::process::id(),
            state_directory: [0; _],
        };
        let path = state_directory.as_os_str().as_bytes();
        for (to, from) in owner.state_directory.iter_mut().zip(path) {
            *to = *from;
        }
        let mut map: Array<_, Owner> = maps::take(object, MAP)?;
        map.set(0, owner, 0)?;

        let program = object
            .program(CONNECT4)
            .ok_or("the object lacks a program")?;
        syscall::bind_map(program.fd()?.as_fd(), map.map().fd().as_fd())?;
        Ok(Self {
            program: program.info()?.id(),
            state_directory,
        })
    }

    /// Fails if another Weir has `target`, or a cgroup above or below it.
    ///
    /// Call it after attaching, so that of two Weirs that start together at least one sees the other.
    pub(super) fn ensure_alone(&self, target: &Target) -> Result<(), Error> {
        let other = self.find_other(target);
        let Some(other) = other.map_err(|error| target.refusal(describe(&*error)))? else {
            return Ok(());
        };
        let directory = other.state_directory.split(|&byte| byte == 0).next();
        let directory = Path::new(OsStr::from_bytes(directory.unwrap_or_default()));
        let (pid, shown) = (other.pid, directory.display());
        let which = if directory == self.state_directory {
            "the same"
        } else {
            "another"
        };
        Err(target
            .refusal(format!(
                "the Weir with pid {pid} and {which} --state-dir ({shown}) already captures it, \
                 or a cgroup above or below it"
            ))
            .help(format!(
                "read that Weir's log, or stop it with `kill {pid}`"
            )))
    }

    fn find_other(&self, target: &Target) -> Result<Option<Owner>, Failure> {
        let mut ids = BTreeSet::new();
        for path in target.cgroup.subtree()? {
            // One that cannot be opened has just been removed.
            if let Ok(cgroup) = File::open(path) {
                ids.extend(syscall::effective_programs(cgroup.as_fd(), Hook::Connect4)?);
            }
        }
        ids.remove(&self.program);
        if ids.is_empty() {
            return Ok(None);
        }
        Ok(loaded_programs()
            .flatten()
            .filter(|program| ids.contains(&program.id()))
            .filter(|program| program.name_as_str() == Some(CONNECT4))
            .find_map(|program| owner_of(&program)))
    }
}

/// `None` if that Weir is exiting.
fn owner_of(program: &ProgramInfo) -> Option<Owner> {
    let is_wanted = |id: &u32| MapInfo::from_id(*id).is_ok_and(|map| map.name() == MAP.as_bytes());
    let id = program.map_ids().ok()??.into_iter().find(is_wanted)?;
    let map = Array::<_, Owner>::try_from(Map::Array(MapData::from_id(id).ok()?)).ok()?;
    map.get(&0, 0).ok()
}

const MAP: &str = "OWNER";
