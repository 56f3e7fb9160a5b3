//! The hosts that `tls.intercept` and `tls.bypass` list.

use std::net::IpAddr;
use std::str::FromStr;

use rustls::pki_types::DnsName;

use super::exclusion::{first_address, parse_network, split_port};
use super::{Mistake, Node};

/// One host, or many. Names are in lower case, with no dot at the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HostPattern {
    AnyName,
    Name(String),
    /// The names below a domain, at any depth. It holds the domain with a dot before it.
    Below(String),
    /// An address with no bits set past the prefix, and the prefix's length. Never IPv4-mapped.
    Network(IpAddr, u8),
}

impl HostPattern {
    /// Reads an address or a network, and no name. The error is the fix.
    pub(crate) fn network(text: &str) -> Result<Self, String> {
        let is_address = |text: &str| text.parse::<IpAddr>().is_ok();
        match text.parse() {
            Ok(network @ Self::Network(..)) => Ok(network),
            Err(fix) if text.split('/').next().is_some_and(is_address) => Err(fix),
            _ => Err("write one address or network, as in 10.1.2.3, 10.0.0.0/8 or fd00::/8".into()),
        }
    }

    /// `name` is in lower case, with no dot at the end.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        match self {
            Self::AnyName => true,
            Self::Name(own) => name == own,
            Self::Below(suffix) => name.ends_with(suffix),
            Self::Network(..) => name.parse().is_ok_and(|address| self.has_address(address)),
        }
    }

    pub(crate) fn has_address(&self, address: IpAddr) -> bool {
        matches!(*self, Self::Network(first, prefix)
            if first_address(address.to_canonical(), prefix) == first)
    }

    pub(super) fn read(node: &Node) -> Result<Self, Mistake> {
        let text = node.text().ok_or_else(|| FORMS.to_owned());
        text.and_then(str::parse)
            .map_err(|fix| node.expected("names, addresses and networks").help(fix))
    }

    fn parse_name(text: &str) -> Result<Self, String> {
        let text = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let domain = text.strip_prefix("*.");
        let name = domain.unwrap_or(&text);
        if name.contains('*') {
            return Err(
                "a `*` stands alone, or for all before the first dot, as in \"*.example.com\""
                    .into(),
            );
        }
        if name.ends_with('.') || DnsName::try_from(name).is_err() {
            return Err(match name.strip_prefix('.').map(DnsName::try_from) {
                Some(Ok(_)) => format!("for the names below a domain, write \"*{name}\""),
                _ => FORMS.into(),
            });
        }
        Ok(match domain {
            Some(domain) => Self::Below(format!(".{domain}")),
            None => Self::Name(text),
        })
    }
}

impl FromStr for HostPattern {
    /// The fix.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text == "*" {
            return Ok(Self::AnyName);
        }
        if text.contains(['“', '”', '‘', '’']) {
            return Err("type plain quotes in place of the curly ones".into());
        }
        if !text.is_ascii() {
            return Err("write the name in ASCII, as clients send it: its `xn--` form".into());
        }
        if text.contains([',', ' ']) {
            return Err("give each host by itself".into());
        }
        let after_scheme = text.split_once("://").map(|(_, rest)| rest);
        let authority = after_scheme.unwrap_or(text).split('/').next();
        let (host, _) = split_port(authority.unwrap_or_default());
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        // After a bare address, a slash begins a prefix length and not a path.
        let host = if is_address && after_scheme.is_none() {
            split_port(text).0
        } else {
            host
        };

        if host != text {
            if !is_address && host != "*" {
                Self::parse_name(host)?;
            }
            Err(format!(
                "leave out the scheme, port and path: \"{host}\" matches on every port"
            ))
        } else if is_address {
            parse_network(text).map(|(first, prefix)| Self::Network(first, prefix))
        } else {
            Self::parse_name(text)
        }
    }
}

const FORMS: &str = "write one like \"api.example.com\", \"*.example.com\", \"*\", \"10.1.2.3\" \
    or \"10.0.0.0/8\", in quotes";
