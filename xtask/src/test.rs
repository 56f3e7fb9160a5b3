//! `cargo xtask test` and `cargo xtask conformance`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::command::{self, cargo, script, succeed};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Arguments for `cargo test`, such as part of a test's name, or `--test agents`
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    succeed(&mut script("setup-tests.sh"))?;
    crate::ebpf::refresh()?;
    let weir = command::build("weir", &["--workspace", "--all-targets"])?;

    let runner = command::root_prefix(&[("WEIR_BIN", &weir), ("PATH", &path_for_root())]);
    // A JSON array of strings is a TOML one too.
    let runner = format!("target.'cfg(unix)'.runner={}", serde_json::json!(runner));
    succeed(
        cargo("test")
            .args(["--workspace", "--no-fail-fast", "--config", &runner])
            .args(&options.arguments),
    )
}

pub(crate) fn conformance() -> Result<()> {
    succeed(&mut script("setup-conformance.sh"))?;
    let weir = crate::run::build_weir("dev")?;
    let compare = command::build(
        "conformance",
        &["--package=weir-tests", "--bin=conformance"],
    )?;
    let variables = [("WEIR_BIN", &*weir), ("PATH", &path_for_root())];
    command::hand_over(&mut command::as_root(compare, &variables))
}

/// The user's tools, and those such as `ip` and `runc` that only root has on its path.
pub(crate) fn path_for_root() -> PathBuf {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    path.into()
}
