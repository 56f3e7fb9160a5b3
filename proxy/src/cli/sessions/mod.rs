//! `weir sessions`.

mod choice;
mod grid;
mod origin;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use grid::Look;
use origin::Origin;

use super::printer;
use crate::error::Error;
use crate::output::admin::client::Address;
use crate::output::takes_colour;
use crate::view::{Record, Summary};

/// List sessions, or show one as a timeline
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Sessions {
    /// The session to show: its id, the start of that, or its label in the text log
    id: Option<String>,

    /// Only the sessions of this workload
    #[arg(long, value_name = "ID|NAME")]
    workload: Option<String>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Read this JSON log, or `-` for standard input
    #[arg(long, value_name = "LOG", conflicts_with_all = ["state_dir", "admin"])]
    file: Option<PathBuf>,

    /// Only the sessions of this run in the log; the start of its id will do
    #[arg(long, value_name = "ID", requires = "file")]
    run: Option<String>,

    #[command(flatten)]
    address: Address,
}

impl Sessions {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        super::proxy::block_on(self.show())
    }

    async fn show(&self) -> Result<ExitCode, Error> {
        let origin = match &self.file {
            Some(path) => Origin::read(path, self.id.clone()).await?,
            None => Origin::Live(self.address.clone()),
        };
        let mut sessions = origin.sessions().await?;
        choice::narrow(&mut sessions, self.workload.as_deref(), self.run.as_deref())?;
        // Weir lists a workload's own session before it has had a call. A log cannot.
        sessions.retain(|session| session.totals.calls > 0 || session.is_open());
        sessions.sort_by_key(|session| (!session.is_own(), session.started));
        let printed = match &self.id {
            None => self.print(&sessions, None),
            Some(id) => {
                let session = choice::choose(sessions, id)?;
                let events = origin.events(&session).await?;
                self.print(&[session], Some(&events))
            }
        };
        printed.map_or_else(|error| printer::failed(&error), |()| Ok(ExitCode::SUCCESS))
    }

    fn print(&self, sessions: &[Summary], events: Option<&[Record]>) -> io::Result<()> {
        let output = io::stdout().lock();
        let look = Look {
            colour: takes_colour(&output),
            width: printer::width(),
        };
        let (is_terminal, output) = (output.is_terminal(), &mut BufWriter::new(output));
        match (sessions, events, self.json) {
            ([session], Some(events), false) => timeline::print(session, events, look, output),
            ([session], Some(events), true) => {
                printer::json(&session.to_json(Some(events)), is_terminal, output)
            }
            (.., false) => table::print(sessions, look, output),
            (.., true) => {
                let each: Vec<_> = sessions.iter().map(|it| it.to_json(None)).collect();
                let json = format!(r#"{{"sessions":[{}]}}"#, each.join(","));
                printer::json(&json, is_terminal, output)
            }
        }?;
        output.flush()
    }
}

const EXAMPLES: &str = "\
Examples:
  sudo weir sessions                       Those of the running Weir
  sudo weir sessions 70d9c9                One, with its turns and calls
  sudo weir sessions --json | jq .         For a program
  weir sessions --file weir.jsonl user-7   From a saved log";
