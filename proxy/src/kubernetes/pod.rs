//! The few fields of a pod that Weir reads. The rest, which is most of it, is skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Pod {
    pub(crate) metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

impl Pod {
    /// The uid in its cgroup's name. A static pod runs under its config's hash, and the API has
    /// only a mirror of it, with a uid of its own.
    pub(crate) fn running_uid(&self) -> &str {
        let Metadata {
            annotations, uid, ..
        } = &self.metadata;
        annotations.mirror.as_ref().unwrap_or(uid)
    }

    pub(super) fn is_mirror(&self) -> bool {
        self.metadata.annotations.mirror.is_some()
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.status.phase == "Running" && !self.is_terminating()
    }

    /// Whether one controller, such as a DaemonSet, has made both.
    pub(crate) fn is_sibling_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.metadata, &other.metadata);
        ours.namespace == theirs.namespace
            && !self.is_mirror()
            && (ours.owner_references.iter()).any(|it| theirs.owner_references.contains(it))
    }

    /// The ports that its annotation lists and `common` ones, or why they cannot be steered.
    pub(crate) fn inbound(&self, common: &[u16]) -> Result<BTreeSet<u16>, String> {
        let listed = self.metadata.annotations.inbound_ports.split(',');
        let parse = |port: &str| {
            port.parse().map(NonZeroU16::get).map_err(|_| {
                let port: String = port.chars().take(MAX_QUOTED).collect();
                format!(
                    "`{port}` in its annotation weir/inbound-ports is not a port; list numbers \
                     from 1 to 65535, as in \"8080,9000\""
                )
            })
        };
        let listed = listed.map(str::trim).filter(|port| !port.is_empty());
        let mut ports: BTreeSet<_> = listed.map(parse).collect::<Result<_, _>>()?;
        ports.extend(common);
        if self.spec.host_network && !ports.is_empty() {
            return Err("it has hostNetwork, so its ports are the whole node's".to_owned());
        }
        Ok(ports)
    }

    /// Its runtime class, if that is named after a sandbox with a kernel of its own.
    pub(crate) fn sandbox(&self) -> Option<&str> {
        let class = self.spec.runtime_class_name.as_deref()?;
        let is_sandbox = |word| matches!(word, "gvisor" | "runsc" | "kata");
        class.split(['-', '.']).any(is_sandbox).then_some(class)
    }

    /// The names of the containers that the kubelet has reported, by id.
    pub(crate) fn containers(&self) -> BTreeMap<String, String> {
        let lists = [
            &self.status.init_container_statuses,
            &self.status.container_statuses,
            &self.status.ephemeral_container_statuses,
        ];
        let named = |container: &Container| {
            let (_runtime, id) = container.id.split_once("://")?;
            Some((id.to_owned(), container.name.clone()))
        };
        lists.into_iter().flatten().filter_map(named).collect()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(super) resource_version: String,
    deletion_timestamp: Option<String>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "weir/inbound-ports")]
    inbound_ports: String,
    /// Any pod could claim a `config.hash`, but a kubelet never runs one that has this.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Owner {
    uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
    runtime_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    #[serde(rename = "containerID")]
    id: String,
}

/// An annotation may have 256 KiB.
const MAX_QUOTED: usize = 32;

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(annotations: Value, spec: Value) -> Pod {
        let metadata = json!({"uid": "own", "annotations": annotations});
        from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn inbound_ports_are_numbers_between_commas() {
        let ports = |list| pod(json!({"weir/inbound-ports": list}), json!({})).inbound(&[7]);
        assert_eq!(ports(""), Ok([7].into()));
        assert_eq!(ports(" 9000, 80,80,"), Ok([7, 80, 9000].into()));
        for bad in ["0", "65536", "http", "80 81", "80-90", "-1"] {
            assert!(ports(bad).unwrap_err().starts_with(&format!("`{bad}`")));
        }
    }

    #[test]
    fn a_sandbox_is_a_whole_word_of_the_runtime_class() {
        for (class, is_sandbox) in [
            ("gvisor", true),
            ("kata-qemu", true),
            ("runsc-kvm", true),
            ("katana", false),
            ("nvidia", false),
        ] {
            let pod = pod(json!({}), json!({"runtimeClassName": class}));
            assert_eq!(pod.sandbox().is_some(), is_sandbox, "{class}");
        }
    }

    #[test]
    fn only_a_mirror_runs_under_another_uid() {
        let with = |key: &str| pod(json!({key: "hash"}), json!({}));
        assert_eq!(with("kubernetes.io/config.mirror").running_uid(), "hash");
        assert_eq!(with("kubernetes.io/config.hash").running_uid(), "own");
    }
}
