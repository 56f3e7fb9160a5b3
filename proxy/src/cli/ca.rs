//! `weir ca`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use crate::config::Config;
use crate::error::Error;
use crate::state;
use crate::tls::Authority;

/// Print the certificate that clients must trust for Weir to see inside their TLS
///
/// The CA is made on first use. Its key is never printed.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Ca {
    /// Use the CA that this YAML file names in `tls.ca`, if it names one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where Weir keeps its CA
    #[arg(long, value_name = "DIR", default_value_os_t = state::directory())]
    state_dir: PathBuf,
}

impl Ca {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        let config = self.config.as_deref().map(Config::load).transpose()?;
        let files = config.and_then(|config| config.tls.ca);
        let authority = Authority::load(files.as_ref(), &self.state_dir)?;
        io::stdout()
            .write_all(authority.certificate().as_bytes())
            .map_err(|error| Error::new(format!("cannot print the certificate: {error}")))?;
        Ok(ExitCode::SUCCESS)
    }
}

const EXAMPLES: &str = "\
Examples:
  sudo weir ca > weir-ca.pem
  weir ca --state-dir ~/.local/state/weir | openssl x509 -noout -text";
