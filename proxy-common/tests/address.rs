//! Addresses mean the same to the kernel programs as to `std`.

use std::net::IpAddr;

use weir_common::Address;

#[test]
fn addresses_convert_and_classify() {
    for (text, is_v4, is_loopback, is_scoped) in [
        ("192.0.2.1", true, false, false),
        ("127.9.9.9", true, true, false),
        ("0.0.0.0", true, true, false),
        ("::ffff:127.0.0.1", true, true, false),
        ("::", false, true, false),
        ("::1", false, true, false),
        ("::2", false, false, false),
        ("2001:db8::7f00:1", false, false, false),
        ("febf::1", false, false, true),
        ("fec0::1", false, false, false),
    ] {
        let parsed: IpAddr = text.parse().unwrap();
        let address = Address::from(parsed);
        assert_eq!(IpAddr::from(address), parsed.to_canonical());
        assert_eq!(
            (address.is_v4(), address.is_loopback(), address.is_scoped()),
            (is_v4, is_loopback, is_scoped),
            "{text}"
        );
    }
}
