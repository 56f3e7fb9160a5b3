//! Node has its roots built in, and takes more only from the file that a variable names.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::process::Command;

use nix::libc;
use nix::unistd::{setfsgid, setfsuid};
use rustix::process::Gid;
use rustix::thread::set_thread_groups;
use tempfile::TempPath;

use super::enclosure::on_own_thread;
use crate::capture::command::{Caller, abandoned, own_prefix};

/// A file with the CA, and what the user's own such file holds. Dropping it removes it.
pub(in crate::capture) struct ExtraCertificates {
    _file: TempPath,
}

impl ExtraCertificates {
    /// Writes the file, and names it to `command`, which is to run as `user`.
    pub(in crate::capture) fn give(
        command: &mut Command,
        certificate: &str,
        user: Option<&Caller>,
    ) -> io::Result<Self> {
        for path in abandoned(Path::new(DIRECTORY)) {
            if path.as_os_str().as_bytes().ends_with(SUFFIX.as_bytes()) {
                let _ = fs::remove_file(path);
            }
        }
        let own = env::var_os(VARIABLE).filter(|path| !path.is_empty());
        let own = own.and_then(|path| {
            let warn = |error: &_| tracing::warn!("cannot read {VARIABLE}, {path:?}: {error}");
            read_as(user, Path::new(&path)).inspect_err(warn).ok()
        });

        let mut file = (tempfile::Builder::new()
            .prefix(&own_prefix())
            .suffix(SUFFIX))
        .tempfile_in(DIRECTORY)?;
        // First, because Node stops at what it cannot parse.
        writeln!(file, "{}", certificate.trim_end())?;
        match own {
            None => file
                .as_file()
                .set_permissions(Permissions::from_mode(0o444))?,
            Some((contents, mode)) => {
                file.write_all(&contents)?;
                file.as_file()
                    .set_permissions(Permissions::from_mode(0o400 | mode))?;
                fchown(&file, user.map(|user| user.uid.as_raw()), None)?;
            }
        }
        command.env(VARIABLE, file.path());
        Ok(Self {
            _file: file.into_temp_path(),
        })
    }
}

/// Reads with the rights of `user`, who chose the path. Also returns the mode bits that would let
/// everyone read a copy, if everyone can read the original.
fn read_as(user: Option<&Caller>, path: &Path) -> io::Result<(Vec<u8>, u32)> {
    on_own_thread(|| {
        if let Some(user) = user {
            let groups = user.groups.iter().map(|gid| Gid::from_raw(gid.as_raw()));
            set_thread_groups(&groups.collect::<Vec<_>>())?;
            setfsgid(user.gid);
            setfsuid(user.uid);
        }
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() > MAX_SIZE {
            return Err(io::Error::other("it is no certificate bundle"));
        }
        let mut contents = Vec::new();
        file.take(MAX_SIZE).read_to_end(&mut contents)?;

        let allows = |path: &Path, bit| fs::metadata(path).is_ok_and(|file| file.mode() & bit != 0);
        let path = path.canonicalize()?;
        let mut directories = path.ancestors().skip(1);
        let is_public = allows(&path, 0o004) && directories.all(|path| allows(path, 0o001));
        Ok((contents, if is_public { 0o044 } else { 0 }))
    })
}

const VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

/// Not `TMPDIR`, which may be root's alone.
const DIRECTORY: &str = "/tmp";
const SUFFIX: &str = "-ca.pem";

const MAX_SIZE: u64 = 4 << 20;
