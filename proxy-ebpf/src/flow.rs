//! Files a redirected connection's origin under the address that the proxy will see.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_EXIST, BPF_NOEXIST, BPF_SOCK_OPS_TCP_CONNECT_CB};
use aya_ebpf::programs::SockOpsContext;
use aya_log_ebpf::warn;
use weir_common::{Address, Endpoint, Flow};

use crate::maps::{self, FLOWS, REDIRECTS, SHARES};

/// Runs once the source port is chosen and before the SYN leaves, so the proxy is never first.
#[inline(always)]
pub fn file(context: &SockOpsContext) -> Option<()> {
    if context.op() != BPF_SOCK_OPS_TCP_CONNECT_CB {
        return None;
    }
    let socket = context.ops;
    // SAFETY: the kernel passes a valid context, whose socket outlives the program.
    let redirect = unsafe {
        let socket = (*socket).__bindgen_anon_2.sk.as_mut()?;
        maps::stored(&REDIRECTS, core::ptr::from_mut(socket).cast())?
    };
    // A socket whose first attempt failed may now be connecting somewhere else.
    if u32::from_be(context.remote_port()) != redirect.port {
        return None;
    }

    // SAFETY: the kernel passes a valid context.
    let (v4, v6) = unsafe {
        let word = |index: usize| (&raw const (*socket).local_ip6[index]).read_volatile();
        let v4 = (&raw const (*socket).local_ip4).read_volatile();
        (
            Address::v4(v4),
            Address([word(0), word(1), word(2), word(3)]),
        )
    };
    let is_v4 = redirect.origin.destination.address.is_v4();
    let flow = Flow {
        listener: redirect.listener,
        source: Endpoint {
            address: if is_v4 { v4 } else { v6 },
            port: context.local_port(),
        },
    };

    // An entry that is there already is counted already. It is this connection's, filed for an inner
    // workload, or that of one which never arrived.
    let (flow, origin) = (&flow, &redirect.origin);
    if FLOWS.insert(flow, origin, BPF_NOEXIST.into()).is_ok() {
        let share = SHARES.get_ptr_mut(redirect.workload)?;
        // SAFETY: an array's values are aligned and never freed.
        unsafe {
            atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(&raw mut (*share).pending, 1_u32)
        };
    } else if FLOWS.insert(flow, origin, BPF_EXIST.into()).is_err() {
        let pid = origin.caller.pid;
        warn!(
            context,
            "no room for the destination of pid {}: its connection will be reset", pid
        );
    }
    Some(())
}
