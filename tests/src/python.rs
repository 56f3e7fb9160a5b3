//! The Python programs under `tests/`, and the environments that `scripts/` sets up for them.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{fs, thread};

use tempfile::NamedTempFile;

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

    /// gRPC, WebSocket and an HTTP/2 server.
    pub fn peers() -> Self {
        Self(tool("peers"))
    }

    /// Prometheus's own parser of scrapes.
    pub fn prometheus() -> Self {
        Self(tool("prometheus"))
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
        let errors = NamedTempFile::new().expect("make a file");
        command.stderr(errors.reopen().expect("open the file"));
        let process = command.spawn().expect("start the server");
        let mut server = Server { process, errors };
        wait_until("the server listens", || {
            assert!(
                matches!(server.process.try_wait(), Ok(None)),
                "{command:?} has ended"
            );
            namespace.run(|| TcpStream::connect(address)).is_ok()
        });
        server
    }
}

/// A server's process. Dropping it kills it.
#[derive(Debug)]
pub struct Server {
    process: Child,
    /// The SDKs log failures that are planned, so this is shown only when a test fails.
    errors: NamedTempFile,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            let errors = fs::read_to_string(&self.errors).unwrap_or_default();
            eprintln!("the server's standard error:\n{errors}");
        }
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
