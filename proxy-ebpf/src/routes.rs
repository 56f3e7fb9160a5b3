//! Notes that the proxy's copy of a namespace's routes is out of date.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_socket_cookie;
use aya_ebpf::programs::SkBuffContext;
use weir_common::Address;

use crate::maps::CURRENT;

/// Runs for each message to the proxy's subscription, within the very call that makes the change. So
/// a `connect` that follows that call knows of it.
#[inline(always)]
pub fn note_change(message: &SkBuffContext) {
    let is_route = matches!(message.load(KIND), Ok(RTM_NEWROUTE | RTM_DELROUTE));
    if is_route && !is_link_local(message) {
        // SAFETY: the helper takes a socket filter's context.
        let subscription = unsafe { bpf_get_socket_cookie(message.as_ptr()) };
        // It fails if the copy was out of date already.
        let _ = CURRENT.remove(subscription);
    }
}

/// Every new interface gains such routes, some of them seconds later, and no redirect uses them.
#[inline(always)]
fn is_link_local(message: &SkBuffContext) -> bool {
    message.load(FAMILY) == Ok(AF_INET6)
        && message.load(SECOND_ATTRIBUTE + 2) == Ok(RTA_DST)
        && message.load(SECOND_ATTRIBUTE + 4).is_ok_and(|word: u32| {
            let is_multicast = u32::from_be(word) >> 24 == 0xff;
            is_multicast || Address([word, 0, 0, 0]).is_scoped()
        })
}

// Offsets in a `struct nlmsghdr`, the `struct rtmsg` after it, and the attributes after that.
const KIND: usize = 4;
const FAMILY: usize = 16;
/// The kernel writes the table first and the destination next.
const SECOND_ATTRIBUTE: usize = 16 + 12 + 8;

const AF_INET6: u8 = 10;
const RTM_NEWROUTE: u16 = 24;
const RTM_DELROUTE: u16 = 25;
const RTA_DST: u16 = 1;
