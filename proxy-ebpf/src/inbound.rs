//! Steers connections that arrive at a workload's ports to the proxy.

use aya_ebpf::bindings::BPF_SOCK_OPS_TCP_LISTEN_CB;
use aya_ebpf::bindings::sk_action::{SK_DROP, SK_PASS};
use aya_ebpf::helpers::generated::bpf_get_netns_cookie;
use aya_ebpf::programs::{SkLookupContext, SockOpsContext};
use weir_common::{Address, Dial, Door, Endpoint, Notice, Origin};

use crate::IPPROTO_TCP;
use crate::maps::{BOUND, DIALS, DOORS, GUARDED, NAMESPACE, NOTICES};

/// Runs for each SYN in the namespace. What it does not steer goes where it would without Weir,
/// unless its port is guarded.
#[inline(always)]
pub fn steer(context: &SkLookupContext) -> u32 {
    let Some((door, address)) = door_for(context) else {
        return SK_PASS;
    };
    // A steered `connect` always succeeds, and a caller that got no error would never try its next
    // address. Without an entry the listeners are not known, and the proxy's own dial decides.
    // SAFETY: the value is only compared, and any bytes are a valid one.
    let is_unserved = unsafe { BOUND.get(door) }.is_some_and(|it| !it.covers(address));
    // It fails for a port that is not steered, and once the proxy's listener has closed.
    let is_steered = !is_unserved && DOORS.redirect_sk_lookup(context, door, 0).is_ok();
    if is_steered || GUARDED.get_ptr(door).is_none() {
        SK_PASS
    } else {
        // The caller gets a reset, unless another Weir's program has steered it.
        SK_DROP
    }
}

/// Runs within the workload's `listen`, so that the very first caller is steered.
#[inline(always)]
pub fn note_listen(context: &SockOpsContext) {
    if context.op() != BPF_SOCK_OPS_TCP_LISTEN_CB {
        return;
    }
    // SAFETY: the helper takes this context.
    let namespace = unsafe { bpf_get_netns_cookie(context.ops.cast()) };
    let port = context.local_port();
    let forget = |is_v4| BOUND.remove(Door::new(namespace, port, is_v4)).is_ok();
    if forget(true) | forget(false) {
        let notice = Notice {
            workload: 0,
            kind: Notice::LISTENING,
            origin: Origin::default(),
        };
        // If the ring is full, the proxy finds out within a second.
        let _ = NOTICES.output(notice, 0);
    }
}

/// The door and the address that are asked for, unless it is the proxy that asks.
#[inline(always)]
fn door_for(context: &SkLookupContext) -> Option<(Door, Address)> {
    let (source, destination) = ends(context)?;
    let namespace = *NAMESPACE.get(0)?;
    let door = Door::new(namespace, destination.port, destination.address.is_v4());
    let dial = Dial {
        namespace,
        source,
        destination,
    };
    (DIALS.get_ptr(dial).is_none()).then_some((door, destination.address))
}

/// The source and the destination, if it is TCP.
#[inline(always)]
fn ends(context: &SkLookupContext) -> Option<(Endpoint, Endpoint)> {
    let lookup = context.lookup;
    // SAFETY: the kernel passes a valid context, which gives zeros for the other family's fields.
    unsafe {
        if (&raw const (*lookup).protocol).read_volatile() != IPPROTO_TCP {
            return None;
        }
        let remote = |index: usize| (&raw const (*lookup).remote_ip6[index]).read_volatile();
        let local = |index: usize| (&raw const (*lookup).local_ip6[index]).read_volatile();
        let v6 = (
            Address([remote(0), remote(1), remote(2), remote(3)]),
            Address([local(0), local(1), local(2), local(3)]),
        );
        let v4 = (
            Address::v4((&raw const (*lookup).remote_ip4).read_volatile()),
            Address::v4((&raw const (*lookup).local_ip4).read_volatile()),
        );
        let is_v4 = (&raw const (*lookup).family).read_volatile() == AF_INET;
        let (remote, local) = if is_v4 { v4 } else { v6 };
        let source = Endpoint {
            address: remote,
            port: u16::from_be((&raw const (*lookup).remote_port).read_volatile()).into(),
        };
        let destination = Endpoint {
            address: local,
            port: (&raw const (*lookup).local_port).read_volatile(),
        };
        Some((source, destination))
    }
}

const AF_INET: u32 = 2;
