//! Reads and edits an HTTP/1 head as the bytes that it is.

use bytes::Bytes;

/// Whether a peer could take the message to end elsewhere than hyper does (RFC 9112, 6.3).
pub(super) fn is_ambiguous(head: &[u8]) -> bool {
    let mut lengths = values(head, "content-length");
    let Some(first) = lengths.next() else {
        return false;
    };
    lengths.any(|other| other != first) || values(head, "transfer-encoding").next().is_some()
}

/// Whether any line, however malformed, says where the body ends.
pub(super) fn has_framing(head: &[u8]) -> bool {
    let mut framing = values(head, "content-length").chain(values(head, "transfer-encoding"));
    framing.next().is_some()
}

/// The length of a request's body, if that is beyond doubt without a parse.
pub(super) fn plain_length(head: &[u8]) -> Option<u64> {
    let mut length = None;
    for line in lines(head) {
        if let Some(digits) = value(line, "content-length") {
            length = Some(decimal(digits).filter(|_| length.is_none())?);
        } else if value(line, "transfer-encoding").is_some() {
            return None;
        }
    }
    length.or(Some(0))
}

/// Digits alone, and too few to overflow.
pub(super) fn decimal(digits: &[u8]) -> Option<u64> {
    let is_plain = (1..=18).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    let add = |number, digit: &u8| number * 10 + u64::from(digit - b'0');
    is_plain.then(|| digits.iter().fold(0, add))
}

/// The head as hyper is to parse it. Servers accept targets that hyper's `Uri` does not, such as
/// one with quotes in its query, so those bytes are percent-encoded.
pub(super) fn with_plain_target(head: &Bytes) -> Bytes {
    let head = head.slice(head.len() - head.trim_ascii_start().len()..);
    let line = lines(&head).next().unwrap_or_default();
    let is_odd = |byte: u8| matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..);
    if !line.iter().copied().any(is_odd) {
        return head;
    }
    let mut plain = Vec::with_capacity(head.len());
    for &byte in line {
        match is_odd(byte) {
            true => plain.extend(format!("%{byte:02X}").bytes()),
            false => plain.push(byte),
        }
    }
    plain.extend(&head[line.len()..]);
    plain.into()
}

/// Whether a request's target has a `#`. hyper drops what follows, and some servers route by it.
pub(super) fn has_fragment(head: &[u8]) -> bool {
    let line = lines(head.trim_ascii_start()).next();
    line.is_some_and(|line| line.contains(&b'#'))
}

/// The status of a response that another will follow.
pub(super) fn interim_status(head: &[u8]) -> Option<&[u8]> {
    let status = head.get("HTTP/1.1 ".len()..)?.get(..3)?;
    (status[0] == b'1' && status != b"101").then_some(status)
}

/// The head for an uncompressed body that replaces the original, with a `field` that says how it ends.
pub(super) fn for_replacement(head: &[u8], field: &str) -> Vec<u8> {
    let describes_original = |line: &[u8]| {
        let mut names = crate::relay::exchange::OF_THE_ORIGINAL.iter();
        names.any(|name| value(line, name).is_some())
    };
    let kept =
        lines(head).filter(|line| !line.trim_ascii().is_empty() && !describes_original(line));
    let mut edited: Vec<u8> = kept.flatten().copied().collect();
    edited.extend(format!("{field}\r\n\r\n").bytes());
    edited
}

/// The head without an offer to upgrade, if HTTP/2 is among what that offers (RFC 7540, 3.2).
pub(super) fn without_h2c(head: Bytes) -> Bytes {
    let is = |token: &[u8], name: &str| token.eq_ignore_ascii_case(name.as_bytes());
    let is_http2 = |token| is(token, "h2c") || is(token, "h2");
    if !values(&head, "upgrade").flat_map(tokens).any(is_http2) {
        return head;
    }
    let mut edited = Vec::with_capacity(head.len());
    for line in lines(&head) {
        if let Some(options) = value(line, "connection") {
            let is_kept = |option: &&[u8]| !H2C_OFFER.iter().any(|name| is(option, name));
            let kept: Vec<_> = tokens(options).filter(is_kept).collect();
            if !kept.is_empty() {
                edited.extend([b"Connection: ", &*kept.join(&b", "[..]), b"\r\n"].concat());
            }
        } else if H2C_OFFER.iter().all(|name| value(line, name).is_none()) {
            edited.extend(line);
        }
    }
    edited.into()
}

/// A response's head, made to say that it is its connection's last.
pub(super) fn with_close(head: &[u8]) -> Bytes {
    let asks_to_stay = |line: &[u8]| {
        value(line, "connection").is_some_and(|option| option.eq_ignore_ascii_case(b"keep-alive"))
    };
    let mut lines = lines(head).filter(|line| !asks_to_stay(line));
    // Before the other fields, since some clients read only the first of a name.
    let mut edited = [lines.next().unwrap_or_default(), b"Connection: close\r\n"].concat();
    edited.extend(lines.flatten());
    edited.into()
}

fn tokens(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn values<'a>(head: &'a [u8], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    lines(head).filter_map(move |line| value(line, name))
}

pub(super) fn value<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (start, rest) = line.split_at_checked(name.len())?;
    let value = rest.trim_ascii_start().strip_prefix(b":")?;
    start
        .eq_ignore_ascii_case(name.as_bytes())
        .then(|| value.trim_ascii())
}

/// Each line, with its line end.
pub(super) fn lines(mut head: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || head.split_off(..=memchr::memchr(b'\n', head)?))
}

/// The headers of that offer, which `Connection` lists too.
const H2C_OFFER: [&str; 2] = ["upgrade", "http2-settings"];
