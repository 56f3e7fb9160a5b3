//! Which connections are intercepted.

use std::net::IpAddr;

use rustls::pki_types::ServerName;

use crate::config::HostPattern;

/// The hosts that are listed, less those that are bypassed.
#[derive(Debug)]
pub(crate) struct Scope {
    intercept: Vec<HostPattern>,
    bypass: Vec<HostPattern>,
}

impl Scope {
    pub(super) fn new(intercept: Vec<HostPattern>, bypass: Vec<HostPattern>) -> Self {
        Self { intercept, bypass }
    }

    /// The name to verify upstream for and to mint for, if the connection is to be intercepted.
    ///
    /// An SNI that no certificate could have counts as none, so it does not hide a listed address.
    pub(crate) fn name(&self, sni: Option<&str>, address: IpAddr) -> Option<ServerName<'static>> {
        let sni = sni.map(|sni| sni.strip_suffix('.').unwrap_or(sni).to_ascii_lowercase());
        let sni = sni.as_deref().filter(|sni| !sni.ends_with('.'));
        let named = sni.and_then(|sni| Some((sni, ServerName::try_from(sni).ok()?)));
        let matches = |pattern: &HostPattern| {
            pattern.has_address(address)
                || named.as_ref().is_some_and(|(sni, _)| pattern.has_name(sni))
        };
        if !self.intercept.iter().any(matches) || self.bypass.iter().any(matches) {
            return None;
        }
        Some(named.map_or_else(
            || address.to_canonical().into(),
            |(_, name)| name.to_owned(),
        ))
    }
}
