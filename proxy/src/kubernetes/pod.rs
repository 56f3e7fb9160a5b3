//! The few fields of a pod that Weir reads. The rest, which is most of it, is skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use serde::Deserialize;
use serde::de::IgnoredAny;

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
        // Anyone may make a mirror. With a UUID, which no hash is, it would name another's pod.
        let is_uuid = |it: &str| it.len() == 36 && it.matches('-').count() == 4;
        let hash = annotations.mirror.as_ref().filter(|it| !is_uuid(it));
        hash.unwrap_or(uid)
    }

    fn is_mirror(&self) -> bool {
        self.metadata.annotations.mirror.is_some()
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// For a pod that was deleted while nobody watched.
    pub(super) fn terminate(&mut self) {
        self.metadata.deletion_timestamp.get_or_insert_default();
    }

    /// It is `Pending` for as long as its init containers run.
    pub(crate) fn has_started(&self) -> bool {
        self.status.phase == "Running" || self.statuses().any(|it| !it.id.is_empty())
    }

    pub(crate) fn has_running_container(&self) -> bool {
        self.statuses().any(|it| it.state.running.is_some())
    }

    pub(crate) fn has_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// Whether one controller, such as a DaemonSet, has made both.
    pub(crate) fn is_sibling_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.metadata, &other.metadata);
        ours.namespace == theirs.namespace
            && !self.is_mirror()
            && (ours.owner_references.iter()).any(|it| theirs.owner_references.contains(it))
    }

    /// The ports that its annotation lists, and `common` ones. A slip in an edit does not take away
    /// the `former` ports.
    pub(crate) fn inbound(&self, common: &[u16], former: Option<&BTreeSet<u16>>) -> Inbound {
        let (mut ports, mut problem) = match &self.metadata.annotations.inbound_ports {
            Some(Listed(Ok(ports))) => (ports.clone(), None),
            Some(Listed(Err(why))) => (former.cloned().unwrap_or_default(), Some(why.clone())),
            None => Default::default(),
        };
        ports.extend(common);
        if self.spec.host_network && !ports.is_empty() {
            ports.clear();
            problem = Some("it has hostNetwork, so its ports are the whole node's".to_owned());
        }
        Inbound { ports, problem }
    }

    /// Its runtime class, if that is named after a sandbox with a kernel of its own.
    pub(crate) fn sandbox(&self) -> Option<&str> {
        let class = self.spec.runtime_class_name.as_deref()?;
        let is_sandbox = |word| matches!(word, "gvisor" | "runsc" | "kata");
        class.split(['-', '.']).any(is_sandbox).then_some(class)
    }

    /// The names of the containers that the kubelet has reported, by id.
    pub(crate) fn containers(&self) -> BTreeMap<String, String> {
        let named = |container: &Container| {
            let (_runtime, id) = container.id.split_once("://")?;
            Some((id.to_owned(), container.name.clone()))
        };
        self.statuses().filter_map(named).collect()
    }

    /// Sidecars are among the init containers.
    fn statuses(&self) -> impl Iterator<Item = &Container> {
        let lists = [
            &self.status.init_container_statuses,
            &self.status.container_statuses,
            &self.status.ephemeral_container_statuses,
        ];
        lists.into_iter().flatten()
    }
}

/// What to steer for a pod.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Inbound {
    pub(crate) ports: BTreeSet<u16>,
    /// Why those are not what it asks for.
    pub(crate) problem: Option<String>,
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
    inbound_ports: Option<Listed>,
    /// Any pod could claim a `config.hash`, but a kubelet never runs one that has this.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

/// The ports of an annotation, or what is wrong with it.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
struct Listed(Result<BTreeSet<u16>, String>);

impl From<String> for Listed {
    fn from(list: String) -> Self {
        let parse = |port: &str| {
            port.parse().map(NonZeroU16::get).map_err(|_| {
                let port: String = port.chars().take(MAX_QUOTED).collect();
                format!(
                    "`{port}` in its annotation weir/inbound-ports is not a port; list numbers \
                     from 1 to 65535, as in \"8080,9000\""
                )
            })
        };
        let listed = list.split(',').map(str::trim).filter(|it| !it.is_empty());
        Self(
            match listed.map(parse).collect::<Result<BTreeSet<_>, _>>() {
                Ok(ports) if ports.len() > MAX_PORTS => Err(format!(
                    "its annotation weir/inbound-ports has {} ports; list at most {MAX_PORTS}",
                    ports.len()
                )),
                parsed => parsed,
            },
        )
    }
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
    state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct State {
    running: Option<IgnoredAny>,
}

/// The kernel's maps hold 8192 for the whole node, so that each of 256 pods can have this many.
const MAX_PORTS: usize = 32;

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

    fn inbound(list: &str, spec: Value) -> (Vec<u16>, String) {
        let pod = pod(json!({"weir/inbound-ports": list}), spec);
        let Inbound { ports, problem } = pod.inbound(&[7], Some(&[8].into()));
        (Vec::from_iter(ports), problem.unwrap_or_default())
    }

    #[test]
    fn inbound_ports_are_numbers_between_commas() {
        assert_eq!(inbound("", json!({})), (vec![7], String::new()));
        assert_eq!(
            inbound(" 9000, 80,80,", json!({})),
            (vec![7, 80, 9000], String::new())
        );
        for bad in ["0", "65536", "http", "80 81", "80-90", "-1"] {
            let (ports, problem) = inbound(bad, json!({}));
            assert!(ports == [7, 8] && problem.starts_with(&format!("`{bad}`")));
        }
    }

    #[test]
    fn no_pod_takes_the_ports_of_the_node_or_the_room_of_others() {
        let list = |count| {
            (0..count)
                .map(|it| format!("{},", 100 + it))
                .collect::<String>()
        };
        assert_eq!(inbound(&list(32), json!({})).0.len(), 33);
        let (ports, problem) = inbound(&list(33), json!({}));
        assert!(ports == [7, 8] && problem.ends_with("has 33 ports; list at most 32"));
        for list in ["", "80", "http"] {
            let (ports, problem) = inbound(list, json!({"hostNetwork": true}));
            assert!(ports.is_empty() && problem.contains("hostNetwork"));
        }
    }

    #[test]
    fn sidecars_and_ephemeral_containers_have_names_and_count_as_a_start() {
        for list in [
            "initContainerStatuses",
            "containerStatuses",
            "ephemeralContainerStatuses",
        ] {
            let with = |container| {
                let status = json!({"phase": "Pending", list: [container]});
                from_value::<Pod>(json!({"metadata": {}, "status": status})).unwrap()
            };
            let waiting = with(json!({"name": "a", "state": {"waiting": {}}}));
            assert!(!waiting.has_started() && !waiting.has_running_container());
            let running =
                with(json!({"name": "a", "containerID": "cri-o://1", "state": {"running": {}}}));
            assert!(running.has_started() && running.has_running_container());
            assert_eq!(running.containers(), [("1".into(), "a".into())].into());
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

    #[test]
    fn a_mirror_cannot_name_a_pod_of_the_api() {
        let uid = "6f1c2a9e-03b7-4d55-9a10-7c1e5b2d8f34";
        let forged = pod(json!({"kubernetes.io/config.mirror": uid}), json!({}));
        assert_eq!(forged.running_uid(), "own");
    }
}
