//! What every later release must be able to exchange with this one, as either Weir. The test plays
//! the other, and adds what such a release might.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use aya::maps::{Array, HashMap, Map, MapData, MapInfo};
use aya::programs::loaded_programs;
use serde_json::{Value, json};
use socket2::{Domain, Type};
use weir_tests::{Cgroup, Network, Scene, Weir};

use super::load::{Server, call};
use super::peer::Peer;
use super::{assert_serves, capturing, cgroup_id, claim, command, ready, state};

#[test]
fn the_old_weir_speaks_version_one() {
    let scene = Scene::create();
    let mut old = ready(capturing(&scene).args(["--inbound=8080", "--forward", FORWARD]));
    let (head, _) = claim(&scene, &old, "weir-takeover/2");
    assert!(head.starts_with("HTTP/1.1 400 "), "{head}");

    let mut new = Peer::connect(old.admin_socket());
    let body = json!({
        "pid": 1, "state_dir": state(&scene), "network": network(&old), "listeners": [FORWARD],
        "later": {"a": [1]},
    });
    let (body, upgrade) = (body.to_string(), "weir-takeover/2, weir-takeover/1");
    let head = format!("upgrade: {upgrade}\r\ncontent-length: {}", body.len());
    let request = format!("POST /v1/takeover HTTP/1.1\r\n{head}\r\n\r\n{body}");
    new.send(&request, &[]);
    assert_eq!(new.head(), SWITCHING);
    let offer = json!({
        "pid": old.pid(), "workloads": [holding(&scene)], "added": [], "trusting": [],
        "descriptors": ["listener", "dials"],
    });
    assert_eq!(new.message(), offer);
    let listener = TcpListener::from(new.descriptors.remove(0));
    assert_eq!(listener.local_addr().unwrap().to_string(), FORWARD);

    new.send("{\"cgroups\":[],\"trusting\":[],\"later\":1}\n", &[]);
    assert_eq!([new.line(), new.line()], ["{}\n", ""]);
    drop(new);
    assert!(old.wait().success());
}

#[test]
fn the_old_weir_says_so_if_it_cannot_agree() {
    let scene = Scene::create();
    let old = ready(&mut capturing(&scene));
    let (_, mut new) = claim(&scene, &old, "weir-takeover/1");
    new.line();
    new.send("{\"cgroups\":\"all\"}\n", &[]);
    assert!(new.message()["error"]["message"].is_string());
    assert_serves(&scene, &old);
}

#[test]
fn the_new_weir_speaks_version_one() {
    let scene = Scene::create();
    let (mut new, mut old) = start_successor(&scene);
    let (head, body) = (old.head(), old.line());
    let expected = format!(
        "POST /v1/takeover HTTP/1.1\r\nhost: weir\r\nconnection: upgrade, close\r\n\
         upgrade: weir-takeover/1\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    assert_eq!(head, expected);
    let claim = json!({
        "pid": new.pid(), "state_dir": state(&scene), "cgroups": [], "kubernetes": false,
        "is_waiting": false, "network": network(&new), "listeners": [FORWARD],
    });
    assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), claim);

    let listener = scene.host.run(|| TcpListener::bind(FORWARD)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let queued = scene.host.run(|| TcpStream::connect(FORWARD)).unwrap();
    let mut workload = holding(&scene);
    workload["later"] = json!([1]);
    let offer = json!({
        "pid": 1, "workloads": [workload], "added": [cgroup_id(&scene)], "trusting": [],
        "descriptors": ["later", "listener", "dials_2"], "later": {},
    });
    let other = || File::open("/dev/null").unwrap().into();
    let descriptors = [other(), listener.into(), other()];
    old.send(&format!("{SWITCHING}{offer}\n"), &descriptors);
    let expected = json!({"cgroups": [cgroup_id(&scene)], "trusting": []});
    assert_eq!(old.message(), expected);
    old.send("{\"later\":1}\n", &[]);
    assert_eq!(old.line(), "");
    drop(old);

    new.event("ready");
    assert_serves(&scene, &new);
    let server = Server::start(scene.host.listen(Ipv4Addr::LOCALHOST.into()));
    call(&queued, &format!("http://{}/", server.address)).unwrap();
    drop(queued);
    assert!(new.stop().success());
}

#[test]
fn the_new_weir_gives_up_if_it_is_refused_or_a_descriptor_is_lost() {
    for (descriptors, problem) in [
        (&[][..], "not today"),
        (&["dials"], "not all its descriptors"),
    ] {
        let scene = Scene::create();
        let (mut new, mut old) = start_successor(&scene);
        let _claim = (old.head(), old.line());
        let offer = json!({
            "pid": 1, "workloads": [], "added": [], "trusting": [], "descriptors": descriptors,
        });
        old.send(&format!("{SWITCHING}{offer}\n"), &[]);
        if !old.line().is_empty() {
            old.send("{\"error\":{\"message\":\"not today\"}}\n", &[]);
        }
        assert_eq!(new.wait().code(), Some(1));
        new.diagnostic(problem);
    }
}

#[test]
fn the_shared_map_of_dials_keeps_its_layout() {
    let scene = Scene::create();
    let app = scene.agent.socket(Domain::IPV4, Type::STREAM);
    let address = (Network::CLIENT_V4, 8080);
    app.bind(&std::net::SocketAddr::from(address).into())
        .unwrap();
    app.listen(1).unwrap();
    let old = ready(capturing(&scene).arg("--inbound=8080"));
    let caller = scene.network.server.run(|| TcpStream::connect(address));
    caller.as_ref().unwrap().write_all(b"hello").unwrap();
    let (_dial, source) = app.accept().unwrap();

    let (_, mut new) = claim(&scene, &old, "weir-takeover/1");
    new.line();
    let map = Map::HashMap(MapData::from_fd(new.descriptors.remove(0)).unwrap());
    let map = HashMap::<_, [u8; 48], u8>::try_from(map).unwrap();
    let end = |port: u16| {
        let address = b"\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\x00\x02\x02";
        [&address[..], &u32::from(port).to_ne_bytes()].concat()
    };
    let ends = [end(source.as_socket().unwrap().port()), end(8080)].concat();
    let entries = Vec::from_iter(map.iter().map(Result::unwrap));
    assert_eq!(entries.len(), 1);
    assert_eq!((&entries[0].0[8..], entries[0].1), (&ends[..], 1));
}

#[test]
fn the_programs_that_weirs_know_each_other_by_keep_their_names_and_the_layout_of_their_owner() {
    let scene = Scene::create();
    let weir = ready(capturing(&scene).arg("--inbound=8080"));
    let card = |id| {
        let map = MapInfo::from_id(id).ok().filter(|it| it.name() == b"OWNER");
        let map = Map::Array(MapData::from_id(map?.id()).ok()?);
        Array::<_, [u8; 4104]>::try_from(map).ok()?.get(&0, 0).ok()
    };
    let mut directory = state(&scene).into_bytes();
    directory.resize(4096, 0);
    for name in ["weir_connect4", "weir_inbound"] {
        let programs = loaded_programs().flatten();
        let named = programs.filter(|it| it.name_as_str() == Some(name));
        let maps = named.filter_map(|it| it.map_ids().ok()?).flatten();
        let mut cards = maps.filter_map(card);
        let card = cards.find(|it| it[8..] == directory).expect(name);
        assert_eq!(card[..4], weir.pid().to_ne_bytes());
        MapInfo::from_id(u32::from_ne_bytes(card[4..8].try_into().unwrap())).unwrap();
    }
}

/// A Weir that has only [`FORWARD`], and its call to the admin socket.
fn start_successor(scene: &Scene) -> (Weir, Peer) {
    fs::create_dir(state(scene)).unwrap();
    let listener = UnixListener::bind(Path::new(&state(scene)).join("admin.sock")).unwrap();
    let new = Weir::spawn(command(scene).args(["--forward", FORWARD]));
    (new, Peer::accept(&listener))
}

fn holding(scene: &Scene) -> Value {
    let path = scene.cgroup.path();
    json!({
        "id": cgroup_id(scene), "cgroup": path.strip_prefix(Cgroup::root()).unwrap(),
        "name": path.file_name().unwrap().to_str(), "container": null, "inbound": [8080],
        "until_empty": false,
    })
}

fn network(weir: &Weir) -> u64 {
    let path = format!("/proc/{}/ns/net", weir.pid());
    fs::metadata(path).unwrap().ino()
}

const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: weir-takeover/1\r\n\r\n";
const FORWARD: &str = "127.0.0.1:3128";
