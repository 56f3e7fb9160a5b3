//! Tells the proxy what it cannot see for itself.

use aya_ebpf::helpers::generated::{bpf_get_current_cgroup_id, bpf_ktime_get_ns};
use aya_ebpf::helpers::{bpf_get_current_comm, bpf_get_current_pid_tgid};
use weir_common::{Caller, Endpoint, Notice, Origin, Site};

use crate::maps::{NOTICED, NOTICES};

/// Sends a notice, unless the site has had one of this kind within a second.
#[inline(always)]
pub fn send(site: &Site, kind: u32, destination: &Endpoint) {
    let key = [site.namespace, site.workload, kind.into()];
    // SAFETY: the helper has no preconditions, and the value is copied at once.
    let (now, last) = unsafe { (bpf_ktime_get_ns(), NOTICED.get(key).copied()) };
    if last.is_some_and(|last| now < last.wrapping_add(SECOND)) {
        return;
    }
    let notice = Notice {
        workload: site.workload as u32,
        kind,
        origin: Origin {
            destination: *destination,
            caller: caller(),
            mark: 0,
        },
    };
    // One that found the ring full is not recorded, so the next cause tries again.
    if NOTICES.output(notice, 0).is_ok() {
        let _ = NOTICED.insert(key, now, 0);
    }
}

#[inline(always)]
pub fn caller() -> Caller {
    Caller {
        pid: (bpf_get_current_pid_tgid() >> 32) as u32,
        name: bpf_get_current_comm().unwrap_or_default(),
        // SAFETY: the helper has no preconditions.
        cgroup: unsafe { bpf_get_current_cgroup_id() }.to_ne_bytes(),
    }
}

const SECOND: u64 = 1_000_000_000;
