//! The strings of a JSON document, decoded, whatever its structure.

use memchr::memchr2;

/// Gives `visit` each string that is a value, with its key if it has one, in one pass.
pub(super) fn for_each(mut json: &[u8], mut visit: impl FnMut(&[u8], &[u8])) {
    let (mut key, mut text) = (Vec::new(), Vec::new());
    while let Some(quote) = memchr::memchr(b'"', json) {
        if json[..quote].trim_ascii() != b":" {
            key.clear();
        }
        json = &json[quote + 1..];
        text.clear();
        decode(&mut json, &mut text);
        if json.trim_ascii_start().starts_with(b":") {
            std::mem::swap(&mut key, &mut text);
        } else {
            visit(&key, &text);
        }
    }
}

/// The longest value that is a string.
pub(crate) fn longest_string(json: &[u8]) -> String {
    let mut longest = Vec::new();
    for_each(json, |_, text| {
        if text.len() > longest.len() {
            text.clone_into(&mut longest);
        }
    });
    String::from_utf8_lossy(&longest).into_owned()
}

/// Consumes the rest of a string.
fn decode(json: &mut &[u8], text: &mut Vec<u8>) {
    while let Some(stop) = memchr2(b'"', b'\\', json) {
        text.extend_from_slice(&json[..stop]);
        let is_end = json[stop] == b'"';
        *json = &json[stop + 1..];
        if is_end {
            return;
        }
        let character = escape(json).unwrap_or(char::REPLACEMENT_CHARACTER);
        text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    *json = &[];
}

/// Consumes what follows a backslash.
pub(crate) fn escape(input: &mut &[u8]) -> Option<char> {
    Some(match *input.split_off_first()? {
        byte @ (b'"' | b'\\' | b'/') => char::from(byte),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'u' => {
            let first = code_unit(input)?;
            *input = &input[4..];
            let second = input.strip_prefix(b"\\u").and_then(code_unit);
            let decoded = char::decode_utf16(std::iter::once(first).chain(second))
                .next()?
                .ok()?;
            if decoded.len_utf16() == 2 {
                *input = &input[6..];
            }
            decoded
        }
        _ => return None,
    })
}

fn code_unit(input: &[u8]) -> Option<u16> {
    input.get(..4)?.iter().try_fold(0, |unit, digit| {
        Some(unit << 4 | char::from(*digit).to_digit(16)? as u16)
    })
}
