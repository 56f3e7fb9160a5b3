//! Whether a target could be covered, judged without attaching to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{io, slice};

use super::Finding;
use crate::capture::cgroup::is_gone;
use crate::capture::namespace::Namespace;
use crate::capture::routes::Routes;
use crate::capture::{Capture, Host, Selector, Target, attachment, survey};
use crate::config::CaptureConfig;
use crate::error::Error;

/// Without `capture`, there is no looking into the target's processes.
pub(super) fn examine(
    selector: &Selector,
    is_inbound: bool,
    host: &Host,
    capture: Option<&Capture>,
) -> Vec<Finding> {
    let target = match Target::resolve(slice::from_ref(selector), host) {
        Ok(mut targets) => targets.remove(0),
        Err(error) => return vec![Finding::Failed(error.or_help(UNREADABLE))],
    };
    let (name, path) = (&target.workload.name, target.cgroup.path.display());
    let Some(capture) = capture else {
        return vec![
            Finding::Passed(format!("{name} is {path}")),
            Finding::Skipped(format!(
                "whether {name} can be covered needs `programs` to pass"
            )),
        ];
    };
    let mut findings = obstacles(&target, is_inbound, capture)
        .unwrap_or_else(|error| vec![Finding::Failed(target.refusal(error).help(UNREADABLE))]);
    if !findings.iter().any(|it| matches!(it, Finding::Failed(_))) {
        findings.insert(0, Finding::Passed(format!("{name} can be covered: {path}")));
    }
    findings
}

fn obstacles(target: &Target, is_inbound: bool, capture: &Capture) -> io::Result<Vec<Finding>> {
    let about = |problem: &str, help: &str| {
        Error::new(format!("{}: {problem}", target.workload.name)).help(help)
    };
    let mut findings = Vec::new();
    let other_weir = capture
        .programs
        .borrow()
        .identity
        .ensure_alone(target)
        .err();
    let is_captured = other_weir.is_some();
    findings.extend(other_weir.map(|error| Finding::Failed(error.or_help(UNREADABLE))));
    if let Some(sandbox) = survey::sandbox(&target.cgroup) {
        findings.push(Finding::Failed(about(
            &attachment::sandboxed(sandbox),
            "run it with runc or crun, or have it use `weir run --forward` as its proxy",
        )));
    }

    let namespaces = namespaces(target, &capture.context.home)?;
    let in_the_host = namespaces.iter().filter(|it| it.is_the_hosts()).count();
    if is_inbound && in_the_host > 0 {
        findings.push(match in_the_host == namespaces.len() {
            true => Finding::Failed(attachment::refuse_the_host(target)),
            false => Finding::Warned(about(
                "some of its processes are in the host's network namespace, whose ports are never steered",
                "use --reverse for the ports that those listen on",
            )),
        });
    } else if in_the_host > 0 {
        let name = &target.workload.name;
        findings.push(Finding::Passed(format!(
            "{name} is in the host's network namespace, which rules out only --inbound"
        )));
    }
    for namespace in &namespaces {
        if !Routes::read(namespace)?.has_loopback_v4 {
            findings.push(Finding::Warned(about(
                "a network namespace of its has no 127.0.0.1, so connections from there go unseen",
                "run `ip link set lo up` in it",
            )));
        }
    }
    let open = survey::direct_connections(&target.cgroup, &namespaces, &CaptureConfig::default())?;
    if let Some(first) = open.first().filter(|_| !is_captured) {
        findings.push(Finding::Warned(about(
            &format!("its open connections, such as one to {first}, would go on unseen"),
            "attach before it connects, or have it reconnect afterwards",
        )));
    }
    Ok(findings)
}

/// The network namespaces of the target's threads.
fn namespaces(target: &Target, home: &Arc<Namespace>) -> io::Result<Vec<Arc<Namespace>>> {
    let mut by_inode = BTreeMap::new();
    for thread in target.cgroup.threads()? {
        match Namespace::of_thread(thread, home) {
            Ok(namespace) => drop(by_inode.insert(namespace.inode, namespace)),
            Err(error) if is_gone(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(by_inode.into_values().collect())
}

const UNREADABLE: &str = "run Weir as root, in the host's pid and cgroup namespaces";
