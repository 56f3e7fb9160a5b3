//! The usual arrangement: an agent in a cgroup, and a network with room for its peers.

use std::fs;
use std::net::{IpAddr, TcpListener, TcpStream};

use tempfile::TempDir;

use crate::{Agent, Cgroup, Namespace, Network, Weir, assert_connected, is_proxied};

/// An agent that is not captured yet.
#[derive(Debug)]
pub struct Scene {
    /// Lives in `cgroup` and in the network's client side.
    pub agent: Agent,
    /// The agent's cgroup.
    pub cgroup: Cgroup,
    /// The agent's network.
    pub network: Network,
    /// Where Weir runs. It is linked to nothing, so Weir must dial from the agent's namespace.
    pub host: Namespace,
    /// For the test's files.
    pub directory: TempDir,
}

impl Scene {
    /// Makes all the pieces.
    pub fn create() -> Self {
        let (cgroup, network) = (Cgroup::create(), Network::create());
        Self {
            agent: Agent::start(&cgroup, &network.client),
            cgroup,
            network,
            host: Namespace::create(),
            directory: TempDir::new().expect("make a directory"),
        }
    }

    /// Starts a Weir that captures the agent, with further `arguments`.
    #[track_caller]
    pub fn weir(&self, arguments: &[&str]) -> Weir {
        let target = ["--cgroup", self.cgroup.as_str()];
        Weir::run(&self.host, &[&target, arguments].concat())
    }

    /// Starts a Weir that captures the agent, with `config` as the text of its config file.
    #[track_caller]
    pub fn weir_with_config(&self, config: &str) -> Weir {
        self.weir(&["--config", &self.file("weir.yaml", config)])
    }

    /// Writes a file into `directory`, and returns its path.
    pub fn file(&self, name: &str, contents: &str) -> String {
        let path = self.directory.path().join(name);
        fs::write(&path, contents).expect("write the file");
        path.display().to_string()
    }

    /// Listens on a free port of one of the server's addresses.
    pub fn listen(&self, address: IpAddr) -> TcpListener {
        self.network.server.listen(address)
    }

    /// Makes a working connection to `listener`, closes it, and says whether a proxy carried it.
    #[track_caller]
    pub fn is_captured(&self, listener: &TcpListener) -> bool {
        let (client, server) = self.connect(listener);
        assert_connected(&client, &server);
        is_proxied(&client, &server)
    }

    /// Connects the agent to `listener`, and returns the agent's end and the server's.
    #[track_caller]
    pub fn connect(&self, listener: &TcpListener) -> (TcpStream, TcpStream) {
        let address = listener.local_addr().expect("the listener is bound");
        let client = self.agent.connect(address).expect("connect");
        (client, listener.accept().expect("accept").0)
    }
}
