//! Why a request is not carried out.

use bytes::Bytes;
use http::StatusCode;
use serde_json::json;

use crate::error::{Error, HELP};
use crate::output::http::{Response, whole};

/// An error, and the status that it is answered with.
#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) StatusCode, pub(crate) Error);

impl Refusal {
    pub(crate) fn bad_request(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, Error::new(problem).help(help))
    }

    pub(super) fn response(&self) -> Response {
        let text = self.1.to_string();
        let error = match text.split_once(HELP) {
            Some((message, help)) => json!({"message": message, "help": help}),
            None => json!({"message": text}),
        };
        let body = format!("{}\n", json!({"error": error}));
        whole(self.0, "application/json", Bytes::from(body))
    }
}
