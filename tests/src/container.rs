//! A real container, run by runc from the machine's own `/usr`.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Cgroup, Namespace, succeed, unique_name};

/// A running container that idles until it is given commands. Dropping it deletes it.
#[derive(Debug)]
pub struct Container {
    name: String,
    bundle: TempDir,
}

impl Container {
    /// Starts a container in `namespace`, with each of `shared` mounted read-only at its own path.
    pub fn start(namespace: &Namespace, shared: &[&Path]) -> Self {
        Self::start_named(&unique_name(), namespace, shared)
    }

    /// As [`start`](Self::start), with `name` as its id.
    pub fn start_named(name: &str, namespace: &Namespace, shared: &[&Path]) -> Self {
        Self::launch(name, spec(name, namespace, shared), |_, _| {})
    }

    /// As [`start`](Self::start), after `prepare` has filled its root and changed its OCI spec.
    pub fn start_with(
        namespace: &Namespace,
        shared: &[&Path],
        prepare: impl FnOnce(&Path, &mut Value),
    ) -> Self {
        let name = unique_name();
        Self::launch(&name, spec(&name, namespace, shared), prepare)
    }

    fn launch(name: &str, mut spec: Value, prepare: impl FnOnce(&Path, &mut Value)) -> Self {
        let bundle = TempDir::new().expect("make a directory");
        let directory = bundle.path().to_owned();
        let root = directory.join("rootfs");
        fs::create_dir(&root).expect("make the root");
        for name in ["bin", "sbin", "lib", "lib64"] {
            symlink(format!("usr/{name}"), root.join(name)).expect("link into /usr");
        }
        prepare(&root, &mut spec);
        fs::write(directory.join("config.json"), spec.to_string()).expect("write the spec");
        let container = Self {
            name: name.to_owned(),
            bundle,
        };

        // The container inherits runc's output, so a pipe would never end.
        let errors = directory.join("errors");
        let status = Command::new("runc")
            .args(["run", "--detach", name])
            .current_dir(&directory)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&errors).expect("make a file"))
            .status()
            .expect("runc is installed");
        let errors = fs::read_to_string(errors).unwrap_or_default();
        assert!(status.success(), "runc cannot start a container: {errors}");
        container
    }

    /// Its id, which `--container` takes.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its root, as the host sees it.
    pub fn image(&self) -> PathBuf {
        self.bundle.path().join("rootfs")
    }

    /// The pid of its first process.
    pub fn pid(&self) -> u32 {
        let state = succeed(Command::new("runc").args(["state", &self.name]));
        let state: Value = serde_json::from_str(&state).expect("runc prints JSON");
        state["pid"].as_u64().expect("the state has a pid") as u32
    }

    /// A command that runs the program at the absolute path `program` inside, with no environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("runc");
        command.args(["exec", &self.name, "/usr/bin/env", "-i"]);
        command.arg(program.as_ref());
        command
    }

    /// Kills its processes. Its cgroup stays until it is dropped.
    pub fn kill(&self) {
        succeed(Command::new("runc").args(["kill", &self.name, "KILL"]));
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = Command::new("runc")
            .args(["delete", "--force", &self.name])
            .output();
    }
}

fn spec(name: &str, namespace: &Namespace, shared: &[&Path]) -> Value {
    let mut mounts = vec![
        json!({"destination": "/proc", "type": "proc", "source": "proc"}),
        json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}),
        json!({"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"}),
    ];
    mounts.extend([Path::new("/usr")].iter().chain(shared).map(
        |path| json!({"destination": path, "type": "bind", "source": path, "options": ["rbind", "ro"]}),
    ));
    // On a hybrid host a relative path keeps the container inside this process's v1 limits. On a
    // pure v2 host it would put controllers in a cgroup that has processes, which cannot be.
    let is_hybrid = Cgroup::root() != Path::new("/sys/fs/cgroup");
    let cgroup = format!("{}{name}", if is_hybrid { "" } else { "/" });
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs", "readonly": true},
        "process": {"args": ["/usr/bin/sleep", "3600"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
        "mounts": mounts,
        "linux": {
            "cgroupsPath": cgroup,
            "namespaces": [
                {"type": "pid"},
                {"type": "mount"},
                {"type": "network", "path": namespace.path()},
            ],
        },
    })
}
