//! What becomes of a call to `connect`.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_CURRENT_NETNS, bpf_sock_tuple};
use aya_ebpf::btf_maps::lpm_trie::Key;
use aya_ebpf::helpers::generated::{bpf_set_retval, bpf_sk_lookup_tcp, bpf_sk_release};
use aya_ebpf::programs::SockAddrContext;
use aya_log_ebpf::debug;
use weir_common::{Address, Endpoint, Notice, Origin, Prefix, Site};

use crate::maps::{self, EXCLUDED, LISTENERS, LOOPBACK, OURS, REDIRECTS, ROUTES, Redirect, SHARES};
use crate::{ALLOW, address, notice, set_address};

/// Redirects the call, leaves it alone or refuses it.
///
/// Under nested workloads this runs for each, innermost first. The outer ones then see a loopback
/// port that is never a captured one, and leave it alone.
#[inline(always)]
pub fn decide<const V6: bool>(context: &SockAddrContext) -> i32 {
    // SAFETY: the kernel passes a valid context.
    let protocol = unsafe { (*context.sock_addr).protocol };
    let destination = address::<V6>(context);
    if protocol != IPPROTO_TCP || !is_wanted(&destination) {
        return ALLOW;
    }
    let Some(site) = maps::site(context) else {
        return ALLOW;
    };

    // SAFETY: a `connect` hook always has a socket.
    let interface = unsafe { (*(*context.sock_addr).__bindgen_anon_1.sk).bound_dev_if };
    if interface != 0 || destination.address.is_scoped() {
        return miss(&site, Notice::TIED_TO_INTERFACE, &destination);
    }
    // SAFETY: the value is copied at once, and any bytes are a valid one.
    let Some(listener) = (unsafe { LISTENERS.get(site).copied() }) else {
        return miss(&site, Notice::NO_LISTENER, &destination);
    };

    // A redirected `connect` always succeeds, and a client that got no error would never fall back
    // from IPv6 to IPv4.
    let route = Key::new(Prefix::BITS, Prefix::new(listener.id, destination.address));
    if !destination.address.is_loopback() && ROUTES.get(&route).is_none() {
        let pid = context.tgid();
        debug!(context, "pid {} has no route to its destination", pid);
        return refuse(ENETUNREACH);
    }

    let (address, port) = if destination.address.is_v4() {
        (Address::LOOPBACK_V4, listener.port_v4.into())
    } else {
        (Address::LOOPBACK_V6, listener.port_v6.into())
    };
    let proxy = Endpoint { address, port };
    if !is_ours(context, &proxy) {
        return miss(&site, Notice::NO_LISTENER, &destination);
    }

    let workload = site.workload as u32;
    let share = SHARES.get(workload);
    if share.is_some_and(|share| share.pending >= share.limit) {
        notice::send(&site, Notice::OVER_SHARE, &destination);
        return refuse(ENOBUFS);
    }

    // SAFETY: the context has a socket, which is locked, and its storage lives as long as it does.
    let Some(redirect) = (unsafe { REDIRECTS.get_or_insert_ptr_mut(context, None).as_mut() })
    else {
        return refuse(ENOBUFS);
    };
    *redirect = Redirect {
        origin: Origin {
            destination,
            caller: notice::caller(),
        },
        workload,
        listener: listener.id,
        port,
    };
    set_address::<V6>(context, &proxy);
    let pid = redirect.origin.caller.pid;
    debug!(context, "pid {} is redirected to port {}", pid, port);
    ALLOW
}

#[inline(always)]
fn is_wanted(&Endpoint { address, port }: &Endpoint) -> bool {
    let is_excluded = |scope| {
        let key = Key::new(Prefix::BITS, Prefix::new(scope, address));
        EXCLUDED.get(&key).is_some()
    };
    (!address.is_loopback() || LOOPBACK.get_ptr(port).is_some())
        && !is_excluded(0)
        && !is_excluded(port)
}

/// Whether the socket that listens at `proxy` is the proxy's. A killed proxy's listener may close
/// before these programs detach, and in between anyone could take its port.
#[inline(always)]
fn is_ours(context: &SockAddrContext, proxy: &Endpoint) -> bool {
    // SAFETY: zeros are a valid tuple, its size names the half that is filled in, and the socket
    // that the lookup returns is released after its last use.
    unsafe {
        let mut tuple: bpf_sock_tuple = core::mem::zeroed();
        let (halves, port) = (&mut tuple.__bindgen_anon_1, (proxy.port as u16).to_be());
        let (call, namespace) = (context.as_ptr(), BPF_F_CURRENT_NETNS as u64);
        let socket = if proxy.address.is_v4() {
            (halves.ipv4.daddr, halves.ipv4.dport) = (proxy.address.0[3], port);
            let size = size_of_val(&halves.ipv4) as u32;
            bpf_sk_lookup_tcp(call, &raw mut tuple, size, namespace, 0)
        } else {
            (halves.ipv6.daddr, halves.ipv6.dport) = (proxy.address.0, port);
            let size = size_of_val(&halves.ipv6) as u32;
            bpf_sk_lookup_tcp(call, &raw mut tuple, size, namespace, 0)
        };
        if socket.is_null() {
            return false;
        }
        let is_ours = maps::stored(&OURS, socket.cast()).is_some();
        bpf_sk_release(socket.cast());
        is_ours
    }
}

#[inline(always)]
fn miss(site: &Site, kind: u32, destination: &Endpoint) -> i32 {
    notice::send(site, kind, destination);
    ALLOW
}

#[inline(always)]
fn refuse(errno: i32) -> i32 {
    // SAFETY: the helper takes any negated errno.
    unsafe { bpf_set_retval(-errno) };
    0
}

const IPPROTO_TCP: u32 = 6;
const ENETUNREACH: i32 = 101;
const ENOBUFS: i32 = 105;
