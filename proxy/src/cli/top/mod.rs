//! `weir top`.
//!
//! [`intake`] sends updates, which a [`model`] folds. [`app`] adds what the user has chosen, and
//! makes a [`listing`] of rows for [`draw`]. [`run`] decides when.

mod app;
mod cursor;
mod draw;
mod fields;
mod intake;
mod listing;
mod model;
mod run;
mod terminal;
#[cfg(test)]
mod tests;
mod waterfall;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use self::app::App;
use self::model::{Link, Model};
use self::terminal::Terminal;
use super::signals::Signals;
use crate::error::Error;
use crate::output::admin::client::Address;
use crate::output::takes_colour;

/// Show workloads, sessions and calls as they happen, on the whole terminal
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Top {
    /// Read a JSON log instead of a running Weir; - is standard input
    #[arg(long, value_name = "LOG", conflicts_with_all = ["state_dir", "admin"])]
    file: Option<PathBuf>,

    #[command(flatten)]
    address: Address,
}

impl Top {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        Terminal::require()?;
        super::proxy::block_on(self.show())
    }

    async fn show(self) -> Result<ExitCode, Error> {
        let signals = Signals::take(&[SIGTERM, SIGINT, SIGHUP, SIGQUIT])?;
        tokio::select! {
            result = self.run() => result.map(|()| ExitCode::SUCCESS),
            // As a shell reports a death by that signal.
            received = signals.next() => Ok(ExitCode::from(128 + received.signal as u8)),
        }
    }

    async fn run(self) -> Result<(), Error> {
        let (updates, link) = match &self.file {
            Some(path) => (intake::file(path)?, Link::Reading),
            None => (intake::live(self.address).await?, Link::Loading),
        };
        let app = App::new(Model::new(link), takes_colour(&io::stdout()));
        let mut terminal = Terminal::take().map_err(unusable)?;
        run::run(app, updates, &mut terminal).await
    }
}

fn unusable(error: io::Error) -> Error {
    Error::new(format!("cannot use the terminal: {error}"))
        .help("`weir watch` and `weir sessions` need none")
}

const EXAMPLES: &str = "\
Examples:
  sudo weir top                  Watch the running Weir; ? lists the keys
  weir top --state-dir ./state   Watch one that was started with that option
  weir top --file events.jsonl   Look through a log written with --log-format json";
