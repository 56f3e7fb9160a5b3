//! Cgroups of the v2 hierarchy.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use crate::{Namespace, PATIENCE, require_root, unique_name};

/// A fresh cgroup. Dropping it kills its processes and removes it.
#[derive(Debug)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes an empty cgroup at the top of the hierarchy.
    pub fn create() -> Self {
        require_root();
        Self::at(Self::root().join(unique_name()))
    }

    /// Makes an empty cgroup inside this one.
    pub fn child(&self, name: &str) -> Self {
        Self::at(self.0.join(name))
    }

    fn at(path: PathBuf) -> Self {
        if let Err(error) = fs::create_dir(&path) {
            panic!("cannot make the cgroup {}: {error}", path.display());
        }
        Self(path)
    }

    /// Where the v2 hierarchy is mounted.
    pub fn root() -> PathBuf {
        let mounts = fs::read_to_string("/proc/self/mounts").expect("read the mounts");
        let mut mounts = mounts.lines().map(|line| line.split(' ').collect());
        let mount = mounts.find(|fields: &Vec<_>| fields[2] == "cgroup2");
        mount.expect("cgroup v2 is mounted")[1].into()
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Its directory, as an argument.
    pub fn as_str(&self) -> &str {
        self.0.to_str().expect("the cgroup's path is UTF-8")
    }

    /// A command that runs `program` in this cgroup and in `namespace`, under the pid that
    /// spawning it gives.
    pub fn command(&self, namespace: &Namespace, program: impl AsRef<OsStr>) -> Command {
        let mut command = namespace.command("sh");
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]);
        command.arg(&self.0).arg(program);
        command
    }

    /// Kills every process in it and below it.
    pub fn kill(&self) {
        // It fails only if the cgroup is gone, and then so are its processes.
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.kill();
        let start = Instant::now();
        while remove_tree(&self.0).is_err() && self.0.exists() && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let path = entry?.path();
        if path.is_dir() {
            remove_tree(&path)?;
        }
    }
    fs::remove_dir(cgroup)
}
