//! Makes a resource's URI fit for the log.

use crate::plugins::record;

/// The URI without its credentials, and no longer than an event can hold.
pub(super) fn redact(uri: &str) -> String {
    record::clip(without_credentials(uri).into(), LONGEST_URI)
}

/// The URI without the parts that hold credentials: user, password, query values and fragment.
fn without_credentials(uri: &str) -> String {
    let (mut shown, rest) = match uri.split_once("://") {
        // All of it is content.
        _ if uri
            .get(..5)
            .is_some_and(|start| start.eq_ignore_ascii_case("data:")) =>
        {
            return "data:…".to_owned();
        }
        Some((scheme, rest)) if !scheme.contains(['?', '#']) => {
            ([scheme, "://"].concat(), without_user(rest))
        }
        _ => (String::new(), uri),
    };
    let rest = rest.split('#').next().unwrap_or_default();
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    shown.push_str(path);
    // A parameter without `=` is all value.
    let keys = query
        .split('&')
        .filter_map(|pair| Some(pair.split_once('=')?.0));
    for (position, key) in keys.enumerate() {
        shown.extend([if position == 0 { "?" } else { "&" }, key, "="]);
    }
    shown
}

/// Whether [`redact`] had to leave out the end.
pub(super) fn is_cut(shown: &str) -> bool {
    shown.len() > LONGEST_URI - 4 && shown.ends_with('…')
}

/// What follows `user:password@` in the part of a URI after `://`.
fn without_user(rest: &str) -> &str {
    let authority = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
    let host = authority.rsplit('@').next().unwrap_or_default();
    // People leave `/`, `?` and `#` in passwords unescaped. The start of one then looks like a port.
    let port = host
        .rsplit(']')
        .next()
        .and_then(|end| Some(end.split_once(':')?.1));
    let is_broken = port.is_some_and(|port| port.parse::<u16>().is_err());
    match rest.rsplit_once('@') {
        // The `@` may as well be in a query's value, so neither side of it is safe to show.
        Some((before, _)) if is_broken && before.contains(['?', '#']) => "…",
        Some((_, after)) if is_broken => after,
        _ => &rest[authority.len() - host.len()..],
    }
}

/// As long as the longest path in an event.
const LONGEST_URI: usize = 2048;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_removed_and_the_rest_is_kept() {
        for (uri, shown) in [
            ("file:///home/a@b/notes.md", "file:///home/a@b/notes.md"),
            ("npm://host:80/@scope/name", "npm://host:80/@scope/name"),
            ("http://[::1]/a@b", "http://[::1]/a@b"),
            ("urn:isbn:1?key=secret", "urn:isbn:1?key="),
            ("db://me:secret@host:5432/t", "db://host:5432/t"),
            ("db://me:se@cret@host", "db://host"),
            ("db://me:se/cret@host/t", "db://host/t"),
            ("db://me:se?cret@host/t", "db://…"),
            ("https://host?to=me@secret", "https://host?to="),
            ("https://h/p?a=secret&secret&b=#secret", "https://h/p?a=&b="),
            ("note?next=https://me:secret@host", "note?next="),
            ("DATA:text/plain,secret", "data:…"),
        ] {
            assert_eq!(redact(uri), shown);
        }
    }

    #[test]
    fn a_password_longer_than_the_limit_is_removed() {
        let long = "x".repeat(10_000);
        assert_eq!(redact(&format!("db://me:{long}@host")), "db://host");
        assert_eq!(redact(&format!("db://host/{long}")).len(), LONGEST_URI);
    }
}
