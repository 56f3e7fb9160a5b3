//! Finds JSON in encodings that servers read and plugins do not. No I/O.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use crate::pipeline::{Bodies, Lead};

/// Whether a body begins as JSON does in UTF-16 or UTF-32, which servers tell from these bytes alone.
/// `None` until more of it has come, which is never past [`TELLING`] bytes.
pub(super) fn is_wide_json(beginning: &[u8]) -> Option<bool> {
    let mut verdict = Some(false);
    for (width, low) in [(2, 0), (2, 1), (4, 0), (4, 3)] {
        let mark = &[0xFF, 0xFE, 0, 0][..width];
        let mark: Vec<u8> = match low {
            0 => mark.to_vec(),
            _ => mark.iter().rev().copied().collect(),
        };
        if beginning.len() < width && mark.starts_with(beginning) {
            verdict = None;
        }
        let text = beginning.strip_prefix(&*mark).unwrap_or(beginning);
        let fits = |(at, byte): (usize, &u8)| match at % width == low {
            true => b" \t\r\n{[".contains(byte) || (at >= width && VALUE_STARTS.contains(byte)),
            false => *byte == 0,
        };
        match text.iter().enumerate().take(2 * width).all(fits) {
            true if text.len() >= 2 * width => return Some(true),
            true => verdict = None,
            false => {}
        }
    }
    verdict
}

/// Whether a body that is said to be compressed is JSON as it stands. Compressed bytes may begin as
/// JSON does, but do not go on to close an object that has a member, with only text between strings.
pub(super) fn is_bare_json(body: &[u8]) -> bool {
    if is_wide_json(body) == Some(true) {
        return true;
    }
    let mut lead = Lead::default();
    let mut bytes = body.iter().copied();
    if bytes.find_map(|byte| lead.read(&[byte])) != Some(Bodies::Json) {
        return false;
    }
    let (mut is_quoted, mut has_member) = (false, false);
    while let Some(byte) = bytes.next() {
        match (is_quoted, byte) {
            (_, b'"') => is_quoted = !is_quoted,
            (true, b'\\') => drop(bytes.next()),
            (false, b':') => has_member = true,
            (false, b'}') if has_member => return true,
            (true, _) | (false, b'\t'..=b'\r' | b' '..=b'~') => {}
            (false, _) => return false,
        }
    }
    false
}

/// Whether any `Content-Type` names a charset in which a server may not read ASCII as ASCII.
pub(super) fn has_foreign_charset(headers: &HeaderMap) -> bool {
    headers.get_all(CONTENT_TYPE).iter().any(|value| {
        let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
        let parameters = value.split([';', ',']).filter_map(|it| it.split_once('='));
        let mut charsets = parameters.filter(|(name, _)| name.trim().starts_with("charset"));
        charsets.any(|(_, name)| !PLAIN.contains(&name.trim_matches([' ', '\t', '"'])))
    })
}

/// A byte order mark and two characters of UTF-32.
pub(super) const TELLING: usize = 12;

/// How a key or a batch's first member begins, if that is no object or array.
const VALUE_STARTS: &[u8] = b"\"-0123456789tfnNI";

/// Older HTTP libraries declare the Latin ones by default.
const PLAIN: [&str; 7] = [
    "utf-8",
    "utf8",
    "us-ascii",
    "ascii",
    "iso-8859-1",
    "latin1",
    "windows-1252",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_json_is_found_however_it_arrives() {
        for text in ["{\"a\":1}", "\u{feff}[{}]", "\n  {}", "\u{feff} {}"] {
            let (units, letters) = (|| text.encode_utf16(), || text.chars().map(u32::from));
            let encodings: [Vec<u8>; 4] = [
                units().flat_map(u16::to_le_bytes).collect(),
                units().flat_map(u16::to_be_bytes).collect(),
                letters().flat_map(u32::to_le_bytes).collect(),
                letters().flat_map(u32::to_be_bytes).collect(),
            ];
            for bytes in encodings {
                let ends = 0..=bytes.len().min(TELLING);
                let mut verdicts = ends.filter_map(|end| is_wide_json(&bytes[..end]));
                assert_eq!(verdicts.next(), Some(true), "{bytes:?}");
            }
        }
    }

    #[test]
    fn grpc_video_and_other_text_are_not_wide_json() {
        for bytes in [
            &b"\0\0\0\0\0"[..],
            b"\0\0\0\0{\n",
            b"\0\0\0{\0\n",
            b"\0\0\0 ftyp",
            b"\xFF\xFEa\0",
            b"{}",
        ] {
            assert_eq!(is_wide_json(bytes), Some(false), "{bytes:?}");
        }
    }
}
