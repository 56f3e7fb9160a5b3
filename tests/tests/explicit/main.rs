//! `--forward` and `--reverse`, run by a user with no privileges, who can see no cgroup.

mod clients;
mod guards;
mod lifecycle;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::chown;
use std::process::Command;

use weir_tests::{Namespace, Network, PATIENCE, Pki, Weir, succeed};

/// Weir and its agent share the network's client side, as in a pod.
struct Pod {
    network: Network,
    /// Its directory is the user's.
    pki: Pki,
}

impl Pod {
    fn create() -> Self {
        let (network, pki) = (Network::create(), Pki::create());
        chown(pki.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
        // The user may have no way into the checkout.
        succeed(
            Command::new("install")
                .arg(Weir::binary())
                .arg(pki.path("weir")),
        );
        // Nobody answers on the first address.
        let hosts = format!(
            "2001:db8::99 pinned.test\n{} api.test pinned.test\n127.0.0.1 localhost self.test\n",
            Network::SERVER_V4
        );
        std::fs::write(pki.path("hosts"), hosts).unwrap();
        Self { network, pki }
    }

    /// `weir run`, with `arguments` split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let script = format!(
            "umount -l /sys && mount --bind \"$0\" /etc/hosts && mount -t tmpfs -o mode=755 none /var/lib && \
             exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups --no-new-privs \"$@\""
        );
        let mut command = self.network.client.command("unshare");
        command.args(["--mount", "--propagation=private", "sh", "-c", &script]);
        command.args([self.pki.path("hosts"), self.pki.path("weir")]);
        command.args(["run", "--log-format=json"]);
        command.args(arguments.split(' ')).env_remove("RUST_LOG");
        command
    }

    #[track_caller]
    fn weir(&self, arguments: &str) -> Weir {
        let weir = Weir::spawn(&mut self.command(arguments));
        weir.event("ready");
        weir
    }
}

fn connect(from: &Namespace, address: &str) -> TcpStream {
    let address: SocketAddr = address.parse().unwrap();
    let stream = from.run(|| TcpStream::connect(address)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Asks `proxy` for a tunnel, and gives the connection and the answer's status.
fn tunnel(from: &Namespace, proxy: &str, target: &str) -> (TcpStream, String) {
    let mut client = connect(from, proxy);
    write!(client, "CONNECT {target} HTTP/1.1\r\n\r\n").unwrap();
    let status = read_head(&mut client)[9..12].to_owned();
    (client, status)
}

fn read_head(stream: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

/// Sends `text`, and checks that `to` gets it.
#[track_caller]
fn pass(from: &mut TcpStream, to: &mut TcpStream, text: &str) {
    from.write_all(text.as_bytes()).unwrap();
    let mut got = vec![0; text.len()];
    to.read_exact(&mut got).unwrap();
    assert_eq!(String::from_utf8_lossy(&got), text);
}

/// The reset may even come before `connect` returns.
#[track_caller]
fn assert_resets(from: &Namespace, address: &str) {
    let read = from.run(|| {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.read(&mut [0])
    });
    assert_eq!(
        read.unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
}

fn address(listener: &TcpListener) -> String {
    listener.local_addr().unwrap().to_string()
}

const NOBODY: u32 = 65534;
const PROXY: &str = "127.0.0.1:3128";
