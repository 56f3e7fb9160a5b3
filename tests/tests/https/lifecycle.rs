//! When the CA comes and goes.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;
use weir_tests::{Cgroup, Pki, Weir, pinned, put, wait_until};

use crate::{DEBIAN, Idler, Stage, copies, read};

#[test]
fn a_weir_after_a_crash_neither_stacks_mounts_nor_keeps_another_ca() {
    let (first, second) = (Stage::create(), Stage::create());
    fs::copy(first.pki.path("public.pem"), second.pki.path("public.pem")).unwrap();
    let container = first.container(|_, _| {});
    for stage in [&first, &first, &second] {
        let mut weir = stage.weir("--container", container.name());
        weir.diagnostic("Weir's CA is in");
        weir.signal(Signal::SIGKILL);
        weir.wait();
        assert!(stage.is_injected(&read(&container, DEBIAN)));
        let copies = copies(container.pid());
        assert_eq!(copies.iter().filter(|path| *path == DEBIAN).count(), 1);
    }

    assert!(
        second
            .weir("--container", container.name())
            .stop()
            .success()
    );
    assert_eq!(copies(container.pid()), [""; 0]);
    assert_eq!(read(&container, DEBIAN), first.pki.read("public.pem"));
}

#[test]
fn through_upgrades_the_ca_never_lapses_and_the_last_weir_takes_it_out() {
    let stage = Stage::create();
    let container = stage.container(|_, _| {});
    let command = || {
        let mut command = Weir::command(&stage.host);
        command.args(["run", "--log-format=json", "--container", container.name()]);
        command.args(stage.options());
        command
    };
    let start = |command: &mut Command| {
        let weir = Weir::spawn(command);
        weir.event("ready");
        weir
    };
    // A copy that was made again would be another mount.
    let mounts = || fs::read_to_string(format!("/proc/{}/mountinfo", container.pid())).unwrap();
    let bundle = || fs::metadata(format!("/proc/{}/root{DEBIAN}", container.pid())).unwrap();
    let mut weir = start(&mut command());
    let first = (mounts(), bundle().modified().unwrap());

    // This one fails while it is finding the CA in place: its second target has the host's mounts.
    let on_host = Cgroup::create();
    let _idler = Idler::start(on_host.command(&stage.host, "sleep").arg("600"));
    let mut failed = Weir::spawn(command().args(["--cgroup", on_host.as_str()]));
    assert_eq!(failed.wait().code(), Some(1));
    failed.diagnostic("shares the host's mount namespace");
    for _ in 0..2 {
        let mut old = std::mem::replace(&mut weir, start(&mut command()));
        assert!(old.wait().success());
        assert_eq!((mounts(), bundle().modified().unwrap()), first);
    }
    assert!(stage.is_injected(&read(&container, DEBIAN)));

    let mut plain = Weir::command(&stage.host);
    plain.args(["run", "--log-format=json", "--container", container.name()]);
    let _last = start(plain.args(stage.pki.options("intercept: []")));
    assert!(weir.wait().success());
    assert_eq!(copies(container.pid()), [""; 0]);
}

#[test]
fn the_ca_is_put_back_after_a_weir_with_another_has_failed_to_take_over() {
    let (stage, other) = (Stage::create(), Pki::create());
    let hidden = "/var/task/certifi/cacert.pem";
    let container = stage.container(|root, _| put(root, hidden, stage.pki.read("public.pem")));
    let old = stage.weir("--container", container.name());
    assert!(stage.is_injected(&read(&container, hidden)));

    other.weirs_ca();
    let key = other.path("state/ca-key.pem");
    let tls =
        format!("intercept: [api.test], trust: inject, ca: {{certificate: {key}, key: {key}}}");
    // Its second target has the host's mounts, and so is refused.
    let on_host = Cgroup::create();
    let _idler = Idler::start(on_host.command(&stage.host, "sleep").arg("600"));
    // On one core, the first target is done before the second is begun.
    let mut new = pinned(stage.host.command("taskset"), "0", Weir::binary());
    new.args([
        "run",
        "--container",
        container.name(),
        "--cgroup",
        on_host.as_str(),
    ]);
    new.args([&other.options(&tls)[0], &stage.options()[1]]);
    let mut new = Weir::spawn(&mut new);
    assert_eq!(new.wait().code(), Some(1));
    new.diagnostic("shares the host's mount namespace");
    old.diagnostic("has not taken over");
    wait_until("the CA is back", || {
        [DEBIAN, hidden]
            .iter()
            .all(|it| stage.is_injected(&read(&container, it)))
    });
}

#[test]
fn a_visit_that_finds_the_copies_gone_searches_again() {
    let (stage, other) = (Stage::create(), Stage::create());
    let hidden = "/var/task/certifi/cacert.pem";
    // The other Weir takes them out, or leaves its own.
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let container = stage.container(|root, _| put(root, hidden, stage.pki.read("public.pem")));
        let _weir = stage.weir("--container", container.name());
        let (cgroup, target) = (Cgroup::create(), container.pid().to_string());
        let mut guest = cgroup.command(&other.host, "nsenter");
        let _guest = Idler::start(guest.args(["--mount", "--target", &target, "sleep", "600"]));
        let mut intruder = other.weir("--cgroup", cgroup.as_str());
        intruder.signal(signal);
        intruder.wait();
        let bundle = format!("/proc/{target}/root{hidden}");
        let has_ca = || stage.is_injected(&fs::read_to_string(&bundle).unwrap());
        assert!(!has_ca());

        let mut newcomer = container.command("sleep").arg("600").spawn().unwrap();
        wait_until("the CA is back", has_ca);
        container.kill();
        newcomer.wait().unwrap();
    }
}

#[test]
fn the_ca_outlasts_an_old_weir_that_had_the_namespace_through_another_target() {
    let (stage, outer) = (Stage::create(), Cgroup::create());
    let inner = outer.child("inner");
    let public = stage.pki.path("public.pem");
    let idler = stage.unshared(&inner, &format!("mount --bind {public} {DEBIAN}"));
    let start = |cgroup: &Cgroup| {
        let mut command = Weir::command(&stage.host);
        command.args(["run", "--log-format=json", "--metrics=127.0.0.1:9464"]);
        let command = command.args(["--cgroup", cgroup.as_str()]);
        let weir = Weir::spawn(command.args(stage.options()));
        weir.event("ready");
        weir
    };
    let mut old = start(&inner);
    let _new = start(&outer);
    assert!(old.wait().success());
    wait_until("the CA is back", || stage.is_injected(&idler.read(DEBIAN)));
}

#[test]
fn each_container_that_starts_in_an_empty_cgroup_is_covered_once_it_has_its_root() {
    let (stage, cgroup) = (Stage::create(), Cgroup::create());
    let mut weir = stage.weir("--cgroup", cgroup.as_str());
    let seen_by_hook = stage.pki.path("mounts");
    let containers = ["a", "b"].map(|name| {
        stage.container(|_, spec| {
            // The hook runs before `pivot_root`. It joins the cgroup for itself and for runc's
            // process, so that no cgroup v1 directory has to be made for them.
            let script = format!(
                "cd {}; mkdir {name}; echo $PPID >{name}/cgroup.procs; echo $$ >{name}/cgroup.procs
                sleep 1.5; cat /proc/self/mounts >>{seen_by_hook}",
                cgroup.as_str()
            );
            let hook =
                json!({"path": "/bin/sh", "args": ["sh", "-ec", script], "env": ["PATH=/usr/bin"]});
            spec["hooks"] = json!({"createContainer": [hook]});
        })
    });
    assert!(!stage.pki.read("mounts").contains("weir-trust"));
    for container in &containers {
        let bundle = format!("/proc/{}/root{DEBIAN}", container.pid());
        wait_until("it is covered", || {
            stage.is_injected(&fs::read_to_string(&bundle).unwrap())
        });
    }

    assert!(weir.stop().success());
    assert!(
        !weir.diagnostics().contains("cannot"),
        "{}",
        weir.diagnostics()
    );
    for container in &containers {
        assert_eq!(copies(container.pid()), [""; 0]);
    }
}

#[test]
fn a_process_that_is_moved_in_while_it_sleeps_is_covered() {
    let (stage, cgroup, other) = (Stage::create(), Cgroup::create(), Cgroup::create());
    let (bundle, inner) = (stage.pki.path("public.pem"), cgroup.child("inner"));
    let script = format!("export SSL_CERT_FILE={bundle}");
    let (_first, second) = (stage.unshared(&inner, ""), stage.unshared(&other, &script));
    let _weir = stage.weir("--cgroup", cgroup.as_str());
    fs::write(inner.path().join("cgroup.procs"), second.pid().to_string()).unwrap();
    wait_until("it is covered", || stage.is_injected(&second.read(&bundle)));
}

#[test]
fn a_namespace_that_the_workload_has_left_is_restored_and_let_go() {
    let (stage, cgroup, other) = (Stage::create(), Cgroup::create(), Cgroup::create());
    let bundle = stage.pki.path("public.pem");
    let workload = stage.unshared(&cgroup, &format!("export SSL_CERT_FILE={bundle}"));
    let weir = stage.weir("--cgroup", cgroup.as_str());
    assert!(stage.is_injected(&workload.read(&bundle)));

    fs::write(
        other.path().join("cgroup.procs"),
        workload.pid().to_string(),
    )
    .unwrap();
    wait_until("it is restored", || copies(workload.pid()).is_empty());
    wait_until("it is let go", || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", weir.pid())).unwrap();
        let mut targets = descriptors
            .flatten()
            .flat_map(|entry| fs::read_link(entry.path()));
        !targets.any(|target| target.to_string_lossy().starts_with("mnt:"))
    });
}

#[test]
fn a_container_that_ends_ends_weir_quietly() {
    let stage = Stage::create();
    let container = stage.container(|_, _| {});
    let mut weir = stage.weir("--container", container.name());
    container.kill();
    assert!(weir.wait().success());
    assert!(
        !weir.diagnostics().contains("may still"),
        "{}",
        weir.diagnostics()
    );
}
