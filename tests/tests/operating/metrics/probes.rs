//! `/healthz` and `/readyz`.

use std::fs;

use nix::sys::signal::Signal;
use weir_tests::Cgroup;

use super::*;

#[test]
fn health_fails_while_any_thread_that_carries_traffic_is_stuck() {
    // Made first, so that it is removed after Weir has gone.
    let home = Cgroup::create();
    let watched = Watched::start(&["--threads", "2"]);
    let pid = watched.weir.pid().to_string();
    let freezer = home.path().join("freezer");
    fs::create_dir(&freezer).unwrap();
    fs::write(freezer.join("cgroup.type"), "threaded").unwrap();
    fs::write(home.path().join("cgroup.procs"), &pid).unwrap();

    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let is_relay = |thread: &fs::DirEntry| {
        fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name == "weir-relay\n")
    };
    let relay = threads.flatten().find(is_relay).unwrap().file_name();
    for thread in [&pid, relay.to_str().unwrap()] {
        wait_until("weir is healthy", || watched.get("/healthz").0 == 200);
        fs::write(freezer.join("cgroup.threads"), thread).unwrap();
        fs::write(freezer.join("cgroup.freeze"), "1").unwrap();
        wait_until("weir is unhealthy", || watched.get("/healthz").0 == 503);
        let (_, page) = watched.get("/metrics");
        assert!(page.contains("weir_exchanges_total") && !page.contains("weir_open_streams"));
        fs::write(freezer.join("cgroup.freeze"), "0").unwrap();
        fs::write(home.path().join("cgroup.threads"), thread).unwrap();
    }
    wait_until("weir is healthy", || watched.get("/healthz").0 == 200);
}

#[test]
fn a_weir_that_drains_is_healthy_but_not_ready() {
    let scene = Scene::create();
    let config = scene.file("weir.yaml", "timeouts: {drain: 5m}");
    let mut watched = Watched::in_scene(scene, &["--config", &config]);
    assert_eq!(watched.get("/readyz"), (200, "ok\n".to_owned()));
    let (mut client, mut server) = watched.post("/events", "{}");
    pass(&mut server, &mut client, STREAM);

    watched.weir.signal(Signal::SIGTERM);
    wait_until("weir is not ready", || watched.get("/readyz").0 == 503);
    wait_until("weir is healthy", || watched.get("/healthz").0 == 200);
    watched.awaits("weir_open_streams", 1.0);
    drop((server, client));
    assert!(watched.weir.wait().success());
}
