//! What interception needs before any connection: which hosts, the CA, and whom to trust upstream.

mod authority;
mod issuer;
mod mint;
mod pem;
mod scope;
mod store;
#[cfg(test)]
mod tests;
mod verifier;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

pub(crate) use authority::Authority;
use rustls::ClientConfig;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
pub(crate) use scope::Scope;
use verifier::Verifier;

use crate::config::TlsConfig;
use crate::error::Error;

/// The means to stand between a client and a server.
pub(crate) struct Interception {
    pub(crate) scope: Scope,
    pub(crate) authority: Arc<Authority>,
    /// Judges upstream's certificate, which the client never sees.
    pub(crate) verifier: Arc<dyn ServerCertVerifier>,
}

impl Interception {
    /// `None` if no host is listed, and then nothing is read or made.
    pub(crate) fn load(
        config: &TlsConfig,
        authority: impl FnOnce() -> Result<Arc<Authority>, Error>,
    ) -> Result<Option<Self>, Error> {
        if config.intercept.is_empty() {
            return Ok(None);
        }
        // First, so that a mistake here makes no CA.
        let verifier = Verifier::load(&config.upstream_ca, verifier::UPSTREAM_CA)?;
        Ok(Some(Self {
            scope: Scope::new(config.intercept.clone(), config.bypass.clone()),
            authority: authority()?,
            verifier: Arc::new(verifier),
        }))
    }

    /// With a CA that is only in memory, and none of the system's roots.
    #[cfg(test)]
    pub(crate) fn for_test(
        intercept: &[&str],
        bypass: &[&str],
        upstream_ca: &[rustls::pki_types::CertificateDer<'_>],
    ) -> Self {
        let hosts = |list: &[&str]| list.iter().map(|host| host.parse().unwrap()).collect();
        let text = mint::authority(time::OffsetDateTime::now_utc()).unwrap();
        let file = pem::PemFile::new("memory".as_ref(), text.as_bytes());
        let listed = upstream_ca.iter().map(|der| der.clone().into_owned());
        Self {
            scope: Scope::new(hosts(intercept), hosts(bypass)),
            authority: Authority::new(issuer::Issuer::new(&file, &file).unwrap())
                .unwrap()
                .into(),
            verifier: Arc::new(Verifier::new(Vec::new(), listed.collect())),
        }
    }
}

/// Checks the files that `config` names, and makes nothing.
pub(crate) fn check(config: &TlsConfig) -> Result<(), Error> {
    verifier::read_listed(&config.upstream_ca)?;
    config.ca.as_ref().map(store::read_own).transpose()?;
    Ok(())
}

/// For Weir's own calls. It trusts the system's roots and `files`, which the config's `key` names.
pub(crate) fn client_config(files: &[PathBuf], key: &str) -> Result<Arc<ClientConfig>, Error> {
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(format!("cannot set up TLS: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::load(files, key)?))
        .with_no_client_auth();
    Ok(Arc::new(config))
}

/// The cryptography of every handshake.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));
    Arc::clone(&PROVIDER)
}
