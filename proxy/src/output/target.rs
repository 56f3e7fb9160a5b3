//! The file, pipe or terminal that the log is written to. It is only ever left with whole lines.

use std::fmt;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Where the log goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Stdout,
    Stderr,
    File(PathBuf),
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("standard output"),
            Self::Stderr => f.write_str("standard error"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// An open [`Destination`].
pub(super) struct Target {
    destination: Destination,
    /// For a standard stream a duplicate, so that a blocked write holds none of std's locks.
    file: File,
    is_regular: bool,
    /// The rest of a line whose start is out and cannot be taken back. It goes before any other.
    unfinished: Vec<u8>,
}

impl Target {
    pub(super) fn open(destination: Destination) -> io::Result<Self> {
        let file = match &destination {
            Destination::Stdout => io::stdout().as_fd().try_clone_to_owned()?.into(),
            Destination::Stderr => io::stderr().as_fd().try_clone_to_owned()?.into(),
            Destination::File(path) => File::options()
                .append(true)
                .create(true)
                .mode(PRIVATE)
                .open(path)?,
        };
        let is_regular = file.metadata()?.is_file();
        let mut unfinished = Vec::new();
        if let (Destination::File(path), true) = (&destination, is_regular) {
            if let Err(error) = file.set_permissions(Permissions::from_mode(PRIVATE)) {
                tracing::warn!("cannot make {destination} private to its owner: {error}");
            }
            // A crash, or another program, may have left half a line.
            if ends_mid_line(path) {
                unfinished.push(b'\n');
            }
        }
        Ok(Self {
            destination,
            file,
            is_regular,
            unfinished,
        })
    }

    /// Only a file is rotated. Opening a named pipe again could wait for ever.
    pub(super) fn reopen(&mut self) -> io::Result<()> {
        if self.is_regular && matches!(self.destination, Destination::File(_)) {
            *self = Self::open(self.destination.clone())?;
        }
        Ok(())
    }

    /// Writes whole lines.
    pub(super) fn write(&mut self, lines: &[u8]) -> Result<(), Failure> {
        if let Err(Failure { taken, error }) = write_all(&self.file, &self.unfinished) {
            self.unfinished.drain(..taken);
            return Err(Failure { taken: 0, error });
        }
        self.unfinished = Vec::new();

        write_all(&self.file, lines).map_err(|Failure { taken, error }| {
            let whole = memchr::memrchr(b'\n', &lines[..taken]).map_or(0, |end| end + 1);
            if whole == taken || self.take_back(taken - whole).is_ok() {
                return Failure {
                    taken: whole,
                    error,
                };
            }
            let end =
                memchr::memchr(b'\n', &lines[taken..]).map_or(lines.len(), |end| taken + end + 1);
            self.unfinished = lines[taken..end].to_vec();
            Failure { taken: end, error }
        })
    }

    pub(super) fn destination(&self) -> &Destination {
        &self.destination
    }

    pub(super) fn is_mid_line(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// A pipe takes up to `PIPE_BUF` bytes whole or not at all, so neither another writer nor
    /// Weir's exit tears a line that fits.
    pub(super) fn chunk_size(&self) -> usize {
        if self.is_regular {
            64 << 10
        } else {
            nix::libc::PIPE_BUF
        }
    }

    pub(super) fn takes_colour(&self) -> bool {
        super::takes_colour(&self.file)
    }

    /// Removes the last bytes written, if they are still the end of a file.
    fn take_back(&mut self, count: usize) -> io::Result<()> {
        let end = self.file.stream_position()?;
        if !self.is_regular || self.file.metadata()?.len() != end {
            return Err(ErrorKind::Unsupported.into());
        }
        let start = end.saturating_sub(count as u64);
        self.file.set_len(start)?;
        self.file.seek(SeekFrom::Start(start)).map(drop)
    }
}

/// A write that stopped short.
pub(super) struct Failure {
    /// How many of its bytes are not lost.
    pub(super) taken: usize,
    pub(super) error: io::Error,
}

fn write_all(mut file: &File, bytes: &[u8]) -> Result<(), Failure> {
    let mut taken = 0;
    while taken < bytes.len() {
        match file.write(&bytes[taken..]) {
            Ok(0) => {
                let error = ErrorKind::WriteZero.into();
                return Err(Failure { taken, error });
            }
            Ok(count) => taken += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // Whoever shares the stream may have made it non-blocking, as Node does.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let room = PollFd::new(file.as_fd(), PollFlags::POLLOUT);
                // Whatever went wrong, the next write tells.
                let _ = poll(&mut [room], PollTimeout::NONE);
            }
            Err(error) => return Err(Failure { taken, error }),
        }
    }
    Ok(())
}

/// A line that another Weir is appending shows a page at a time, so only an end that stays counts.
fn ends_mid_line(path: &Path) -> bool {
    let Some(end) = last_byte(path).filter(|&(_, byte)| byte != b'\n') else {
        return false;
    };
    std::thread::sleep(LONGEST_APPEND);
    last_byte(path) == Some(end)
}

/// With its offset.
fn last_byte(path: &Path) -> Option<(u64, u8)> {
    let file = File::open(path).ok()?;
    let offset = file.metadata().ok()?.len().checked_sub(1)?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).ok()?;
    Some((offset, byte[0]))
}

const PRIVATE: u32 = 0o600;

/// Far longer than a write to the page cache takes.
const LONGEST_APPEND: Duration = Duration::from_millis(100);
