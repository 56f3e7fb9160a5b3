//! Names to addresses, by the system's resolver, which blocks.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread;

use tokio::sync::{Semaphore, oneshot};

use crate::net::canonical;

/// One caller's share of the lookups that may be under way.
pub(crate) struct Resolver(Arc<Semaphore>);

impl Default for Resolver {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MOST_FOR_ONE)))
    }
}

impl Resolver {
    /// Gives one address or more, in the order to try them. The caller bounds the wait.
    pub(crate) async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        static ALL: Semaphore = Semaphore::const_new(MOST);

        if host.parse::<IpAddr>().is_ok() {
            return look_up(host, port);
        }
        // A lookup cannot be cancelled, so its thread holds the places, however soon the caller leaves.
        let places = (self.0.clone().acquire_owned().await, ALL.acquire().await);
        let (host, (answer, answered)) = (host.to_owned(), oneshot::channel());
        // Not the runtime's own threads, for which it would wait when Weir stops.
        let thread = thread::Builder::new().name("weir-resolve".to_owned());
        thread.spawn(move || drop((answer.send(look_up(&host, port)), places)))?;
        answered.await.map_err(io::Error::other)?
    }
}

/// Like [`Resolver::resolve`], on the calling thread.
pub(crate) fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let unknown = |cause: &dyn std::fmt::Display| {
        io::Error::other(format!("the name does not resolve ({cause})"))
    };
    let found = (host, port).to_socket_addrs();
    let addresses = alternate(found.map_err(|error| unknown(&error))?.map(canonical));
    match addresses.is_empty() {
        true => Err(unknown(&"it has no address")),
        false => Ok(addresses),
    }
}

/// Takes the families in turn, so that one which is broken costs one attempt (RFC 8305, 4).
fn alternate(addresses: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
    let mut counts = [0_usize; 2];
    let mut ranked: Vec<_> = addresses
        .map(|address| {
            let count = &mut counts[usize::from(address.is_ipv6())];
            *count += 1;
            (*count, address)
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let addresses = ranked.into_iter().map(|(_, address)| address);
    addresses.take(MOST_ADDRESSES).collect()
}

/// Each is a thread.
const MOST: usize = 128;

const MOST_FOR_ONE: usize = 32;

/// Each may be a socket that is being dialled.
const MOST_ADDRESSES: usize = 8;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_with_many_addresses_does_not_crowd_out_the_other() {
        let six = (1..20).map(|port| SocketAddr::from((std::net::Ipv6Addr::LOCALHOST, port)));
        let four = SocketAddr::from(([127, 0, 0, 1], 99));
        let ordered = alternate(six.chain([four]));
        let ports: Vec<_> = ordered.iter().map(SocketAddr::port).collect();
        assert_eq!(ports, [1, 99, 2, 3, 4, 5, 6, 7]);
    }
}
