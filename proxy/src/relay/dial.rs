//! Opens a connection's second leg.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use nix::errno::Errno;
use tokio::time::{Instant, sleep};

use super::link::Link;
use super::wire::Wire;

pub(super) async fn one(link: &Link, client: &Wire, address: SocketAddr) -> io::Result<Wire> {
    let settings = link.settings();
    let socket = link.network.socket(address)?;
    socket.set_tcp_nodelay(true)?;
    match socket.connect(&address.into()) {
        Err(error) if !is_under_way(&error) => return Err(error),
        _ => {}
    }
    let upstream = Wire::new(socket.into(), &settings.limits)?;

    let ready = tokio::select! {
        biased;
        ready = upstream.socket().ready(tokio::io::Interest::WRITABLE) => ready?,
        () = client.failed() => return Err(io::Error::other("the client reset the connection")),
        () = sleep(settings.timeouts.connect) => return Err(io::ErrorKind::TimedOut.into()),
    };
    if ready.is_write_closed() {
        // A destination that accepted, spoke and reset was reached: its words are still to relay.
        let mut byte = [std::mem::MaybeUninit::uninit()];
        socket2::SockRef::from(upstream.socket()).peek(&mut byte)?;
    }
    Ok(upstream)
}

/// Takes the first of `addresses` to answer, and says which. Each has a head start on the next,
/// which ends if it fails (RFC 8305, 5). The error is the last address's to fail.
pub(super) async fn any(
    link: &Link,
    client: &Wire,
    addresses: &[SocketAddr],
) -> (SocketAddr, io::Result<Wire>) {
    let (mut untried, mut attempts) = (addresses.iter().copied(), Vec::new());
    let mut failure = (link.peers.destination, io::ErrorKind::NotFound.into());
    let (mut head_start, mut is_due) = (pin!(sleep(HEAD_START)), true);
    let reached = poll_fn(|cx| {
        loop {
            if (std::mem::take(&mut is_due) || head_start.as_mut().poll(cx).is_ready())
                && let Some(address) = untried.next()
            {
                attempts.push((address, Box::pin(one(link, client, address))));
                head_start.as_mut().reset(Instant::now() + HEAD_START);
                continue;
            }
            let mut polled = attempts.iter_mut().enumerate();
            let ended = polled.find_map(|(index, (_, attempt))| match attempt.as_mut().poll(cx) {
                Poll::Ready(dialled) => Some((index, dialled)),
                Poll::Pending => None,
            });
            match ended {
                Some((index, Ok(wire))) => return Poll::Ready(Some((attempts[index].0, wire))),
                Some((index, Err(error))) => {
                    (failure, is_due) = ((attempts.remove(index).0, error), true);
                }
                None if attempts.is_empty() => return Poll::Ready(None),
                None => return Poll::Pending,
            }
        }
    });
    match reached.await {
        Some((address, wire)) => (address, Ok(wire)),
        None => (failure.0, Err(failure.1)),
    }
}

fn is_under_way(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(
        errno,
        Some(Errno::EINPROGRESS | Errno::EALREADY | Errno::EISCONN)
    )
}

const HEAD_START: Duration = Duration::from_millis(250);
