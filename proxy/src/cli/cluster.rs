//! The flags that choose pods.

use std::path::PathBuf;

use clap::Args;

use super::options::TARGETS;
use crate::error::Error;
use crate::kubernetes::Query;

#[derive(Args)]
pub(super) struct Cluster {
    /// Capture the pods of this node that --selector matches, as they come and go
    #[arg(long, group = TARGETS, help_heading = HEADING)]
    pub(super) kubernetes: bool,

    /// Which pods, by their labels, as kubectl takes it
    #[arg(long, value_name = "LABELS", requires = "kubernetes", help_heading = HEADING)]
    #[arg(default_value = "weir/capture=enabled")]
    selector: String,

    /// This node's name in the cluster; NODE_NAME sets the default
    #[arg(long, value_name = "NAME", requires = "kubernetes", help_heading = HEADING)]
    node: Option<String>,

    /// The cgroup v2 directory that holds kubepods, if that is over two levels down
    #[arg(long, value_name = "PATH", requires = "kubernetes", help_heading = HEADING)]
    pub(super) cgroup_root: Option<PathBuf>,
}

impl Cluster {
    /// `None` without `--kubernetes`.
    pub(super) fn query(&self, has_command: bool) -> Result<Option<Query>, Error> {
        if !self.kubernetes {
            return Ok(None);
        }
        if has_command {
            let error = Error::usage("--kubernetes outlasts any command");
            return Err(error.help("use `weir run --kubernetes`"));
        }
        let node = (self.node.clone()).or_else(|| std::env::var("NODE_NAME").ok());
        let problem = match node {
            Some(node) if is_node_name(&node) => {
                let labels = self.selector.clone();
                return Ok(Some(Query { node, labels }));
            }
            Some(node) if !node.is_empty() => format!("`{node}` cannot be the name of a node"),
            _ => "--kubernetes needs the name of this node".to_owned(),
        };
        Err(Error::usage(problem).help(
            "give --node as `kubectl get nodes` shows it or, in a pod, set NODE_NAME from the \
             field spec.nodeName",
        ))
    }
}

/// Any other would match no pod, with no sign of why.
fn is_node_name(name: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    !name.is_empty() && name.bytes().all(is_allowed)
}

const HEADING: &str = "Kubernetes";
