use std::time::Duration;

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;

use super::*;
use crate::tls::verifier::{Verifier, read_listed};

#[test]
fn t6_a_server_needs_a_trusted_issuer_its_name_and_a_current_date() {
    let files = Files::new();
    files.certify("root", CA);
    files.certify("other", CA);
    files.certify("server", &format!("{NAMES} -CA root.crt -CAkey root.key"));
    let root = || read_listed(&[files.path("root.crt")]).unwrap();
    for verifier in [Verifier::new(root(), vec![]), Verifier::new(vec![], root())] {
        assert_needs_name_and_date(&files, &verifier);
    }
    let other = listing(&files, "other.crt");
    assert_fails(verify(&files, &other, "a.test", 0), &["UnknownIssuer"]);
}

#[test]
fn a_server_may_present_a_listed_ca_certificate_as_its_own() {
    let files = Files::new();
    files.certify("server", &format!("{CA} {NAMES}"));
    let verifier = listing(&files, "server.crt");
    assert_needs_name_and_date(&files, &verifier);

    let system = Verifier::new(read_listed(&[files.path("server.crt")]).unwrap(), vec![]);
    assert_fails(verify(&files, &system, "a.test", 0), &["UnknownIssuer"]);
    // The same subject and names, with another key.
    files.certify("server", &format!("{CA} {NAMES}"));
    assert_fails(verify(&files, &verifier, "a.test", 0), &["UnknownIssuer"]);

    files.certify(
        "server",
        &format!("{NAMES} -addext extendedKeyUsage=clientAuth"),
    );
    let verifier = listing(&files, "server.crt");
    assert_fails(verify(&files, &verifier, "a.test", 0), &["InvalidPurpose"]);
}

#[test]
fn a_trusted_certificate_that_is_no_cas_vouches_only_for_itself() {
    let files = Files::new();
    for constraints in ["-addext basicConstraints=CA:FALSE", ""] {
        files.certify("one", &format!("{NAMES} {constraints}"));
        let one = || read_listed(&[files.path("one.crt")]).unwrap();
        for verifier in [Verifier::new(one(), vec![]), Verifier::new(vec![], one())] {
            files.write("server.crt", files.read("one.crt"));
            assert_needs_name_and_date(&files, &verifier);
            files.certify("server", &format!("{NAMES} -CA one.crt -CAkey one.key"));
            assert_fails(verify(&files, &verifier, "a.test", 0), &["UnknownIssuer"]);
        }
    }
}

#[test]
fn no_certificate_of_a_bundle_is_skipped_in_silence() {
    let files = Files::new();
    files.certify("root", CA);
    let root = files.read("root.crt");
    let read = |text: String| {
        files.write("bundle", text);
        read_listed(&[files.path("bundle")])
    };
    let windows = format!("\u{feff}{}", root.replace('\n', "\r\n"));
    assert_eq!(read(windows.repeat(3)).unwrap().len(), 3);
    for (text, problem) in [
        (String::new(), "no PEM certificate"),
        (files.read("root.key"), "no PEM certificate"),
        (format!("{root}{}", &root[..200]), "damaged"),
        (format!("{root}{}", &root[1..]), "damaged"),
        (format!("{root}{}", encode(b"other bytes")), "damaged"),
        (root.trim_end().repeat(2), "damaged"),
    ] {
        assert_fails(read(text), &["tls.upstream_ca: ", "bundle", problem]);
    }
}

fn assert_needs_name_and_date(files: &Files, verifier: &Verifier) {
    verify(files, verifier, "a.test", 0).unwrap();
    verify(files, verifier, "192.0.2.1", 0).unwrap();
    assert_fails(verify(files, verifier, "b.test", 0), &["NotValidForName"]);
    assert_fails(verify(files, verifier, "a.test", 91), &["Expired"]);
    assert_fails(verify(files, verifier, "a.test", -1), &["NotValidYet"]);
}

fn listing(files: &Files, name: &str) -> Verifier {
    Verifier::new(Vec::new(), read_listed(&[files.path(name)]).unwrap())
}

/// Verifies `server.crt`, some `days` from now.
fn verify(files: &Files, verifier: &Verifier, host: &str, days: i64) -> Result<(), String> {
    let chain = read_listed(&[files.path("server.crt")]).unwrap();
    let seconds = UnixTime::now().as_secs().strict_add_signed(days * 86_400);
    let now = UnixTime::since_unix_epoch(Duration::from_secs(seconds));
    let verdict = verifier.verify_server_cert(&chain[0], &[], &host.try_into().unwrap(), &[], now);
    verdict.map(drop).map_err(|error| format!("{error:?}"))
}

const NAMES: &str = "-addext subjectAltName=DNS:a.test,IP:192.0.2.1";
