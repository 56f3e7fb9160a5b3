//! OpenSSL's other kind of store: a directory in which a certificate's name is its subject's hash.

use std::ffi::{OsStr, OsString};
use std::io;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use x509_parser::pem::parse_x509_pem;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use super::copy::{Contents, Node};

/// Adds `certificate` to `directory`, and says whether it was missing.
pub(super) fn add(directory: &mut Node, certificate: &str) -> io::Result<bool> {
    let entries = match &mut directory.contents {
        Contents::Directory(entries) if entries.keys().any(|name| is_hashed(name)) => entries,
        _ => {
            return Err(io::Error::other(
                "it is no hashed directory of certificates",
            ));
        }
    };
    let hash = subject_hash(certificate)?;
    // Certificates whose subjects hash alike are numbered, with no gap.
    for serial in 0.. {
        let name = OsString::from(format!("{hash:08x}.{serial}"));
        match entries.get(&name).map(|node| &node.contents) {
            Some(Contents::File(bytes)) if bytes == certificate.as_bytes() => return Ok(false),
            Some(_) => {}
            None => {
                let contents = Contents::File(certificate.into());
                let access = directory.access.clone();
                entries.insert(name, Node { contents, access });
                break;
            }
        }
    }
    Ok(true)
}

pub(super) fn is_hashed(name: &OsStr) -> bool {
    let hash = name.to_str().and_then(|name| name.strip_suffix(".0"));
    hash.is_some_and(|hash| hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// What `openssl x509 -subject_hash` prints.
fn subject_hash(certificate: &str) -> io::Result<u32> {
    let (_, pem) = parse_x509_pem(certificate.as_bytes()).map_err(io::Error::other)?;
    let certificate = pem.parse_x509().map_err(io::Error::other)?;
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &canonical(certificate.subject()));
    let first = hash.as_ref().first_chunk().copied();
    Ok(u32::from_le_bytes(first.unwrap_or_default()))
}

/// The name's DER without its outer sequence, and with its text folded.
fn canonical(name: &X509Name<'_>) -> Vec<u8> {
    let sets = name.iter().flat_map(|set| {
        let mut attributes: Vec<_> = set.iter().map(canonical_attribute).collect();
        attributes.sort();
        der(SET, &attributes.concat())
    });
    sets.collect()
}

fn canonical_attribute(attribute: &AttributeTypeAndValue<'_>) -> Vec<u8> {
    let (tag, bytes) = (attribute.attr_value().tag().0 as u8, attribute.as_slice());
    let text = match tag {
        UTF8 | PRINTABLE | IA5 | VISIBLE => Some(String::from_utf8_lossy(bytes).into_owned()),
        TELETEX => Some(bytes.iter().copied().map(char::from).collect()),
        BMP => {
            let units = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            Some(String::from_utf16_lossy(&units.collect::<Vec<_>>()))
        }
        _ => None,
    };
    let value = text.map_or_else(
        || der(tag, bytes),
        |text| {
            let words: Vec<_> = text.split_ascii_whitespace().collect();
            der(UTF8, words.join(" ").to_ascii_lowercase().as_bytes())
        },
    );
    let kind = der(OBJECT_IDENTIFIER, attribute.attr_type().as_bytes());
    der(SEQUENCE, &[kind, value].concat())
}

fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = contents.len().to_be_bytes();
    let digits = &length[contents.len().leading_zeros() as usize / 8..];
    match contents.len() {
        short @ ..0x80 => [&[tag, short as u8], contents].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, contents].concat(),
    }
}

const OBJECT_IDENTIFIER: u8 = 6;
const UTF8: u8 = 12;
const PRINTABLE: u8 = 19;
const TELETEX: u8 = 20;
const IA5: u8 = 22;
const VISIBLE: u8 = 26;
const BMP: u8 = 30;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rcgen::{CertificateParams, DnType, DnValue, KeyPair};

    use super::*;

    #[test]
    fn the_hash_is_openssls_for_each_kind_of_text() {
        for value in [
            DnValue::Utf8String("  Weir   CA für\tÄlle ".into()),
            DnValue::Utf8String("Long ".repeat(60)),
            DnValue::PrintableString("Example  Ltd".try_into().unwrap()),
            DnValue::TeletexString("Old CA".try_into().unwrap()),
            DnValue::BmpString("Wide É".try_into().unwrap()),
        ] {
            let mut parameters = CertificateParams::default();
            (parameters.distinguished_name).push(DnType::OrganizationName, value.clone());
            let key = KeyPair::generate().unwrap();
            let certificate = parameters.self_signed(&key).unwrap().pem();
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &certificate).unwrap();

            let mut openssl = Command::new("openssl");
            openssl.args(["x509", "-noout", "-subject_hash", "-in"]);
            let expected = openssl.arg(file.path()).output().unwrap().stdout;
            let hash = format!("{:08x}\n", subject_hash(&certificate).unwrap());
            assert_eq!(hash, String::from_utf8(expected).unwrap(), "{value:?}");
        }
    }
}
