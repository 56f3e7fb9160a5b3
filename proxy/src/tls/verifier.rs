//! Judges upstream's certificate in the client's place.

use std::path::PathBuf;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::x509::X509Version;

use super::issuer::parse;
use super::pem::{DAMAGED, PemFile};
use super::provider;
use crate::error::Error;

/// The Web PKI's rules, and one more: a server may present a listed certificate as its own.
///
/// `openssl req -x509` marks a server's certificate as a CA's. OpenSSL's clients accept that once
/// they trust it, and webpki never does.
#[derive(Debug)]
pub(super) struct Verifier {
    roots: RootCertStore,
    /// Those of `tls.upstream_ca`, and those of the system's that are no CA's.
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Trusts the system's roots, and the certificates in `files`, which the config's `key` names.
    pub(super) fn load(files: &[PathBuf], key: &str) -> Result<Self, Error> {
        let listed = read_files(files, key)?;
        let system = rustls_native_certs::load_native_certs();
        for error in &system.errors {
            tracing::warn!("cannot read some of the system's root certificates: {error}");
        }
        let verifier = Self::new(system.certs, listed);
        if verifier.roots.is_empty() && verifier.listed.is_empty() {
            return Err(Error::new(
                "cannot verify any server: this system has no root certificates",
            )
            .help(format!(
                "install the package ca-certificates, or name a file in `{key}`"
            )));
        }
        Ok(verifier)
    }

    pub(super) fn new(
        system: Vec<CertificateDer<'static>>,
        mut listed: Vec<CertificateDer<'static>>,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().filter(|der| may_issue(der)).cloned());
        let (issuers, servers): (Vec<_>, _) = system.into_iter().partition(may_issue);
        roots.add_parsable_certificates(issuers);
        listed.extend(servers);
        Self {
            roots,
            listed,
            algorithms: provider().signature_verification_algorithms,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(end_entity)?;
        if self.listed.contains(end_entity) {
            verify_listed(end_entity, now)?;
        } else {
            let (roots, all) = (&self.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)
                .map_err(|error| clarify(error, end_entity))?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The certificates in the files of `tls.upstream_ca`.
pub(super) fn read_listed(files: &[PathBuf]) -> Result<Vec<CertificateDer<'static>>, Error> {
    read_files(files, UPSTREAM_CA)
}

/// No certificate is skipped in silence.
fn read_files(files: &[PathBuf], key: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let read = |path: &PathBuf| {
        let (file, _) = PemFile::read(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let all = file.certificates()?;
        match RootCertStore::empty().add_parsable_certificates(all.iter().cloned()) {
            (_, 0) => Ok(all),
            _ => Err(file.problem(DAMAGED)),
        }
    };
    let all: Result<Vec<_>, String> = files.iter().map(read).collect();
    all.map(|all| all.concat()).map_err(|problem| {
        Error::usage(format!("{key}: {problem}")).help(
            "name a file of PEM certificates, which `openssl x509 -in FILE` makes of a DER one; a \
             relative path starts at the config's directory",
        )
    })
}

/// webpki lets any root sign for every name, even one that is only a server's own certificate.
fn may_issue(der: &CertificateDer<'_>) -> bool {
    parse(der).is_none_or(|certificate| match certificate.basic_constraints() {
        Ok(Some(constraints)) => constraints.value.ca,
        // OpenSSL accepts these older kinds of root too.
        Ok(None) => {
            certificate.version() == X509Version::V1
                || matches!(certificate.key_usage(), Ok(Some(usage)) if usage.value.key_cert_sign())
        }
        Err(_) => false,
    })
}

/// What is left to check of a certificate that the operator vouches for.
fn verify_listed(der: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let certificate = parse(der).ok_or(CertificateError::BadEncoding)?;
    let purposes = certificate.extended_key_usage();
    let purposes = purposes.map_err(|_| CertificateError::BadEncoding)?;
    let (validity, now) = (certificate.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > validity.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else if purposes.is_some_and(|purposes| !purposes.value.server_auth) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

/// webpki says of an unlisted self-signed certificate that it is a CA's, but the fix is to list it.
fn clarify(error: rustls::Error, der: &[u8]) -> rustls::Error {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(_))
            if parse(der).is_some_and(|certificate| certificate.is_ca()) =>
        {
            CertificateError::UnknownIssuer.into()
        }
        error => error,
    }
}

pub(super) const UPSTREAM_CA: &str = "tls.upstream_ca";
