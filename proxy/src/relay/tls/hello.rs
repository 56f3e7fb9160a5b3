//! Reads a TLS ClientHello (RFC 8446, 4.1.2; RFC 6066, 3; RFC 7301). No I/O.
//!
//! rustls rejects hellos that servers accept, and those must pass with their names all the same.

use std::task::Poll;

/// What a client asks for.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) name: Option<String>,
    /// Its ALPN list.
    pub(crate) protocols: Vec<Vec<u8>>,
}

impl Hello {
    /// Whether `bytes` begin as a hello does.
    pub(super) fn begins(bytes: &[u8]) -> bool {
        matches!(bytes, [HANDSHAKE, 3, ..])
    }

    /// The hello in a client's first bytes. Pending while they are part of one.
    pub(crate) fn read(bytes: &[u8]) -> Poll<Option<Self>> {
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
                return Poll::Ready(Some(Self {
                    name: extension(hello, SERVER_NAME).and_then(host_name),
                    protocols: extension(hello, ALPN).map_or_else(Vec::new, protocols),
                }));
            }
        }
        Poll::Ready(None)
    }
}

/// The list that an extension holds.
fn extension<'a>(mut hello: Reader<'a>, wanted: &[u8]) -> Option<Reader<'a>> {
    // The version and random, then the session id, cipher suites and compression methods.
    hello.take(2 + 32)?;
    for width in [1, 2, 1] {
        hello.vector(width)?;
    }
    let mut extensions = hello.vector(2)?;
    loop {
        let (kind, mut body) = (extensions.take(2)?, extensions.vector(2)?);
        if kind == wanted {
            return body.vector(2);
        }
    }
}

fn host_name(mut names: Reader<'_>) -> Option<String> {
    let (kind, Reader(name)) = (names.take(1)?, names.vector(2)?);
    let is_host =
        kind == [0] && (1..=255).contains(&name.len()) && name.iter().all(u8::is_ascii_graphic);
    is_host.then(|| String::from_utf8_lossy(name).into_owned())
}

fn protocols(mut list: Reader<'_>) -> Vec<Vec<u8>> {
    let names = std::iter::from_fn(|| list.vector(1)).map(|Reader(name)| name.to_vec());
    names.filter(|name| !name.is_empty()).collect()
}

#[derive(Clone, Copy)]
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
const ALPN: &[u8] = &[0, 16];

/// Ten times a post-quantum hello. With [`MOST_RECORDS`], it bounds the work that each read costs.
const LONGEST_HELLO: usize = 20 << 10;
const MOST_RECORDS: usize = 256;

#[cfg(test)]
pub(in crate::relay) mod tests {
    use super::*;

    fn server_name(bytes: &[u8]) -> Poll<Option<String>> {
        Hello::read(bytes).map(|hello| hello?.name)
    }

    fn vector(width: usize, body: &[u8]) -> Vec<u8> {
        [&body.len().to_be_bytes()[8 - width..], body].concat()
    }

    /// A ClientHello whose name comes after a 2 KiB key share and a GREASE ECH extension, in records
    /// of at most `record` bytes.
    pub(in crate::relay) fn hello(name: Option<&str>, record: usize) -> Vec<u8> {
        let mut extensions = [vec![0, 51], vector(2, &[7; 2048])].concat();
        extensions.extend([vec![0xFE, 0x0D], vector(2, &[5; 218])].concat());
        extensions.extend([ALPN, &vector(2, &vector(2, b"\x02h2\0\x08http/1.1"))].concat());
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
    fn t4_the_name_is_found_once_the_hello_is_whole() {
        for record in [100, 16_384] {
            let bytes = hello(Some("api.example.com"), record);
            assert!((0..bytes.len()).all(|end| server_name(&bytes[..end]).is_pending()));
            let whole = Hello {
                name: Some("api.example.com".to_owned()),
                protocols: vec![b"h2".to_vec(), b"http/1.1".to_vec()],
            };
            assert_eq!(Hello::read(&bytes), Poll::Ready(Some(whole)));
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
