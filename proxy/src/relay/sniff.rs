//! Tells from a peer's first bytes what it speaks, and where an HTTP/1 head ends. No I/O.
//!
//! It decides at the first byte that rules HTTP out, however the bytes arrive, and resumes where
//! it stopped.

use memchr::memchr;

/// Reads the start of one message.
pub(crate) struct Sniffer {
    state: State,
    scanned: usize,
}

/// What the bytes so far are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sniffed {
    /// They could begin HTTP, or something else.
    Undecided,
    /// An HTTP/1 head that has not ended.
    PartialHead,
    /// An HTTP/1 head of this length.
    Head(usize),
    Http2,
    Opaque,
}

impl Sniffer {
    pub(crate) fn request() -> Self {
        Self::new(State::Blank)
    }

    pub(crate) fn response() -> Self {
        Self::new(State::Version(0, Then::Status))
    }

    fn new(state: State) -> Self {
        Self { state, scanned: 0 }
    }

    /// Takes all the bytes so far: those of the last call, and any more.
    pub(crate) fn sniff(&mut self, bytes: &[u8]) -> Sniffed {
        if self.scanned == 0 && matches!(self.state, State::Blank) {
            if bytes.starts_with(HTTP2_PREFACE) {
                return Sniffed::Http2;
            } else if HTTP2_PREFACE.starts_with(bytes) {
                return Sniffed::Undecided;
            }
        }
        while let Some(&byte) = bytes.get(self.scanned) {
            if let State::Line = self.state {
                let Some(end) = memchr(b'\n', &bytes[self.scanned..]) else {
                    self.scanned = bytes.len();
                    break;
                };
                self.scanned += end + 1;
                self.state = State::LineStart;
                continue;
            }
            match self.state.after(byte) {
                Some(State::Ended) => return Sniffed::Head(self.scanned + 1),
                Some(state) => self.state = state,
                None => return Sniffed::Opaque,
            }
            self.scanned += 1;
        }
        match self.state {
            State::Line | State::LineStart => Sniffed::PartialHead,
            _ => Sniffed::Undecided,
        }
    }
}

#[derive(Clone, Copy)]
enum State {
    /// Empty lines may come before a request.
    Blank,
    Method(u8),
    TargetStart,
    Target,
    Version(u8, Then),
    VersionEnd(Then),
    Line,
    LineStart,
    Ended,
}

/// What follows the version.
#[derive(Clone, Copy)]
enum Then {
    Headers,
    Status,
}

impl State {
    fn after(self, byte: u8) -> Option<Self> {
        let is_token = || byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        let is_visible = byte > b' ' && byte != 0x7F;
        Some(match (self, byte) {
            (Self::Target | Self::TargetStart, _) if is_visible => Self::Target,
            (Self::Target, b' ') => Self::Version(0, Then::Headers),
            (Self::Blank, b'\r' | b'\n') => Self::Blank,
            (Self::Blank, _) if is_token() => Self::Method(1),
            (Self::Method(_), b' ') => Self::TargetStart,
            (Self::Method(length @ ..LONGEST_METHOD), _) if is_token() => Self::Method(length + 1),
            (Self::Version(7, then), b'0' | b'1') => Self::VersionEnd(then),
            (Self::Version(at @ ..7, then), _) if byte == b"HTTP/1."[usize::from(at)] => {
                Self::Version(at + 1, then)
            }
            (Self::VersionEnd(Then::Headers), b'\r') => Self::Line,
            (Self::VersionEnd(Then::Headers), b'\n') => Self::LineStart,
            (Self::VersionEnd(Then::Status), b' ') => Self::Line,
            (Self::LineStart, b'\n') => Self::Ended,
            (Self::LineStart, b'\r') => Self::LineStart,
            (Self::LineStart, _) => Self::Line,
            _ => return None,
        })
    }
}

/// Whether a server's first bytes are, or could become, an HTTP/2 SETTINGS frame.
///
/// gRPC servers send theirs without waiting for the client.
pub(crate) fn could_be_settings(bytes: &[u8]) -> bool {
    // A length under 256, type 4, no flags, stream 0.
    let header = [
        0,
        0,
        bytes.get(2).map_or(0, |length| length - length % 6),
        4,
        0,
        0,
        0,
        0,
        0,
    ];
    header
        .iter()
        .zip(bytes)
        .all(|(expected, byte)| expected == byte)
}

pub(crate) const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The longest registered method has 17 letters.
const LONGEST_METHOD: u8 = 32;

#[cfg(test)]
mod tests {
    use super::Sniffed::*;
    use super::*;

    /// The verdict on `bytes` whole, checked to be the verdict on them a byte at a time too.
    fn sniff(new: fn() -> Sniffer, bytes: &[u8]) -> Sniffed {
        let mut sniffer = new();
        let mut verdicts = (0..=bytes.len()).map(|end| sniffer.sniff(&bytes[..end]));
        let decided = verdicts.find(|verdict| !matches!(verdict, Undecided | PartialHead));
        let whole = new().sniff(bytes);
        assert_eq!(
            decided.unwrap_or_else(|| sniffer.sniff(bytes)),
            whole,
            "{:?}",
            bytes.escape_ascii().to_string()
        );
        whole
    }

    #[test]
    fn requests_are_told_from_everything_else() {
        let cases: &[(&[u8], Sniffed)] = &[
            (b"GET / HTTP/1.1\r\nHost: a\r\n\r\nbody", Head(27)),
            (b"\r\nPROPFIND /\xC3\xA9 HTTP/1.0\n\n", Head(25)),
            (b"POST / HTTP/1.1\r\nHost", PartialHead),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0", Http2),
            (b"PING", Undecided),
            (b"PING\r\n", Opaque),
            (b"GET key\r\n", Opaque),
            (b"SSH-2.0-OpenSSH_9.2 Debian\r\n", Opaque),
            (b"OPTIONS * RTSP/1.0\r\n", Opaque),
            (b"\x16\x03\x01", Opaque),
        ];
        for (bytes, expected) in cases {
            assert_eq!(sniff(Sniffer::request, bytes), *expected);
        }
    }

    #[test]
    fn responses_are_told_from_everything_else() {
        assert_eq!(sniff(Sniffer::response, b"HTTP/1.1 204\r\n\r\n"), Head(16));
        assert_eq!(
            sniff(Sniffer::response, b"HTTP/1.0 200 OK\r\n"),
            PartialHead
        );
        assert_eq!(sniff(Sniffer::response, b"<html>"), Opaque);
    }

    #[test]
    fn a_settings_frame_is_told_from_a_greeting() {
        assert!(could_be_settings(b"\0\0\x06\x04\0\0\0\0\0\0\x05\0\0\x40\0"));
        assert!(could_be_settings(b"\0\0"));
        assert!(!could_be_settings(b"220 hi\r\n"));
        assert!(!could_be_settings(b"\0\0\x07\x04"));
    }

    #[test]
    fn the_verdict_does_not_depend_on_how_bytes_arrive() {
        const TOKENS: &[&[u8]] = &[
            b"GET / HTTP/1.1",
            b"HTTP/1.1 200",
            b"PRI * HTTP/2.0",
            b"SM",
            b"P",
            b" ",
            b"\r\n",
            b"\r\n\r\n",
            b"\n",
            b"\r",
            b"a: b",
            b"\0",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..10_000 {
            let tokens = (0..random.usize(..7)).map(|_| TOKENS[random.usize(..TOKENS.len())]);
            let bytes = tokens.collect::<Vec<_>>().concat();
            for new in [Sniffer::request, Sniffer::response] {
                if let Head(length) = sniff(new, &bytes) {
                    assert_eq!(bytes[length - 1], b'\n');
                }
            }
        }
    }
}
