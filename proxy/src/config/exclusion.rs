//! Destinations that capture leaves alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Mistake, Node};

/// A network, a port, or a port within a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exclusion {
    /// An address with no bits set past the prefix, and the prefix's length. Never IPv4-mapped.
    pub(crate) network: Option<(IpAddr, u8)>,
    pub(crate) port: Option<u16>,
}

impl Exclusion {
    pub(super) fn read(node: &Node) -> Result<Self, Mistake> {
        let text = node.text().ok_or_else(|| FORMS.to_owned());
        text.and_then(|text| Self::parse(text.trim()))
            .map_err(|fix| node.expected("addresses, networks and ports").help(fix))
    }

    /// The error is the fix.
    fn parse(text: &str) -> Result<Self, String> {
        if let Some(port) = parse_port(text) {
            return Err(format!("for a port, write \":{port}\""));
        }
        let (network, port) = split_port(text);
        let port = port.map(|port| parse_port(port).ok_or(PORTS)).transpose()?;
        let network = match (network, port) {
            ("", Some(_)) => None,
            _ => Some(parse_network(network)?),
        };
        Ok(Self { network, port })
    }
}

pub(super) fn read_port(node: &Node) -> Result<u16, Mistake> {
    let port = node.text().and_then(parse_port);
    port.ok_or_else(|| node.expected("ports").help(PORTS))
}

/// A last colon begins a port, unless it is one of a bare IPv6 address's own.
pub(super) fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((network, port))
            if network.contains([']', '/']) || (!network.contains(':') && !port.contains('/')) =>
        {
            (network, Some(port))
        }
        _ => (text, None),
    }
}

pub(super) fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port != 0)
}

pub(super) fn parse_network(text: &str) -> Result<(IpAddr, u8), String> {
    let (address, prefix) = match unbracket(text).split_once('/') {
        Some((address, prefix)) => (address, Some(prefix)),
        None => (text, None),
    };
    let address: IpAddr = unbracket(address).parse().map_err(|_| FORMS)?;
    let bits = if address.is_ipv4() { 32 } else { 128 };
    let prefix = prefix.map_or(Some(bits), |prefix| prefix.parse().ok());
    let prefix = prefix
        .filter(|&prefix| prefix <= bits)
        .ok_or_else(|| format!("after the slash, write a prefix length from 0 to {bits}"))?;

    let first = first_address(address, prefix);
    if first != address {
        return Err(format!(
            "write `{first}/{prefix}` for the whole network, or `{address}` for the one address"
        ));
    }
    // Capture treats an IPv4-mapped destination as IPv4.
    Ok(match address.to_canonical() {
        mapped if mapped != address => (mapped, prefix - 96),
        _ => (address, prefix),
    })
}

fn unbracket(text: &str) -> &str {
    let inside = text
        .strip_prefix('[')
        .and_then(|text| text.strip_suffix(']'));
    inside.unwrap_or(text)
}

pub(super) fn first_address(address: IpAddr, prefix: u8) -> IpAddr {
    let mask = !u128::MAX.checked_shr(prefix.into()).unwrap_or(0);
    match address {
        IpAddr::V4(address) => (address & Ipv4Addr::from_bits((mask >> 96) as u32)).into(),
        IpAddr::V6(address) => (address & Ipv6Addr::from_bits(mask)).into(),
    }
}

const FORMS: &str = "write one like \"10.0.0.0/8\", \"10.1.2.3:443\", \":5432\" or \
    \"[fd00::/8]:443\", in quotes; a host name cannot be used, since the kernel sees only addresses";
pub(super) const PORTS: &str = "a port is a number from 1 to 65535";
