//! `--fail-closed`: what is refused, and what becomes of the pins.

mod pins;
mod refusing;
mod restarting;
mod upgrading;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;
use weir_tests::{
    Agent, Bpffs, Cgroup, Network, PATIENCE, Scene, Weir, assert_connected, is_proxied, succeed,
};

/// A scene whose Weirs share a state directory and a bpffs.
struct Node {
    scene: Scene,
    bpffs: Bpffs,
    server: TcpListener,
}

/// What became of a connection.
#[derive(Debug, PartialEq)]
enum Way {
    Captured,
    Direct,
    Refused,
}

impl Node {
    fn create() -> Self {
        let scene = Scene::create();
        Self {
            server: scene.listen(Network::SERVER_V4),
            bpffs: Bpffs::create(),
            scene,
        }
    }

    fn state(&self) -> String {
        format!("{}/state", self.scene.directory.path().display())
    }

    fn command(&self, subcommand: &str, arguments: &[&str]) -> Command {
        self.command_with(&self.state(), subcommand, arguments)
    }

    fn command_with(&self, state: &str, subcommand: &str, arguments: &[&str]) -> Command {
        let mut command = self.bpffs.command(&self.scene.host, Weir::binary());
        command.args([subcommand, "--state-dir", state]);
        if matches!(subcommand, "run" | "exec") {
            command.arg("--log-format=json");
        }
        command.args(arguments);
        command
    }

    /// Starts a Weir that captures the agent, with further `arguments`.
    #[track_caller]
    fn run(&self, arguments: &[&str]) -> Weir {
        let mut command = self.command("run", &["--cgroup", self.scene.cgroup.as_str()]);
        ready(command.args(arguments))
    }

    /// Runs a script in Weir's directory of the bpffs.
    #[track_caller]
    fn among_pins(&self, script: &str) -> String {
        self.shell(&format!("cd /sys/fs/bpf/weir && {script}"))
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        succeed(
            self.bpffs
                .command(&self.scene.host, "sh")
                .args(["-ec", script]),
        )
    }

    #[track_caller]
    fn sets(&self) -> Vec<String> {
        self.bpffs.sets(&self.scene.host)
    }

    /// Another workload in the agent's network.
    fn neighbour(&self) -> (Agent, Cgroup) {
        let cgroup = Cgroup::create();
        (Agent::start(&cgroup, &self.scene.network.client), cgroup)
    }

    #[track_caller]
    fn way(&self) -> Way {
        self.way_of(&self.scene.agent)
    }

    #[track_caller]
    fn way_of(&self, agent: &Agent) -> Way {
        way_to(agent, &self.server)
    }

    /// Listens as `agent`, on both families.
    fn serve(agent: &Agent, port: u16) -> TcpListener {
        let socket = agent.socket(socket2::Domain::IPV6, socket2::Type::STREAM);
        let address = SocketAddr::from(([0_u16; 8], port));
        socket.bind(&address.into()).unwrap();
        socket.listen(16).unwrap();
        socket.into()
    }

    /// Calls `app` from outside, over IPv4 and over IPv6, which must fare alike.
    #[track_caller]
    fn way_in(&self, app: &TcpListener) -> Way {
        let port = app.local_addr().unwrap().port();
        let [v4, v6] = [Network::CLIENT_V4, Network::CLIENT_V6].map(|address| {
            let call = || TcpStream::connect_timeout(&(address, port).into(), PATIENCE);
            let called = self.scene.network.server.run(call);
            judge(called, app, ErrorKind::ConnectionRefused)
        });
        assert_eq!(v4, v6);
        v4
    }
}

#[track_caller]
fn way_to(agent: &Agent, server: &TcpListener) -> Way {
    let connected = agent.connect(server.local_addr().unwrap());
    judge(connected, server, ErrorKind::PermissionDenied)
}

#[track_caller]
fn judge(connected: io::Result<TcpStream>, server: &TcpListener, refusal: ErrorKind) -> Way {
    let client = match connected {
        Ok(client) => client,
        Err(error) => {
            assert_eq!(error.kind(), refusal);
            return Way::Refused;
        }
    };
    let accepted = server.accept().unwrap().0;
    assert_connected(&client, &accepted);
    match is_proxied(&client, &accepted) {
        true => Way::Captured,
        false => Way::Direct,
    }
}

#[track_caller]
fn ready(command: &mut Command) -> Weir {
    let weir = Weir::spawn(command);
    weir.event("ready");
    weir
}

fn crash(mut weir: Weir) {
    weir.signal(Signal::SIGKILL);
    weir.wait();
}

/// Asserts that `command` fails, and says each of `texts`.
#[track_caller]
fn assert_fails(command: &mut Command, texts: &[&str]) {
    let mut weir = Weir::spawn(command);
    let (status, said) = (weir.wait(), weir.diagnostics());
    assert!(!status.success(), "{said}");
    assert!(texts.iter().all(|text| said.contains(text)), "{said}");
}

const CLOSED: &str = "--fail-closed";
const INBOUND: &str = "--inbound=8080";
const PORT: u16 = 8080;
