//! The socket's file: private from its first instant, and never taken from another Weir unasked.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fchmod};
use socket2::{Domain, SockAddr, Type};

use crate::error::Error;
use crate::state;

/// A listening socket. Dropping it removes its file, unless another has taken the name.
pub(crate) struct Socket {
    /// While it is open the kernel keeps the inode, so no other file can have its number.
    pub(super) listener: UnixListener,
    path: PathBuf,
    inode: (u64, u64),
}

impl Socket {
    /// Where the socket is when `--admin` does not say.
    pub(crate) fn default_path(state_directory: &Path) -> PathBuf {
        state_directory.join(state::ADMIN_SOCKET)
    }

    /// Listens at `path`, in place of any socket that a dead Weir has left there. Its directory is
    /// made if there is none.
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        Self::listen(path).map_err(|error| explain(path, &error))
    }

    /// Listens beside `path`, ready to [`replace`](Self::replace) the socket there.
    pub(crate) fn open_beside(path: &Path) -> Result<Self, Error> {
        Self::open(&beside(path))
    }

    /// Whether a Weir is ready to replace the socket at `path`.
    pub(crate) fn is_awaited(path: &Path) -> bool {
        is_served(&beside(path)).unwrap_or(false)
    }

    /// Whether nobody listens at `path`.
    pub(crate) fn is_vacant(path: &Path) -> bool {
        is_served(path).map_or_else(|error| error.kind() == ErrorKind::NotFound, |is| !is)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Takes the name `path` in one step, so that a client always finds a Weir there.
    pub(crate) fn replace(&mut self, path: &Path) -> Result<(), Error> {
        fs::rename(&self.path, path).map_err(|error| explain(path, &error))?;
        path.clone_into(&mut self.path);
        Ok(())
    }

    fn listen(path: &Path) -> io::Result<Self> {
        let directory = directory_of(path);
        // Only the last is private: others may have a use for those above it.
        directory.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(directory)?;

        let _turn = lock(directory);
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
            Ok(file) if !file.file_type().is_socket() => {
                let reason = "a file that is no socket has that name";
                return Err(io::Error::new(ErrorKind::AlreadyExists, reason));
            }
            Ok(_) if is_served(path)? => {
                let reason = "another Weir, or another program, listens there";
                return Err(io::Error::new(ErrorKind::AddrInUse, reason));
            }
            Ok(_) => fs::remove_file(path)?,
        }
        let socket = unbound()?;
        // Linux makes the file with the socket's own mode.
        fchmod(&socket, Mode::S_IRUSR | Mode::S_IWUSR)?;
        with_address(path, |address| socket.bind(address))?;
        socket.listen(BACKLOG)?;
        Ok(Self {
            listener: socket.into(),
            inode: inode_at(path)?,
            path: path.to_owned(),
        })
    }

    /// Connects to the socket at `path`. The stream is non-blocking.
    pub(crate) fn connect(path: &Path) -> io::Result<std::os::unix::net::UnixStream> {
        let socket = unbound()?;
        with_address(path, |address| socket.connect(address))?;
        Ok(socket.into())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // It still listens, so no other Weir replaces it between the look and the removal.
        if inode_at(&self.path).is_ok_and(|inode| inode == self.inode) {
            // What is left is replaced at the next start.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn beside(path: &Path) -> PathBuf {
    path.with_added_extension("next")
}

fn unbound() -> io::Result<socket2::Socket> {
    socket2::Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)
}

/// An address holds 107 bytes of path, so a longer one is reached through its open directory.
fn with_address(path: &Path, act: impl FnOnce(&SockAddr) -> io::Result<()>) -> io::Result<()> {
    if let Ok(address) = SockAddr::unix(path) {
        return act(&address);
    }
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let directory = open(directory_of(path), flags, Mode::empty())?;
    let short = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
    let address = SockAddr::unix(short.join(path.file_name().unwrap_or_default()));
    let too_long = |_| io::Error::new(ErrorKind::InvalidFilename, "its file name is too long");
    act(&address.map_err(too_long)?)
}

fn is_served(path: &Path) -> io::Result<bool> {
    match Socket::connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        // That one is for a full queue.
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Ok(true),
    }
}

/// Makes Weirs that start together take turns, or each could take the other's socket for a stale one.
/// Whoever can read the directory can hold its lock, so this gives up rather than wait for ever.
fn lock(directory: &Path) -> Option<File> {
    let (directory, start) = (File::open(directory).ok()?, Instant::now());
    while matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) && start.elapsed() < TURN {
        std::thread::sleep(Duration::from_millis(1));
    }
    Some(directory)
}

fn directory_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

fn inode_at(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

fn explain(path: &Path, error: &io::Error) -> Error {
    let problem = format!("cannot open the admin socket, {}: {error}", path.display());
    Error::new(problem).help(match error.kind() {
        ErrorKind::AddrInUse => "give each Weir its own --state-dir or --admin",
        ErrorKind::AlreadyExists => "move that file, or give --admin another path",
        ErrorKind::InvalidFilename => "give --admin a file name of at most 80 bytes",
        _ => "give --state-dir or --admin a place in a directory that you can write to",
    })
}

const BACKLOG: i32 = 128;

/// A turn takes a few system calls.
const TURN: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use tempfile::tempdir;

    use super::*;

    fn refusal(path: &Path) -> String {
        Socket::open(path).err().expect("it is refused").to_string()
    }

    /// A socket's file that nobody listens on.
    fn leave_stale(path: &Path) {
        let socket = unbound().unwrap();
        with_address(path, |address| socket.bind(address)).unwrap();
    }

    #[test]
    fn it_is_private_and_removed_at_the_end() {
        let directory = tempdir().unwrap();
        let state = directory.path().join("lib/weir");
        let socket = Socket::open(&Socket::default_path(&state)).unwrap();
        let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
        let path = state.join("admin.sock");
        assert_eq!((mode(&state), mode(&path)), (0o700, 0o600));
        drop(socket);
        assert!(!path.exists());
    }

    #[test]
    fn a_successors_socket_is_not_removed() {
        let directory = tempdir().unwrap();
        let path = directory.path().join("socket");
        let first = Socket::open(&path).unwrap();
        fs::remove_file(&path).unwrap();
        let _second = Socket::open(&path).unwrap();
        drop(first);
        assert!(is_served(&path).unwrap());
    }

    #[test]
    fn only_a_stale_socket_is_replaced() {
        let directory = tempdir().unwrap();
        let [stale, file, link] = ["stale", "file", "link"].map(|it| directory.path().join(it));
        leave_stale(&stale);
        fs::write(&file, "kept").unwrap();
        std::os::unix::fs::symlink(&stale, &link).unwrap();
        assert!(refusal(&file).contains("no socket") && refusal(&link).contains("no socket"));
        assert_eq!(fs::read(&file).unwrap(), b"kept");

        let _live = Socket::open(&stale).unwrap();
        assert!(refusal(&stale).contains("another Weir"));
        assert!(is_served(&stale).unwrap());
    }

    #[test]
    fn of_several_that_race_for_a_stale_socket_one_wins() {
        for _ in 0..20 {
            let (directory, barrier) = (tempdir().unwrap(), Barrier::new(4));
            let path = directory.path().join("socket");
            leave_stale(&path);
            let open = || {
                barrier.wait();
                Socket::open(&path)
            };
            let results = std::thread::scope(|scope| {
                let racers = [(); 4].map(|()| scope.spawn(open));
                racers.map(|racer| racer.join().unwrap())
            });
            assert_eq!(results.iter().flatten().count(), 1);
        }
    }

    #[test]
    fn a_long_path_works_and_a_long_name_is_explained() {
        let directory = tempdir().unwrap();
        let deep = directory.path().join("d".repeat(200));
        let _socket = Socket::open(&Socket::default_path(&deep)).unwrap();
        assert!(is_served(&Socket::default_path(&deep)).unwrap());
        assert!(refusal(&deep.join("n".repeat(120))).contains("at most 80 bytes"));
    }
}
