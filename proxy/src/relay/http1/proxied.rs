//! A request to a forward proxy: where it is to go, the head that its origin gets, and what that
//! may answer.

use std::fmt;

use bytes::Bytes;
use http::header::CONNECTION;
use http::uri::{Authority, Scheme};
use http::{Method, StatusCode};

use super::head::{has_framing, is_ambiguous, lines, value};
use super::parse::{self, Framing, Response};
use super::{keeps_alive, lists};
use crate::pipeline::Head;
use crate::relay::exchange::Stop;
use crate::relay::forward::Asked;

/// A well-formed request.
pub(in crate::relay) struct Proxied {
    pub(in crate::relay) head: Head,
    pub(in crate::relay) keeps_alive: bool,
}

/// A server, as a request names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::relay) struct Origin {
    /// In lower case, and without brackets.
    pub(in crate::relay) host: String,
    pub(in crate::relay) port: u16,
    /// Weir itself is to speak TLS to it.
    pub(in crate::relay) is_secure: bool,
}

impl Proxied {
    pub(in crate::relay) fn parse(bytes: &Bytes) -> Option<Self> {
        let parse::Request { head, version, .. } = parse::request(bytes)?;
        Some(Self {
            keeps_alive: keeps_alive(&head, version),
            head,
        })
    }

    pub(in crate::relay) fn origin(&self) -> Result<Origin, (StatusCode, &'static str)> {
        let uri = &self.head.uri;
        let bad = |reason| (StatusCode::BAD_REQUEST, reason);
        let is_secure = match (uri.scheme(), self.head.method == Method::CONNECT) {
            (None, false) => return Err(bad(NOT_FOR_A_PROXY)),
            (Some(_), true) => return Err(bad("CONNECT takes a host and a port")),
            (None, true) => None,
            (Some(scheme), _) if *scheme == Scheme::HTTP => Some(false),
            (Some(scheme), _) if *scheme == Scheme::HTTPS => Some(true),
            (Some(_), _) => {
                let reason = "the URL is neither http nor https: use CONNECT";
                return Err((StatusCode::NOT_IMPLEMENTED, reason));
            }
        };
        let origin = uri.authority().and_then(|name| Origin::of(name, is_secure));
        origin.ok_or(bad(
            "the target needs a host, a valid port and no user name",
        ))
    }

    /// The head in origin form, with a `Host` that names `origin` and nothing that is meant for the
    /// proxy (RFC 9112, 3.2). All else is as it came.
    pub(in crate::relay) fn for_origin(&self, bytes: &[u8], origin: &Origin) -> Option<Vec<u8>> {
        let mut lines = lines(bytes.trim_ascii_start());
        let first = lines.next()?;
        let start = first.iter().position(u8::is_ascii_whitespace)?;
        let (method, target) = (&first[..start], first[start..].trim_ascii_start());
        let after_scheme = &target[memchr::memmem::find(target, b"://")? + 3..];
        let ends_authority = |byte: &u8| b"/?#".contains(byte) || byte.is_ascii_whitespace();
        let rest = &after_scheme[after_scheme.iter().position(ends_authority)?..];
        let root: &[u8] = match rest[0] {
            b'/' => b"",
            b' ' if self.head.method == Method::OPTIONS => b"*",
            _ => b"/",
        };
        let mut edited = [method, b" ", root, rest].concat();

        let names_origin = |host: &[u8]| {
            let host = Authority::try_from(host).ok();
            host.and_then(|host| Origin::of(&host, Some(origin.is_secure)))
                .is_some_and(|named| named == *origin)
        };
        // One that is right stays as it is spelt, since it may be signed.
        let mut hosts = self.head.headers.get_all(http::header::HOST).iter();
        let is_right = hosts
            .next()
            .is_some_and(|host| names_origin(host.as_bytes()))
            && hosts.next().is_none();
        if !is_right {
            edited.extend(format!("Host: {}\r\n", self.head.uri.authority()?).bytes());
        }
        let is_for_proxy = |line: &[u8]| {
            let start = line.first_chunk::<6>();
            start.is_some_and(|start| start.eq_ignore_ascii_case(b"proxy-"))
        };
        let kept =
            |line: &&[u8]| !is_for_proxy(line) && (is_right || value(line, "host").is_none());
        edited.extend(lines.filter(kept).flatten());
        Some(edited)
    }
}

impl Origin {
    /// With no scheme to say whether it `is_secure`, there is no default port.
    fn of(authority: &Authority, is_secure: Option<bool>) -> Option<Self> {
        let host = authority.host();
        // `Authority` takes a port that is out of range for an absent one.
        let port = match authority.as_str().strip_prefix(host)? {
            "" | ":" => is_secure.map(|is_secure| if is_secure { 443 } else { 80 })?,
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let is_valid = (1..=LONGEST_NAME).contains(&host.len()) && port != 0;
        is_valid.then_some(Self {
            host,
            port,
            is_secure: is_secure == Some(true),
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Refuses a response that the client could take to end before Weir does, since the client's next
/// request may be for another origin. Notes if it is the connection's last.
pub(super) fn admit_response(asked: &Asked, head: &[u8], response: &Response) -> Result<(), Stop> {
    let Asked::Exchange {
        keeps_alive,
        offers_upgrade,
    } = asked
    else {
        return Ok(());
    };
    let is_in_doubt = match response.framing {
        _ if response.status == StatusCode::SWITCHING_PROTOCOLS => !offers_upgrade,
        Framing::Length(0) => false,
        Framing::Length(_) | Framing::Chunked(_) => is_ambiguous(head),
        Framing::UntilClose => has_framing(head),
    };
    if is_in_doubt {
        return Err(Stop::Broken);
    }
    if matches!(response.framing, Framing::UntilClose)
        || !head.starts_with(b"HTTP/1.1")
        || lists(&response.headers, CONNECTION, "close")
    {
        keeps_alive.set(false);
    }
    Ok(())
}

pub(in crate::relay) const NOT_FOR_A_PROXY: &str = "this is a forward proxy, which takes CONNECT and \
    absolute URLs in plain HTTP/1: name it in HTTP_PROXY and HTTPS_PROXY, as http://ADDRESS:PORT";

/// With its last dot.
const LONGEST_NAME: usize = 254;
