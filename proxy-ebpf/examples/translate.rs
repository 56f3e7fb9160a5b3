//! For tests: translates one service address to a backend and back, as Cilium does for a whole node.

#![no_std]
#![no_main]

use core::net::Ipv4Addr;

use aya_ebpf::macros::cgroup_sock_addr;
use aya_ebpf::programs::SockAddrContext;

#[cgroup_sock_addr(connect4)]
fn to_backend(context: SockAddrContext) -> i32 {
    replace(&context, SERVICE, BACKEND)
}

#[cgroup_sock_addr(getpeername4)]
fn to_service(context: SockAddrContext) -> i32 {
    replace(&context, BACKEND, SERVICE)
}

#[inline(always)]
fn replace(context: &SockAddrContext, from: Ipv4Addr, to: Ipv4Addr) -> i32 {
    // SAFETY: the kernel passes a valid context.
    let address = unsafe { &mut (*context.sock_addr).user_ip4 };
    if *address == from.to_bits().to_be() {
        *address = to.to_bits().to_be();
    }
    1
}

const SERVICE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
const BACKEND: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
