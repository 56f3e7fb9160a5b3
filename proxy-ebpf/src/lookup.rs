//! Finds another socket of the caller's namespace.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_CURRENT_NETNS, bpf_sock_tuple};
use aya_ebpf::btf_maps::SkStorage;
use aya_ebpf::helpers::generated::{bpf_sk_lookup_tcp, bpf_sk_release};
use aya_ebpf::programs::SockAddrContext;
use weir_common::Endpoint;

use crate::maps;

/// What `map` holds for the TCP socket that a packet from `remote` to `local` would reach.
#[inline(always)]
pub fn stored<T: Copy>(
    context: &SockAddrContext,
    map: &SkStorage<T>,
    local: &Endpoint,
    remote: &Endpoint,
) -> Option<T> {
    let ports = ((local.port as u16).to_be(), (remote.port as u16).to_be());
    // SAFETY: zeros are a valid tuple, its size names the half that is filled in, and the socket
    // that the lookup returns is released after its last use.
    unsafe {
        let mut tuple: bpf_sock_tuple = core::mem::zeroed();
        let (call, namespace) = (context.as_ptr(), BPF_F_CURRENT_NETNS as u64);
        let socket = if local.address.is_v4() {
            let half = &mut tuple.__bindgen_anon_1.ipv4;
            (half.daddr, half.saddr) = (local.address.0[3], remote.address.0[3]);
            (half.dport, half.sport) = ports;
            let size = size_of_val(half) as u32;
            bpf_sk_lookup_tcp(call, &raw mut tuple, size, namespace, 0)
        } else {
            let half = &mut tuple.__bindgen_anon_1.ipv6;
            (half.daddr, half.saddr) = (local.address.0, remote.address.0);
            (half.dport, half.sport) = ports;
            let size = size_of_val(half) as u32;
            bpf_sk_lookup_tcp(call, &raw mut tuple, size, namespace, 0)
        };
        if socket.is_null() {
            return None;
        }
        let value = maps::stored(map, socket.cast()).copied();
        bpf_sk_release(socket.cast());
        value
    }
}
