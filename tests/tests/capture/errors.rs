//! Bad input gets one error, with its fix, and leaves nothing attached.

use std::fs;
use std::process::Command;

use weir_tests::{Cgroup, Container, Namespace, Network, Scene, Weir, unique_name};

#[test]
fn no_privilege() {
    let scene = Scene::create();
    let mut command = scene.host.command("setpriv");
    command
        .args(["--bounding-set=-all", "--inh-caps=-all"])
        .arg(Weir::binary());
    assert_fails(
        command.args(["run", "--cgroup", scene.cgroup.as_str()]),
        1,
        "CAP_SYS_ADMIN",
        "sudo",
    );
}

#[test]
fn root_of_a_user_namespace_is_not_enough() {
    let (cgroup, host) = (Cgroup::create(), Namespace::create());
    let mut command = host.command("unshare");
    command.arg("--map-root-user").arg(Weir::binary());
    assert_fails(
        command.args(["run", "--cgroup", cgroup.as_str()]),
        1,
        "cannot load the eBPF",
        "user namespace",
    );
}

#[test]
fn an_old_kernel() {
    let (cgroup, host) = (Cgroup::create(), Namespace::create());
    let mut command = host.command("setarch");
    command
        .args([std::env::consts::ARCH, "--uname-2.6"])
        .arg(Weir::binary());
    assert_fails(
        command.args(["run", "--cgroup", cgroup.as_str()]),
        1,
        "Linux 2.6",
        "Linux 6.1 or newer",
    );
}

#[test]
fn no_cgroup_v2() {
    let script = r#"umount --all --lazy --types cgroup2 && exec "$0" exec true"#;
    assert_fails(
        &mut with_own_mounts(&Namespace::create(), script),
        1,
        "cannot find cgroup v2",
        "boot with",
    );
}

#[test]
fn a_cgroup_v1_path() {
    let (twin, host, point) = (
        Cgroup::create(),
        Namespace::create(),
        tempfile::tempdir().unwrap(),
    );
    let name = twin.path().file_name().unwrap().to_str().unwrap();
    // A named hierarchy needs no controller, so it can be mounted on a pure v2 host too.
    let script = format!(
        r#"mount -t cgroup -o none,name=weir-test none "$1" && mkdir "$1/{name}" || exit 9
        "$0" run --cgroup "$1/{name}"; status=$?; rmdir "$1/{name}"; exit $status"#
    );
    let fix = format!("use its v2 twin, {}", twin.as_str());
    assert_fails(
        with_own_mounts(&host, &script).arg(point.path()),
        1,
        "cgroup v1 directory",
        &fix,
    );
}

#[test]
fn a_path_or_pid_that_is_no_cgroup() {
    let (cgroup, host) = (Cgroup::create(), Namespace::create());
    let unmounted = format!("/{}", cgroup.path().file_name().unwrap().display());
    let file = format!("{}/cgroup.procs", cgroup.as_str());
    for (target, problem, fix) in [
        (
            ["--cgroup", "/usr"],
            "not a cgroup directory",
            "a directory under",
        ),
        (
            ["--cgroup", &file],
            "not a cgroup directory",
            "a directory under",
        ),
        (
            ["--cgroup", &unmounted],
            "no such directory",
            cgroup.as_str(),
        ),
        (["--pid", "4194305"], "no such process", "pid namespace"),
    ] {
        assert_fails(
            Weir::command(&host).arg("run").args(target),
            1,
            problem,
            fix,
        );
    }
}

#[test]
fn an_unknown_or_ambiguous_container() {
    let (prefix, host) = (unique_name(), Namespace::create());
    let names = [format!("{prefix}-a"), format!("{prefix}-b")];
    let _containers = names
        .each_ref()
        .map(|name| Container::start_named(name, &host, &[]));
    let run = |name: &str| {
        let mut command = Weir::command(&host);
        command.args(["run", "--container", name]);
        command
    };
    assert_fails(
        &mut run(&prefix),
        1,
        &format!("ambiguous: it matches {}", names.join(", ")),
        "a whole id",
    );
    assert_fails(
        &mut run(&format!("{prefix}-c")),
        1,
        "cannot find a running container",
        "choose from",
    );
}

#[test]
fn a_cgroup_that_holds_weir() {
    let (outer, host) = (Cgroup::create(), Namespace::create());
    let own = outer.child("own");
    for target in [&own, &outer] {
        let mut command = own.command(&host, Weir::binary());
        assert_fails(
            command.args(["run", "--cgroup", target.as_str()]),
            1,
            "holds Weir itself",
            "weir exec",
        );
    }
}

#[test]
fn a_workload_that_another_weir_has() {
    let (above, host) = (Cgroup::create(), Namespace::create());
    let taken = above.child("taken");
    let below = taken.child("below");
    let state = tempfile::tempdir().unwrap();
    let state = state.path().to_str().unwrap();
    let owner = Weir::run(&host, &["--cgroup", taken.as_str(), "--state-dir", state]);
    let fix = format!("kill {}", owner.pid());

    for target in [&above, &taken, &below] {
        let mut command = Weir::command(&host);
        command.args(["run", "--cgroup", target.as_str()]);
        assert_fails(
            &mut command,
            1,
            &format!("another --state-dir ({state})"),
            &fix,
        );
        // With the very same target, it would take over.
        if target.path() != taken.path() {
            let command = command.args(["--state-dir", state]);
            assert_fails(command, 1, "the same --state-dir", &fix);
        }
    }
}

#[test]
fn one_bad_target_leaves_the_others_unattached_and_the_owner_unharmed() {
    let (free, taken) = (Scene::create(), Scene::create());
    let _owner = taken.weir(&[]);

    let mut command = Weir::command(&free.host);
    command.args([
        "run",
        "--cgroup",
        free.cgroup.as_str(),
        "--cgroup",
        taken.cgroup.as_str(),
    ]);
    assert_fails(&mut command, 1, "already captures it", "kill");
    assert!(!free.is_captured(&free.listen(Network::SERVER_V4)));
    assert!(taken.is_captured(&taken.listen(Network::SERVER_V4)));
}

#[test]
fn a_bad_config_is_a_usage_error_everywhere() {
    let scene = Scene::create();
    let config = scene.file("weir.yaml", "timeouts:\n  idel: 5m\n");
    let ran = scene.directory.path().join("ran");
    for arguments in [
        &["check", &config][..],
        &[
            "run",
            "--config",
            &config,
            "--cgroup",
            scene.cgroup.as_str(),
        ],
        &["exec", "--config", &config, "touch", ran.to_str().unwrap()],
    ] {
        assert_fails(
            Weir::command(&scene.host).args(arguments),
            2,
            "idel",
            "idle",
        );
    }
    assert!(!ran.exists());

    fs::write(&config, "timeouts:\n  idle: 5m\n").unwrap();
    let answer = weir_tests::succeed(Weir::command(&scene.host).args(["check", &config]));
    assert_eq!(answer, format!("{config} is valid\n"));
}

#[test]
fn bad_arguments_are_usage_errors() {
    let host = Namespace::create();
    for arguments in [
        &["run"][..],
        &["exec"],
        &["run", "--container="],
        &["exec", "--threads=0", "true"],
    ] {
        let output = Weir::command(&host).args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
    }
}

/// Runs `script` in a mount namespace of its own, with the binary as `$0`.
fn with_own_mounts(host: &Namespace, script: &str) -> Command {
    let mut command = host.command("unshare");
    command
        .args(["--mount", "--propagation=private", "sh", "-c", script])
        .arg(Weir::binary());
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, problem: &str, fix: &str) {
    let mut weir = Weir::spawn(command.env_remove("RUST_LOG"));
    let (actual, said) = (weir.wait().code(), weir.diagnostics());
    assert_eq!(actual, Some(status), "{said}");
    assert!(weir.log().is_empty(), "{:?}", weir.log());
    let (error, help) = said
        .split_once("\n  help: ")
        .unwrap_or_else(|| panic!("no help in: {said}"));
    assert!(
        error.starts_with("error: ") && error.contains(problem) && help.contains(fix),
        "{said}"
    );
}
