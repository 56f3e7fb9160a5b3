//! One `weir run` taking over from another.

mod exchange;
mod failures;
mod load;
pub(crate) mod peer;
mod protocols;
mod traffic;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use weir_tests::{Agent, Cgroup, Network, PATIENCE, Scene, Weir, succeed, wait_until};

use self::load::{Server, call};
use self::peer::Peer;

#[test]
fn what_was_attached_at_run_time_passes_on_and_on() {
    let (scene, ended) = (Scene::create(), Cgroup::create());
    let socket = scene.directory.path().join("weir.sock");
    let start = || ready(command(&scene).arg("--admin").arg(&socket));
    let mut weir = start();
    let pid = scene.agent.pid().to_string();
    succeed(
        weir.client("attach")
            .args(["--pid", &pid, "--inbound=8080"]),
    );
    let place = |weir: &Weir| {
        let listed = weir.get("/v1/workloads").1["workloads"].clone();
        let place = |it: &Value| ["id", "name", "cgroup", "inbound"].map(|key| it[key].clone());
        Vec::from_iter(listed.as_array().unwrap().iter().map(place))
    };
    let before = place(&weir);
    succeed(weir.client("attach").args(["--cgroup", ended.as_str()]));
    drop(ended);

    for _ in 0..2 {
        let mut old = std::mem::replace(&mut weir, start());
        assert!(old.wait().success());
        assert_eq!(place(&weir), before);
        assert!(scene.is_captured(&scene.listen(Network::SERVER_V4)));
    }
    scene.cgroup.kill();
    assert_eq!(weir.event("detached")["reason"], "its last process ended");
    assert_eq!(weir.get("/v1/workloads").0, 200);
    assert!(weir.stop().success());
    assert!(!socket.exists());
}

#[test]
fn a_target_that_the_new_weir_does_not_name_is_let_go() {
    let (scene, dropped) = (Scene::create(), Cgroup::create());
    let agent = Agent::start(&dropped, &scene.network.client);
    let mut old = ready(capturing(&scene).args(["--cgroup", dropped.as_str()]));
    let mut new = ready(&mut capturing(&scene));
    assert!(old.wait().success());
    let server = Server::start(scene.listen(Network::SERVER_V4));
    call(&agent.connect(server.address).unwrap(), "/direct").unwrap();
    assert!(new.stop().success());
    assert!(new.log().iter().all(|event| event["type"] != "request"));
}

#[test]
fn weirs_that_do_not_collide_run_side_by_side() {
    let (scene, other) = (Scene::create(), Cgroup::create());
    let first = ready(&mut capturing(&scene));
    let second = ready(command(&scene).args(["--cgroup", other.as_str()]));
    second.diagnostic("running with no admin API");
    assert_serves(&scene, &first);
}

#[test]
fn a_weir_that_starts_while_another_is_stopping_gets_the_admin_socket() {
    let scene = Scene::create();
    let config = scene.file("weir.yaml", "timeouts: {drain: 10m}");
    let mut old = ready(capturing(&scene).args(["--config", &config]));
    let open = scene.connect(&scene.listen(Network::SERVER_V4));
    old.signal(Signal::SIGTERM);
    old.event("detached");
    assert_eq!(old.get("/v1/workloads").0, 200);

    let mut new = ready(&mut capturing(&scene));
    drop(open);
    assert!(old.wait().success());
    assert_serves(&scene, &new);
    let _next = ready(&mut capturing(&scene));
    assert!(new.wait().success());
}

#[test]
fn a_watcher_follows_to_the_new_weir() {
    let scene = Scene::create();
    let old = ready(&mut capturing(&scene));
    let mut watch = old.client("watch");
    let watch = watch.args(["--json", "--replay"]).stdout(Stdio::piped());
    let mut watch = watch.stderr(Stdio::null()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut runs = events
        .filter(|it| it["type"] == "ready")
        .map(|it| it["run"].clone());
    assert_eq!(runs.next().unwrap(), old.event("ready")["run"]);

    let mut new = ready(&mut capturing(&scene));
    assert_eq!(runs.next().unwrap(), new.event("ready")["run"]);
    assert!(new.stop().success());
    assert_eq!(runs.next(), None);
    // It was told that it may have missed the old one's last events.
    assert_eq!(watch.wait().unwrap().code(), Some(3));
}

#[test]
fn systemd_is_told_which_weir_is_ready() {
    let scene = Scene::create();
    let path = scene.directory.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let weir = ready(capturing(&scene).env("NOTIFY_SOCKET", &path));
    let mut message = [0; 64];
    let length = systemd.recv(&mut message).unwrap();
    let expected = format!("MAINPID={}\nREADY=1\n", weir.pid());
    assert_eq!(&message[..length], expected.as_bytes());
}

/// `weir run` with the scene's state directory.
fn command(scene: &Scene) -> Command {
    let mut command = Weir::command(&scene.host);
    command.args(["run", "--log-format=json", "--state-dir"]);
    command.arg(state(scene));
    command
}

fn capturing(scene: &Scene) -> Command {
    let mut command = command(scene);
    command.args(["--cgroup", scene.cgroup.as_str()]);
    command
}

#[track_caller]
fn ready(command: &mut Command) -> Weir {
    let weir = Weir::spawn(command);
    weir.event("ready");
    weir
}

/// Asserts that `weir` has the agent's connections, and has never let go of them.
#[track_caller]
fn assert_serves(scene: &Scene, weir: &Weir) {
    let server = Server::start(scene.listen(Network::SERVER_V4));
    call(&scene.agent.connect(server.address).unwrap(), "/").unwrap();
    let destination = server.address.to_string();
    weir.event_where("response", |event| event["destination"] == destination);
    assert!(weir.log().iter().all(|event| event["type"] != "detached"));
    wait_until("its admin socket lists the agent", || {
        let listed = weir.get("/v1/workloads").1;
        listed["workloads"][0]["cgroup"] == scene.cgroup.as_str()
    });
}

/// Claims the agent as a new Weir would, and reads the answer's head.
fn claim(scene: &Scene, weir: &Weir, protocols: &str) -> (String, Peer) {
    let (pid, cgroup) = (std::process::id(), cgroup_id(scene));
    let body = json!({"pid": pid, "state_dir": state(scene), "cgroups": [cgroup]}).to_string();
    let head = format!("upgrade: {protocols}\r\ncontent-length: {}", body.len());
    let request = format!("POST /v1/takeover HTTP/1.1\r\n{head}\r\n\r\n{body}");
    let mut peer = Peer::connect(weir.admin_socket());
    peer.send(&request, &[]);
    (peer.head(), peer)
}

fn state(scene: &Scene) -> String {
    let directory = scene.directory.path().canonicalize().unwrap();
    format!("{}/state", directory.display())
}

fn cgroup_id(scene: &Scene) -> u64 {
    std::os::unix::fs::MetadataExt::ino(&fs::metadata(scene.cgroup.path()).unwrap())
}
