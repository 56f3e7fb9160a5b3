//! Starts the command of `weir exec` in a cgroup of its own.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::{env, process};

use nix::sys::resource::{Resource, rlim_t, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};

use super::cgroup::{self, Cgroup};
use super::host::Host;
use super::target::{Lifetime, Target};
use super::trust::{Enclosure, ExtraCertificates};
use crate::error::Error;

/// A cgroup for one command. Dropping it removes it, and leaves alive what is still in it.
pub(crate) struct Scratch {
    path: PathBuf,
    /// Where it is made: Weir's own cgroup, whose limits are those that the command would have had.
    parent: PathBuf,
    user: Option<Caller>,
    open_files: (rlim_t, rlim_t),
    enclosure: Option<Arc<Enclosure>>,
    extra_certificates: Option<ExtraCertificates>,
}

impl Scratch {
    pub(crate) fn create(host: &Host) -> Result<Self, Error> {
        Self::create_for(Caller::from_sudo()?, host)
    }

    /// For a command that keeps Weir's privileges, under sudo too.
    pub(super) fn create_for_root(host: &Host) -> Result<Self, Error> {
        Self::create_for(None, host)
    }

    fn create_for(user: Option<Caller>, host: &Host) -> Result<Self, Error> {
        let failed = |error: io::Error| {
            Error::new(format!("cannot make a scratch cgroup: {error}")).help(format!(
                "{} must be writable",
                host.hierarchy.point.display()
            ))
        };
        let parent = host.cgroup_of(process::id()).map_err(failed)?;
        for path in abandoned(&parent) {
            // The kernel refuses while it has a process.
            let _ = fs::remove_dir(path);
        }
        // A Weir in another pid namespace may have the same pid.
        let mut names = (0..).map(|serial| format!("{}{serial}", own_prefix()));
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
            enclosure: None,
            extra_certificates: None,
        })
    }

    /// Gives `command` the environment that it would have had without sudo.
    pub(crate) fn restore_environment(&self, command: &mut Command) {
        if let Some(account) = self.user.as_ref().and_then(|user| user.account.as_ref()) {
            command
                .env("HOME", &account.dir)
                .env("SHELL", &account.shell);
            command
                .env("USER", &account.name)
                .env("LOGNAME", &account.name);
        }
        if self.user.is_some() {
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
    }

    /// Gives `command` a mount namespace of its own, for `certificate` to be injected into, and
    /// names the certificate to Node.
    pub(crate) fn enclose(
        &mut self,
        command: &mut Command,
        certificate: &str,
    ) -> Result<(), Error> {
        let enclosure = Enclosure::new(command).map_err(|error| {
            Error::new(format!(
                "cannot make a mount namespace for the command: {error}"
            ))
            .help("leave out --inject-trust, and give it the output of `weir ca` yourself")
        })?;
        let extra = ExtraCertificates::give(command, certificate, self.user.as_ref());
        self.extra_certificates = Some(extra.map_err(|error| {
            Error::new(format!(
                "cannot write the file for NODE_EXTRA_CA_CERTS: {error}"
            ))
            .help("/tmp must be writable")
        })?);
        self.enclosure = Some(Arc::new(enclosure));
        Ok(())
    }

    /// The cgroup as a workload, named after `program`.
    pub(crate) fn target(&self, program: &OsStr) -> Result<Target, Error> {
        let name = Path::new(program).file_name().unwrap_or(program);
        let name = Some(name.to_string_lossy().into());
        Ok(Target {
            enclosure: self.enclosure.clone(),
            ..Target::open(&self.path, name, None, Lifetime::Cgroup)?
        })
    }

    /// Starts `command` in the cgroup, with `blocked` as its signal mask, and otherwise as if Weir and
    /// sudo were not there.
    pub(crate) fn spawn(&self, mut command: Command, blocked: SigSet) -> io::Result<Child> {
        let members = File::options()
            .write(true)
            .open(self.path.join("cgroup.procs"))?;
        let (user, (soft, hard)) = (self.user.clone(), self.open_files);
        let enclosure = self.enclosure.clone();

        // Weir may have inherited an ignored SIGCHLD, and would then never learn of the command's end.
        // SAFETY: the default disposition runs no code.
        let inherited = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;

        let enter = move || {
            if matches!(inherited, SigHandler::SigIgn) {
                // SAFETY: ignoring a signal runs no code.
                unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
            }
            (&members).write_all(b"0")?;
            if let Some(enclosure) = &enclosure {
                enclosure.enter()?;
            }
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
pub(super) struct Caller {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    pub(super) groups: Vec<Gid>,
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

/// How the name starts of what this Weir makes for its command.
pub(super) fn own_prefix() -> String {
    format!("{PREFIX}{}-", process::id())
}

/// What killed Weirs have left in `directory`.
pub(super) fn abandoned(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| {
        let name = path.file_name().and_then(OsStr::to_str);
        let owner = name.and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
        let pid = owner.and_then(|(pid, _)| pid.parse::<u32>().ok());
        pid.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists())
    })
}

const PREFIX: &str = "weir-exec-";
