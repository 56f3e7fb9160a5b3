//! Who has the socket, and who may use it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal;
use weir_tests::{Cgroup, Namespace, Scene, Weir, succeed};

use super::{assert_fails, waiting, workloads};

#[test]
fn the_socket_is_private_whatever_the_umask_and_goes_with_its_weir() {
    let scene = Scene::create();
    let mut command = scene.host.command("sh");
    command.args(["-c", r#"umask 0 && exec "$0" "$@""#]);
    command
        .arg(Weir::binary())
        .args(["run", "--log-format=json"]);
    let mut weir = Weir::spawn(command.args(["--cgroup", scene.cgroup.as_str()]));
    weir.event("ready");
    let mode = fs::metadata(weir.admin_socket()).unwrap().permissions();
    assert_eq!(mode.mode() & 0o777, 0o600);
    assert!(weir.stop().success());
    assert!(!weir.admin_socket().exists());
    assert_fails(
        weir.client("detach").arg("a"),
        "none is running",
        "weir run",
    );
}

#[test]
fn another_user_is_refused_even_if_the_mode_is_changed() {
    let scene = Scene::create();
    let weir = waiting(&scene);
    let ask = || {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "http://weir/v1/pipeline"]);
        curl.arg("--unix-socket").arg(weir.admin_socket());
        let output = curl.uid(65534).gid(65534).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    fs::set_permissions(scene.directory.path(), Permissions::from_mode(0o755)).unwrap();
    assert_eq!(ask(), "");
    fs::set_permissions(weir.admin_socket(), Permissions::from_mode(0o666)).unwrap();
    assert!(ask().contains("answers only user 0 and root"));
}

#[test]
fn a_captured_process_is_refused_though_it_is_root() {
    let (scene, other) = (Scene::create(), Cgroup::create());
    let (weir, below) = (scene.weir(&[]), scene.cgroup.child("below"));
    let detach_from = |cgroup: &Cgroup| {
        let mut command = cgroup.command(&scene.host, Weir::binary());
        command.args(["detach", "--cgroup", scene.cgroup.as_str(), "--admin"]);
        command.arg(weir.admin_socket());
        command
    };
    for cgroup in [&scene.cgroup, &below] {
        assert_fails(&mut detach_from(cgroup), "a captured process", "outside");
    }
    assert_eq!(workloads(&weir).len(), 1);
    succeed(&mut detach_from(&other));
}

#[test]
fn the_command_of_exec_cannot_detach_itself() {
    let (host, own) = (Namespace::create(), Cgroup::create());
    let mut command = own.command(&host, Weir::binary());
    command.args(["exec", "--log-file=/dev/null", "--"]);
    command.arg(Weir::binary()).args(["detach", "weir"]);
    assert_fails(&mut command, "a captured process", "outside");
}

#[test]
fn a_dead_weirs_socket_is_replaced_and_a_live_ones_is_not() {
    let scene = Scene::create();
    let mut dead = waiting(&scene);
    dead.signal(Signal::SIGKILL);
    dead.wait();
    assert_fails(
        dead.client("detach").arg("a"),
        "none is running",
        "weir run",
    );

    let live = waiting(&scene);
    let mut second = Weir::command(&scene.host);
    second.args(["run", "--admin"]).arg(live.admin_socket());
    assert_fails(
        &mut second,
        "another Weir",
        "its own --state-dir or --admin",
    );
    assert_eq!(live.get("/v1/pipeline").0, 200);
}

#[test]
fn a_weir_that_cannot_have_the_default_socket_goes_on_without() {
    let (scene, own) = (Scene::create(), Cgroup::create());
    let state = format!("--state-dir={}", scene.directory.path().display());
    let first = scene.weir(&[&state]);

    let mut second = Weir::run(&scene.host, &["--forward=127.0.0.1:0", &state]);
    let warning = second.diagnostic("running with no admin API");
    assert!(warning.contains("its own --state-dir"), "{warning}");
    assert!(second.stop().success());

    let mut exec = own.command(&scene.host, Weir::binary());
    exec.args(["exec", "--log-file=/dev/null", &state, "true"]);
    let output = exec.env_remove("RUST_LOG").output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    assert_eq!(workloads(&first).len(), 1);
}

#[test]
fn a_state_directory_too_deep_for_an_address_works() {
    let scene = Scene::create();
    let state = scene.directory.path().join("d".repeat(150));
    let _weir = scene.weir(&["--state-dir", state.to_str().unwrap()]);
    let mut detach = Weir::command(&scene.host);
    detach.args(["detach", "--cgroup", scene.cgroup.as_str()]);
    succeed(detach.env("WEIR_STATE_DIR", &state));
}
