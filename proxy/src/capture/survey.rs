//! Looks for a workload's traffic that the programs will never see.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use weir_common::Address;

use super::cgroup::Cgroup;
use super::namespace::Namespace;
use super::sockets::TcpSocket;
use super::trust::is_runtime;
use crate::config::CaptureConfig;

/// The destinations of the cgroup's open connections that would be captured if they were made now.
pub(super) fn direct_connections(
    cgroup: &Cgroup,
    namespaces: &[Arc<Namespace>],
    config: &CaptureConfig,
) -> io::Result<Vec<SocketAddr>> {
    let mut by_inode = HashMap::new();
    for namespace in namespaces {
        let (listening, connected): (Vec<_>, Vec<_>) = TcpSocket::all(namespace)?
            .into_iter()
            .partition(|socket| socket.is_listening);
        let served: HashSet<_> = listening.iter().map(|socket| socket.local.port()).collect();
        let outbound = connected
            .iter()
            .filter(|socket| !served.contains(&socket.local.port()));
        let wanted = outbound.filter(|socket| is_wanted(socket.remote, config));
        by_inode.extend(wanted.map(|socket| (socket.inode, socket.remote)));
    }

    // A socket does not follow its process into a cgroup, so only descriptors say whose it is.
    let mut found = Vec::new();
    for process in cgroup.processes()? {
        if by_inode.is_empty() {
            break;
        }
        found.extend(socket_inodes(process)?.filter_map(|inode| by_inode.remove(&inode)));
    }
    Ok(found)
}

/// The sandbox that the cgroup runs, if it is one with a network stack of its own.
pub(super) fn sandbox(cgroup: &Cgroup) -> Option<&'static str> {
    executables(cgroup).find_map(|executable| sandbox_of(&executable.to_string_lossy()))
}

/// Whether a runtime is at work in the cgroup, and so may yet enter another namespace.
pub(super) fn is_starting(cgroup: &Cgroup) -> bool {
    executables(cgroup).any(|executable| is_runtime(&executable))
}

fn executables(cgroup: &Cgroup) -> impl Iterator<Item = PathBuf> {
    let processes = cgroup.processes().unwrap_or_default().into_iter();
    // The link needs none of the process's memory, whose lock the process could hold.
    processes.flat_map(|process| fs::read_link(format!("/proc/{process}/exe")))
}

fn sandbox_of(executable: &str) -> Option<&'static str> {
    let name = executable
        .trim_end_matches(" (deleted)")
        .rsplit('/')
        .next()?;
    if name == "runsc" {
        Some("gVisor")
    } else if name.starts_with("containerd-shim-kata") || executable.starts_with("/opt/kata/") {
        Some("Kata Containers")
    } else if ["qemu-system", "qemu-kvm", "cloud-hypervisor", "firecracker"]
        .iter()
        .any(|monitor| name.starts_with(monitor))
    {
        Some("a virtual machine")
    } else {
        None
    }
}

fn socket_inodes(process: u32) -> io::Result<impl Iterator<Item = u32>> {
    let descriptors = match fs::read_dir(format!("/proc/{process}/fd")) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Err(io::Error::other(
                "listing another user's descriptors takes CAP_DAC_OVERRIDE",
            ));
        }
        // Any other error means that the process has ended.
        listed => listed.into_iter().flatten(),
    };
    Ok(descriptors.filter_map(|descriptor| {
        let target = fs::read_link(descriptor.ok()?.path()).ok()?;
        target
            .to_str()?
            .strip_prefix("socket:[")?
            .strip_suffix(']')?
            .parse()
            .ok()
    }))
}

/// The same question as the `connect` hook asks of its maps.
fn is_wanted(destination: SocketAddr, config: &CaptureConfig) -> bool {
    let (address, port) = (destination.ip(), destination.port());
    let is_excluded = config.exclude.iter().any(|exclusion| {
        exclusion.port.is_none_or(|excluded| excluded == port)
            && exclusion
                .network
                .is_none_or(|network| contains(network, address))
    });
    !is_excluded && (!Address::from(address).is_loopback() || config.loopback.contains(&port))
}

fn contains((network, length): (IpAddr, u8), address: IpAddr) -> bool {
    let common = match (network, address) {
        (IpAddr::V4(network), IpAddr::V4(address)) => {
            (network.to_bits() ^ address.to_bits()).leading_zeros()
        }
        (IpAddr::V6(network), IpAddr::V6(address)) => {
            (network.to_bits() ^ address.to_bits()).leading_zeros()
        }
        _ => return false,
    };
    common >= length.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sandboxes_are_known_by_their_executables() {
        for (executable, sandbox) in [
            ("/usr/local/bin/runsc (deleted)", Some("gVisor")),
            ("/opt/kata/bin/cloud-hypervisor", Some("Kata Containers")),
            ("/usr/bin/containerd-shim-kata-v2", Some("Kata Containers")),
            ("/usr/bin/qemu-system-x86_64", Some("a virtual machine")),
            ("/usr/bin/qemu-aarch64-static", None),
            ("/home/runsc/python3", None),
        ] {
            assert_eq!(sandbox_of(executable), sandbox, "{executable}");
        }
    }
}
