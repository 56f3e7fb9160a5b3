//! The socket, which an agent may be able to reach.

use super::*;

#[test]
fn an_address_that_is_taken_stops_weir_before_it_attaches() {
    let scene = Scene::create();
    let _taken = scene.host.run(|| TcpListener::bind(METRICS)).unwrap();
    let mut command = Weir::command(&scene.host);
    command.args(["run", "--metrics", METRICS, "--cgroup"]);
    let mut weir = Weir::spawn(command.arg(scene.cgroup.as_str()));
    assert_eq!(weir.wait().code(), Some(1));
    weir.diagnostic("cannot listen on 127.0.0.1:9464");
    weir.diagnostic("choose another port");
    assert!(weir.log().is_empty());
}

#[test]
fn nothing_of_the_admin_api_is_served() {
    let watched = Watched::start(&[]);
    for path in ["/", "/v1/sessions", "/v1/workloads", "/v1/events"] {
        assert_eq!(watched.get(path).0, 404, "{path}");
    }
    assert_eq!(ask(&watched.scene, "POST", "/metrics").0, 405);
    assert_eq!(ask(&watched.scene, "HEAD", "/metrics"), (200, "".into()));
    assert_eq!(watched.get("/readyz?verbose").0, 200);
}

#[test]
fn the_forward_proxy_does_not_dial_it() {
    let watched = Watched::start(&["--forward", "127.0.0.1:3128"]);
    let client = (watched.scene.host).run(|| TcpStream::connect("127.0.0.1:3128"));
    let request = format!("CONNECT {METRICS} HTTP/1.1\r\n\r\n");
    let mut client = client.unwrap();
    client.write_all(request.as_bytes()).unwrap();
    watched.awaits(r#"weir_connections_total{outcome="refused"}"#, 1.0);
}

#[test]
fn idle_clients_are_bounded_and_keep_no_probe_out() {
    let watched = Watched::start(&[]);
    let before = watched.weir.descriptors();
    let idle: Vec<_> = (0..100).map(|_| connect(&watched.scene)).collect();
    assert_eq!(watched.get("/readyz").0, 200);
    // It keeps 32, and capture opens a few files of its own now and then.
    assert!(watched.weir.descriptors() < before + 50);
    assert_eq!((&idle[0]).read(&mut [0]).unwrap(), 0);
}
