//! What a hook decides.

use std::fmt;
use std::pin::Pin;

use bytes::Bytes;

/// A hook's decision.
///
/// It is applied only if the plugin runs in mode `enforce` and declared the matching
/// [`Needs`](super::Needs). Otherwise it is recorded in the `response` event as a shadow.
#[must_use]
pub struct Verdict(pub(super) Option<Box<Decision>>);

/// Boxed inside [`Verdict`], so that passing returns one null word.
pub(super) enum Decision {
    Allow { rules: Vec<String> },
    Deny { rule: String, reason: String },
    Rewrite(Bytes),
    Later(Pin<Box<dyn Future<Output = Verdict> + Send>>),
}

impl Verdict {
    /// No objection.
    pub fn pass() -> Self {
        Self(None)
    }

    /// No objection, because of these rules, which the event is to name.
    pub(crate) fn allow(rules: Vec<String>) -> Self {
        match rules.is_empty() {
            true => Self::pass(),
            false => Self::new(Decision::Allow { rules }),
        }
    }

    /// Ends the exchange. The client gets an error in its own protocol, or else a 403, that names
    /// `rule` and `reason`. Both are logged, so keep content out.
    pub fn deny(rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(Decision::Deny {
            rule: rule.into(),
            reason: reason.into(),
        })
    }

    /// Replaces the request's body or the response's, whichever the hook was given whole. The new
    /// body is sent uncompressed.
    pub fn rewrite(body: impl Into<Vec<u8>>) -> Self {
        Self::new(Decision::Rewrite(Bytes::from(body.into())))
    }

    /// Decides once `verdict` resolves, on a runtime of tokio 1.
    ///
    /// The exchange waits for a verdict that can be applied. Any other is awaited on the side.
    pub fn later(verdict: impl Future<Output = Self> + Send + 'static) -> Self {
        Self::new(Decision::Later(Box::pin(verdict)))
    }

    fn new(decision: Decision) -> Self {
        Self(Some(Box::new(decision)))
    }
}

impl fmt::Debug for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_deref() {
            None => f.write_str("Pass"),
            Some(Decision::Allow { rules }) => write!(f, "Allow({})", rules.join(", ")),
            Some(Decision::Deny { rule, reason }) => write!(f, "Deny({rule}: {reason})"),
            Some(Decision::Rewrite(body)) => write!(f, "Rewrite({} bytes)", body.len()),
            Some(Decision::Later(_)) => f.write_str("Later"),
        }
    }
}

/// A denial that is being applied, in the words that the client gets.
#[derive(Debug)]
pub(crate) struct Denial(pub(crate) String);
