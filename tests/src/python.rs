//! The Python programs under `tests/`, and the environments that `scripts/` sets up for them.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::{Namespace, succeed, wait_until};

/// A virtual environment.
#[derive(Debug)]
pub struct Python(PathBuf);

impl Python {
    /// The current SDKs.
    pub fn current() -> Self {
        Self(tool("agents"))
    }

    /// The SDKs of MCP 1.x and A2A 0.3.
    pub fn legacy() -> Self {
        Self(tool("agents-legacy"))
    }

    /// Its interpreter.
    pub fn interpreter(&self) -> PathBuf {
        self.0.join("bin/python")
    }

    /// The directories that a container needs to run it.
    pub fn directories(&self) -> [PathBuf; 2] {
        let ask = ["-c", "import sys; print(sys.base_prefix, end='')"];
        [
            succeed(Command::new(self.interpreter()).args(ask)).into(),
            self.0.clone(),
        ]
    }

    /// Starts the server `script` in `namespace`, and returns once it listens on `address`.
    pub fn serve(
        &self,
        namespace: &Namespace,
        script: &Path,
        address: SocketAddr,
        flags: &[&str],
    ) -> Server {
        let mut command = namespace.command(self.interpreter());
        // `-B`, or root would leave its bytecode in the user's checkout.
        command.arg("-B").arg(script).args(flags);
        command.args([
            format!("--host={}", address.ip()),
            format!("--port={}", address.port()),
        ]);
        let mut server = Server(command.spawn().expect("start the server"));
        wait_until("the server listens", || {
            assert!(
                matches!(server.0.try_wait(), Ok(None)),
                "{command:?} has ended"
            );
            namespace.run(|| TcpStream::connect(address)).is_ok()
        });
        server
    }
}

/// A server's process. Dropping it kills it.
#[derive(Debug)]
pub struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The directory of something that a set-up script installs.
pub fn tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .with_file_name("target/tools")
        .join(name);
    assert!(
        path.exists(),
        "{} is missing: run this through `cargo xtask`",
        path.display()
    );
    path
}
