//! Makes certificates that strict clients accept.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, Error, ExtendedKeyUsagePurpose,
    IsCa, KeyIdMethod, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SanType,
    SignatureAlgorithm, SigningKey,
};
use rustls::pki_types::{CertificateDer, ServerName};
use time::{Duration, OffsetDateTime};

use super::issuer::Issuer;
use super::provider;

/// A new CA in PEM: its key, and then its certificate.
pub(super) fn authority(now: OffsetDateTime) -> Result<String, Error> {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    // Clients look a CA up by name, and may trust the CAs of several Weirs.
    let name = format!("Weir CA {:016x}", u64::from_be_bytes(random()?));
    let mut parameters = parameters(Some(&name))?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    parameters.not_before = now - CLOCK_SKEW;
    parameters.not_after = now + AUTHORITY_LIFETIME;
    Ok(key.serialize_pem() + &parameters.self_signed(&key)?.pem())
}

/// A server's certificate for `name` and `key`.
pub(super) fn leaf(
    issuer: &Issuer,
    name: Option<&ServerName<'_>>,
    key: &KeyPair,
    now: OffsetDateTime,
) -> Result<CertificateDer<'static>, Error> {
    let (common, alternative) = match name {
        Some(ServerName::IpAddress(address)) => (None, Some(SanType::IpAddress((*address).into()))),
        Some(ServerName::DnsName(name)) => {
            let name = name.as_ref();
            let common = Some(name).filter(|name| name.len() <= MAX_COMMON_NAME);
            (common, Some(SanType::DnsName(name.try_into()?)))
        }
        _ => (None, None),
    };
    let mut parameters = parameters(common)?;
    parameters.subject_alt_names.extend(alternative);
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    parameters.use_authority_key_identifier_extension = issuer.key_identifier.is_some();
    parameters.not_before = (now - CLOCK_SKEW).max(*issuer.validity.start());
    parameters.not_after = (now + LEAF_LIFETIME).min(*issuer.validity.end());

    let mut stand_in = CertificateParams::default();
    let identifier = issuer.key_identifier.clone().unwrap_or_default();
    stand_in.key_identifier_method = KeyIdMethod::PreSpecified(identifier);
    let stand_in = rcgen::Issuer::new(stand_in, Unsigned(&issuer.key));
    sign(parameters.signed_by(key, &stand_in)?.der(), issuer)
}

pub(super) fn failure(error: Error) -> rustls::Error {
    rustls::Error::General(format!("cannot make a certificate: {error}"))
}

fn parameters(common_name: Option<&str>) -> Result<CertificateParams, Error> {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::OrganizationName, "Weir");
    if let Some(name) = common_name {
        subject.push(DnType::CommonName, name);
    }
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = subject;
    // rcgen would derive it from the key, which leaves share, and NSS rejects a repeated serial.
    parameters.serial_number = Some(random::<16>()?.to_vec().into());
    Ok(parameters)
}

/// Puts the issuer's name into `draft` byte for byte, and signs it. rcgen keeps one attribute of a
/// kind, so it cannot write a name such as `DC=com, DC=example`.
fn sign(draft: &[u8], issuer: &Issuer) -> Result<CertificateDer<'static>, Error> {
    let parts = |der: &[u8]| {
        yasna::parse_der(der, |reader| {
            reader.collect_sequence_of(|part| part.read_der())
        })
        .map_err(|_| Error::CouldNotParseCertificate)
    };
    let sequence = |parts: &[Vec<u8>]| {
        yasna::construct_der(|writer| {
            writer.write_sequence(|writer| parts.iter().for_each(|it| writer.next().write_der(it)));
        })
    };
    let Ok([body, algorithm, _]) = <[_; 3]>::try_from(parts(draft)?) else {
        return Err(Error::CouldNotParseCertificate);
    };
    let mut fields = parts(&body)?;
    let [_version, _serial, _algorithm, name, ..] = &mut fields[..] else {
        return Err(Error::CouldNotParseCertificate);
    };
    name.clone_from(&issuer.name);

    let body = sequence(&fields);
    let bits = issuer.key.sign(&body)?;
    let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&bits, bits.len() * 8));
    Ok(sequence(&[body, algorithm, signature]).into())
}

/// Names a key's algorithm in a draft, and spares the cost of signing it.
struct Unsigned<'a>(&'a KeyPair);

impl PublicKeyData for Unsigned<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl SigningKey for Unsigned<'_> {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(Vec::new())
    }
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let filled = provider().secure_random.fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| Error::RingUnspecified)
}

pub(super) const LEAF_LIFETIME: Duration = Duration::days(1);
/// Every client must be told of a new CA, so that should be rare.
const AUTHORITY_LIFETIME: Duration = Duration::days(3650);
/// How far a client's clock may be behind.
const CLOCK_SKEW: Duration = Duration::hours(1);
/// RFC 5280's `ub-common-name`. Clients go by the alternative name in any case.
const MAX_COMMON_NAME: usize = 64;
