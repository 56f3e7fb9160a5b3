//! The proxies that are compared, each set up to stream at its best with its access log on.

use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use weir_tests::{Course, Protocol, Running, Weir, pinned, succeed, wait_until};

use crate::PROXY_CORE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Proxy {
    Weir,
    Nginx,
    Haproxy,
    /// HAProxy again. How far it is from the first shows the noise.
    Control,
    Envoy,
}

/// What a proxy takes the traffic to be, with the port that its config has for that.
#[derive(Clone, Copy)]
pub(crate) enum Layer {
    Http = 9000,
    Tcp = 9001,
    /// HTTP, with no upstream connection shared between clients.
    Unpooled = 9002,
}

impl Proxy {
    pub(crate) fn available(protocol: Protocol) -> Vec<Self> {
        if protocol != Protocol::Cleartext {
            return vec![Self::Weir, Self::Haproxy, Self::Control];
        }
        let has_envoy = Command::new("envoy").arg("--version").output().is_ok();
        let always = [Self::Weir, Self::Nginx, Self::Haproxy, Self::Control];
        always
            .into_iter()
            .chain(has_envoy.then_some(Self::Envoy))
            .collect()
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Weir => "Weir",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Control => "HAProxy again",
            Self::Envoy => "Envoy",
        }
    }

    /// Starts it, and says where clients connect. In TLS, it verifies the server with `authority`.
    ///
    /// The others listen on the clients' loopback and dial from their namespace, as Weir does.
    pub(crate) fn start(
        self,
        course: &Course,
        protocol: Protocol,
        layer: Layer,
        authority: Option<&Path>,
    ) -> (Running, SocketAddr) {
        let (program, config, flags): (_, _, &[&str]) = match self {
            Self::Weir => {
                let arguments = authority.map(|authority| interception(course, authority));
                let (weir, _) = course.weir(PROXY_CORE, arguments.as_slice());
                return (weir, Course::server(0));
            }
            Self::Nginx => ("nginx", include_str!("nginx.conf"), &["-e", "stderr"]),
            Self::Haproxy | Self::Control if authority.is_some() => {
                ("haproxy", include_str!("haproxy-tls.cfg"), &[])
            }
            Self::Haproxy | Self::Control => ("haproxy", include_str!("haproxy.cfg"), &[]),
            Self::Envoy => (
                "envoy",
                include_str!("envoy.yaml"),
                &["--concurrency", "1", "--disable-hot-restart", "-l", "error"],
            ),
        };
        let config = config
            .replace("HOST", Course::HOST)
            .replace("ALPN", protocol.alpn().unwrap_or_default())
            .replace("DIRECTORY", &course.directory.path().to_string_lossy());
        let path = course.file("config.yaml", &config);
        let mut command = pinned(
            course.network.client.command("taskset"),
            PROXY_CORE,
            program,
        );
        command
            .arg(if program == "haproxy" { "-f" } else { "-c" })
            .arg(path)
            .args(flags);
        let running =
            Running::start(command.stdout(File::create(course.log()).expect("make the log")));
        let address = |port| SocketAddr::from(([127, 0, 0, 1], port));
        course.network.client.run(|| {
            wait_until("the proxy listens", || {
                TcpStream::connect(address(Layer::Http as u16)).is_ok()
            })
        });
        (running, address(layer as u16))
    }

    /// The CA that its clients trust, once it has started. The server's is `authority`.
    pub(crate) fn authority(self, course: &Course, authority: PathBuf) -> PathBuf {
        if self != Self::Weir {
            return authority;
        }
        let mut command = Command::new(Weir::binary());
        command.args(["ca", "--state-dir"]).arg(course.state());
        course.file("weir-ca.pem", &succeed(&mut command))
    }
}

/// The argument that has Weir intercept the server.
fn interception(course: &Course, authority: &Path) -> String {
    let config = json!({"tls": {"intercept": [Course::HOST], "upstream_ca": [authority]}});
    format!(
        "--config={}",
        course.file("weir.yaml", &config.to_string()).display()
    )
}
