//! Which bundles are found, and what their copies are like.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::{Command, Stdio};

use serde_json::json;
use weir_tests::{Container, put, succeed, wait_until};

use crate::{DEBIAN, Stage, copies, link, read};

#[test]
fn each_distributions_bundle_is_covered_once_through_its_links() {
    const RHEL: &str = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";
    let stage = Stage::create();
    let public = stage.pki.read("public.pem");
    let container = stage.container(|root, _| {
        link(root, "/etc/ssl/cert.pem", "certs/ca-certificates.crt");
        put(root, RHEL, public.trim_end());
        link(root, "/etc/pki/tls/certs/ca-bundle.crt", RHEL);
        link(root, "/etc/pki/tls/cert.pem", "certs/ca-bundle.crt");
    });
    let mut weir = stage.weir("--container", container.name());

    for path in [DEBIAN, "/etc/ssl/cert.pem", "/etc/pki/tls/cert.pem"] {
        assert!(stage.is_injected(&read(&container, path)), "{path}");
    }
    let mut covered = copies(container.pid());
    covered.retain(|path| path.starts_with("/etc"));
    assert_eq!(covered, [DEBIAN, RHEL]);
    assert!(weir.diagnostic("Weir's CA is in").contains(RHEL));
    assert_eq!(
        fs::read_to_string(container.image().join(&DEBIAN[1..])).unwrap(),
        public
    );

    assert!(weir.stop().success());
    assert_eq!(copies(container.pid()), [""; 0]);
    assert_eq!(read(&container, DEBIAN), public);
}

#[test]
fn pythons_bundles_are_found_before_python_runs() {
    let stage = Stage::create();
    let public = stage.pki.read("public.pem");
    let bundles = [
        "/app/.venv/lib/python3.13/site-packages/certifi/cacert.pem",
        "/app/.venv/lib/python3.13/site-packages/pip/_vendor/certifi/cacert.pem",
        "/home/me/.local/lib/python3.12/site-packages/certifi/cacert.pem",
        "/home/me/.local/share/uv/tools/a/lib/python3.12/site-packages/certifi/cacert.pem",
        "/opt/conda/envs/a/ssl/cacert.pem",
        "/opt/debian/lib/python3/dist-packages/certifi/cacert.pem",
        "/var/task/certifi/cacert.pem",
    ];
    let cached = "/root/.cache/uv/archive-v0/a/certifi/cacert.pem";
    let container = stage.container(|root, spec| {
        for path in bundles.iter().chain([&cached]) {
            put(root, path, &public);
        }
        put(root, "/opt/conda/envs/a/conda-meta/history", "");
        // Only what `sleep` needs, so that the search is short on any machine.
        let mounts = spec["mounts"].as_array_mut().unwrap();
        mounts.retain(|mount| mount["destination"] != "/usr");
        let library = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        for path in ["/usr/bin", "/usr/lib64", &library] {
            if fs::exists(path).unwrap() {
                mounts
                    .push(json!({"destination": path, "source": path, "options": ["bind", "ro"]}));
            }
        }
    });
    let _weir = stage.weir("--container", container.name());
    for path in bundles {
        assert!(stage.is_injected(&read(&container, path)), "{path}");
    }
    assert_eq!(read(&container, cached), public);
}

#[test]
fn what_a_process_names_is_found_where_no_search_looks() {
    let stage = Stage::create();
    let bundles = [
        "/.git/virtual/lib/python3.11/site-packages/certifi/cacert.pem",
        "/.git/path/lib64/python3.11/site-packages/certifi/cacert.pem",
        "/.git/modules/certifi/cacert.pem",
        "/.git/openssl.pem",
        "/.git/requests.pem",
        "/.git/curl.pem",
        "/.git/node.pem",
    ];
    let container = stage.container(|root, spec| {
        for path in bundles.iter().chain([&"/.git/later.pem"]) {
            put(root, path, stage.pki.read("public.pem"));
        }
        spec["process"]["env"] = json!([
            "VIRTUAL_ENV=/.git/virtual",
            "PATH=/.git/path/bin:/usr/bin",
            "PYTHONPATH=/nothing:/.git/modules",
            "SSL_CERT_FILE=/.git/openssl.pem",
            "REQUESTS_CA_BUNDLE=/.git/requests.pem",
            "CURL_CA_BUNDLE=.git/curl.pem",
            "NODE_EXTRA_CA_CERTS=/.git/node.pem",
        ]);
    });
    let _weir = stage.weir("--container", container.name());
    for path in bundles {
        assert!(stage.is_injected(&read(&container, path)), "{path}");
    }

    let later = "SSL_CERT_FILE=/.git/later.pem sleep 600 >/dev/null 2>&1 &";
    let mut runc = Command::new("runc");
    runc.args([
        "exec",
        "--detach",
        container.name(),
        "/usr/bin/sh",
        "-c",
        later,
    ]);
    let quiet = Stdio::null;
    assert!(
        runc.stdout(quiet())
            .stderr(quiet())
            .status()
            .unwrap()
            .success()
    );
    wait_until("a later process's bundle is covered", || {
        stage.is_injected(&read(&container, "/.git/later.pem"))
    });
}

#[test]
fn a_hashed_directory_gains_an_entry_and_keeps_the_rest() {
    let stage = Stage::create();
    let container = stage.container(|root, spec| {
        put(root, "/etc/ssl/certs/java/cacerts", "keystore");
        link(root, "/etc/ssl/certs/0123abcd.0", "ca-certificates.crt");
        put(root, "/weir.pem", stage.pki.weirs_ca());
        spec["process"]["env"] = json!(["SSL_CERT_DIR=/named"]);
        link(root, "/named/0123abcd.0", DEBIAN);
    });
    let verifies = |directory| {
        let arguments = format!("verify -no-CAfile -no-CAstore -CApath {directory} /weir.pem");
        let mut openssl = container.command("/usr/bin/openssl");
        openssl
            .args(arguments.split(' '))
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(!verifies("/etc/ssl/certs"));
    let mut weir = stage.weir("--container", container.name());
    assert!(verifies("/etc/ssl/certs") && verifies("/named"));
    assert!(stage.is_injected(&read(&container, "/etc/ssl/certs/0123abcd.0")));
    assert_eq!(read(&container, "/etc/ssl/certs/java/cacerts"), "keystore");

    assert!(weir.stop().success());
    assert!(!verifies("/etc/ssl/certs") && !verifies("/named"));
    assert_eq!(copies(container.pid()), [""; 0]);
}

#[test]
fn a_copy_has_the_readers_of_its_original_and_no_writer() {
    let stage = Stage::create();
    let container = stage.container(|root, spec| {
        for (name, owner) in [("mine.pem", 1000), ("theirs.pem", 1001)] {
            put(root, name, stage.pki.read("public.pem"));
            chown(root.join(name), Some(owner), Some(owner)).unwrap();
            fs::set_permissions(root.join(name), Permissions::from_mode(0o640)).unwrap();
        }
        // Its mode lets everyone read, and its ACL all but user 1000.
        put(root, "listed.pem", stage.pki.read("public.pem"));
        let script = "import os, struct, sys; os.setxattr(sys.argv[1], 'system.posix_acl_access', \
            struct.pack('<I' + 5 * 'HHi', 2, 1, 6, -1, 2, 0, 1000, 4, 4, -1, 16, 4, -1, 32, 4, -1))";
        succeed(Command::new("python3").args(["-c", script]).arg(root.join("listed.pem")));
        spec["root"]["readonly"] = false.into();
        spec["process"]["user"] = json!({"uid": 1000, "gid": 1000});
        spec["process"]["env"] = json!(["SSL_CERT_FILE=/mine.pem", "CURL_CA_BUNDLE=/theirs.pem:/listed.pem"]);
    });
    let _weir = stage.weir("--container", container.name());
    assert!(stage.is_injected(&read(&container, DEBIAN)));
    assert!(stage.is_injected(&read(&container, "/mine.pem")));
    for path in ["/theirs.pem", "/listed.pem"] {
        assert!(copies(container.pid()).contains(&path.into()));
        assert!(failure(&container, &format!("cat {path}")).contains("Permission denied"));
    }
    assert!(failure(&container, "echo >>/mine.pem").contains("Read-only"));
}

#[test]
fn a_container_in_a_user_namespace_is_covered() {
    let stage = Stage::create();
    let container = stage.container(|root, spec| {
        for directory in ["proc", "dev", "tmp", "usr"] {
            fs::create_dir(root.join(directory)).unwrap();
        }
        succeed(
            Command::new("chown")
                .args(["-hR", "100000:100000"])
                .arg(root),
        );
        fs::set_permissions(root.parent().unwrap(), Permissions::from_mode(0o755)).unwrap();
        let map = json!([{"containerID": 0, "hostID": 100_000, "size": 65_536}]);
        (spec["linux"]["uidMappings"], spec["linux"]["gidMappings"]) = (map.clone(), map);
        spec["linux"]["namespaces"] =
            json!(["user", "pid", "mount", "network"].map(|kind| json!({"type": kind})));
    });
    let mut weir = stage.weir("--container", container.name());
    assert!(stage.is_injected(&read(&container, DEBIAN)));
    let owner = succeed(
        container
            .command("/usr/bin/stat")
            .args(["-c", "%u:%g", DEBIAN]),
    );
    assert_eq!(owner, "0:0\n");
    assert!(weir.stop().success());
    assert_eq!(copies(container.pid()), [""; 0]);
}

fn failure(container: &Container, script: &str) -> String {
    let output = container
        .command("/usr/bin/sh")
        .args(["-c", script])
        .output();
    String::from_utf8(output.unwrap().stderr).unwrap()
}
