//! Starts the command of `weir exec` in a cgroup of its own.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, process};

use nix::sys::resource::{Resource, rlim_t, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};

use super::cgroup::{self, Cgroup};
use super::host::Host;
use super::target::{Lifetime, Target};
use crate::error::Error;

/// A cgroup for one command. Dropping it removes it, and leaves alive what is still in it.
pub(crate) struct Scratch {
    path: PathBuf,
    /// Where it is made: Weir's own cgroup, whose limits are those that the command would have had.
    parent: PathBuf,
    user: Option<Caller>,
    open_files: (rlim_t, rlim_t),
}

impl Scratch {
    pub(crate) fn create(host: &Host) -> Result<Self, Error> {
        let user = Caller::from_sudo()?;
        let failed = |error: io::Error| {
            Error::new(format!("cannot make a cgroup for the command: {error}")).help(format!(
                "{} must be writable",
                host.hierarchy.point.display()
            ))
        };
        let parent = host.cgroup_of(process::id()).map_err(failed)?;
        remove_abandoned(&parent);
        // A Weir in another pid namespace may have the same pid.
        let mut names = (0..).map(|serial| format!("{PREFIX}{}-{serial}", process::id()));
        let path = loop {
            let path = parent.join(names.next().unwrap_or_default());
            match fs::create_dir(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => break made.map(|()| path).map_err(failed)?,
            }
        };
        Ok(Self {
            path,
            parent,
            user,
            open_files: host.open_files,
        })
    }

    /// The cgroup as a workload, named after `program`.
    pub(crate) fn target(&self, program: &OsStr) -> Result<Target, Error> {
        let name = Path::new(program).file_name().unwrap_or(program);
        Target::open(
            &self.path,
            Some(name.to_string_lossy().into()),
            None,
            Lifetime::Cgroup,
        )
    }

    /// Starts `command` in the cgroup, with `blocked` as its signal mask, and otherwise as if Weir and
    /// sudo were not there.
    pub(crate) fn spawn(&self, mut command: Command, blocked: SigSet) -> io::Result<Child> {
        let members = File::options()
            .write(true)
            .open(self.path.join("cgroup.procs"))?;
        let (user, (soft, hard)) = (self.user.clone(), self.open_files);
        if let Some(account) = user.as_ref().and_then(|user| user.account.as_ref()) {
            command
                .env("HOME", &account.dir)
                .env("SHELL", &account.shell);
            command
                .env("USER", &account.name)
                .env("LOGNAME", &account.name);
        }
        if user.is_some() {
            for name in [
                "SUDO_UID",
                "SUDO_GID",
                "SUDO_USER",
                "SUDO_COMMAND",
                "SUDO_HOME",
            ] {
                command.env_remove(name);
            }
        }

        // Weir may have inherited an ignored SIGCHLD, and would then never learn of the command's end.
        // SAFETY: the default disposition runs no code.
        let inherited = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;

        let enter = move || {
            if matches!(inherited, SigHandler::SigIgn) {
                // SAFETY: ignoring a signal runs no code.
                unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
            }
            (&members).write_all(b"0")?;
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            if let Some(user) = &user {
                setgroups(&user.groups)?;
                setgid(user.gid)?;
                setuid(user.uid)?;
            }
            Ok(blocked.thread_set_mask()?)
        };
        // SAFETY: `enter` makes system calls and nothing else: it neither allocates nor locks.
        unsafe { command.pre_exec(enter) }.spawn()
    }

    fn remove(&self) -> io::Result<()> {
        let cgroup = Cgroup::open(self.path.clone())?;
        for process in cgroup.processes()? {
            // It fails if the process has ended meanwhile.
            let _ = fs::write(self.parent.join("cgroup.procs"), process.to_string());
        }
        cgroup.subtree()?.iter().rev().try_for_each(fs::remove_dir)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What the command left behind may fork, or be halfway through exiting, while it is moved out.
        for attempts_left in (0..100).rev() {
            match self.remove() {
                Err(error) if cgroup::is_gone(&error) && !self.path.exists() => return,
                Err(error) if attempts_left == 0 => {
                    tracing::warn!("cannot remove {}: {error}", self.path.display())
                }
                Err(_) => std::thread::sleep(std::time::Duration::from_millis(10)),
                Ok(()) => return,
            }
        }
    }
}

/// Who ran sudo.
#[derive(Clone)]
struct Caller {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    account: Option<User>,
}

impl Caller {
    /// Whatever is wrong here is an error, because the alternative is to run the command as root.
    fn from_sudo() -> Result<Option<Self>, Error> {
        if env::var_os("SUDO_UID").is_none() || !Uid::current().is_root() {
            return Ok(None);
        }
        let failed = |reason: String| {
            Error::new(format!("cannot tell who ran sudo: {reason}"))
                .help("unset SUDO_UID to run the command as root")
        };
        let number = |name| {
            let value = env::var(name).ok().and_then(|value| value.parse().ok());
            value.ok_or_else(|| failed(format!("{name} is not a number")))
        };
        let (uid, gid) = (
            Uid::from_raw(number("SUDO_UID")?),
            Gid::from_raw(number("SUDO_GID")?),
        );
        let account = User::from_uid(uid).map_err(|errno| failed(errno.to_string()))?;
        let groups = match account
            .as_ref()
            .and_then(|account| CString::new(&*account.name).ok())
        {
            Some(name) => getgrouplist(&name, gid).map_err(|errno| failed(errno.to_string()))?,
            None => vec![gid],
        };
        Ok(Some(Self {
            uid,
            gid,
            groups,
            account,
        }))
    }
}

/// Removes the cgroups that killed Weirs have left. The kernel refuses while one has a process.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
        if owner.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

const PREFIX: &str = "weir-exec-";
