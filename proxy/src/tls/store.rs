//! Where the CA is kept: in the state directory, or in the operator's own files.
//!
//! Weir's own is one file, a PKCS#8 key and then its certificate, in PEM. One file appears whole or
//! not at all, so a key can never be paired with another's certificate.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use nix::unistd::geteuid;
use tempfile::NamedTempFile;
use time::OffsetDateTime;

use super::issuer::Issuer;
use super::mint;
use super::pem::PemFile;
use crate::config::CaFiles;
use crate::error::Error;
use crate::state;

/// Reads the CA in `directory`, after making one if there is none.
pub(super) fn read_or_create(directory: &Path) -> Result<Issuer, Error> {
    let path = directory.join(state::AUTHORITY);
    let shown = path.display();
    let failed = |verb: &str, error: io::Error| {
        Error::new(format!("cannot {verb} the CA, {shown}: {error}")).help(match error.kind() {
            ErrorKind::PermissionDenied => "use sudo, or give --state-dir a directory of your own",
            _ => "give --state-dir a directory that is writable, or name a CA in `tls.ca`",
        })
    };
    if fs::symlink_metadata(&path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        create(directory, &path).map_err(|error| failed("make", error))?;
    }
    let (file, metadata) = PemFile::read(&path).map_err(|error| failed("read", error))?;
    let parent = fs::metadata(directory).map_err(|error| failed("read", error))?;
    ensure_private(&path, &metadata, &parent)?;
    Issuer::new(&file, &file).map_err(|problem| {
        Error::new(format!("cannot use the CA: {problem}")).help(format!("restore it, or {RENEW}"))
    })
}

/// Reads the CA of `tls.ca`.
pub(super) fn read_own(files: &CaFiles) -> Result<Issuer, Error> {
    let read = |path: &Path| {
        PemFile::read(path).map_err(|error| {
            Error::usage(format!("tls.ca: cannot read {}: {error}", path.display()))
                .help("name a PEM file; a relative path starts at the config's directory")
        })
    };
    let ((certificate, _), (key, metadata)) = (read(&files.certificate)?, read(&files.key)?);
    let issuer = Issuer::new(&certificate, &key).map_err(|problem| {
        Error::usage(format!("tls.ca: {problem}")).help(
            "`certificate` takes a valid CA certificate, then those above it in order, and `key` \
             the first one's key; or remove `tls.ca`, and Weir makes a CA",
        )
    })?;
    // No error, since a Kubernetes Secret has this mode by default, in a pod that has no other user.
    if metadata.mode() & 0o004 != 0 {
        tracing::warn!(
            "every user can read the CA's key, {}: give it mode 600",
            files.key.display()
        );
    }
    Ok(issuer)
}

/// Of several Weirs that do this at once, the first to finish decides for all.
fn create(directory: &Path, path: &Path) -> io::Result<()> {
    let text = mint::authority(OffsetDateTime::now_utc()).map_err(io::Error::other)?;
    let directory = std::path::absolute(directory)?;
    let missing = directory.ancestors().take_while(|path| !path.exists());
    let changed = missing.count() + 1;
    // Only the last is private: others may have a use for those above it.
    directory.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)?;

    // It has mode 600 from the start.
    let mut file = NamedTempFile::new_in(&directory)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
            return Err(failure.error);
        }
        _ => {}
    }
    // Clients are about to trust it, so it must outlast a power cut.
    let mut changed = directory.ancestors().take(changed);
    changed.try_for_each(|directory| File::open(directory)?.sync_all())
}

/// Whoever has read the key, or has put one there, can pose as any server to the workloads.
fn ensure_private(path: &Path, file: &Metadata, directory: &Metadata) -> Result<(), Error> {
    let (shown, owner, mode) = (path.display(), file.uid(), file.mode() & 0o777);
    if ![0, geteuid().as_raw(), directory.uid()].contains(&owner) {
        return Err(Error::new(format!(
            "cannot use the CA: {shown} belongs to user {owner}, who does not own its directory"
        ))
        .help(format!("if you trust that user, `chown` it; or {RENEW}")));
    }
    if mode & 0o077 != 0 {
        return Err(Error::new(format!(
            "cannot use the CA: {shown} has mode {mode:o}, so its key is open to other users"
        ))
        .help(format!("if nobody has read it, `chmod 600` it; or {RENEW}")));
    }
    // Writable by all, and not sticky.
    if directory.mode() & 0o1002 == 0o0002 {
        tracing::warn!("every user can remove the CA, {shown}: give its directory mode 700");
    }
    Ok(())
}

const RENEW: &str = "remove it to get a new CA, which clients must then be made to trust";
