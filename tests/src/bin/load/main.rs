//! The traffic of `cargo xtask bench` and `cargo xtask soak`. Every byte of it is verified.
//!
//! It runs as a process of its own, because only a process can be put in a cgroup.

mod client;
mod http1;
mod http2;
mod server;
mod traffic;
mod transport;
mod workloads;

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use clap::Parser;
use nix::sched::{CloneFlags, setns};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::task::spawn_local;
use weir_tests::{Process, Protocol};

use self::transport::Transport;
use self::workloads::Workload;

#[derive(Parser)]
struct Options {
    /// Serve on this address, which may be repeated
    #[arg(long)]
    listen: Vec<SocketAddr>,
    /// The network namespace to serve in
    #[arg(long)]
    server_namespace: Option<PathBuf>,
    /// Connect to this address, which may be repeated
    #[arg(long)]
    connect: Vec<SocketAddr>,
    /// What both ends speak
    #[arg(long, default_value = "cleartext", ignore_case = true)]
    protocol: Protocol,
    /// For TLS, a PEM file of the CA that clients trust
    #[arg(long)]
    trust: Option<PathBuf>,
    /// For TLS, a PEM file of the server's certificate and key
    #[arg(long)]
    identity: Option<PathBuf>,
    /// The pid of the proxy to measure
    #[arg(long)]
    proxy: u32,
    /// Without one, it only serves
    #[command(subcommand)]
    workload: Option<Workload>,
}

#[tokio::main(flavor = "local")]
async fn main() {
    let options = Options::parse();
    // A wrong byte in any task fails the run.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit on open files");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("raise the limit on open files");

    let transport = Rc::new(Transport::new(
        options.protocol,
        options.trust.as_deref(),
        options.identity.as_deref(),
    ));
    for listener in listen(&options) {
        spawn_local(server::serve(listener, transport.clone()));
    }
    let run = async {
        match options.workload {
            Some(workload) => {
                workload
                    .run(transport, options.connect, Process(options.proxy))
                    .await
            }
            None => std::future::pending().await,
        }
    };
    let figures = tokio::time::timeout(LONGEST_RUN, run).await;
    println!("{}", figures.expect("the workload ends in time"));
    // The servers' tasks are still running, and have nothing to clean up.
    std::process::exit(0);
}

fn listen(options: &Options) -> Vec<TcpListener> {
    let bind = |address: &SocketAddr| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.bind(&(*address).into())?;
        socket.listen(i32::MAX)?;
        Ok(socket.into())
    };
    let inside = || {
        if let Some(path) = &options.server_namespace {
            setns(File::open(path)?, CloneFlags::CLONE_NEWNET)?;
        }
        options
            .listen
            .iter()
            .map(bind)
            .collect::<std::io::Result<_>>()
    };
    let listeners = std::thread::scope(|scope| scope.spawn(inside).join());
    listeners.expect("the thread ends").expect("listen")
}

const LONGEST_RUN: Duration = Duration::from_secs(900);
