//! `weir watch`.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;

use clap::Args;

use super::printer;
use crate::error::Error;
use crate::output::admin::client::Address;
use crate::output::{Escaped, Filter, Text, takes_colour};
use crate::view::{Record, Source, units};

/// Follow the events of a running Weir, or read them from a log
///
/// The status is 0 if Weir stopped, or the file ended, with nothing missed; 3 if events were
/// missed; and 1 if it broke off.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Watch {
    /// Print each event's JSON line
    #[arg(long)]
    json: bool,

    /// Begin with the latest events that Weir keeps
    #[arg(long, conflicts_with = "file")]
    replay: bool,

    /// Read this JSON log, or `-` for standard input
    #[arg(long, value_name = "LOG", conflicts_with_all = ["state_dir", "admin"])]
    file: Option<PathBuf>,

    #[command(flatten)]
    address: Address,

    #[command(flatten)]
    filter: Filter,
}

impl Watch {
    pub(super) fn execute(self) -> Result<ExitCode, Error> {
        super::proxy::block_on(self.follow())
    }

    async fn follow(self) -> Result<ExitCode, Error> {
        let mut source = match &self.file {
            Some(path) => Source::file(path, self.filter)?,
            None => Source::feed(self.address, &self.filter, self.replay).await?,
        };
        let (mut output, mut closed) = (Output::new(self.json), pin!(printer::closed()));
        let mut status = ExitCode::SUCCESS;
        loop {
            let record = tokio::select! {
                biased;
                record = source.next() => record?,
                () = &mut closed => return Ok(ExitCode::SUCCESS),
            };
            let Some(record) = record else { break };
            let flush = source.is_idle() || record.is_notice();
            if let Err(error) = output.print(&record, flush) {
                return printer::failed(&error);
            }
            if record.is_notice() {
                printer::warn(&loss(&record));
            }
            if record.tells_of_loss() {
                status = ExitCode::from(MISSED);
            }
        }
        if let Err(error) = output.lines.flush() {
            return printer::failed(&error);
        }
        source.skipped().inspect(|skipped| printer::warn(skipped));
        Ok(status)
    }
}

struct Output {
    lines: BufWriter<StdoutLock<'static>>,
    is_terminal: bool,
    /// `None` for JSON.
    text: Option<Text>,
}

impl Output {
    fn new(json: bool) -> Self {
        let output = io::stdout().lock();
        Self {
            is_terminal: output.is_terminal(),
            text: (!json).then(|| Text::new(takes_colour(&output))),
            lines: BufWriter::new(output),
        }
    }

    fn print(&mut self, record: &Record, flush: bool) -> io::Result<()> {
        match &mut self.text {
            None => printer::json(&record.line, self.is_terminal, &mut self.lines)?,
            Some(_) if record.is_notice() => {}
            Some(text) => {
                let mut line = Vec::new();
                text.render(record, &mut line);
                self.lines.write_all(&line)?;
            }
        }
        if flush { self.lines.flush() } else { Ok(()) }
    }
}

fn loss(notice: &Record) -> String {
    match (notice.reason.as_deref(), notice.count) {
        (Some("oversized"), _) => {
            "missed an event that is larger than `limits.pending_bytes`; the log has it".to_owned()
        }
        (Some("gap"), Some(count)) => {
            let events = units::plural(count, "event");
            format!("missed up to {events} that Weir no longer keeps; the log has them")
        }
        (Some("gap") | None, _) => "events may have been missed here".to_owned(),
        (Some(reason), _) => format!("events may have been missed here: {}", Escaped(reason)),
    }
}

const MISSED: u8 = 3;
const EXAMPLES: &str = "\
Examples:
  sudo weir watch                                  All that happens from now on
  sudo weir watch --type response --protocol mcp   Tool calls, as they end
  sudo weir watch --session user-7 --replay        One session, with its recent past
  sudo weir watch --json | jq .inference.usage     For a program
  weir watch --file weir.jsonl                     A saved log, as text";
