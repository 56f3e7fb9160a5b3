//! The state directory: where it is, and what is in it. Every later release must find these.

use std::path::PathBuf;

/// The default of every `--state-dir`.
pub(crate) fn directory() -> PathBuf {
    let chosen = std::env::var_os("WEIR_STATE_DIR").filter(|chosen| !chosen.is_empty());
    chosen.map_or_else(|| "/var/lib/weir".into(), PathBuf::from)
}

pub(crate) const ADMIN_SOCKET: &str = "admin.sock";
/// The name warns whoever looks for a certificate to hand out.
pub(crate) const AUTHORITY: &str = "ca-key.pem";
