use std::sync::Arc;

use rustls::sign::CertifiedKey;
use time::{Duration, OffsetDateTime};

use super::*;
use crate::tls::Interception;
use crate::tls::authority::MAX_LEAVES;
use crate::tls::issuer::parse;

#[test]
fn t1_openssl_at_its_strictest_accepts_names_and_addresses() {
    let (files, authority) = (Files::new(), authority());
    let long = format!("{0}.{0}.{0}.test", "a".repeat(63));
    for host in [
        "api.a.test",
        "localhost",
        "a_b.test",
        &long,
        "192.0.2.1",
        "fd00::1",
    ] {
        files.assert_verifies(&authority, host);
    }
}

#[test]
fn a_leaf_is_backdated_short_lived_and_has_its_own_serial() {
    let (authority, now) = (authority(), now() + Duration::DAY);
    let [one, other] = ["a.test", "b.test"].map(|host| leaf(&authority, host, now));
    one.keys_match().unwrap();
    let [one, other] = [&one, &other].map(|leaf| parse(&leaf.cert[0]).unwrap());
    assert_eq!(
        one.validity().not_before.to_datetime(),
        now - Duration::HOUR
    );
    assert_eq!(one.validity().not_after.to_datetime(), now + Duration::DAY);
    assert_ne!(one.raw_serial(), other.raw_serial());
}

#[test]
fn a_leaf_is_renewed_at_half_its_life_or_when_the_clock_goes_back() {
    let (authority, now) = (authority(), now());
    let at = |hours| leaf(&authority, "a.test", now + Duration::hours(hours));
    let first = at(0);
    assert!(Arc::ptr_eq(&first, &at(11)));
    let second = at(12);
    assert_ne!(first.cert, second.cert);
    assert!(Arc::ptr_eq(&second, &at(13)));
    assert_ne!(second.cert, at(1).cert);
}

#[test]
fn no_leaf_outlives_the_ca() {
    let authority = authority();
    let (_, pem) = x509_parser::pem::parse_x509_pem(authority.certificate().as_bytes()).unwrap();
    let end = parse(&pem.contents).unwrap().validity().not_after;
    let last = leaf(&authority, "a.test", end.to_datetime() - Duration::HOUR);
    assert_eq!(parse(&last.cert[0]).unwrap().validity().not_after, end);

    let late = end.to_datetime() + Duration::SECOND;
    let result = authority.leaf_at(&"a.test".try_into().unwrap(), late);
    assert_fails(result, &["valid only from", "replace it"]);
}

#[test]
fn a_flood_of_names_displaces_the_idle_leaf_and_not_the_busy_one() {
    let (authority, mut now) = (authority(), now());
    let [busy, idle] = ["busy.test", "idle.test"].map(|host| leaf(&authority, host, now));
    for number in 0..MAX_LEAVES {
        now += Duration::SECOND;
        leaf(&authority, &format!("host{number}.test"), now);
        assert!(Arc::ptr_eq(&busy, &leaf(&authority, "busy.test", now)));
    }
    assert_ne!(idle.cert, leaf(&authority, "idle.test", now).cert);
}

fn authority() -> Authority {
    std::sync::Arc::into_inner(Interception::for_test(&[], &[], &[]).authority).unwrap()
}

fn leaf(authority: &Authority, host: &str, now: OffsetDateTime) -> Arc<CertifiedKey> {
    authority.leaf_at(&host.try_into().unwrap(), now).unwrap()
}

/// In whole seconds, as a certificate has it.
fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc().replace_nanosecond(0).unwrap()
}
