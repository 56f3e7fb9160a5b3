//! `weir completions`.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Arguments;
use crate::error::Error;

/// Print a script that completes Weir's subcommands and options in a shell
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Completions {
    /// The shell that is to load it
    shell: Shell,
}

impl Completions {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        // The generator panics if a write fails, so it is given memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "weir", &mut script);
        match io::stdout().write_all(&script) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Error::new(format!("cannot print the script: {error}")))
            }
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

const EXAMPLES: &str = "\
Examples:
  source <(weir completions bash)
  weir completions bash | sudo tee /etc/bash_completion.d/weir > /dev/null
  weir completions zsh > \"${fpath[1]}/_weir\"
  weir completions fish > ~/.config/fish/completions/weir.fish";
