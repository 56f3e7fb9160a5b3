//! Hides the credentials in URLs: user, password, query values and fragment.
//!
//! Text that only looks like a URL may be a command. So whatever is hidden leaves a mark, a shell's
//! punctuation stays, and the host that is shown is the one that a client would call.

use super::secrets::{HIDDEN, is_in_word};

pub(super) fn hide_in_text(mut text: &str) -> String {
    let mut shown = String::new();
    while let Some(start) = text.find("://") {
        let (before, rest) = text.split_at(start);
        let (url, after) = rest.split_at(length(rest));
        shown.extend([before, &hide(url)]);
        text = after;
    }
    shown + text
}

pub(super) fn hide(url: &str) -> String {
    let mut shown = String::new();
    let rest = match url.split_once("://") {
        Some((scheme, rest)) if !scheme.contains(['?', '#']) => {
            shown.extend([scheme, "://"]);
            hide_user(rest, &mut shown)
        }
        _ => url,
    };
    let (rest, fragment) = split_before(rest, &['#']);
    let (path, query) = split_before(rest, &['?']);
    shown.push_str(path);
    if let Some(query) = query.strip_prefix('?') {
        shown.extend(["?", &hide_in_query(query)]);
    }
    if let Some(fragment) = fragment.strip_prefix('#') {
        shown.extend(["#", &mask(fragment)]);
    }
    shown
}

pub(super) fn hide_in_query(query: &str) -> String {
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((key, value)) => format!("{key}={}", mask(value)),
        None => mask(pair),
    });
    Vec::from_iter(pairs).join("&")
}

/// Shows the start of what follows `://`, up to the end of its credentials, and returns the rest.
fn hide_user<'a>(text: &'a str, shown: &mut String) -> &'a str {
    // Browsers and Node end the authority at a backslash.
    let (authority, rest) = split_before(text, &['/', '?', '#', '\\']);
    let (user, host) = authority.split_at(authority.rfind('@').unwrap_or(0));
    // People leave `/`, `?` and `#` in passwords unescaped. The start of one then looks like a port.
    let is_password = host.split_once(':').is_some_and(|(_, port)| {
        port.chars().all(is_in_word) && port.contains(|it: char| it.is_ascii_alphabetic())
    });
    if is_password
        && let Some((name, after)) = text.split_once(':')
        && let Some(end) = after.rfind('@')
    {
        shown.extend([name, ":", &mask(&after[..end])]);
        return &after[end..];
    }
    shown.extend([&mask(user), host]);
    // Other clients read on, as in `smb://domain\user:password@host`.
    let (more, _) = split_before(rest, &['/', '?', '#']);
    let (user, rest) = rest.split_at(more.rfind('@').unwrap_or(0));
    shown.push_str(&mask(user));
    rest
}

/// A mark for each stretch between a shell's punctuation.
fn mask(secret: &str) -> String {
    let mut shown = String::new();
    for piece in secret.split_inclusive(PUNCTUATION) {
        let stretch = piece.strip_suffix("$(");
        let stretch = stretch.unwrap_or_else(|| piece.trim_end_matches(PUNCTUATION));
        let mark = if stretch.is_empty() { "" } else { HIDDEN };
        shown.extend([mark, &piece[stretch.len()..]]);
    }
    shown
}

/// A password may have a shell's punctuation. After the `?`, that is taken for a command's.
fn length(text: &str) -> usize {
    let mut is_past_path = false;
    let end = text.char_indices().find(|&(index, character)| {
        is_past_path |= matches!(character, '?' | '#');
        character.is_whitespace()
            || "\"'`<>".contains(character)
            || (is_past_path && (";|$()\\".contains(character) || text[index..].starts_with("&&")))
    });
    end.map_or(text.len(), |(index, _)| index)
}

fn split_before<'a>(text: &'a str, ends: &[char]) -> (&'a str, &'a str) {
    text.split_at(text.find(ends).unwrap_or(text.len()))
}

const PUNCTUATION: [char; 6] = [';', '|', '&', '(', ')', '\\'];
