//! `weir exec --inject-trust`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use weir_tests::{Cgroup, Weir, put, succeed, wait_until};

use crate::{Stage, copies, link};

#[test]
fn the_bundle_of_a_scripts_interpreter_is_replaced_for_the_command_alone() {
    let stage = Stage::create();
    let directory = stage.pki.path(".git");
    let (root, bundle) = (
        Path::new(&directory),
        "env/lib/python3.12/site-packages/certifi/cacert.pem",
    );
    put(root, bundle, stage.pki.read("public.pem"));
    link(root, "env/bin/python", "/bin/sh");
    put(
        root,
        "tools/agent",
        format!("#!{directory}/env/bin/python\ncat .git/{bundle}"),
    );
    // By another process: a thread of this one that forks meanwhile would keep it open for writing.
    succeed(
        Command::new("install")
            .current_dir(root)
            .args(["tools/agent", "tools/run"]),
    );

    let mut command = exec(&stage);
    let seen = succeed(
        command
            .arg(root.join("tools/run"))
            .current_dir(stage.pki.path("")),
    );
    assert!(stage.is_injected(&seen));
    assert_eq!(
        fs::read_to_string(root.join(bundle)).unwrap(),
        stage.pki.read("public.pem")
    );
    assert_eq!(copies(std::process::id()), [""; 0]);
}

#[test]
fn the_hosts_mounts_come_in_and_none_goes_out() {
    let (stage, cgroup) = (Stage::create(), Cgroup::create());
    let volume = stage.pki.path("volume");
    let host = stage.unshared(&cgroup, &format!("mount --make-rshared /; mkdir {volume}"));
    let on_host = || {
        let mut command = stage.host.command("nsenter");
        command.arg(format!("--mount=/proc/{}/ns/mnt", host.pid()));
        command
    };
    let mut command = on_host();
    command
        .arg(Weir::binary())
        .arg("exec")
        .args(stage.options());
    command
        .env("SSL_CERT_FILE", stage.pki.path("public.pem"))
        .stdin(Stdio::null());
    let script = format!(
        "grep -q public.pem /proc/self/mounts && echo started >&2; until [ -e {volume}/file ]; do sleep 0.05; done"
    );
    let mut weir = Weir::spawn(command.args(["timeout", "60", "sh", "-c", &script]));
    weir.diagnostic("started");
    assert_eq!(copies(host.pid()), [""; 0]);

    let script = format!("mount -t tmpfs volume {volume}; touch {volume}/file");
    succeed(on_host().args(["sh", "-ec", &script]));
    assert!(weir.wait().success());
}

#[test]
fn what_the_command_leaves_running_loses_the_ca() {
    let (stage, own) = (Stage::create(), Cgroup::create());
    let mut command = own.command(&stage.host, Weir::binary());
    command
        .arg("exec")
        .args(stage.options())
        .env("SSL_CERT_FILE", stage.pki.path("public.pem"));
    let script = "grep -q weir-trust /proc/self/mounts; sleep 600 >/dev/null 2>&1 & echo $!";
    let pid = succeed(command.args(["sh", "-ec", script]));
    assert_eq!(copies(pid.trim().parse().unwrap()), [""; 0]);
}

#[test]
fn nodes_file_keeps_what_the_user_can_read_and_is_removed() {
    let stage = Stage::create();
    fs::set_permissions(stage.pki.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(stage.pki.path("server.pem"), Permissions::from_mode(0o640)).unwrap();
    for (own, is_kept) in [
        ("public.pem", true),
        ("server.pem", false),
        ("missing", false),
    ] {
        let mut command = exec(&stage);
        command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534")]);
        command.env("NODE_EXTRA_CA_CERTS", stage.pki.path(own));
        let script = "echo $NODE_EXTRA_CA_CERTS; cat $NODE_EXTRA_CA_CERTS";
        let output = succeed(command.args(["sh", "-c", script]));
        let (path, contents) = output.split_once('\n').unwrap();
        let kept = if is_kept {
            stage.pki.read(own)
        } else {
            String::new()
        };
        assert_eq!(contents, stage.pki.weirs_ca() + &kept);
        assert!(!Path::new(path).exists());
    }
}

#[test]
fn the_file_of_a_killed_weir_is_removed_by_the_next() {
    let (stage, own) = (Stage::create(), Cgroup::create());
    let mut command = own.command(&stage.host, Weir::binary());
    command.arg("exec").args(stage.options());
    let script = "echo $NODE_EXTRA_CA_CERTS; kill -9 $PPID";
    let output = command.args(["sh", "-c", script]).output().unwrap();
    let path = String::from_utf8(output.stdout).unwrap();
    assert!(path.starts_with("/tmp/weir-exec-"), "{path}");
    succeed(exec(&stage).arg("true"));
    wait_until("it is gone", || !Path::new(path.trim()).exists());
}

fn exec(stage: &Stage) -> Command {
    let mut command = Weir::command(&stage.host);
    command.arg("exec").args(stage.options());
    command
}
