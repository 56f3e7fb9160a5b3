//! Captures a real process, in a scratch cgroup and a network namespace that is linked to nothing.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::SigSet;
use socket2::{Domain, Socket};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::probe;
use crate::capture::namespace::Namespace;
use crate::capture::routes::Routes;
use crate::capture::{Capture, Host, Scratch, netlink};
use crate::error::Error;
use crate::net::Accepted;
use crate::session::Direction;

/// Which way the connections go.
#[derive(Clone, Copy)]
pub(super) enum Trial {
    Outbound,
    Inbound,
}

impl Trial {
    /// Says what has been shown. `arrived` has the connections that `capture` hands over.
    pub(super) async fn run(
        self,
        host: &Host,
        capture: &Capture,
        arrived: &mut UnboundedReceiver<Accepted>,
    ) -> Result<String, Error> {
        let scratch = Scratch::create_for_root(host)?;
        let setting_up = async {
            let probe = Probe::start(&scratch, &capture.context.home).await?;
            let servers = probe.serve().await?;
            Ok((probe, servers))
        };
        let (mut probe, servers) = patiently(setting_up).await.map_err(|error| {
            Error::new(format!("cannot start a process in a scratch network namespace: {error}"))
                .help("use a kernel with CONFIG_NET_NS, and check `sysctl user.max_net_namespaces` and any seccomp filter")
        })?;

        let mut target = scratch.target("doctor".as_ref())?;
        if let Self::Inbound = self {
            let ports = servers.iter().map(|server| server.address.port());
            target.inbound.extend(ports);
        }
        (capture.attach(vec![target]).await).map_err(|error| error.or_help(self.help()))?;

        for server in &servers {
            let proven = match self {
                Self::Outbound => redirect(&mut probe, server, arrived).await,
                Self::Inbound => steer(&probe, server, arrived).await,
            };
            proven.map_err(|error| {
                let problem = format!("a connection to {} {error}", server.address);
                Error::new(problem).help(self.help())
            })?;
        }
        let families = if servers.len() > 1 {
            "IPv4 and IPv6"
        } else {
            "IPv4; IPv6 is off"
        };
        Ok(match self {
            Self::Outbound => format!(
                "Weir saw a real connection's destination, and so did getpeername() ({families})"
            ),
            Self::Inbound => format!("sk_lookup steered a real caller to Weir ({families})"),
        })
    }

    fn help(self) -> &'static str {
        match self {
            Self::Outbound => {
                "look for another program that rewrites or forbids connections, with `bpftool cgroup tree`; RUST_LOG=debug shows more"
            }
            Self::Inbound => {
                "only --inbound needs sk_lookup: use --reverse, or a kernel that allows it; RUST_LOG=debug shows more"
            }
        }
    }
}

/// The error goes on from "a connection to ADDRESS".
async fn redirect(
    probe: &mut Probe,
    server: &Server,
    arrived: &mut UnboundedReceiver<Accepted>,
) -> Result<(), String> {
    let answer = patiently(probe.connect(server.address)).await;
    let answer = answer.unwrap_or_else(|error| error.to_string());
    let peer: SocketAddr = answer.parse().map_err(|_| format!("failed: {answer}"))?;
    let accepted = arrival(server, Direction::Outbound, arrived).await?;
    if peer != server.address {
        return Err(format!("was redirected, but getpeername() gave {peer}"));
    }
    let onward = async {
        let _upstream = dial(accepted.network.socket(server.address)?, server.address).await?;
        server.listener.accept().await
    };
    let onward = patiently(onward).await.map(drop);
    onward.map_err(|error| format!("was redirected, but Weir cannot carry it on: {error}"))
}

async fn steer(
    probe: &Probe,
    server: &Server,
    arrived: &mut UnboundedReceiver<Accepted>,
) -> Result<(), String> {
    let domain = Domain::for_address(server.address);
    let call = async { dial(probe.namespace.tcp_socket(domain)?, server.address).await };
    let _caller = (patiently(call).await).map_err(|error| format!("failed: {error}"))?;
    arrival(server, Direction::Inbound, arrived).await.map(drop)
}

/// The connection to `server`, if it comes to Weir instead, with its destination intact.
async fn arrival(
    server: &Server,
    direction: Direction,
    arrived: &mut UnboundedReceiver<Accepted>,
) -> Result<Accepted, String> {
    let accepted = tokio::select! {
        Some(accepted) = arrived.recv() => accepted,
        _ = server.listener.accept() => return Err("went direct, unseen".to_owned()),
        () = sleep(PATIENCE) => return Err("reached neither Weir nor its server".to_owned()),
    };
    let peers = &accepted.peers;
    if (peers.destination, peers.direction) != (server.address, direction) {
        let (direction, seen) = (peers.direction.as_str(), peers.destination);
        return Err(format!("reached Weir as an {direction} one to {seen}"));
    }
    Ok(accepted)
}

/// A running [`probe`].
struct Probe {
    _process: Process,
    pipe: BufReader<UnixStream>,
    namespace: Arc<Namespace>,
}

impl Probe {
    async fn start(scratch: &Scratch, home: &Arc<Namespace>) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let theirs = OwnedFd::from(theirs);
        let mut command = Command::new("/proc/self/exe");
        // In a group of its own, so that Ctrl-C reaches only Weir, and does not look like a failure.
        command.arg(probe::SUBCOMMAND).process_group(0);
        command.stdin(theirs.try_clone()?).stdout(theirs);
        let process = Process(scratch.spawn(command, SigSet::empty())?);

        ours.set_nonblocking(true)?;
        let mut pipe = BufReader::new(UnixStream::from_std(ours)?);
        let first = answer(&mut pipe).await?;
        if first != probe::READY {
            return Err(io::Error::other(first));
        }
        let namespace = Namespace::of_thread(process.0.id(), home)?;
        // With the /proc of another pid namespace, that may be some other process's.
        if namespace.is_the_hosts() || !is_own_proc() {
            return Err(io::Error::other(
                "/proc is not that of Weir's pid namespace",
            ));
        }
        Ok(Self {
            _process: process,
            pipe,
            namespace,
        })
    }

    /// Listens in its namespace, on an address of each family that is not a loopback one.
    async fn serve(&self) -> io::Result<Vec<Server>> {
        netlink::raise_loopback(&self.namespace)?;
        let mut servers = Vec::new();
        for address in ADDRESSES {
            match netlink::add_to_loopback(&self.namespace, address) {
                // The kernel lacks IPv6, or a sysctl has turned it off.
                Err(error) if address.is_ipv6() && is_unsupported(&error) => continue,
                added => added?,
            }
            // The kernel finishes adding an IPv6 address in the background.
            let is_ready = |routes: Routes| {
                let mut networks = routes.networks.iter();
                (address.is_ipv4() || routes.has_loopback_v6) && networks.any(|it| it.0 == address)
            };
            while !is_ready(Routes::read(&self.namespace)?) {
                sleep(Duration::from_millis(1)).await;
            }
            let any_port = SocketAddr::new(address, 0);
            let socket = self.namespace.tcp_socket(Domain::for_address(any_port))?;
            socket.bind(&any_port.into())?;
            socket.listen(1)?;
            let listener = TcpListener::from_std(socket.into())?;
            let address = listener.local_addr()?;
            servers.push(Server { listener, address });
        }
        Ok(servers)
    }

    async fn connect(&mut self, address: SocketAddr) -> io::Result<String> {
        (self.pipe.write_all(format!("{address}\n").as_bytes())).await?;
        answer(&mut self.pipe).await
    }
}

struct Server {
    listener: TcpListener,
    address: SocketAddr,
}

/// A child that has gone once this is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // Each fails only if it has gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

async fn answer(pipe: &mut BufReader<UnixStream>) -> io::Result<String> {
    let line = pipe.lines().next_line().await?;
    line.ok_or_else(|| io::Error::other("the scratch process has ended"))
}

async fn dial(socket: Socket, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpSocket::from_std_stream(socket.into());
    socket.connect(address).await
}

async fn patiently<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(PATIENCE, work).await?
}

fn is_own_proc() -> bool {
    let own = std::fs::read_link("/proc/self");
    own.is_ok_and(|pid| pid.as_os_str() == std::process::id().to_string().as_str())
}

fn is_unsupported(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EOPNOTSUPP | libc::EAFNOSUPPORT | libc::EACCES)
    )
}

/// Reserved for documentation. They exist only on the scratch namespace's loopback device.
const ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1)),
];
/// Each step takes a millisecond, unless it is never to finish.
const PATIENCE: Duration = Duration::from_secs(10);
