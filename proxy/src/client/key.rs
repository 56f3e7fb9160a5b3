//! A bearer token, which no error and no `Debug` shows.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use http::HeaderValue;
use tokio::task::spawn_blocking;

/// Where the value of `Authorization` comes from.
pub(crate) enum Key {
    /// It is read for each request, since a Secret's file is replaced when the key rotates.
    File(PathBuf),
    Fixed(HeaderValue),
}

impl Key {
    pub(crate) fn from_file(path: PathBuf) -> io::Result<Self> {
        read(&path)?;
        Ok(Self::File(path))
    }

    pub(crate) fn from_variable(name: &str) -> io::Result<Self> {
        let value = std::env::var_os(name);
        let value = value.ok_or_else(|| io::Error::other("the variable is not set"))?;
        bearer(value.as_encoded_bytes()).map(Self::Fixed)
    }

    pub(super) async fn header(&self) -> io::Result<HeaderValue> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::File(path) => {
                let path = path.clone();
                spawn_blocking(move || read(&path)).await?
            }
        }
    }
}

fn read(path: &Path) -> io::Result<HeaderValue> {
    let mut key = Vec::new();
    File::open(path)?
        .take(TOO_LONG as u64)
        .read_to_end(&mut key)?;
    bearer(&key)
}

fn bearer(text: &[u8]) -> io::Result<HeaderValue> {
    let key = text.trim_ascii();
    if key.is_empty() || text.len() >= TOO_LONG || !key.iter().all(u8::is_ascii_graphic) {
        return Err(io::Error::other(
            "it is not one word of ASCII, under 16 KiB",
        ));
    }
    let mut value = HeaderValue::try_from([b"Bearer ", key].concat()).map_err(io::Error::other)?;
    value.set_sensitive(true);
    Ok(value)
}

/// More than servers take in a header.
const TOO_LONG: usize = 16 << 10;
