//! What clients see of a take-over, and what the logs say of them.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;

use nix::sys::signal::Signal;
use serde_json::Value;
use socket2::{Domain, Type};
use weir_tests::{Namespace, Network, Scene, Weir, assert_connected, wait_until};

use super::load::{Load, NO_CONTENT, Server, assert_each_logged_once, call, read_head};
use super::{capturing, ready, state};

#[test]
fn under_load_each_request_is_in_one_log_through_upgrades_in_a_row() {
    let scene = Arc::new(Scene::create());
    let traffic = Traffic::prepare(&scene);
    let config = scene.file("weir.yaml", PATIENT);
    let start = |threads| ready(traffic.command().args(["--config", &config, threads]));
    let mut weirs = vec![start("--threads=1")];
    let load = traffic.load();

    // Each old Weir has a stream, so all of them are still draining at the end.
    let mut streams = Vec::new();
    for threads in ["--threads=2", "--threads=1", "--threads=1"] {
        load.advance();
        streams.push(Stream::open(&scene, &format!("/stream/{}", streams.len())));
        weirs.push(start(threads));
        assert!(probe(&scene.host, "/readyz").contains(" 200 "));
        streams.iter().for_each(Stream::pass_a_frame);
    }
    for (stream, old) in streams.into_iter().zip(&mut weirs) {
        load.advance();
        stream.end();
        assert!(old.wait().success());
    }
    load.advance();
    let mut paths = load.finish();
    assert_eq!(weirs[3].get("/v1/workloads").0, 200);
    assert!(weirs[3].stop().success());

    paths.extend((0..3).map(|number| format!("/stream/{number}")));
    assert_each_logged_once(&paths, &Vec::from_iter(weirs.iter().flat_map(Weir::log)));
    for pair in weirs.windows(2) {
        let reason = format!("the Weir with pid {} has taken over", pair[1].pid());
        assert_eq!(pair[0].event("detached")["reason"], reason);
        for client in ["outbound", "inbound", "forward", "reverse"] {
            for prefix in [format!("/{client}-fresh"), format!("/{client}-pooled")] {
                let has = |path: &Value| path.as_str().unwrap().starts_with(&prefix);
                pair[1].event_where("response", |event| has(&event["http"]["path"]));
            }
        }
    }
}

#[test]
fn weirs_that_share_a_log_file_write_whole_lines() {
    let scene = Arc::new(Scene::create());
    let (traffic, log) = (Traffic::prepare(&scene), scene.file("log", ""));
    let read = || fs::read_to_string(&log).unwrap();
    let start = |count| {
        let weir = Weir::spawn(traffic.command().args(["--log-file", &log]));
        wait_until("it is ready", || {
            read().matches(r#""ready""#).count() == count
        });
        weir
    };
    let mut weir = start(1);
    let load = traffic.load();
    for count in 2..=3 {
        load.advance();
        assert!(std::mem::replace(&mut weir, start(count)).wait().success());
    }
    let paths = load.finish();
    assert!(weir.stop().success());
    let events = Vec::from_iter(read().lines().map(|it| serde_json::from_str(it).expect(it)));
    assert_each_logged_once(&paths, &events);
}

#[test]
fn a_request_that_follows_a_stream_is_answered_and_is_the_last() {
    let scene = Scene::create();
    let config = scene.file("weir.yaml", PATIENT);
    let mut old = ready(capturing(&scene).args(["--config", &config]));
    let stream = Stream::open(&scene, "/stream");
    let _new = ready(&mut capturing(&scene));
    // As a kubelet does, once the new one is ready.
    old.signal(Signal::SIGTERM);
    old.diagnostic("draining");
    stream.pass_a_frame();

    let (client, server) = stream.end();
    old.event("response");
    (&client).write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    read_head(&server).unwrap();
    (&server).write_all(NO_CONTENT).unwrap();
    let last = "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";
    assert_eq!(read_head(&client).unwrap(), last);
    drop((client, server));
    assert!(old.wait().success());
}

#[test]
fn an_idle_connection_is_closed_and_a_stream_that_outlasts_the_linger_is_ended() {
    let scene = Scene::create();
    let config = scene.file("weir.yaml", "timeouts: {drain: 0, linger: 1s}");
    let mut old = ready(capturing(&scene).args(["--config", &config]));
    let server = Server::start(scene.listen(Network::SERVER_V4));
    let idle = scene.agent.connect(server.address).unwrap();
    call(&idle, "/idle").unwrap();
    let _stream = Stream::open(&scene, "/stream");

    let _new = ready(&mut capturing(&scene));
    assert!(old.wait().success());
    assert!(!(&idle).read(&mut [0]).is_ok_and(|count| count > 0));
    let cut = old.event_where("response", |event| event["http"]["path"] == "/stream");
    assert_eq!(cut["end"], "shutdown");
}

#[test]
fn streams_and_tunnels_outlast_the_drain_until_a_signal_starts_it() {
    let scene = Scene::create();
    let config = scene.file("weir.yaml", "timeouts: {drain: 0}");
    let mut old = ready(capturing(&scene).args(["--config", &config]));
    let (server, stream) = (
        Server::start(scene.listen(Network::SERVER_V4)),
        Stream::open(&scene, "/stream"),
    );
    let idle = scene.agent.connect(server.address).unwrap();
    call(&idle, "/idle").unwrap();
    let (client, upstream) = scene.connect(&scene.listen(Network::SERVER_V4));
    assert_connected(&client, &upstream);

    let _new = ready(&mut capturing(&scene));
    assert_eq!((&idle).read(&mut [0]).unwrap(), 0);
    stream.pass_a_frame();
    assert_connected(&client, &upstream);
    assert!(old.stop().success());
    let cut = old.event_where("response", |event| event["http"]["path"] == "/stream");
    assert_eq!(cut["end"], "shutdown");
}

/// As two pods of a DaemonSet are.
#[test]
fn weirs_in_different_network_namespaces_hand_over_under_load_and_keep_their_own_listeners() {
    let (scene, elsewhere) = (Arc::new(Scene::create()), Namespace::create());
    let traffic = Traffic::prepare(&scene);
    let config = scene.file("weir.yaml", PATIENT);
    let mut command = capturing(&scene);
    command.args(["--inbound=8080", "--metrics", METRICS, "--config", &config]);
    let mut old = ready(&mut command);
    let (load, stream) = (traffic.captured_load(), Stream::open(&scene, "/stream"));
    load.advance();

    let mut command = Weir::command(&elsewhere);
    command.args(["run", "--log-format=json", "--state-dir", &state(&scene)]);
    command.args(["--cgroup", scene.cgroup.as_str(), "--inbound=8080"]);
    let mut new = ready(command.args(["--metrics", METRICS]));
    assert!(probe(&scene.host, "/readyz").contains(" 503 "));
    assert!(probe(&elsewhere, "/readyz").contains(" 200 "));
    load.advance();
    stream.end();
    assert!(old.wait().success());
    load.advance();
    let paths = [load.finish(), vec!["/stream".to_owned()]].concat();
    assert!(new.stop().success());
    assert_each_logged_once(&paths, &[old.log(), new.log()].concat());
}

/// Servers for each way in.
pub(super) struct Traffic {
    scene: Arc<Scene>,
    remote: Server,
    app: Server,
    local: Server,
}

impl Traffic {
    pub(super) fn prepare(scene: &Arc<Scene>) -> Self {
        let app = scene.agent.socket(Domain::IPV4, Type::STREAM);
        let address = SocketAddr::new(Network::CLIENT_V4, 8080);
        app.bind(&address.into()).unwrap();
        app.listen(1024).unwrap();
        Self {
            scene: Arc::clone(scene),
            remote: Server::start(scene.listen(Network::SERVER_V4)),
            app: Server::start(app.into()),
            local: Server::start(scene.host.listen(Ipv4Addr::LOCALHOST.into())),
        }
    }

    pub(super) fn command(&self) -> Command {
        let mut command = capturing(&self.scene);
        command.args(["--inbound=8080", "--forward", FORWARD, "--metrics", METRICS]);
        command.arg(format!("--reverse={REVERSE}={}", self.local.address));
        command
    }

    fn captured_load(&self) -> Load {
        let (mut load, remote, app) = (Load::default(), self.remote.address, self.app.address);
        let scene = Arc::clone(&self.scene);
        load.add("outbound", "", move || scene.agent.connect(remote));
        let scene = Arc::clone(&self.scene);
        let outside = move || scene.network.server.run(|| TcpStream::connect(app));
        load.add("inbound", "", outside);
        load
    }

    pub(super) fn load(&self) -> Load {
        let mut load = self.captured_load();
        let origin = format!("http://{}", self.local.address);
        for (name, origin, listener) in [("forward", &*origin, FORWARD), ("reverse", "", REVERSE)] {
            let scene = Arc::clone(&self.scene);
            let connect = move || scene.host.run(|| TcpStream::connect(listener));
            load.add(name, origin, connect);
        }
        load
    }
}

fn probe(namespace: &Namespace, path: &str) -> String {
    let mut stream = namespace.run(|| TcpStream::connect(METRICS)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\n\r\n").unwrap();
    read_head(&stream).unwrap()
}

/// An SSE response in progress.
struct Stream {
    client: TcpStream,
    server: TcpStream,
}

impl Stream {
    fn open(scene: &Scene, path: &str) -> Self {
        let (mut client, server) = scene.connect(&scene.listen(Network::SERVER_V4));
        write!(client, "GET {path} HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
        read_head(&server).unwrap();
        let stream = Self { client, server };
        stream.pass(
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
        );
        stream
    }

    fn pass_a_frame(&self) {
        self.pass("9\r\ndata: a\n\n\r\n");
    }

    fn end(self) -> (TcpStream, TcpStream) {
        self.pass("0\r\n\r\n");
        (self.client, self.server)
    }

    fn pass(&self, text: &str) {
        (&self.server).write_all(text.as_bytes()).unwrap();
        let mut received = vec![0; text.len()];
        (&self.client).read_exact(&mut received).unwrap();
        assert_eq!(received, text.as_bytes());
    }
}

const PATIENT: &str = "timeouts: {drain: 10m}";
const FORWARD: &str = "127.0.0.1:3128";
const REVERSE: &str = "127.0.0.1:8081";
const METRICS: &str = "127.0.0.1:9464";
