//! Standard output, for the subcommands that show events.

use std::future::pending;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::thread;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::oneshot;

use crate::error::Error;
use crate::output::is_unsafe;

/// Writes a line of JSON as it is, unless a terminal would act on it. The value is the same.
pub(super) fn json(line: &str, is_terminal: bool, output: &mut impl Write) -> io::Result<()> {
    if !is_terminal {
        return writeln!(output, "{line}");
    }
    for character in line.chars() {
        match character {
            // JSON allows these only between its tokens.
            '\t' | '\r' | '\n' => write!(output, " "),
            _ if is_unsafe(character) => write!(output, "\\u{:04x}", u32::from(character)),
            _ => write!(output, "{character}"),
        }?;
    }
    writeln!(output)
}

/// How many columns there are, if that is known.
pub(super) fn width() -> Option<usize> {
    let chosen = std::env::var("COLUMNS").ok();
    let chosen = chosen.and_then(|columns| columns.parse().ok());
    let actual = || {
        let size = io::stdout().is_terminal();
        let size = size.then(ratatui::crossterm::terminal::size)?;
        size.ok().map(|(columns, _)| columns.into())
    };
    chosen.or_else(actual).filter(|columns| *columns > 0)
}

/// What a failure to print comes to. A reader that has had enough, as `head` does, is no error.
pub(super) fn failed(error: &io::Error) -> Result<ExitCode, Error> {
    match error.kind() {
        ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
        _ => Err(Error::new(format!(
            "cannot write to standard output: {error}"
        ))),
    }
}

/// Ends when a pipe's reader has gone, even if there is nothing to write.
pub(super) async fn closed() {
    let (tell, told) = oneshot::channel();
    let wait = move || {
        let output = io::stdout();
        // With no flags, only an error or a hang-up ends the wait.
        let mut output = [PollFd::new(output.as_fd(), PollFlags::empty())];
        if poll(&mut output, PollTimeout::NONE).is_ok() {
            let _ = tell.send(());
        }
    };
    // Without the thread, the next write tells.
    let _ = thread::Builder::new().spawn(wait);
    if told.await.is_err() {
        pending().await
    }
}

/// Says something beside the output.
pub(super) fn warn(warning: &str) {
    let _ = writeln!(io::stderr(), "warning: {warning}");
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    #[test]
    fn json_cannot_drive_a_terminal_and_keeps_its_value() {
        let line = "{\"a\":\r\"\u{9b}2J\u{7f}\u{202e}\\u001bé\"}";
        let print = |is_terminal| {
            let mut output = Vec::new();
            super::json(line, is_terminal, &mut output).unwrap();
            String::from_utf8(output).unwrap()
        };
        assert_eq!(print(false), format!("{line}\n"));
        assert_eq!(
            print(true),
            "{\"a\": \"\\u009b2J\\u007f\\u202e\\u001bé\"}\n"
        );
        let value = |json: &str| serde_json::from_str::<Value>(json).unwrap();
        assert_eq!(value(&print(true)), value(line));
    }
}
