//! Refuses QUIC, which the proxy cannot see inside, so that clients fall back to TCP.
//!
//! It judges packets, not calls to `connect`: `getaddrinfo` connects a UDP socket to each of a name's
//! addresses only to rank them, and would take a refusal to mean that the address is unreachable.

use aya_ebpf::programs::SkBuffContext;
use weir_common::{Address, Endpoint};

use crate::connect::is_wanted;

/// Whether the packet is UDP to port 443, at an address whose TCP is captured.
#[inline(always)]
pub fn is_refused(context: &SkBuffContext) -> bool {
    udp_destination(context).is_some_and(|to| to.port == HTTPS && is_wanted(&to))
}

/// The packet begins with its IP header, and is not yet fragmented.
#[inline(always)]
fn udp_destination(context: &SkBuffContext) -> Option<Endpoint> {
    // One load tells a TCP packet, which nearly all are, in either family.
    let start: [u8; 10] = context.load(0).ok()?;
    let (address, header) = if start[0] >> 4 == 4 {
        if start[9] != UDP {
            return None;
        }
        let length = usize::from(start[0] & 0xf) * 4;
        (Address::v4(context.load(16).ok()?), length)
    } else {
        let header = skip_extensions(context, start[6])?;
        (Address(context.load(24).ok()?), header)
    };
    let port = u16::from_be(context.load(header + 2).ok()?).into();
    Some(Endpoint { address, port })
}

/// Where the UDP header of an IPv6 packet is, if it has one.
#[inline(always)]
fn skip_extensions(context: &SkBuffContext, mut next: u8) -> Option<usize> {
    let mut offset = 40;
    for _ in 0..MAX_EXTENSIONS {
        if !matches!(next, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
            break;
        }
        let [following, length]: [u8; 2] = context.load(offset).ok()?;
        next = following;
        offset += (usize::from(length) + 1) * 8;
    }
    (next == UDP).then_some(offset)
}

const HTTPS: u32 = 443;
const UDP: u8 = 17;
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const DESTINATION_OPTIONS: u8 = 60;
/// As many as a UDP socket can ask for.
const MAX_EXTENSIONS: usize = 4;
