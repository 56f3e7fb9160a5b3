//! The files in which runtimes record their containers. One that is missing or unreadable adds nothing.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Container;
use crate::capture::host::Host;

/// The containers in the state of runc, crun and containerd, on which the other runtimes build.
pub(super) fn running(root: &Path, host: &Host) -> Vec<Container> {
    let mut runc = vec![root.join("run/runc")];
    runc.extend(entries(root.join("run/docker/runtime-runc")));
    runc.extend(entries(root.join("run/containerd/runc")));
    let runc = runc.into_iter().flat_map(entries);
    let crun = entries(root.join("run/crun"));
    let containerd = CONTAINERD_TASKS
        .into_iter()
        .flat_map(|tasks| entries(root.join(tasks)))
        .flat_map(entries);

    let mut found: Vec<_> = runc
        .filter_map(|directory| from_runc(&directory, host))
        .collect();
    found.extend(crun.filter_map(|directory| from_crun(&directory, host)));
    found.extend(containerd.filter_map(|directory| from_containerd(&directory, host)));
    found
}

/// The names that Docker, Podman and CRI-O have given, by id. They follow a rename.
pub(super) fn names(root: &Path) -> HashMap<String, Vec<String>> {
    let mut names = HashMap::new();

    let daemon = json(root.join("etc/docker/daemon.json")).unwrap_or_default();
    let configured = daemon["data-root"].as_str();
    for data in configured
        .into_iter()
        .chain(["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"])
    {
        for directory in entries(under(root, data).join("containers")) {
            let config = json(directory.join("config.v2.json")).unwrap_or_default();
            if let (Some(id), Some(name)) = (config["ID"].as_str(), config["Name"].as_str()) {
                names.insert(id.to_owned(), vec![name.trim_start_matches('/').to_owned()]);
            }
        }
    }

    let storage = fs::read_to_string(root.join("etc/containers/storage.conf")).unwrap_or_default();
    let configured = ["graphroot", "runroot"]
        .into_iter()
        .filter_map(|key| setting(&storage, key));
    let stores = configured.chain(["/var/lib/containers/storage", "/run/containers/storage"]);
    // Each storage driver has its own `DRIVER-containers`.
    let drivers = stores.flat_map(|store| entries(under(root, store)));
    for directory in drivers.filter(|path| path.to_string_lossy().ends_with("-containers")) {
        for file in ["containers.json", "volatile-containers.json"] {
            let containers = json(directory.join(file)).unwrap_or_default();
            for container in containers.as_array().into_iter().flatten() {
                if let Some(id) = container["id"].as_str() {
                    names.insert(
                        id.to_owned(),
                        strings(&container["names"]).map(Into::into).collect(),
                    );
                }
            }
        }
    }
    names
}

/// What a pod's spec calls the container with this id. containerd and CRI-O write that down before
/// the container starts, and the kubelet reports it only afterwards.
pub(super) fn name_in_pod(root: &Path, id: &str) -> Option<String> {
    let containerd = CONTAINERD_TASKS.map(|tasks| format!("{tasks}/k8s.io/{id}"));
    let crio = format!("run/containers/storage/overlay-containers/{id}/userdata");
    containerd.into_iter().chain([crio]).find_map(|bundle| {
        let spec = json(root.join(bundle).join("config.json"))?;
        let name = |key| spec["annotations"][key].as_str();
        name(CONTAINERD_NAME).or(name(CRIO_NAME)).map(Into::into)
    })
}

fn from_runc(directory: &Path, host: &Host) -> Option<Container> {
    let state = json(directory.join("state.json"))?;
    // The v2 path has no controller's name. An older runc leaves it out on a hybrid host.
    let cgroup = match state["cgroup_paths"][""].as_str() {
        Some(path) => path.into(),
        None => cgroup_named_after(directory, state["init_process_pid"].as_u64()?, host)?,
    };
    let label = |key: &str| {
        strings(&state["config"]["labels"])
            .find_map(|label| label.strip_prefix(key)?.strip_prefix('='))
    };
    container(directory, cgroup, label)
}

fn from_crun(directory: &Path, host: &Host) -> Option<Container> {
    let status = json(directory.join("status"))?;
    let cgroup = cgroup_named_after(directory, status["pid"].as_u64()?, host).or_else(|| {
        let path = status["cgroup-path"]
            .as_str()
            .filter(|path| !path.is_empty())?;
        Some(under(&host.hierarchy.point, path))
    })?;
    from_bundle(directory, cgroup)
}

fn from_containerd(directory: &Path, host: &Host) -> Option<Container> {
    let pid = json(directory.join("init.pid"))?.as_u64()?;
    from_bundle(directory, cgroup_named_after(directory, pid, host)?)
}

fn from_bundle(directory: &Path, cgroup: PathBuf) -> Option<Container> {
    let spec = json(directory.join("config.json")).unwrap_or_default();
    container(directory, cgroup, |key| spec["annotations"][key].as_str())
}

fn container<'a>(
    directory: &Path,
    cgroup: PathBuf,
    annotation: impl Fn(&str) -> Option<&'a str>,
) -> Option<Container> {
    Some(Container {
        id: directory.file_name()?.to_str()?.to_owned(),
        cgroup,
        names: NAME_ANNOTATIONS
            .into_iter()
            .filter_map(annotation)
            .map(Into::into)
            .collect(),
    })
}

/// The cgroup at or above a process's own that has the container's id in its name. A recorded pid may
/// since have gone to another process, which has no such cgroup.
fn cgroup_named_after(directory: &Path, pid: u64, host: &Host) -> Option<PathBuf> {
    let id = directory.file_name()?.to_str()?;
    let is_named = |cgroup: &&Path| {
        let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
        let rest = name.trim_end_matches(".scope").strip_suffix(id);
        rest.is_some_and(|rest| rest.is_empty() || rest.ends_with(['-', ':']))
    };
    let own = host.cgroup_of(pid.try_into().ok()?).ok()?;
    let mut cgroups = own
        .ancestors()
        .take_while(|cgroup| *cgroup != host.hierarchy.point);
    cgroups.find(is_named).map(Into::into)
}

/// The value of a line of TOML such as `key = "value"`.
fn setting<'a>(toml: &'a str, key: &str) -> Option<&'a str> {
    toml.lines().find_map(|line| {
        let value = line
            .trim_start()
            .strip_prefix(key)?
            .trim_start()
            .strip_prefix('=')?;
        value.split(['"', '\'']).nth(1)
    })
}

fn under(root: &Path, absolute: &str) -> PathBuf {
    root.join(absolute.trim_start_matches('/'))
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn json(path: PathBuf) -> Option<Value> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

const CONTAINERD_TASKS: [&str; 2] = [
    "run/containerd/io.containerd.runtime.v2.task",
    "run/k3s/containerd/io.containerd.runtime.v2.task",
];

const NAME_ANNOTATIONS: [&str; 3] = ["nerdctl/name", CONTAINERD_NAME, CRIO_NAME];
const CONTAINERD_NAME: &str = "io.kubernetes.cri.container-name";
const CRIO_NAME: &str = "io.kubernetes.container.name";
