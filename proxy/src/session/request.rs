//! What a request's head says about its session, and which inbound requests are turns.

use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, Method, Uri};

use super::inbound::Role;
use super::{Caller, Clues, Digest, Name, Protocol, Said, strings};

/// A request, once the parsers have seen it.
#[derive(Clone, Copy)]
pub(crate) struct Asked<'a> {
    pub(crate) method: &'a Method,
    pub(crate) uri: &'a Uri,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) body: Option<&'a [u8]>,
}

impl Asked<'_> {
    /// The value of the first of these headers that it has.
    pub(super) fn name(&self, headers: &[HeaderName]) -> Option<Name> {
        let mut values = headers.iter().filter_map(|name| self.headers.get(name));
        values.find_map(|value| Name::new(str::from_utf8(value.as_bytes()).ok()?))
    }

    /// Says what an inbound request is, and adds the clues that no parser gives.
    pub(super) fn role(&self, protocol: Option<&Protocol>, clues: &mut Clues) -> Role {
        let is_read_only = self.method.is_safe();
        match protocol {
            Some(Protocol::A2a(a2a)) if clues.sends_message || a2a.method.is_none() => Role::Turn,
            Some(Protocol::A2a(_)) => Role::Bystander,
            Some(Protocol::Inference(_)) => Role::Turn,
            Some(Protocol::Mcp(_)) if is_read_only => Role::Bystander,
            Some(Protocol::Mcp(mcp)) => {
                let transport = self.headers.get("mcp-session-id");
                clues.transport = transport.map(|id| Digest::of(id.as_bytes()));
                let is_unread = self.body.is_none() && self.method == Method::POST;
                match mcp.method() {
                    Some("ping") => Role::Bystander,
                    Some("tools/call" | "prompts/get" | "resources/read") => Role::Turn,
                    _ if is_unread || !mcp.batch.is_empty() => Role::Turn,
                    _ => Role::Stranger {
                        may_have_text: false,
                    },
                }
            }
            None if is_read_only && self.is_probe() => Role::Bystander,
            None if is_read_only || self.method == Method::DELETE => Role::Stranger {
                may_have_text: self.uri.query().is_some() || self.body.is_some(),
            },
            None => {
                clues.said = self.body.and_then(message);
                Role::Turn
            }
        }
    }

    fn is_probe(&self) -> bool {
        let path = self.uri.path().trim_end_matches('/');
        let last = path.rsplit(['/', '_']).next().unwrap_or_default();
        let agent = self.headers.get(USER_AGENT).map(|agent| agent.as_bytes());
        let is_checker = |name: &&str| agent.is_some_and(|it| it.starts_with(name.as_bytes()));
        self.method != Method::GET
            || CHECKERS.iter().any(is_checker)
            || path.contains("/.well-known/")
            || PROBES.contains(&last)
    }
}

pub(super) fn trace(headers: &HeaderMap) -> Option<Digest> {
    Digest::trace(headers.get("traceparent")?.to_str().ok()?)
}

/// Two `traceparent` headers name no caller.
pub(super) fn caller(headers: &HeaderMap) -> Option<Caller> {
    let mut values = headers.get_all("traceparent").iter();
    let only = values.next().filter(|_| values.next().is_none())?;
    Caller::parse(only.to_str().ok()?)
}

/// The user's words in a body of no known protocol: the last string under a key that is usual for them.
fn message(json: &[u8]) -> Option<Said> {
    let mut last = None;
    strings::for_each(json, |key, text| {
        if MESSAGE_KEYS.iter().any(|usual| usual.as_bytes() == key) {
            last = Some(String::from_utf8_lossy(text).into_owned());
        }
    });
    last.map(|text| Said::new(&text, &text))
}

const MESSAGE_KEYS: [&str; 7] = [
    "message", "prompt", "input", "query", "question", "text", "content",
];
const CHECKERS: [&str; 4] = ["kube-probe/", "ELB-HealthChecker/", "GoogleHC/", "Envoy/HC"];
const PROBES: [&str; 12] = [
    "health",
    "healthz",
    "healthcheck",
    "live",
    "livez",
    "liveness",
    "ready",
    "readyz",
    "readiness",
    "ping",
    "metrics",
    "favicon.ico",
];
