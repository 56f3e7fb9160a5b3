//! A Weir with a plugin of its own, which keeps an agent from calling some MCP tools.
//!
//! It takes the same arguments as `weir`, and a config such as:
//!
//! ```yaml
//! plugins:
//!   - mcp
//!   - name: deny-tool
//!     mode: enforce
//!     config:
//!       tools: [delete_repo]
//! ```

use std::process::ExitCode;

use serde::Deserialize;
use weir_proxy::Weir;
use weir_proxy::plugin::{Exchange, Needs, Plugin, Protocol, Request, Verdict};

fn main() -> ExitCode {
    Weir::new()
        .plugin("deny-tool", |plugin: DenyTool| {
            if plugin.tools.is_empty() {
                return Err("`tools` is empty: name at least one".into());
            }
            Ok(plugin)
        })
        .run()
}

#[derive(Deserialize)]
struct DenyTool {
    tools: Vec<String>,
}

impl Plugin for DenyTool {
    type State = ();

    fn needs(&self) -> Needs {
        Needs::new().enforcement().after("mcp")
    }

    fn request(&self, (): &mut (), _: &Request<'_>, exchange: &mut Exchange) -> Verdict {
        let Some(Protocol::Mcp(mcp)) = exchange.protocol() else {
            return Verdict::pass();
        };
        let calls = std::iter::once(mcp).chain(mcp.batch());
        let mut tools = calls.filter_map(|call| call.tool());
        match tools.find(|tool| self.tools.iter().any(|denied| denied == tool)) {
            Some(tool) => Verdict::deny(tool, "this tool is not allowed"),
            None => Verdict::pass(),
        }
    }
}
