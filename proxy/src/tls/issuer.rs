//! A CA that has been checked, and can sign.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{KeyPair, PublicKeyData};
use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;

use super::pem::{DAMAGED, PemFile};
use super::{mint, provider};

pub(super) struct Issuer {
    pub(super) key: KeyPair,
    /// Its subject, as its certificate encodes it.
    pub(super) name: Vec<u8>,
    pub(super) key_identifier: Option<Vec<u8>>,
    /// When the whole chain is valid.
    pub(super) validity: RangeInclusive<OffsetDateTime>,
    /// What a client is sent after a leaf: the chain, less a self-signed root.
    pub(super) intermediates: Vec<CertificateDer<'static>>,
    /// The top of the chain, which clients must trust, in PEM.
    pub(super) anchor: String,
}

impl Issuer {
    /// The error is the problem, and names the file that has it.
    pub(super) fn new(certificates: &PemFile, key: &PemFile) -> Result<Self, String> {
        let chain = certificates.certificates()?;
        let parsed = chain.iter().map(|der| parse(der));
        let parsed: Vec<_> = parsed.collect::<Option<_>>().unwrap_or_default();
        let (Some(own), Some(top), Some(anchor)) = (parsed.first(), parsed.last(), chain.last())
        else {
            return Err(certificates.problem(DAMAGED));
        };
        let pair = KeyPair::try_from(&key.key()?).map_err(|_| {
            key.problem(
                "has a key that is damaged, or is not RSA of 2,048 bits or more, P-256, P-384, \
                 P-521 or Ed25519",
            )
        })?;
        if pair.der_bytes() != &*own.public_key().subject_public_key.data {
            let other = certificates.path.display();
            return Err(key.problem(&format!(
                "has a key that is not that of the first certificate in {other}"
            )));
        }

        let now = OffsetDateTime::now_utc();
        let mut validity = lifetime(own);
        for certificate in &parsed {
            if let Some(fault) = fault(certificate, now) {
                return Err(certificates.problem(&format!("has a certificate that {fault}")));
            }
            let (start, end) = lifetime(certificate).into_inner();
            validity = start.max(*validity.start())..=end.min(*validity.end());
        }
        if is_root(top) && !has_own_signature(top) {
            return Err(certificates.problem(DAMAGED));
        }

        let issuer = Self {
            key: pair,
            name: own.subject().as_raw().to_vec(),
            key_identifier: key_identifier(own),
            validity,
            intermediates: chain[..chain.len() - usize::from(is_root(top))].to_vec(),
            anchor: encode(anchor),
        };
        issuer.probe(anchor, now).map_err(|error| {
            certificates.problem(&format!("has a chain that clients would reject: {error}"))
        })?;
        for weakness in weaknesses(&parsed, *issuer.validity.end() - now) {
            tracing::warn!("{}", certificates.problem(weakness));
        }
        Ok(issuer)
    }

    /// Verifies a leaf as a client would. It has no name, so that name constraints allow it.
    fn probe(&self, anchor: &CertificateDer<'_>, now: OffsetDateTime) -> Result<(), rustls::Error> {
        let leaf = mint::leaf(self, None, &self.key, now).map_err(mint::failure)?;
        let mut roots = RootCertStore::empty();
        roots.add(anchor.clone())?;
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(&leaf)?,
            &roots,
            &self.intermediates,
            UnixTime::now(),
            provider().signature_verification_algorithms.all,
        )
    }
}

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    Some(certificate)
}

/// Why `certificate` cannot be part of a CA's chain.
fn fault(certificate: &X509Certificate<'_>, now: OffsetDateTime) -> Option<String> {
    let usage = certificate.key_usage().ok().flatten();
    let (start, end) = lifetime(certificate).into_inner();
    if !certificate.is_ca() {
        Some("is not a CA's: it lacks basicConstraints CA:TRUE".into())
    } else if usage.is_some_and(|usage| !usage.value.key_cert_sign()) {
        Some("may not sign others: its keyUsage lacks keyCertSign".into())
    } else if now > end {
        Some(format!("expired on {}", end.date()))
    } else if now < start {
        let (day, clock) = (start.date(), now.date());
        Some(format!(
            "is not valid until {day}, and the clock says {clock}"
        ))
    } else {
        None
    }
}

/// What works for some clients, or for now.
fn weaknesses(chain: &[X509Certificate<'_>], left: Duration) -> Vec<&'static str> {
    let is_strict = |certificate: &X509Certificate<'_>| {
        matches!(certificate.key_usage(), Ok(Some(_)))
            && matches!(certificate.basic_constraints(), Ok(Some(it)) if it.critical)
            && key_identifier(certificate).is_some()
    };
    let all = [
        (
            !chain.iter().all(is_strict),
            "has a certificate that strict clients, such as Python 3.13, reject: issue it with \
             keyUsage, subjectKeyIdentifier and critical basicConstraints",
        ),
        (
            !chain.last().is_some_and(is_root),
            "does not end in a root, and OpenSSL trusts only a chain that does: append the root",
        ),
        (
            left < EXPIRY_NOTICE,
            "expires within 30 days, and intercepted connections will then fail: replace it",
        ),
    ];
    let found = all.into_iter().filter(|(is_so, _)| *is_so);
    found.map(|(_, weakness)| weakness).collect()
}

/// No client checks a root's signature, but it shows whether any byte has changed. A signature of a
/// kind that cannot be checked here, such as SHA-1, passes.
fn has_own_signature(root: &X509Certificate<'_>) -> bool {
    let key = &root.public_key().subject_public_key.data;
    let (signed, signature) = (root.tbs_certificate.as_ref(), &root.signature_value.data);
    let has = |part: &[u8], whole: &[u8]| memchr::memmem::find(whole, part).is_some();
    let algorithms = provider().signature_verification_algorithms.all.iter();
    let mut fitting = algorithms
        .filter(|it| has(&it.public_key_alg_id(), root.public_key().raw))
        .filter(|it| has(&it.signature_alg_id(), signed))
        .peekable();
    fitting.peek().is_none()
        || fitting.any(|it| it.verify_signature(key, signed, signature).is_ok())
}

fn is_root(certificate: &X509Certificate<'_>) -> bool {
    certificate.subject().as_raw() == certificate.issuer().as_raw()
}

fn lifetime(certificate: &X509Certificate<'_>) -> RangeInclusive<OffsetDateTime> {
    let validity = certificate.validity();
    validity.not_before.to_datetime()..=validity.not_after.to_datetime()
}

fn key_identifier(certificate: &X509Certificate<'_>) -> Option<Vec<u8>> {
    let mut extensions = certificate.iter_extensions();
    extensions.find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(identifier) => Some(identifier.0.to_vec()),
        _ => None,
    })
}

/// From the DER, so that nothing else of the file, such as a key, can come along.
pub(super) fn encode(der: &[u8]) -> String {
    let lines: String = der
        .chunks(48)
        .map(|line| STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

const EXPIRY_NOTICE: Duration = Duration::days(30);
