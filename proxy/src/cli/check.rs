//! `weir check`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use crate::config::{Config, Registry};
use crate::error::Error;

/// Check a config file and the certificates that it names, and change nothing
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Check {
    /// The YAML file that `--config` would take
    file: PathBuf,
}

impl Check {
    pub(super) fn execute(self, registry: &Registry) -> Result<ExitCode, Error> {
        let config = Config::load(&self.file)?;
        let pipeline = config.pipeline(registry, false)?;
        crate::tls::check(&config.tls)?;
        super::loader::warn_of_plugins(&pipeline);
        // The exit code carries the answer, so a closed pipe loses nothing.
        let _ = writeln!(io::stdout(), "{} is valid", self.file.display());
        Ok(ExitCode::SUCCESS)
    }
}

const EXAMPLES: &str = "\
Examples:
  weir check weir.yaml
  weir check new.yaml && sudo mv new.yaml /etc/weir.yaml";
