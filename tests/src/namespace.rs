//! Network namespaces. They have no name, so the kernel frees them however the test ends.

use std::ffi::OsStr;
use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;
use std::{panic, thread};

use nix::sched::{CloneFlags, setns, unshare};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::{require_root, succeed, wait_until};

/// Two namespaces joined by a veth pair, `eth0` in both, with no link to anything else.
#[derive(Debug)]
pub struct Network {
    /// Where the agent lives. It has routes to the server's subnets, and no default route.
    pub client: Namespace,
    /// Where its peers live.
    pub server: Namespace,
}

impl Network {
    /// The client's IPv4 address, in a /24.
    pub const CLIENT_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
    /// The server's IPv4 address.
    pub const SERVER_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
    /// The client's IPv6 address, in a /64.
    pub const CLIENT_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2));
    /// The server's IPv6 address.
    pub const SERVER_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));

    /// Makes both namespaces and the link.
    pub fn create() -> Self {
        let (client, server) = (Namespace::create(), Namespace::create());
        let peer = server.path();
        client.ip(&format!(
            "link add eth0 type veth peer name eth0 netns {}",
            peer.display()
        ));
        client.ip("link set eth0 up");
        server.ip("link set eth0 up");
        for (namespace, v4, v6) in [
            (&client, Self::CLIENT_V4, Self::CLIENT_V6),
            (&server, Self::SERVER_V4, Self::SERVER_V6),
        ] {
            wait_until("the link is up", || {
                namespace.ip("link show eth0").contains("state UP")
            });
            namespace.add_address(&format!("{v4}/24"), "eth0");
            namespace.add_address(&format!("{v6}/64"), "eth0");
        }
        Self { client, server }
    }
}

/// A network namespace with its loopback up.
#[derive(Debug)]
pub struct Namespace {
    file: File,
    /// For any Weir that is started inside, by whatever wrapper.
    state: TempDir,
}

impl Namespace {
    /// Makes a namespace that is linked to nothing.
    pub fn create() -> Self {
        require_root();
        let file = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("make a network namespace");
            File::open("/proc/thread-self/ns/net").expect("open the new namespace")
        });
        let state = TempDir::new().expect("make a directory");
        let namespace = Self { file, state };
        namespace.ip("link set lo up");
        namespace
    }

    /// A path by which root's other processes can open it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into()
    }

    /// Runs `work` inside. Sockets that it makes, and threads that it starts, stay inside.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            setns(&self.file, CloneFlags::CLONE_NEWNET).expect("enter the namespace");
            work()
        })
    }

    /// A command that runs `program` inside, under the pid that spawning it gives.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path().display()));
        command.arg("--").arg(program);
        // Tests run through sudo, and `weir exec` would run its command as whoever started them.
        command.env_remove("SUDO_UID");
        command.env("WEIR_STATE_DIR", self.state.path());
        command
    }

    /// Takes every ephemeral port, so that Weir cannot listen here until the result is dropped.
    pub fn exhaust_ports(&self) -> TcpListener {
        let range = "/proc/sys/net/ipv4/ip_local_port_range";
        self.run(|| {
            std::fs::write(range, "2000 2000").expect("narrow the range");
            TcpListener::bind("0.0.0.0:2000").expect("take the port")
        })
    }

    /// Runs `ip` inside, with `arguments` split at spaces.
    #[track_caller]
    pub fn ip(&self, arguments: &str) -> String {
        succeed(self.command("ip").args(arguments.split(' ')))
    }

    /// Gives `device` an address, with or without a prefix length, and waits until it works. The
    /// kernel finishes adding an IPv6 address in the background, even on loopback.
    #[track_caller]
    pub fn add_address(&self, address: &str, device: &str) {
        let (family, flag) = match address.contains(':') {
            true => ("-6", " nodad"),
            false => ("-4", ""),
        };
        self.ip(&format!("address add {address} dev {device}{flag}"));
        let host = address.split('/').next().unwrap_or(address);
        let local_route = format!("{family} route show table local {host}");
        wait_until("the address works", || !self.ip(&local_route).is_empty());
    }

    /// Listens inside, on a free port of `address`. Accepting and reading time out after
    /// [`PATIENCE`](crate::PATIENCE).
    pub fn listen(&self, address: IpAddr) -> TcpListener {
        let address = SocketAddr::new(address, 0);
        let socket = self.run(|| Socket::new(Domain::for_address(address), Type::STREAM, None));
        let listen = |socket: Socket| {
            socket.set_read_timeout(Some(crate::PATIENCE))?;
            socket.bind(&address.into())?;
            socket.listen(i32::MAX)?;
            Ok(socket.into())
        };
        socket.and_then(listen).expect("listen in the namespace")
    }
}

/// A thread's namespace is its own, so a short-lived thread needs no way back.
pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|why| panic::resume_unwind(why))
}
