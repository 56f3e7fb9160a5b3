//! `cargo xtask run`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::command;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Build with optimisations, which takes some minutes
    #[arg(long)]
    release: bool,
    /// Flags for `weir run`, such as `--container NAME`; `-- --help` lists them
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    flags: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let weir = build_weir(if options.release { "release" } else { "dev" })?;
    command::hand_over(command::as_root(weir, &[]).arg("run").args(&options.flags))
}

pub(crate) fn build_weir(profile: &str) -> Result<PathBuf> {
    crate::ebpf::refresh()?;
    command::build("weir", &["--package=weir-proxy", "--profile", profile])
}
