//! A network with a proxy in it, and the `load` program's traffic through that.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{Cgroup, Namespace, Network, PATIENCE, Process, Weir};

/// Where the benchmark and the soak run.
#[derive(Debug)]
pub struct Course {
    /// The clients' cgroup.
    pub cgroup: Cgroup,
    /// Clients are on one side, and servers on the other.
    pub network: Network,
    /// For configs and logs.
    pub directory: TempDir,
    host: Namespace,
    /// Keeps the cgroup in the clients' namespace between workloads.
    _resident: Running,
}

impl Course {
    /// The name that clients ask for in TLS, and that the server's certificate has.
    pub const HOST: &str = "bench.test";

    /// Makes the network and the cgroup.
    pub fn create() -> Self {
        let (cgroup, network) = (Cgroup::create(), Network::create());
        let resident = Running::start(cgroup.command(&network.client, "sleep").arg("3600"));
        let members = || fs::read(cgroup.path().join("cgroup.procs")).unwrap_or_default();
        crate::wait_until("the cgroup has a process", || !members().is_empty());
        Self {
            cgroup,
            network,
            directory: TempDir::new().expect("make a directory"),
            host: Namespace::create(),
            _resident: resident,
        }
    }

    /// Where the proxy logs.
    pub fn log(&self) -> PathBuf {
        self.directory.path().join("log")
    }

    /// Writes a file into `directory`, and returns its path.
    pub fn file(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::write(&path, contents).expect("write the file");
        path
    }

    /// Weir's state directory.
    pub fn state(&self) -> PathBuf {
        self.directory.path().join("state")
    }

    /// Starts Weir on these cores, with a JSON log in a file, and says how long it took to be ready.
    pub fn weir(&self, cores: &str, arguments: &[String]) -> (Running, Duration) {
        let mut command = pinned(self.host.command("taskset"), cores, Weir::binary());
        command.args(["run", "--log-format=json", "--cgroup", self.cgroup.as_str()]);
        command.arg("--log-file").arg(self.log()).args(arguments);
        let start = Instant::now();
        let weir = Running::start(command.arg("--state-dir").arg(self.state()));
        while !fs::read_to_string(self.log()).is_ok_and(|log| log.contains(r#""type":"ready""#)) {
            assert!(start.elapsed() < PATIENCE, "weir never became ready");
            std::thread::sleep(Duration::from_millis(1));
        }
        (weir, start.elapsed())
    }

    /// The `load` program on these cores, in the clients' cgroup and namespace.
    pub fn load(&self, cores: &str, proxy: &Running) -> Command {
        let program = std::env::current_exe()
            .expect("find this executable")
            .with_file_name("load");
        let mut command = pinned(
            self.cgroup.command(&self.network.client, "taskset"),
            cores,
            program,
        );
        command
            .arg("--server-namespace")
            .arg(self.network.server.path());
        command.arg(format!("--proxy={}", proxy.process().0));
        command
    }

    /// A server's address.
    pub fn server(index: u16) -> SocketAddr {
        SocketAddr::new(Network::SERVER_V4, 8000 + index)
    }
}

/// What clients and servers speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    /// HTTP/1.1
    Cleartext,
    /// HTTP/1.1 in TLS
    Https,
    /// HTTP/2 in TLS
    #[value(name = "http/2")]
    Http2,
}

impl Protocol {
    /// Its name in tables, and for `load --protocol`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cleartext => "cleartext",
            Self::Https => "HTTPS",
            Self::Http2 => "HTTP/2",
        }
    }

    /// Its name in a TLS handshake, if it has one.
    pub fn alpn(self) -> Option<&'static str> {
        match self {
            Self::Cleartext => None,
            Self::Https => Some("http/1.1"),
            Self::Http2 => Some("h2"),
        }
    }
}

/// Completes a `taskset` command.
pub fn pinned(mut taskset: Command, cores: &str, program: impl AsRef<OsStr>) -> Command {
    taskset.args(["--cpu-list", cores]).arg(program);
    taskset
}

/// A child process that is killed when this is dropped.
#[derive(Debug)]
pub struct Running(pub Child);

impl Running {
    /// Spawns the command.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
        )
    }

    /// For measuring it.
    pub fn process(&self) -> Process {
        Process(self.0.id())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
