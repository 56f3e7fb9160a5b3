//! Reads certificates and keys from files.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use memchr::memmem;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A file's text. Its errors are problems that name it, and never quote it: it may hold a key.
pub(super) struct PemFile {
    pub(super) path: PathBuf,
    text: Vec<u8>,
}

impl PemFile {
    /// Also returns the metadata of the very file that was read.
    pub(super) fn read(path: &Path) -> io::Result<(Self, Metadata)> {
        let file = File::open(path)?;
        let mut bytes = Vec::new();
        if (&file).take(MAX_FILE).read_to_end(&mut bytes)? as u64 == MAX_FILE {
            return Err(io::Error::other("it is 4 MiB or larger"));
        }
        Ok((Self::new(path, &bytes), file.metadata()?))
    }

    pub(super) fn new(path: &Path, bytes: &[u8]) -> Self {
        // The parser skips a block, in silence, unless its first line begins with the dashes. An
        // indent does that, and so does a byte order mark, which `cat` leaves in mid-file.
        let lines = bytes.split(|&byte| byte == b'\n').map(|line| {
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            line.trim_ascii()
        });
        Self {
            path: path.to_owned(),
            text: lines.collect::<Vec<_>>().join(&b'\n'),
        }
    }

    /// At least one, in the file's order.
    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.text).collect();
        let begun = memmem::find_iter(&self.text, "BEGIN CERTIFICATE-").count();
        match all {
            Ok(_) if begun == 0 => Err(self.problem("has no PEM certificate")),
            Ok(all) if all.len() == begun => Ok(all),
            _ => Err(self.problem(DAMAGED)),
        }
    }

    pub(super) fn key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let has = |mark: &str| memmem::find(&self.text, mark.as_bytes()).is_some();
        if has("BEGIN ENCRYPTED") || has("4,ENCRYPTED") {
            return Err(self.problem("has a key under a passphrase, which `openssl pkey` removes"));
        }
        PrivateKeyDer::from_pem_slice(&self.text).map_err(|error| match error {
            pem::Error::NoItemsFound => self.problem("has no PEM private key"),
            _ => self.problem(DAMAGED),
        })
    }

    pub(super) fn problem(&self, predicate: &str) -> String {
        format!("{} {predicate}", self.path.display())
    }
}

pub(super) const DAMAGED: &str = "is damaged or cut short";

/// Many times a system's whole bundle. It ends the reading of something like `/dev/zero`.
const MAX_FILE: u64 = 4 << 20;
