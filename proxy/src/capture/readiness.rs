//! Lets the runtime wait on a descriptor that is not one of tokio's own sockets.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use nix::sys::signalfd::SignalFd;
use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Registers `owner` with the runtime of this thread.
pub(crate) fn register<T: Owner>(owner: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: each `Owner` keeps one descriptor open until it is dropped, and none is ever swapped
    // for another while it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(owner, interest) }?)
}

/// A type that owns its descriptor.
pub(crate) trait Owner: AsRawFd {}

impl Owner for File {}
impl Owner for Socket {}
impl Owner for SignalFd {}
impl Owner for RingBuf<MapData> {}
impl<T> Owner for EbpfLogger<T> {}
