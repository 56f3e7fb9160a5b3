//! Hands out a certificate for each intercepted name.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::sign::{CertifiedKey, SigningKey};
use time::OffsetDateTime;

use super::issuer::Issuer;
use super::{mint, provider, store};
use crate::config::CaFiles;
use crate::error::Error;
use crate::sync::lock;

/// The CA, and the leaves that it has signed lately.
pub(crate) struct Authority {
    issuer: Issuer,
    /// Every leaf has this key, which never leaves the process.
    leaf_key: KeyPair,
    signer: Arc<dyn SigningKey>,
    leaves: Mutex<HashMap<ServerName<'static>, Leaf>>,
}

impl Authority {
    /// The operator's `own` CA, or else the one in `state_directory`, which is made on first use.
    pub(crate) fn load(own: Option<&CaFiles>, state_directory: &Path) -> Result<Self, Error> {
        let issuer = match own {
            Some(files) => store::read_own(files)?,
            None => store::read_or_create(state_directory)?,
        };
        Self::new(issuer).map_err(|error| Error::new(format!("cannot make a key: {error}")))
    }

    pub(super) fn new(issuer: Issuer) -> Result<Self, rustls::Error> {
        let leaf_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(mint::failure)?;
        let der = PrivatePkcs8KeyDer::from(leaf_key.serialize_der());
        Ok(Self {
            issuer,
            signer: provider().key_provider.load_private_key(der.into())?,
            leaf_key,
            leaves: Mutex::default(),
        })
    }

    /// What clients must trust, in PEM.
    pub(crate) fn certificate(&self) -> &str {
        &self.issuer.anchor
    }

    /// The chain and key with which to answer a client that asks for `name`.
    pub(crate) fn leaf(&self, name: &ServerName<'_>) -> Result<Arc<CertifiedKey>, rustls::Error> {
        // Clients go by the wall clock, and the monotonic one stands still while a laptop sleeps.
        self.leaf_at(name, OffsetDateTime::now_utc())
    }

    pub(super) fn leaf_at(
        &self,
        name: &ServerName<'_>,
        now: OffsetDateTime,
    ) -> Result<Arc<CertifiedKey>, rustls::Error> {
        if !self.issuer.validity.contains(&now) {
            let (start, end) = self.issuer.validity.clone().into_inner();
            return Err(rustls::Error::General(format!(
                "Weir's CA is valid only from {} to {}: replace it, and restart Weir",
                start.date(),
                end.date()
            )));
        }
        let name = name.to_owned();
        if let Some(leaf) = self.leaves().get_mut(&name)
            && leaf.fresh.contains(&now)
        {
            leaf.last_use = now;
            return Ok(Arc::clone(&leaf.certified));
        }

        // Without the lock, since an RSA signature takes milliseconds.
        let der = mint::leaf(&self.issuer, Some(&name), &self.leaf_key, now);
        let mut chain = vec![der.map_err(mint::failure)?];
        chain.extend_from_slice(&self.issuer.intermediates);
        let certified = Arc::new(CertifiedKey::new(chain, Arc::clone(&self.signer)));
        let leaf = Leaf {
            certified: Arc::clone(&certified),
            fresh: now..now + mint::LEAF_LIFETIME / 2,
            last_use: now,
        };
        self.remember(name, leaf);
        Ok(certified)
    }

    fn remember(&self, name: ServerName<'static>, leaf: Leaf) {
        let mut leaves = self.leaves();
        leaves.insert(name, leaf);
        if leaves.len() > MAX_LEAVES {
            let idlest = leaves.iter().min_by_key(|(_, leaf)| leaf.last_use);
            if let Some(name) = idlest.map(|(name, _)| name.clone()) {
                leaves.remove(&name);
            }
        }
    }

    fn leaves(&self) -> MutexGuard<'_, HashMap<ServerName<'static>, Leaf>> {
        lock(&self.leaves)
    }
}

struct Leaf {
    certified: Arc<CertifiedKey>,
    /// When it is handed out. It has a start because a clock can be set back.
    fresh: Range<OffsetDateTime>,
    last_use: OffsetDateTime,
}

/// About a megabyte. A workload chooses the names, so there is no end to them.
pub(super) const MAX_LEAVES: usize = 1024;
