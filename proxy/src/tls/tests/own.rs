use std::os::unix::fs::symlink;

use super::*;
use crate::config::CaFiles;
use crate::error::Error;

#[test]
fn every_kind_and_form_of_key_signs() {
    let files = Files::new();
    for (key, has_own_form) in [
        ("rsa:2048", true),
        ("ec -pkeyopt ec_paramgen_curve:P-256", true),
        ("ec -pkeyopt ec_paramgen_curve:P-384", true),
        ("ec -pkeyopt ec_paramgen_curve:P-521", true),
        ("ed25519", false),
    ] {
        files.certify("ca", &format!("{CA} -newkey {key}"));
        files.assert_verifies(&load(&files, "ca.crt", "ca.key").unwrap(), "a.test");
        if has_own_form {
            files.openssl("pkey -in ca.key -traditional -out old.key");
            files.assert_verifies(&load(&files, "ca.crt", "old.key").unwrap(), "a.test");
        }
    }
    assert!(!files.path("state").exists());
}

#[test]
fn any_name_digest_and_constraint_of_the_ca_works() {
    let files = Files::new();
    for more in [
        "-subj /DC=test/DC=corp/OU=a/OU=b/CN=ca",
        "-subj /O=corp+OU=a/CN=ca",
        "-utf8 -subj /CN=Zürich",
        "-sha1",
        "-sha512",
        "-addext nameConstraints=critical,permitted;DNS:a.test",
    ] {
        files.certify("ca", &format!("{CA} {more}"));
        files.assert_verifies(&load(&files, "ca.crt", "ca.key").unwrap(), "api.a.test");
    }
}

#[test]
fn an_intermediate_is_sent_and_its_root_is_trusted() {
    let files = Files::new();
    files.certify("root", CA);
    files.certify("ca", &format!("{CA} -CA root.crt -CAkey root.key"));
    files.write("chain", files.read("ca.crt") + &files.read("root.crt"));
    let authority = load(&files, "chain", "ca.key").unwrap();
    assert_eq!(authority.certificate(), files.read("root.crt"));
    files.assert_verifies(&authority, "a.test");

    let alone = load(&files, "ca.crt", "ca.key").unwrap();
    assert_eq!(alone.certificate(), files.read("ca.crt"));

    files.write("reversed", files.read("root.crt") + &files.read("ca.crt"));
    assert_fails(
        load(&files, "reversed", "ca.key"),
        &["the first certificate"],
    );
    files.certify("root", CA);
    files.write("chain", files.read("ca.crt") + &files.read("root.crt"));
    assert_fails(load(&files, "chain", "ca.key"), &["clients would reject"]);
}

#[test]
fn the_way_the_files_are_saved_or_linked_changes_nothing() {
    let files = Files::new();
    files.certify("ca", CA);
    let (certificate, key) = (files.read("ca.crt"), files.read("ca.key"));
    let both = format!("{certificate}{key}");
    fs::create_dir(files.path("..2026")).unwrap();
    symlink("..2026", files.path("..data")).unwrap();
    symlink("..data/tls.pem", files.path("tls.pem")).unwrap();
    for text in [
        both.replace('\n', "\r\n"),
        format!("\u{feff}{key}\u{feff}{certificate}"),
        both.replace('\n', " \t\n    "),
        format!("Bag Attributes\n  name: é\n{}", both.trim_end()),
    ] {
        files.write("..2026/tls.pem", text);
        let authority = load(&files, "tls.pem", "tls.pem").unwrap();
        assert_eq!(authority.certificate(), certificate);
    }
}

#[test]
fn what_cannot_sign_is_named_with_its_fault() {
    let files = Files::new();
    files.certify("ca", CA);
    files.certify("server", "");
    files.certify("crl", &CA.replace("keyCertSign", "cRLSign"));
    files.certify("weak", &format!("{CA} -newkey rsa:1024"));
    files.openssl("pkey -in ca.key -aes128 -passout pass:secret -out locked.key");
    files.openssl("pkey -in ca.key -traditional -aes128 -passout pass:secret -out old.key");
    files.openssl("x509 -in ca.crt -outform der -out ca.der");
    for (certificate, key, problem) in [
        (
            "server.crt",
            "server.key",
            "server.crt has a certificate that is not a CA's",
        ),
        ("crl.crt", "crl.key", "lacks keyCertSign"),
        ("weak.crt", "weak.key", "2,048 bits"),
        (
            "ca.crt",
            "server.key",
            "server.key has a key that is not that of",
        ),
        ("ca.crt", "locked.key", "passphrase"),
        ("ca.crt", "old.key", "passphrase"),
        ("ca.key", "ca.crt", "ca.key has no PEM certificate"),
        ("ca.der", "ca.key", "ca.der has no PEM certificate"),
        ("ca.crt", "absent", "cannot read"),
        ("/dev/zero", "ca.key", "4 MiB"),
    ] {
        assert_fails(
            load(&files, certificate, key),
            &["tls.ca: ", problem, "help: "],
        );
    }
}

fn load(files: &Files, certificate: &str, key: &str) -> Result<Authority, Error> {
    let own = CaFiles {
        certificate: files.path(certificate),
        key: files.path(key),
    };
    Authority::load(Some(&own), &files.path("state"))
}
