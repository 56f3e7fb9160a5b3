//! The APIs that refuse with a 403, which no SDK retries, and an error of their own shape.

use serde_json::{Value, json};

use super::frame;
use crate::pipeline::{Notice, Voice};
use crate::plugins::json::{Json, Shape, shapes};

shapes! {
    struct Numbered {
        "sequence_number" => number: Json<'a>,
    }
}

#[derive(Clone, Copy)]
pub(in crate::plugins) enum Status {
    Chat,
    /// With the `sequence_number` of the stream's next event.
    Responses(u64),
    Anthropic,
    Gemini,
    /// Its HTTP+JSON binding.
    A2a,
}

impl Voice for Status {
    fn notice(&self, denial: &str) -> Notice {
        Notice::forbidden(self.error(denial))
    }

    fn last_frames(&self, denial: &str) -> Option<String> {
        let mut error = self.error(denial);
        Some(match self {
            Self::Chat => frame(None, error) + &frame(None, "[DONE]"),
            Self::Gemini => frame(None, error),
            Self::Anthropic | Self::A2a => frame(Some("error"), error),
            Self::Responses(next) => {
                // The documented event has these fields, but the SDKs raise only on `error`.
                error["type"] = json!("error");
                error["code"] = json!("denied");
                error["message"] = json!(denial);
                error["param"] = Value::Null;
                error["sequence_number"] = json!(next);
                frame(Some("error"), error)
            }
        })
    }

    fn passes(&mut self, frame: &[u8]) {
        let mut event = Numbered::default();
        if let Self::Responses(next) = self
            && event.parse(frame).is_ok()
        {
            *next = event.number.count().unwrap_or(*next).saturating_add(1);
        }
    }
}

impl Status {
    fn error(self, denial: &str) -> Value {
        let google =
            || json!({"error": {"code": 403, "message": denial, "status": "PERMISSION_DENIED"}});
        match self {
            Self::Chat | Self::Responses(_) => json!({"error": {
                "message": denial, "type": "permission_error", "param": null, "code": "denied",
            }}),
            Self::Anthropic => {
                json!({"type": "error", "error": {"type": "permission_error", "message": denial}})
            }
            Self::Gemini => google(),
            Self::A2a => {
                // The SDK shows the message only if the reason is one of A2A's own.
                let mut error = google();
                error["error"]["details"] = json!([{
                    "@type": "type.googleapis.com/google.rpc.ErrorInfo",
                    "reason": "UNSUPPORTED_OPERATION",
                    "domain": "a2a-protocol.org",
                }]);
                error
            }
        }
    }
}
