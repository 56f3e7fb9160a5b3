//! The programs that Weir attaches to a workload's cgroup and network namespace.
//!
//! `connect4` and `connect6` turn a connection towards the proxy and keep its destination with the
//! socket. `sock_ops` files that destination where the proxy finds it, and `getpeername4` and
//! `getpeername6` give it back to the client. What is redirected is decided by the maps.
//!
//! The verifier accepts only single, whole accesses to a context's fields, so they are volatile.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(
    internal_features,
    reason = "BPF has an atomic add, which `core` does not expose"
)]

mod connect;
mod flow;
mod inbound;
mod lookup;
mod maps;
mod notice;
mod quic;
mod routes;

use aya_ebpf::macros::{
    cgroup_skb, cgroup_sock, cgroup_sock_addr, sk_lookup, sock_ops, socket_filter,
};
use aya_ebpf::programs::{
    SkBuffContext, SkLookupContext, SockAddrContext, SockContext, SockOpsContext,
};
use weir_common::{Address, Endpoint, Notice};

#[cgroup_sock_addr(connect4)]
fn weir_connect4(context: SockAddrContext) -> i32 {
    connect::decide::<false>(&context)
}

#[cgroup_sock_addr(connect6)]
fn weir_connect6(context: SockAddrContext) -> i32 {
    connect::decide::<true>(&context)
}

#[sock_ops]
fn weir_sock_ops(context: SockOpsContext) -> u32 {
    flow::file(&context);
    inbound::note_listen(&context);
    ALLOW as u32
}

#[cgroup_sock_addr(getpeername4)]
fn weir_peername4(context: SockAddrContext) -> i32 {
    restore::<false>(&context)
}

#[cgroup_sock_addr(getpeername6)]
fn weir_peername6(context: SockAddrContext) -> i32 {
    restore::<true>(&context)
}

/// Tells the proxy of a new namespace at its first socket. That is often a DNS query, which leaves
/// time to listen before the first connection.
#[cgroup_sock(sock_create)]
fn weir_socket(context: SockContext) -> i32 {
    if let Some(site) = maps::site(&context)
        && maps::LISTENERS.get_ptr(site).is_none()
    {
        notice::send(&site, Notice::NEW_NAMESPACE, &Endpoint::default());
    }
    ALLOW
}

/// Attached only while TLS is intercepted. The sender of a packet that it drops gets `EPERM`.
#[cgroup_skb(egress)]
fn weir_quic(context: SkBuffContext) -> i32 {
    if quic::is_refused(&context) {
        DROP
    } else {
        ALLOW
    }
}

/// Attached to each network namespace that has inbound ports.
#[sk_lookup]
fn weir_inbound(context: SkLookupContext) -> u32 {
    inbound::steer(&context)
}

/// Filters the proxy's netlink subscription to a namespace's routes, and keeps every message.
#[socket_filter]
fn weir_routes(context: SkBuffContext) -> i64 {
    routes::note_change(&context);
    context.len().into()
}

#[inline(always)]
fn restore<const V6: bool>(context: &SockAddrContext) -> i32 {
    let peer = address::<V6>(context);
    // A socket whose first attempt failed may since have connected somewhere else.
    if peer.address.is_loopback()
        && let Some(redirect) = redirect_of(context, &peer)
        && peer.port == redirect.port
    {
        set_address::<V6>(context, &redirect.origin.destination);
    }
    ALLOW
}

#[inline(always)]
fn redirect_of(context: &SockAddrContext, peer: &Endpoint) -> Option<maps::Redirect> {
    // SAFETY: the context has a socket, and its storage lives as long as it does.
    let local = unsafe {
        let socket = (*context.sock_addr).__bindgen_anon_1.sk;
        if (&raw const (*socket).protocol).read_volatile() != IPPROTO_MPTCP {
            return maps::REDIRECTS.get_ptr_mut(context).as_ref().copied();
        }
        let word = |index: usize| (&raw const (*socket).src_ip6[index]).read_volatile();
        let v4 = Address::v4((&raw const (*socket).src_ip4).read_volatile());
        let v6 = Address([word(0), word(1), word(2), word(3)]);
        Endpoint {
            address: if peer.address.is_v4() { v4 } else { v6 },
            port: (&raw const (*socket).src_port).read_volatile(),
        }
    };
    // What `connect` redirected is the first subflow, which is a socket of its own.
    lookup::stored(context, &maps::REDIRECTS, &local, peer)
}

#[inline(always)]
fn address<const V6: bool>(context: &SockAddrContext) -> Endpoint {
    let call = context.sock_addr;
    // SAFETY: the kernel passes a valid context, and `V6` matches the hook.
    unsafe {
        let word = |index: usize| (&raw const (*call).user_ip6[index]).read_volatile();
        Endpoint {
            address: if V6 {
                Address([word(0), word(1), word(2), word(3)])
            } else {
                Address::v4((&raw const (*call).user_ip4).read_volatile())
            },
            port: u16::from_be((&raw const (*call).user_port).read_volatile() as u16).into(),
        }
    }
}

#[inline(always)]
fn set_address<const V6: bool>(context: &SockAddrContext, to: &Endpoint) {
    let (call, words) = (context.sock_addr, to.address.0);
    // SAFETY: the kernel passes a valid context, and `V6` matches the hook.
    unsafe {
        if V6 {
            (&raw mut (*call).user_ip6[0]).write_volatile(words[0]);
            (&raw mut (*call).user_ip6[1]).write_volatile(words[1]);
            (&raw mut (*call).user_ip6[2]).write_volatile(words[2]);
            (&raw mut (*call).user_ip6[3]).write_volatile(words[3]);
        } else {
            (&raw mut (*call).user_ip4).write_volatile(words[3]);
        }
        (&raw mut (*call).user_port).write_volatile((to.port as u16).to_be().into());
    }
}

const ALLOW: i32 = 1;
const DROP: i32 = 0;
const IPPROTO_TCP: u32 = 6;
const IPPROTO_MPTCP: u32 = 262;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier rejects an endless loop, so a program that could panic does not load.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
