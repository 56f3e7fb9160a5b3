//! Where Weir listens in its own network namespace, so that no client can make it dial itself.
//!
//! That is a fact about the process, so the list is global. Whatever listens holds a [`Listening`].

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Mutex, MutexGuard};

use nix::errno::Errno;

use crate::sync::lock;

/// Keeps an address on the list until it is dropped.
pub(crate) struct Listening(SocketAddr);

impl Listening {
    /// `address` is the one that the socket is bound to.
    pub(crate) fn on(address: SocketAddr) -> Self {
        list().push(address);
        Self(address)
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut list = list();
        if let Some(position) = list.iter().position(|address| *address == self.0) {
            list.swap_remove(position);
        }
    }
}

/// Whether dialling `destination`, which is [`canonical`](crate::net::canonical), reaches Weir.
pub(crate) fn is_own(destination: SocketAddr) -> bool {
    let ip = destination.ip();
    let takes = |listener: &SocketAddr| match listener.ip() {
        _ if listener.port() != destination.port() => false,
        // IPv6's wildcard takes IPv4 too.
        any if any.is_unspecified() => (any.is_ipv6() || ip.is_ipv4()) && is_this_machine(ip),
        one => one == ip,
    };
    list().iter().any(takes)
}

/// The kernel is asked each time, since addresses come and go. In doubt, the answer is yes.
pub(crate) fn is_this_machine(address: IpAddr) -> bool {
    address.is_loopback()
        || !UdpSocket::bind((address, 0)).is_err_and(|error| {
            error.kind() == ErrorKind::AddrNotAvailable
                || error.raw_os_error() == Some(Errno::EAFNOSUPPORT as i32)
        })
}

fn list() -> MutexGuard<'static, Vec<SocketAddr>> {
    static LIST: Mutex<Vec<SocketAddr>> = Mutex::new(Vec::new());
    lock(&LIST)
}
