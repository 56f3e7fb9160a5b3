//! Lookup in trees laid out as each runtime lays out its own.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::capture::host::Mount;

#[test]
fn every_runtime_and_driver_names_its_cgroup_after_the_id() {
    for layout in [
        "docker/ID",
        "system.slice/docker-ID.scope",
        "libpod_parent/libpod-ID",
        "machine.slice/libpod-ID.scope",
        "user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope",
        "kubepods/burstable/pod1/ID",
        "kubepods/burstable/pod1/crio-ID",
        "kubepods.slice/kubepods-pod1.slice/crio-ID.scope",
        "kubepods.slice/kubepods-pod1.slice/cri-containerd-ID.scope",
        "system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID",
    ] {
        let (machine, id) = (Machine::new(), id("ab"));
        machine.cgroup(&format!("crio-conmon-{id}.scope"), true);
        machine.cgroup(&format!("libpod-conmon-{id}.scope"), true);
        let cgroup = machine.cgroup(&layout.replace("ID", &id), true);

        for wanted in [&id, "aba", &format!("containerd://{id}")] {
            assert_eq!(
                machine.find(wanted),
                Ok((id[..12].into(), cgroup.clone())),
                "{layout}"
            );
        }
    }
}

#[test]
fn docker_names_come_from_its_data_root() {
    let (machine, id) = (Machine::new(), id("ab"));
    let cgroup = machine.cgroup(&format!("system.slice/docker-{id}.scope"), true);
    machine.file(
        "etc/docker/daemon.json",
        json!({"data-root": "/srv/docker"}),
    );
    machine.file(
        &format!("srv/docker/containers/{id}/config.v2.json"),
        json!({"ID": id, "Name": "/agent"}),
    );
    let state = json!({"cgroup_paths": {"": cgroup}});
    machine.file(
        &format!("run/docker/runtime-runc/moby/{id}/state.json"),
        state,
    );

    for wanted in ["agent", "/agent", "ab"] {
        assert_eq!(machine.find(wanted), Ok(("agent".into(), cgroup.clone())));
    }
}

#[test]
fn podman_with_crun_is_captured_at_its_scope() {
    let (machine, id) = (Machine::new(), id("ab"));
    let scope = machine.cgroup(&format!("machine.slice/libpod-{id}.scope"), true);
    let inner = format!("machine.slice/libpod-{id}.scope/container");
    machine.cgroup(&inner, true);
    machine.file(
        &format!("run/crun/{id}/status"),
        json!({"pid": 0, "cgroup-path": inner}),
    );
    machine.file(
        "etc/containers/storage.conf",
        "[storage]\n# graphroot = \"/old\"\ngraphroot = \"/srv/store\"\n",
    );
    machine.file(
        "srv/store/overlay-containers/volatile-containers.json",
        json!([{"id": id, "names": ["agent"]}]),
    );

    assert_eq!(machine.find("agent"), Ok(("agent".into(), scope)));
}

#[test]
fn kubernetes_containers_of_one_name_are_ambiguous() {
    let machine = Machine::new();
    for id in [id("ab"), id("cd")] {
        let cgroup = machine.cgroup(&format!("kubepods/{id}"), true);
        let labels = ["bundle=/b", "io.kubernetes.cri.container-name=agent"];
        let state = json!({"cgroup_paths": {"": cgroup}, "config": {"labels": labels}});
        machine.file(
            &format!("run/containerd/runc/k8s.io/{id}/state.json"),
            state,
        );
    }

    let error = machine.find("agent").unwrap_err();
    assert!(
        error.contains("matches agent (abababababab), agent (cdcdcdcdcdcd)"),
        "{error}"
    );
    assert_eq!(machine.find("cd").unwrap().0, "agent");
}

#[test]
fn a_name_comes_before_the_start_of_an_id() {
    let (machine, named) = (Machine::new(), id("12"));
    machine.cgroup(&format!("docker/{}", id("db")), true);
    let cgroup = machine.cgroup(&format!("docker/{named}"), true);
    machine.file(
        &format!("var/lib/docker/containers/{named}/config.v2.json"),
        json!({"ID": named, "Name": "/db"}),
    );

    assert_eq!(machine.find("db"), Ok(("db".into(), cgroup)));
}

#[test]
fn stopped_containers_stale_pids_and_torn_files_find_nothing() {
    let machine = Machine::new();
    let stopped = machine.cgroup("stopped", false);
    machine.file(
        "run/runc/stopped/state.json",
        json!({"cgroup_paths": {"": stopped}}),
    );
    machine.file("run/runc/torn/state.json", r#"{"cgroup_paths": {"#);
    machine.file(
        "run/containerd/io.containerd.runtime.v2.task/default/stale/init.pid",
        std::process::id(),
    );

    for wanted in ["stopped", "torn", "stale", "/"] {
        assert!(
            machine
                .find(wanted)
                .unwrap_err()
                .contains("sees none at all"),
            "{wanted}"
        );
    }
}

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(&self, path: &str, contents: impl ToString) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents.to_string()).unwrap();
    }

    fn cgroup(&self, path: &str, is_populated: bool) -> PathBuf {
        let events = format!("populated {}\nfrozen 0\n", u8::from(is_populated));
        self.file(&format!("cgroup/{path}/cgroup.events"), events);
        self.0.path().join("cgroup").join(path)
    }

    fn find(&self, wanted: &str) -> Result<(String, PathBuf), String> {
        let hierarchy = Mount {
            id: 1,
            is_shared: false,
            source: "none".into(),
            root: "/".into(),
            point: self.0.path().join("cgroup"),
            kind: "cgroup2".into(),
        };
        let containers = Containers::running(
            self.0.path(),
            &Host {
                hierarchy,
                open_files: (0, 0),
            },
        );
        let container = containers.find(wanted).map_err(|error| error.to_string())?;
        Ok((container.name(), container.cgroup.clone()))
    }
}

fn id(pair: &str) -> String {
    pair.repeat(32)
}
