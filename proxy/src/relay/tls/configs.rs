//! What rustls is told for each leg.

use std::cell::Cell;
use std::sync::{Arc, Mutex, Weak};

use rustls::client::{ResolvesClientCert, Resumption};
use rustls::pki_types::ServerName;
use rustls::server::{ResolvesServerCertUsingSni, ServerSessionMemoryCache};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, Error, ServerConfig, ServerConnection, SignatureScheme,
};

use super::Session;
use crate::sync::lock;
use crate::tls::{Interception, provider};

/// One workload's [`Configs`], made for its first intercepted connection after a start or a reload.
#[derive(Default)]
pub(in crate::relay) struct LatestConfigs(Mutex<Option<(Weak<Interception>, Arc<Configs>)>>);

impl LatestConfigs {
    /// A resumed session is not verified again, so none outlives the verifier that passed it.
    pub(super) fn of(&self, interception: &Arc<Interception>) -> Result<Arc<Configs>, Error> {
        let mut latest = lock(&self.0);
        if let Some((made_for, configs)) = &*latest
            && made_for.as_ptr() == Arc::as_ptr(interception)
        {
            return Ok(configs.clone());
        }
        let configs = Arc::new(Configs::new(interception)?);
        *latest = Some((Arc::downgrade(interception), configs.clone()));
        Ok(configs)
    }
}

/// One workload's configs. They hold sessions to resume, which would let a server link two
/// workloads that shared them.
pub(super) struct Configs {
    upstream: Arc<ClientConfig>,
    /// All but the certificate and the protocol.
    client: ServerConfig,
}

impl Configs {
    fn new(interception: &Interception) -> Result<Self, Error> {
        let mut upstream = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(interception.verifier.clone())
            .with_client_cert_resolver(Arc::new(NoIdentity));
        upstream.resumption = Resumption::in_memory_sessions(SESSIONS);

        let mut client = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        client.session_storage = ServerSessionMemoryCache::new(SESSIONS);
        Ok(Self {
            upstream: Arc::new(upstream),
            client,
        })
    }

    /// Upstream is offered the client's own `protocols`.
    pub(super) fn towards_upstream(
        &self,
        name: ServerName<'static>,
        protocols: Vec<Vec<u8>>,
    ) -> Result<Session, Error> {
        let connection = ClientConnection::new_with_alpn(self.upstream.clone(), name, protocols)?;
        Ok(Session::new(connection.into()))
    }

    /// The client is given the `protocol` that upstream chose.
    pub(super) fn towards_client(
        &self,
        leaf: Arc<CertifiedKey>,
        protocol: Option<Vec<u8>>,
    ) -> Result<Session, Error> {
        let mut config = self.client.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(leaf));
        config.alpn_protocols = protocol.into_iter().collect();
        Ok(Session::new(ServerConnection::new(config.into())?.into()))
    }
}

/// Has no certificate to give, and notes that it was asked for one.
#[derive(Debug)]
struct NoIdentity;

thread_local! {
    /// rustls resumes a session only with the resolver that made it, so a connection cannot have
    /// its own. A session takes this straight after each call into rustls.
    pub(super) static WAS_ASKED_FOR_IDENTITY: Cell<bool> = const { Cell::new(false) };
}

impl ResolvesClientCert for NoIdentity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        WAS_ASKED_FOR_IDENTITY.set(true);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

/// For each leg. rustls keeps eight for a server, so this covers sixteen servers.
const SESSIONS: usize = 128;
