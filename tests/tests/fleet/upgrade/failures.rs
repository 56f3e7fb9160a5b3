//! Take-overs that do not come about.

use std::sync::Arc;

use nix::sys::signal::Signal;
use weir_tests::{Cgroup, Scene, Weir, wait_until};

use super::load::assert_each_logged_once;
use super::traffic::Traffic;
use super::{assert_serves, capturing, claim, command, ready};

#[test]
fn a_new_weir_that_fails_leaves_the_old_one_as_it_was() {
    let (scene, taken) = (Arc::new(Scene::create()), Cgroup::create());
    let traffic = Traffic::prepare(&scene);
    let mut old = ready(&mut traffic.command());
    let _owner = Weir::run(&scene.host, &["--cgroup", taken.as_str()]);
    let load = traffic.load();

    // Before it asks, once it has the listeners, and once its programs are attached.
    let config = scene.file("bad.yaml", "timeouts: {drain: soon}");
    for (arguments, problem) in [
        (["--config", &config], "takes a time"),
        (["--log-file", "/proc/absent/log"], "/proc/absent/log"),
        (["--cgroup", taken.as_str()], "already captures it"),
    ] {
        load.advance();
        let mut new = Weir::spawn(traffic.command().args(arguments));
        assert!(!new.wait().success());
        new.diagnostic(problem);
    }
    load.advance();
    let paths = load.finish();
    assert_serves(&scene, &old);
    assert!(old.stop().success());
    assert_each_logged_once(&paths, &old.log());
}

#[test]
fn while_one_is_taking_over_others_are_refused_until_it_dies() {
    let scene = Scene::create();
    let mut old = ready(&mut capturing(&scene));
    let (_, mut first) = claim(&scene, &old, "weir-takeover/1");
    first.line();

    let mut second = Weir::spawn(&mut capturing(&scene));
    assert_eq!(second.wait().code(), Some(1));
    second.diagnostic(&format!(
        "pid {} is already taking over",
        std::process::id()
    ));
    let (status, answer) = old.post("/v1/detach", r#"{"workloads": ["any"]}"#);
    assert_eq!(status, 503, "{answer}");

    drop(first);
    old.diagnostic("has not taken over");
    assert_serves(&scene, &old);
    let _third = ready(&mut capturing(&scene));
    assert!(old.wait().success());
}

#[test]
fn of_several_that_start_at_once_one_is_left() {
    let scene = Scene::create();
    let mut old = ready(&mut capturing(&scene));
    let mut rivals = Vec::from([(); 3].map(|()| Weir::spawn(&mut capturing(&scene))));
    assert!(old.wait().success());
    // One that comes after the winner takes over from that in turn.
    wait_until("all but one have been refused or retired", || {
        rivals.retain(|rival| {
            !rival.diagnostics().contains("already taking over")
                && rival.log().iter().all(|event| event["type"] != "detached")
        });
        rivals.len() <= 1
    });
    rivals[0].event("ready");
    assert_serves(&scene, &rivals[0]);
}

#[test]
fn a_hung_weir_stops_only_those_that_collide_with_it_and_goes_on_when_it_wakes() {
    let scene = Scene::create();
    let old = ready(&mut capturing(&scene));
    old.freeze();
    let other = Cgroup::create();
    let beside = Weir::spawn(command(&scene).args(["--cgroup", other.as_str()]));
    let mut new = Weir::spawn(&mut capturing(&scene));
    assert_eq!(new.wait().code(), Some(1));
    new.diagnostic("it has not answered in 10s");
    new.diagnostic(&format!("`kill {}`", old.pid()));
    beside.event("ready");
    old.signal(Signal::SIGCONT);
    assert_serves(&scene, &old);
}

#[test]
fn a_weir_that_wakes_after_its_successor_has_given_up_does_not_retire() {
    let scene = Scene::create();
    let old = ready(&mut capturing(&scene));
    let (_, mut new) = claim(&scene, &old, "weir-takeover/1");
    new.line();
    old.freeze();
    new.send("{\"cgroups\":[],\"trusting\":[]}\n", &[]);
    new.stream.shutdown(std::net::Shutdown::Read).unwrap();
    old.signal(Signal::SIGCONT);
    old.diagnostic("has not taken over");
    assert_serves(&scene, &old);
}
