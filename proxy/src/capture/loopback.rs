//! The ports on a workload's loopback that the kernel's programs send connections to.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use nix::libc;
use socket2::{Domain, Socket};

use super::namespace::Namespace;
use crate::port::Port;
use crate::session::{Carried, Closed, Direction, Event, Events, Peers, Workload};

/// Listens on `127.0.0.1`, and then on `::1` if the kernel has IPv6.
///
/// A port that `is_reserved` belongs to a server that may not have started yet.
pub(super) fn open_each(
    namespace: &Namespace,
    is_reserved: impl Fn(u16) -> bool,
) -> io::Result<Vec<Port>> {
    let open = |loopback| open_one(loopback, namespace, &is_reserved);
    let mut ports = vec![open(Ipv4Addr::LOCALHOST.into())?];
    match open(Ipv6Addr::LOCALHOST.into()) {
        Ok(port) => ports.push(port),
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {}
        Err(error) => return Err(error),
    }
    Ok(ports)
}

/// Fails if `inbound` has the port of one of `listeners`, which were opened before that was known.
/// Steering it would send Weir's own connections round in a circle.
pub(super) fn ensure_apart(listeners: &[Port], inbound: &BTreeSet<u16>) -> io::Result<()> {
    let mut ports = listeners.iter().map(|it| it.address.port());
    ports
        .find(|it| inbound.contains(it))
        .map_or(Ok(()), |port| {
            Err(io::Error::other(format!(
                "Weir itself listens on port {port} there; choose another, or restart Weir"
            )))
        })
}

/// Ends a connection that the kernel's programs did not send here, and logs it.
pub(super) fn turn_away(
    port: &Port,
    client: Socket,
    source: SocketAddr,
    workload: Arc<Workload>,
    direction: Direction,
    events: &Events,
) {
    // A reset, so that the client cannot take it for an empty answer.
    let _ = client.set_linger(Some(Duration::ZERO));
    let peers = Peers {
        workload,
        direction,
        source,
        destination: port.address,
        pid: None,
        process: None,
        container: None,
    };
    let closed = Closed {
        outcome: Carried::Refused,
        reason: Some(
            "it was made straight to Weir's listener, or the kernel had no room to record it"
                .to_owned(),
        ),
        ..Closed::default()
    };
    events.emit(Event::Connection(&peers, &closed));
}

fn open_one(
    loopback: IpAddr,
    namespace: &Namespace,
    is_reserved: impl Fn(u16) -> bool,
) -> io::Result<Port> {
    let any_port = SocketAddr::new(loopback, 0);
    // A reserved port stays bound meanwhile, so that it is not given again.
    let mut unsuitable = Vec::new();
    loop {
        let socket = namespace.tcp_socket(Domain::for_address(any_port))?;
        // A new namespace's loopback may not be up yet. This option serves IPv6 too.
        socket.set_freebind_v4(true)?;
        socket.bind(&any_port.into())?;
        let socket = TcpListener::from(socket);
        if !is_reserved(socket.local_addr()?.port()) {
            return Port::listen(socket.into(), namespace.is_own());
        }
        unsuitable.push(socket);
    }
}
