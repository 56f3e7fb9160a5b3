//! The proxies that are compared, each set up to stream at its best with its access log on.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use weir_tests::{Course, Running, pinned, wait_until};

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
}

impl Proxy {
    pub(crate) fn available() -> Vec<Self> {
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

    /// Starts it, and says where clients connect.
    ///
    /// The others listen on the clients' loopback and dial from their namespace, as Weir does.
    pub(crate) fn start(self, course: &Course, layer: Layer) -> (Running, SocketAddr) {
        let (program, config, flags): (_, _, &[&str]) = match self {
            Self::Weir => return (course.weir(PROXY_CORE).0, Course::server(0)),
            Self::Nginx => ("nginx", include_str!("nginx.conf"), &["-e", "stderr"]),
            Self::Haproxy | Self::Control => ("haproxy", include_str!("haproxy.cfg"), &[]),
            Self::Envoy => (
                "envoy",
                include_str!("envoy.yaml"),
                &["--concurrency", "1", "--disable-hot-restart", "-l", "error"],
            ),
        };
        let directory = course.directory.path();
        let path = directory.join("config.yaml");
        fs::write(
            &path,
            config.replace("DIRECTORY", &directory.to_string_lossy()),
        )
        .expect("write the config");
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
}
