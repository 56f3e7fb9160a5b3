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
        Self::new(State::Status)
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
            let rest = &bytes[self.scanned..];
            let mut step = 1;
            self.state = match (self.state, byte) {
                (State::Line | State::RequestLine, _) => {
                    let end = memchr(b'\n', rest);
                    step = end.map_or(rest.len(), |end| end + 1);
                    let line = &bytes[..self.scanned + step];
                    let is_request_line = matches!(self.state, State::RequestLine);
                    if is_request_line
                        && (has_control(&rest[..step]) || (end.is_some() && !ends_in_version(line)))
                    {
                        return Sniffed::Opaque;
                    }
                    end.map_or(self.state, |_| State::LineStart)
                }
                (State::LineStart, b'\n') => return Sniffed::Head(self.scanned + 1),
                (State::LineStart, b'\r') => State::LineStart,
                (State::LineStart, _) => State::Line,
                (State::Blank, b'\r' | b'\n') => State::Blank,
                (State::Blank, _) if is_token(byte) => State::Method(1),
                (State::Method(_), b' ' | b'\t') => State::RequestLine,
                (State::Method(length @ ..LONGEST_METHOD), _) if is_token(byte) => {
                    State::Method(length + 1)
                }
                (State::Status, _) => match STATUS_LINE.get(self.scanned) {
                    None => State::Line,
                    Some(&expected) if byte == expected => State::Status,
                    Some(_) => return Sniffed::Opaque,
                },
                (State::Blank | State::Method(_), _) => return Sniffed::Opaque,
            };
            self.scanned += step;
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
    /// After the method.
    RequestLine,
    /// At the start of a response.
    Status,
    Line,
    LineStart,
}

fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte)
}

fn has_control(bytes: &[u8]) -> bool {
    bytes
        .iter()
        .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// As lenient as any server, so that no request can pass for another protocol by its spelling.
fn ends_in_version(line: &[u8]) -> bool {
    let mut words = line.trim_ascii_end().rsplit(u8::is_ascii_whitespace);
    let name = words.next().and_then(|version| version.get(..5));
    name.is_some_and(|name| name.eq_ignore_ascii_case(b"HTTP/"))
}

/// Whether bytes that are opaque begin with a line that a lenient server could take for a request's.
pub(super) fn is_near_http(bytes: &[u8]) -> bool {
    let bytes = bytes.trim_ascii_start();
    let line = &bytes[..memchr(b'\n', bytes).unwrap_or(0)];
    let end = line.trim_ascii_end().last_chunk::<9>();
    end.is_some_and(|end| {
        end[0].is_ascii_whitespace() && end[1..8].eq_ignore_ascii_case(STATUS_LINE)
    })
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

const STATUS_LINE: &[u8] = b"HTTP/1.";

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
            (b"GET  /a b\thttp/1.2 \r\n", PartialHead),
            (b"GET \0", Opaque),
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
