//! Finds the server name in a TLS ClientHello (RFC 8446, 4.1.2; RFC 6066, 3). No I/O.

use std::task::Poll;

/// The name in a client's first bytes. Pending while they are part of a ClientHello.
pub(crate) fn server_name(bytes: &[u8]) -> Poll<Option<String>> {
    let mut records = Reader(bytes);
    let mut handshake = Vec::new();
    for _ in 0..MOST_RECORDS {
        if !matches!(records.0, [] | [HANDSHAKE] | [HANDSHAKE, 3, ..]) {
            break;
        }
        let Some(Reader(fragment)) = records.take(3).and_then(|_| records.vector(2)) else {
            return Poll::Pending;
        };
        handshake.extend_from_slice(fragment);
        let mut message = Reader(&handshake);
        if message.take(1) != Some(&[CLIENT_HELLO]) || handshake.len() > LONGEST_HELLO {
            break;
        }
        if let Some(hello) = message.vector(3) {
            return Poll::Ready(find_name(hello));
        }
    }
    Poll::Ready(None)
}

fn find_name(mut hello: Reader<'_>) -> Option<String> {
    // The version and random, then the session id, cipher suites and compression methods.
    hello.take(2 + 32)?;
    for width in [1, 2, 1] {
        hello.vector(width)?;
    }
    let mut extensions = hello.vector(2)?;
    let mut names = loop {
        let (kind, mut body) = (extensions.take(2)?, extensions.vector(2)?);
        if kind == SERVER_NAME {
            break body.vector(2)?;
        }
    };
    let (kind, Reader(name)) = (names.take(1)?, names.vector(2)?);
    let is_host =
        kind == [0] && (1..=255).contains(&name.len()) && name.iter().all(u8::is_ascii_graphic);
    is_host.then(|| String::from_utf8_lossy(name).into_owned())
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Bytes that come after their length, which is `width` bytes wide.
    fn vector(&mut self, width: usize) -> Option<Self> {
        let digits = self.take(width)?.iter();
        let length = digits.fold(0, |length, &digit| length << 8 | usize::from(digit));
        self.take(length).map(Self)
    }
}

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];

/// Ten times a post-quantum hello. With [`MOST_RECORDS`], it bounds the work that each read costs.
const LONGEST_HELLO: usize = 20 << 10;
const MOST_RECORDS: usize = 256;

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    fn vector(width: usize, body: &[u8]) -> Vec<u8> {
        [&body.len().to_be_bytes()[8 - width..], body].concat()
    }

    /// A ClientHello whose name comes after a 2 KiB key share, in records of at most `record` bytes.
    pub(in crate::relay) fn hello(name: Option<&str>, record: usize) -> Vec<u8> {
        let mut extensions = [vec![0, 51], vector(2, &[7; 2048])].concat();
        if let Some(name) = name {
            let names = vector(2, &[vec![0], vector(2, name.as_bytes())].concat());
            extensions.extend([vec![0, 0], vector(2, &names)].concat());
        }
        let parts = [
            vec![3; 34],
            vector(1, &[9; 32]),
            vector(2, &[0x13, 1]),
            vector(1, &[0]),
            vector(2, &extensions),
        ];
        let message = [vec![CLIENT_HELLO], vector(3, &parts.concat())].concat();
        let records = message
            .chunks(record)
            .map(|part| [vec![HANDSHAKE, 3, 1], vector(2, part)].concat());
        records.flatten().collect()
    }

    #[test]
    fn the_name_is_found_once_the_hello_is_whole() {
        for record in [100, 16_384] {
            let bytes = hello(Some("api.example.com"), record);
            assert!((0..bytes.len()).all(|end| server_name(&bytes[..end]).is_pending()));
            assert_eq!(
                server_name(&bytes),
                Poll::Ready(Some("api.example.com".to_owned()))
            );
        }
    }

    #[test]
    fn what_names_no_host_gives_none() {
        for bytes in [
            hello(None, 500),
            hello(Some("a\nb"), 500),
            b"\x16\x04".to_vec(),
            b"PING".to_vec(),
        ] {
            assert_eq!(server_name(&bytes), Poll::Ready(None));
        }
    }

    #[test]
    fn a_damaged_hello_gives_a_printable_name_or_none() {
        let mut random = fastrand::Rng::with_seed(3);
        let intact = hello(Some("example.com"), 4000);
        for _ in 0..5000 {
            let mut bytes = intact.clone();
            let at = if random.bool() {
                random.usize(..100)
            } else {
                bytes.len() - random.usize(1..30)
            };
            bytes[at] = random.u8(..);
            if let Poll::Ready(Some(name)) = server_name(&bytes) {
                assert!(name.bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }
}
