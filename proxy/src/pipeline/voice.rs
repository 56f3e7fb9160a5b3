//! How a denial reaches the caller.

use http::StatusCode;
use serde_json::json;
use tokio::sync::mpsc;

/// Words a denial in the protocol of one exchange. The parser that claims the exchange gives it.
pub(crate) trait Voice: Send + Sync {
    /// The answer in place of upstream's, of which the client has had nothing.
    fn notice(&self, denial: &str) -> Notice;

    /// The frames that end an event stream in place of its rest, if the protocol has any.
    fn last_frames(&self, denial: &str) -> Option<String>;

    /// Hears of a frame that the client is given.
    fn passes(&mut self, _frame: &[u8]) {}

    /// The frames in place of the current one, if the stream serves other calls and must go on.
    fn substitute(&self, _denial: &str) -> Option<String> {
        None
    }
}

/// A response that Weir gives in upstream's place.
#[derive(Debug)]
pub(crate) struct Notice {
    pub(crate) status: StatusCode,
    pub(crate) media_type: &'static str,
    pub(crate) body: String,
}

impl Notice {
    /// For a caller whose protocol is not known.
    pub(crate) fn plain(denial: &str) -> Self {
        Self::forbidden(json!({"error": {"type": "denied", "message": denial}}))
    }

    pub(crate) fn forbidden(json: impl ToString) -> Self {
        Self {
            status: StatusCode::FORBIDDEN,
            media_type: "application/json",
            body: json.to_string(),
        }
    }
}

/// Frames for an event stream to carry: the denials of calls that would have been answered on it.
pub(crate) type Inbox = mpsc::Receiver<String>;
