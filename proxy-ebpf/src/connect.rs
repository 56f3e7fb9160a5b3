//! What becomes of a call to `connect`.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::EbpfContext;
use aya_ebpf::btf_maps::lpm_trie::Key;
use aya_ebpf::helpers::generated::bpf_set_retval;
use aya_ebpf::programs::SockAddrContext;
use aya_log_ebpf::debug;
use weir_common::{Address, Endpoint, Listener, Notice, Origin, Prefix, Site};

use crate::maps::{
    self, CURRENT, ENFORCES, EXCLUDED, LISTENERS, LOOPBACK, OURS, REDIRECTS, ROUTES, Redirect,
    SHARES,
};
use crate::{ALLOW, IPPROTO_TCP, address, lookup, notice, set_address};

/// Redirects the call, leaves it alone or refuses it.
///
/// Under nested workloads this runs for each, innermost first. The outer ones then see a loopback
/// port that is never a captured one, and leave it alone.
#[inline(always)]
pub fn decide<const V6: bool>(context: &SockAddrContext) -> i32 {
    // SAFETY: the kernel passes a valid context.
    let protocol = unsafe { (*context.sock_addr).protocol };
    let destination = address::<V6>(context);
    if protocol != IPPROTO_TCP || !(destination.is_wait() || is_wanted(&destination)) {
        return ALLOW;
    }
    let Some(site) = maps::site(context) else {
        return ALLOW;
    };

    // SAFETY: a `connect` hook always has a socket.
    let (interface, mark) = unsafe {
        let socket = (*context.sock_addr).__bindgen_anon_1.sk;
        ((*socket).bound_dev_if, (*socket).mark)
    };
    if interface != 0 || destination.address.is_scoped() {
        return miss(&site, Notice::TIED_TO_INTERFACE, &destination);
    }
    // SAFETY: the value is copied at once, and any bytes are a valid one.
    let Some(listener) = (unsafe { LISTENERS.get(site).copied() }) else {
        return miss(&site, Notice::NO_LISTENER, &destination);
    };

    // A redirected `connect` always succeeds, and a client that got no error would never fall back
    // from IPv6 to IPv4.
    if has_no_route(&listener, destination.address) {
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
            mark,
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

/// Whether the config has the destination captured.
#[inline(always)]
pub fn is_wanted(&Endpoint { address, port }: &Endpoint) -> bool {
    let is_excluded = |scope| {
        let key = Key::new(Prefix::BITS, Prefix::new(scope, address));
        EXCLUDED.get(&key).is_some()
    };
    (!address.is_loopback() || LOOPBACK.get_ptr(port).is_some())
        && !is_excluded(0)
        && !is_excluded(port)
}

/// A copy of the routes that is out of date proves nothing, and then the proxy's own dial decides.
#[inline(always)]
fn has_no_route(listener: &Listener, address: Address) -> bool {
    // Read first: the proxy adds routes, and only then calls the copy current.
    // SAFETY: the value is copied at once, and any bytes are a valid one.
    let is_current = unsafe { CURRENT.get(listener.subscription).copied() } == Some(1);
    let route = Key::new(Prefix::BITS, Prefix::new(listener.id, address));
    is_current && !address.is_loopback() && ROUTES.get(&route).is_none()
}

/// Whether the socket that listens at `proxy` is the proxy's. A killed proxy's listener may close
/// before these programs detach, and in between anyone could take its port.
#[inline(always)]
fn is_ours(context: &SockAddrContext, proxy: &Endpoint) -> bool {
    lookup::stored(context, &OURS, proxy, &Endpoint::default()).is_some()
}

/// The call cannot be redirected.
#[inline(always)]
fn miss(site: &Site, kind: u32, destination: &Endpoint) -> i32 {
    // It is no traffic, and a server that listens on every address must not answer for the proxy.
    if destination.is_wait() {
        notice::send(site, Notice::NEW_NAMESPACE, destination);
        return refuse(ECONNREFUSED);
    }
    if let Some(share) = SHARES.get_ptr_mut(site.workload as u32) {
        // SAFETY: an array's values are aligned and never freed.
        unsafe {
            atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(&raw mut (*share).missed, 1_u64)
        };
    }
    notice::send(site, kind, destination);
    match ENFORCES.get(0) {
        Some(0) => ALLOW,
        _ => refuse(EPERM),
    }
}

#[inline(always)]
fn refuse(errno: i32) -> i32 {
    // SAFETY: the helper takes any negated errno.
    unsafe { bpf_set_retval(-errno) };
    0
}

const EPERM: i32 = 1;
const ENETUNREACH: i32 = 101;
const ENOBUFS: i32 = 105;
const ECONNREFUSED: i32 = 111;
