//! The server's certificate and its CA, made anew for each run. The keys are ECDSA P-256.

use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};
use weir_tests::Course;

/// PEM files in the course's directory.
pub(crate) struct Certificates {
    pub(crate) authority: PathBuf,
    /// The certificate and its key, which HAProxy presents too.
    pub(crate) identity: PathBuf,
}

impl Certificates {
    pub(crate) fn create(course: &Course) -> Self {
        let key = || KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).expect("make a key");
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "Bench CA");
        let authority = CertifiedIssuer::self_signed(authority, key()).expect("make the CA");
        let (server, key) = (CertificateParams::new([Course::HOST.to_owned()]), key());
        let server = server.and_then(|server| server.signed_by(&key, &authority));
        let identity = server.expect("make the certificate").pem() + &key.serialize_pem();
        Self {
            authority: course.file("ca.pem", &authority.pem()),
            identity: course.file("server.pem", &identity),
        }
    }
}
