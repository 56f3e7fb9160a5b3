//! `weir ca`, and the part of `weir check` and `weir run` that concerns the CA.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use weir_tests::{Scene, Weir, succeed};

#[test]
fn a_user_makes_a_ca_without_root_and_root_uses_it() {
    let directory = TempDir::new().unwrap();
    let home = directory.path();
    // The build's directory may be closed to other users. A child copies, so that no other test's
    // fork inherits the file open for writing, which would make it "busy".
    succeed(Command::new("install").arg(Weir::binary()).arg(home));
    chown(home, Some(NOBODY), None).unwrap();
    let as_user = |state: &str| {
        let mut command = Command::new(home.join("weir"));
        command.current_dir(home).uid(NOBODY).gid(NOBODY);
        command.args(["ca", "--state-dir", state]);
        command
    };

    let certificate = succeed(&mut as_user("own"));
    assert!(certificate.starts_with("-----BEGIN CERTIFICATE-----\n"));
    assert!(!certificate.contains("KEY"));
    assert_eq!(succeed(&mut weir(home, "ca --state-dir own")), certificate);

    succeed(&mut weir(home, "ca --state-dir roots"));
    assert_fails(&mut as_user("roots"), 1, "use sudo");
}

#[test]
fn a_ca_that_another_user_left_in_a_shared_directory_is_refused() {
    let directory = TempDir::new().unwrap();
    let mut ca = weir(directory.path(), "ca --state-dir .");
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
    let warning = String::from_utf8(ca.output().unwrap().stderr).unwrap();
    assert!(
        warning.contains("every user can remove the CA"),
        "{warning}"
    );

    chown(directory.path().join("ca-key.pem"), Some(NOBODY), None).unwrap();
    assert_fails(&mut ca, 1, "belongs to user 65534");
}

#[test]
fn the_config_s_files_are_found_beside_it_and_checked() {
    let directory = TempDir::new().unwrap();
    let root = directory.path();
    let certificate = succeed(&mut weir(root, "ca --state-dir etc"));
    let configure =
        |tls: &str| fs::write(root.join("etc/weir.yaml"), format!("tls: {tls}")).unwrap();
    let mut check = weir(root, "check etc/weir.yaml");

    configure("{ca: {certificate: ca-key.pem, key: ca-key.pem}, upstream_ca: [ca-key.pem]}");
    succeed(&mut check);
    let printed = succeed(&mut weir(
        root,
        "ca --config etc/weir.yaml --state-dir state",
    ));
    assert_eq!(printed, certificate);
    assert!(!root.join("state").exists());

    configure("{upstream_ca: [absent.pem]}");
    assert_fails(&mut check, 2, "tls.upstream_ca: cannot read etc/absent.pem");
    configure("{ca: {certificate: ca-key.pem, key: weir.yaml}}");
    assert_fails(
        &mut check,
        2,
        "tls.ca: etc/weir.yaml has no PEM private key",
    );
}

#[test]
fn a_running_weir_makes_the_ca_only_if_it_intercepts() {
    let scene = Scene::create();
    let state = scene.directory.path().join("state");
    let plain = ["--state-dir", state.to_str().unwrap()];
    assert!(scene.weir(&plain).stop().success());
    assert!(!state.join("ca-key.pem").exists());

    let _weir = scene.weir(&[&plain[..], &["--intercept", "a.test"]].concat());
    assert!(state.join("ca-key.pem").exists());
}

#[test]
fn with_no_root_to_verify_servers_by_weir_does_not_start() {
    let scene = Scene::create();
    let state = scene.directory.path().join("state");
    let mut command = run(&scene, &state);
    command.env("SSL_CERT_FILE", scene.file("empty.pem", ""));
    command.env_remove("SSL_CERT_DIR");
    assert_fails(
        command.args(["--intercept", "*"]),
        1,
        "no root certificates",
    );
    assert!(!state.exists());
}

#[test]
fn a_url_is_no_host() {
    let scene = Scene::create();
    let mut command = run(&scene, scene.directory.path());
    command.args(["--intercept", "https://a.test/v1"]);
    assert_fails(&mut command, 2, "\"a.test\" matches on every port");
}

fn weir(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(Weir::binary());
    command.current_dir(directory).args(arguments.split(' '));
    command
}

fn run(scene: &Scene, state: &Path) -> Command {
    let mut command = Weir::command(&scene.host);
    command.args(["run", "--cgroup", scene.cgroup.as_str(), "--state-dir"]);
    command.arg(state);
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, words: &str) {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{complaint}");
    assert!(complaint.contains(words), "{complaint}");
    assert!(output.stdout.is_empty());
}

const NOBODY: u32 = 65534;
