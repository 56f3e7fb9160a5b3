//! `/v1/pipeline`. It shows nothing of a plugin's config, which may hold secrets.

use http::StatusCode;
use serde_json::json;

use super::{Admin, Ask, Refusal};
use crate::output::http::{Response, whole};
use crate::pipeline::{Bodies, Mode};

impl Admin {
    pub(super) async fn pipeline(&self) -> Result<Response, Refusal> {
        let pipeline = self.control.ask(Ask::Pipeline).await?;
        let plugins = pipeline.plugins().map(|(name, mode, needs)| {
            let mode = match mode {
                Mode::Enforce => "enforce",
                Mode::Observe => "observe",
                Mode::Off => "off",
            };
            let bodies = match needs.bodies {
                Bodies::None => "none",
                Bodies::Json => "json",
                Bodies::All => "all",
            };
            json!({"name": name, "mode": mode, "needs": {
                "bodies": bodies,
                "enforcement": needs.enforcement,
                "rewriting": needs.rewriting,
                "after": needs.after,
            }})
        });
        let body = json!({"plugins": plugins.collect::<Vec<_>>()});
        Ok(whole(
            StatusCode::OK,
            "application/json",
            format!("{body}\n"),
        ))
    }
}
