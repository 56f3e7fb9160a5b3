//! What is refused, and files that are not what their names say.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::json;
use weir_tests::{Cgroup, Weir, hang, put, succeed, wait_until};

use crate::{DEBIAN, Idler, Stage, copies, link, read};

#[test]
fn only_regular_bundles_inside_the_root_are_taken() {
    let stage = Stage::create();
    let (public, outside) = (stage.pki.read("public.pem"), stage.pki.path("origin.pem"));
    let names = "fifo device huge secret keyed directory scratch loop absolute climbing magic \
        proc/version";
    let container = stage.container(|root, spec| {
        let mode = Mode::from_bits_truncate(0o644);
        mknod(&root.join("fifo"), SFlag::S_IFIFO, mode, 0).unwrap();
        mknod(&root.join("device"), SFlag::S_IFCHR, mode, makedev(1, 5)).unwrap();
        put(root, "huge", &public);
        let huge = File::options().write(true).open(root.join("huge"));
        huge.unwrap().set_len(1 << 36).unwrap();
        put(root, "secret", "root:x:1:");
        put(
            root,
            "keyed",
            public.clone() + &stage.pki.read("server.key"),
        );
        put(root, "directory/a.pem", &public);
        put(root, "scratch/00000000.0", &public);
        fs::set_permissions(root.join("scratch"), Permissions::from_mode(0o1777)).unwrap();
        link(root, "loop", "loop");
        link(root, "absolute", &outside);
        link(root, "climbing", &format!("../../../../../..{outside}"));
        put(root, "behind-magic", &public);
        link(root, "magic", "/proc/1/root/behind-magic");
        spec["process"]["env"] = json!([format!("SSL_CERT_FILE={}", names.replace(' ', ":"))]);
    });
    let mut weir = stage.weir("--container", container.name());
    assert!(stage.is_injected(&read(&container, DEBIAN)));
    let mut covered = copies(container.pid());
    covered.retain(|path| !path.starts_with("/usr") && !path.starts_with("/etc/ssl"));
    assert_eq!(covered, [""; 0]);

    for (path, reason) in [
        ("/fifo", "neither a regular file"),
        ("/device", "neither a regular file"),
        ("/huge", "larger than 4 MiB"),
        ("/secret", "no certificate bundle"),
        ("/keyed", "no certificate bundle"),
        ("/directory", "no hashed directory"),
        ("/scratch", "every user can write"),
        ("/proc/version", "it is on \"proc\""),
    ] {
        let warning = weir.diagnostic(&format!("not injected into {path:?}"));
        assert!(warning.contains(reason), "{warning}");
    }
    assert!(weir.stop().success());
    assert!(!weir.diagnostics().contains("origin.pem"));
}

#[test]
fn an_argument_that_names_a_kernel_interface_is_not_read() {
    let (stage, cgroup) = (Stage::create(), Cgroup::create());
    // Reading a message queue shows in its time of access, and harms nothing.
    let queues = stage.pki.path("queues");
    let script = r#"mkdir "$0"; mount -t mqueue none "$0"; touch -d @1 "$0/one"
        exec bash -c 'exec -a "$0" sleep 600' "$0/one""#;
    let mut command = cgroup.command(&stage.host, "unshare");
    let workload = Idler::start(command.args(["--mount", "--ipc", "sh", "-ec", script, &queues]));
    let _weir = stage.weir("--cgroup", cgroup.as_str());
    let queue = fs::metadata(format!("/proc/{}/root{queues}/one", workload.pid()));
    assert_eq!(queue.unwrap().atime(), 1);
}

#[test]
fn a_file_system_that_never_answers_stops_neither_the_start_nor_the_undoing() {
    let (stage, cgroup) = (Stage::create(), Cgroup::create());
    let (good, hung) = (stage.pki.path("public.pem"), stage.pki.path("hung"));
    let script = format!("export SSL_CERT_FILE={good}; {}", hang(&hung));
    let workload = stage.unshared(&cgroup, &script);
    let mut weir = stage.weir("--cgroup", cgroup.as_str());
    weir.diagnostic("its files did not answer");
    assert!(stage.is_injected(&workload.read(&good)));
    assert!(weir.stop().success());
    assert_eq!(copies(workload.pid()), [""; 0]);
}

#[test]
fn a_hung_container_is_tried_again_and_its_neighbour_is_covered_meanwhile() {
    let (stage, cgroup) = (Stage::create(), Cgroup::create());
    let (good, hung) = (stage.pki.path("public.pem"), stage.pki.path("hung"));
    let weir = stage.weir("--cgroup", cgroup.as_str());
    let sick = stage.unshared(&cgroup, &hang(&hung));
    let neighbour = stage.unshared(&cgroup, &format!("export SSL_CERT_FILE={good}"));
    wait_until("it is covered", || {
        stage.is_injected(&neighbour.read(&good))
    });
    weir.diagnostic("its files did not answer");

    let bundle = format!("{hung}/ca.pem");
    fs::copy(&good, &bundle).unwrap();
    let mut unmount = Command::new("nsenter");
    unmount.arg(format!("--mount=/proc/{}/ns/mnt", sick.pid()));
    succeed(unmount.args(["umount", "--no-mtab", "--lazy", "--no-canonicalize", &hung]));
    wait_until("it is covered", || stage.is_injected(&sick.read(&bundle)));
}

#[test]
fn a_workload_in_weirs_own_mount_namespace_is_refused() {
    let (stage, cgroup, other) = (Stage::create(), Cgroup::create(), Cgroup::create());
    let workload = stage.unshared(&cgroup, "");
    let mut weir = beside(&stage, &other, &workload, &cgroup);
    assert_eq!(weir.wait().code(), Some(1));
    weir.diagnostic("it shares the host's mount namespace");
    weir.diagnostic("help: run it in a container or under `weir exec`");
    assert_eq!(copies(workload.pid()), [""; 0]);
}

#[test]
fn a_process_that_joins_from_weirs_mount_namespace_is_reported_and_left() {
    let (stage, cgroup, other) = (Stage::create(), Cgroup::create(), Cgroup::create());
    let workload = stage.unshared(&other, "");
    let weir = beside(&stage, &other, &workload, &cgroup);
    weir.event("ready");
    fs::write(
        cgroup.path().join("cgroup.procs"),
        workload.pid().to_string(),
    )
    .unwrap();
    weir.diagnostic("processes that share the host's mount namespace");
    assert_eq!(copies(workload.pid()), [""; 0]);
}

#[test]
fn a_mount_that_would_propagate_is_refused() {
    let (stage, cgroup, other) = (Stage::create(), Cgroup::create(), Cgroup::create());
    let peer = stage.unshared(&other, "mount --make-rshared /");
    let mut command = cgroup.command(&stage.host, "nsenter");
    command.arg(format!("--mount=/proc/{}/ns/mnt", peer.pid()));
    command.args("unshare --mount --propagation=unchanged sleep 600".split(' '));
    let workload = Idler::start(command.env("SSL_CERT_FILE", stage.pki.path("public.pem")));

    let mut weir = stage.start_weir("--cgroup", cgroup.as_str());
    assert_eq!(weir.wait().code(), Some(1));
    weir.diagnostic("would propagate out of the workload's mount namespace");
    weir.diagnostic("help: make the workload's mounts `rslave`");
    assert_eq!([copies(workload.pid()), copies(peer.pid())], [[""; 0]; 2]);
}

#[test]
fn a_workload_with_no_bundle_is_captured_with_a_warning_unless_it_is_a_sandbox() {
    for (program, is_warned) in [("agent", true), ("pause", false)] {
        let (stage, cgroup) = (Stage::create(), Cgroup::create());
        let (empty, python) = (stage.pki.path("empty"), stage.pki.path(program));
        fs::create_dir(&empty).unwrap();
        succeed(Command::new("cp").args(["/usr/bin/python3", &python]));
        let script = "import os, sys, time; name = os.open('/proc/self/comm', os.O_WRONLY); \
            os.chroot(sys.argv[1]); os.chdir('/'); os.write(name, b'sleep'); time.sleep(600)";
        let mut command = cgroup.command(&stage.host, "unshare");
        let _workload = Idler::start(command.args(["--mount", &python, "-c", script, &empty]));
        let mut weir = stage.weir("--cgroup", cgroup.as_str());
        assert!(weir.stop().success());
        let said = weir.diagnostics();
        assert_eq!(
            said.contains("found no certificate bundle"),
            is_warned,
            "{said}"
        );
    }
}

#[test]
fn injecting_with_nothing_intercepted_is_a_usage_error() {
    let stage = Stage::create();
    let from_config = stage.pki.options("trust: inject");
    let from_flag = ["--inject-trust".into(), from_config[1].clone()];
    for options in [from_config, from_flag] {
        let mut command = Weir::command(&stage.host);
        let mut weir = Weir::spawn(command.arg("exec").args(options).arg("true"));
        assert_eq!(weir.wait().code(), Some(2));
        weir.diagnostic("--intercept");
    }
}

/// Starts a Weir for `target`, in `own` and in the mount namespace of `neighbour`.
fn beside(stage: &Stage, own: &Cgroup, neighbour: &Idler, target: &Cgroup) -> Weir {
    let mut command = own.command(&stage.host, "nsenter");
    command.arg(format!("--mount=/proc/{}/ns/mnt", neighbour.pid()));
    command.arg(Weir::binary());
    command.args(["run", "--log-format=json", "--cgroup", target.as_str()]);
    Weir::spawn(command.args(stage.options()))
}
