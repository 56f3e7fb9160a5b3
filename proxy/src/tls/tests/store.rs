use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::Barrier;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::{Duration, OffsetDateTime};

use super::*;
use crate::config::TlsConfig;
use crate::error::Error;
use crate::tls::{Interception, mint};

#[test]
fn the_ca_is_made_once_as_one_private_file() {
    let files = Files::new();
    let directory = files.path("a/state");
    let first = Authority::load(None, &directory).unwrap();
    let mode = |name| fs::metadata(files.path(name)).unwrap().mode() & 0o777;
    assert_eq!(
        (mode("a/state"), mode("a/state/ca-key.pem")),
        (0o700, 0o600)
    );
    files.openssl("pkey -in a/state/ca-key.pem -check");
    assert!(
        files
            .read("a/state/ca-key.pem")
            .ends_with(first.certificate())
    );
    assert!(!first.certificate().contains("KEY"));

    let second = Authority::load(None, &directory).unwrap();
    assert_eq!(first.certificate(), second.certificate());
    files.assert_verifies(&second, "a.test");
}

#[test]
fn weirs_that_race_get_the_same_ca_and_leave_nothing_else() {
    for _ in 0..5 {
        let (files, barrier) = (Files::new(), Barrier::new(8));
        let load = || {
            barrier.wait();
            Authority::load(None, &files.path("a/state")).unwrap()
        };
        let all = std::thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(load))
                .map(|thread| thread.join().unwrap())
        });
        let stored = files.read("a/state/ca-key.pem");
        assert!(all.iter().all(|ca| stored.ends_with(ca.certificate())));
        assert_eq!(fs::read_dir(files.path("a/state")).unwrap().count(), 1);
    }
}

#[test]
fn a_bad_ca_is_an_error_and_stays_as_it_is() {
    let files = Files::new();
    let certificate = load(&files).unwrap().certificate().to_owned();
    let whole = files.read(FILE);
    let key = whole.strip_suffix(&certificate).unwrap();
    let made = |days| mint::authority(OffsetDateTime::now_utc() + Duration::days(days)).unwrap();
    // Within the serial number, which leaves it well-formed.
    let mut flipped = CertificateDer::from_pem_slice(certificate.as_bytes())
        .unwrap()
        .to_vec();
    flipped[20] ^= 1;
    for (text, problem) in [
        (String::new(), "has no PEM certificate"),
        (key.to_owned(), "has no PEM certificate"),
        (certificate.clone(), "has no PEM private key"),
        (whole[..whole.len() - 40].to_owned(), "damaged"),
        (format!("{key}{}", encode(&flipped)), "damaged"),
        (
            format!("{key}{}", made(0)),
            "not that of the first certificate",
        ),
        (made(-4000), "expired on"),
        (made(2), "not valid until"),
    ] {
        files.write(FILE, &text);
        assert_fails(load(&files), &[FILE, problem, "restore it, or remove it"]);
        assert_eq!(files.read(FILE), text);
    }
}

#[test]
fn a_link_to_a_ca_that_is_gone_is_not_replaced() {
    let files = Files::new();
    symlink("unmounted", files.path(FILE)).unwrap();
    assert_fails(load(&files), &["cannot read the CA"]);
    assert!(!files.path(FILE).exists());
}

#[test]
fn a_key_that_others_can_read_is_refused() {
    let files = Files::new();
    load(&files).unwrap();
    for mode in [0o640, 0o604, 0o620] {
        fs::set_permissions(files.path(FILE), fs::Permissions::from_mode(mode)).unwrap();
        assert_fails(load(&files), &[&format!("mode {mode:o}"), "chmod 600"]);
    }
}

#[test]
fn a_state_directory_that_is_a_file_is_an_error() {
    let files = Files::new();
    files.write("file", "");
    assert_fails(Authority::load(None, &files.path("file")), &["--state-dir"]);
}

#[test]
fn with_no_host_listed_nothing_is_read_or_made() {
    let files = Files::new();
    let mut config = TlsConfig::default();
    config.upstream_ca.push(files.path("absent.pem"));
    let loaded = Interception::load(&config, || unreachable!("no CA is wanted"));
    assert!(loaded.unwrap().is_none());
}

fn load(files: &Files) -> Result<Authority, Error> {
    Authority::load(None, files.0.path())
}

const FILE: &str = "ca-key.pem";
