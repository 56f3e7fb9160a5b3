//! How a parser claims a request. While a plugin enforces, what the server would execute must be
//! what is recorded, so a request that could be read in two ways is refused.

use http::header::CONTENT_TYPE;
use http::{Method, Uri};

use super::json::{Reach, ambiguity, loosely_unescaped};
use super::record::NAME;
use crate::pipeline::{Bodies, Exchange, Lead, Request};

/// What a protocol's requests must leave no doubt about.
pub(super) struct Screen {
    /// The keys that its servers act on, in the envelope.
    pub(super) keys: &'static [&'static str],
    /// How much of a claimed body plugins judge.
    pub(super) reach: Reach,
    /// Whether a body that was not recognised could be a call to a server that reads it otherwise.
    /// It is given the request, and the body's text with its escapes decoded.
    pub(super) is_suspect: fn(&Request<'_>, &str) -> bool,
}

impl Screen {
    /// What `recognise` makes of the request, if the parser is to claim it.
    #[inline]
    pub(super) fn claim<T>(
        &self,
        request: &Request<'_>,
        exchange: &mut Exchange,
        recognise: impl Fn(&Request<'_>, &mut Exchange) -> Option<T>,
    ) -> Option<T> {
        match (exchange.is_enforced(), exchange.protocol()) {
            (true, _) => self.claim_strictly(request, exchange, &recognise),
            (false, None) => recognise(request, exchange),
            (false, Some(_)) => None,
        }
    }

    #[inline(never)]
    fn claim_strictly<T>(
        &self,
        request: &Request<'_>,
        exchange: &mut Exchange,
        recognise: &impl Fn(&Request<'_>, &mut Exchange) -> Option<T>,
    ) -> Option<T> {
        let uri = plain_uri(request.uri);
        let request = Request {
            uri: &uri,
            ..*request
        };
        let is_free = exchange.protocol().is_none();
        if request.body.is_none() && request.method != Method::POST {
            return is_free.then(|| recognise(&request, exchange))?;
        }
        let body = request.body.unwrap_or_default();
        let posted = Request {
            method: &Method::POST,
            ..request
        };
        let Some(record) = recognise(&posted, exchange) else {
            if is_json(&request, body)
                && !body.trim_ascii().is_empty()
                && let Some(reason) = ambiguity(body, self.keys, Reach::Envelope)
                && (self.is_suspect)(&posted, &loosely_unescaped(body))
            {
                exchange.ambiguous(reason);
            }
            return (is_free && request.method != Method::POST)
                .then(|| recognise(&request, exchange))?;
        };
        let doubt = if !is_free {
            Some("it is a call in two protocols at once")
        } else if request.method != Method::POST {
            Some("its body is a call, but its method is not POST")
        } else if !body.is_ascii() && is_latin(&request) {
            Some("its charset is not UTF-8")
        } else {
            (request.body).and_then(|body| ambiguity(body, self.keys, self.reach))
        };
        if let Some(reason) = doubt {
            exchange.ambiguous(reason);
        }
        is_free.then_some(record)
    }
}

/// Refuses a name that its record would not hold whole, or that a server could cut short.
pub(super) fn check_name(name: &str) -> Result<(), &'static str> {
    if name.len() > NAME {
        Err("a name is over 256 bytes")
    } else if name.contains(char::is_control) {
        Err("a name has a control character")
    } else {
        Ok(())
    }
}

/// Whether the text has this word, in any case.
pub(super) fn mentions(text: &str, word: &str) -> bool {
    let mut windows = text.as_bytes().windows(word.len());
    windows.any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}

/// The URI with its path as the most lenient router reads it.
pub(super) fn plain_uri(uri: &Uri) -> Uri {
    // A proxy may decode it once, and the server behind it again.
    let decoded = decode(&decode(uri.path()));
    let mut segments = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            segment => {
                let words: Vec<_> = segment.split(':').map(respell).collect();
                segments.push(words.join(":"));
            }
        }
    }
    let query = uri.query().map(|query| format!("?{query}"));
    let plain = format!("/{}{}", segments.join("/"), query.unwrap_or_default());
    plain.parse().unwrap_or_else(|_| uri.clone())
}

/// Decodes the characters that routes are made of. Any other stays encoded.
fn decode(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let byte = (piece.get(..2)).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.filter(|byte| byte.is_ascii_alphanumeric() || b"-._~:@/\\;%".contains(byte)) {
            Some(byte) => decoded.extend([char::from(byte)].into_iter().chain(piece[2..].chars())),
            None => decoded.extend(["%", piece]),
        }
    }
    decoded
}

fn respell(word: &str) -> &str {
    let mut known = ROUTE_WORDS.split_ascii_whitespace();
    known
        .find(|known| known.eq_ignore_ascii_case(word))
        .unwrap_or(word)
}

/// A plugin that asks for every body gets archives and source code too, which may mention anything.
fn is_json(request: &Request<'_>, body: &[u8]) -> bool {
    Lead::default().read(body) == Some(Bodies::Json) || type_mentions(request, "json")
}

/// The relay has refused the charsets that differ from UTF-8 in ASCII too.
fn is_latin(request: &Request<'_>) -> bool {
    let mut names = ["iso-8859", "latin", "windows-", "ascii"].into_iter();
    names.any(|name| type_mentions(request, name))
}

fn type_mentions(request: &Request<'_>, word: &str) -> bool {
    let mut types = request.headers.get_all(CONTENT_TYPE).iter();
    types.any(|value| mentions(&String::from_utf8_lossy(value.as_bytes()), word))
}

/// The fixed words in the routes of the model APIs and of A2A. Many routers ignore their case.
const ROUTE_WORDS: &str = "v1 chat completions responses messages openai deployments models \
    tunedModels publishers anthropic generateContent streamGenerateContent rawPredict \
    streamRawPredict a2a message send stream tasks cancel subscribe pushNotificationConfigs";
