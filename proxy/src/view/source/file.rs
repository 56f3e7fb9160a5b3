//! Reads a saved log a line at a time, and takes every event that can be found in it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::path::Path;

use memchr::memmem;
use nix::poll::{PollFd, PollFlags, poll};
use tokio::sync::mpsc::Sender;

use super::{Item, MAX_LINE};
use crate::error::Error;
use crate::output::{Escaped, Filter};
use crate::view::Record;
use crate::view::units::plural;

/// A thread reads, since a pipe or a disk may block.
pub(super) fn spawn(path: &Path, filter: Filter, items: Sender<Item>) -> Result<(), Error> {
    let (name, file) = if path == Path::new("-") {
        let input = io::stdin().as_fd().try_clone_to_owned();
        ("standard input".to_owned(), input.map(File::from))
    } else {
        let name = Escaped(&path.to_string_lossy()).to_string();
        (name, File::open(path))
    };
    let reader = Reader {
        input: BufReader::with_capacity(BUFFER, file.map_err(|it| unreadable(&name, &it))?),
        name,
        filter,
        seen: Seen::default(),
    };
    let read = move || {
        if let Err(error) = reader.read(&items) {
            let _ = items.blocking_send(Item::Failed(error));
        }
    };
    let thread = std::thread::Builder::new().name("weir-read".to_owned());
    thread.spawn(read).map(drop).map_err(|error| {
        Error::new(format!("cannot start a thread: {error}")).help("raise the limit on processes")
    })
}

struct Reader {
    input: BufReader<File>,
    name: String,
    filter: Filter,
    seen: Seen,
}

/// How many lines there have been of each kind.
#[derive(Default)]
struct Seen {
    lines: u64,
    events: u64,
    /// They begin as an event does, and are not whole.
    torn: u64,
    first_torn: u64,
    text: u64,
    /// Diagnostics, and whatever else shares the file.
    others: u64,
}

impl Reader {
    fn read(mut self, items: &Sender<Item>) -> Result<(), Error> {
        let mut line = Vec::new();
        while !self.is_live_text() && self.next_line(&mut line)? {
            let Some(record) = self.seen.take(&line) else {
                continue;
            };
            let is_wanted = record.tells_of_loss() || self.filter.admits(record.line.as_bytes());
            if is_wanted && items.blocking_send(Item::Record(record.into())).is_err() {
                return Ok(());
            }
        }
        if let Some(remark) = self.conclude()? {
            let _ = items.blocking_send(Item::Skipped(remark));
        }
        Ok(())
    }

    /// False at the end. Of a line too long for an event, only the start is kept.
    fn next_line(&mut self, line: &mut Vec<u8>) -> Result<bool, Error> {
        line.clear();
        let mut read = || {
            let length = (self.input.by_ref().take(MAX_LINE as u64)).read_until(b'\n', line)?;
            if length == MAX_LINE && !line.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
            }
            Ok(length > 0)
        };
        read().map_err(|error| unreadable(&self.name, &error))
    }

    /// A run in JSON may follow one in text, but a text log that is being written has no end.
    fn is_live_text(&self) -> bool {
        let mut input = [PollFd::new(self.input.get_ref().as_fd(), PollFlags::POLLIN)];
        (self.seen.text > 0 && self.seen.events == 0 && self.input.buffer().is_empty())
            && poll(&mut input, QUIET_MILLISECONDS) == Ok(0)
    }

    fn conclude(&self) -> Result<Option<String>, Error> {
        let (name, seen) = (&self.name, &self.seen);
        if seen.events == 0 && seen.text > 0 {
            let problem = format!("{name} is a text log, which cannot be read back");
            return Err(Error::new(problem).help("run Weir with `--log-format json`"));
        }
        if seen.events == 0 && seen.others > 0 {
            return Err(Error::new(format!("{name} has no events of Weir's")).help(
                "give a log written with `--log-format json`; if it is compressed, pipe `zcat` into `--file -`",
            ));
        }
        let torn = match (seen.torn, seen.first_torn) {
            (0, _) => None,
            (1, line) => Some(format!("a torn event on line {line}")),
            (count, line) => Some(format!("{count} torn events (the first on line {line})")),
        };
        let text = (seen.text > 0).then(|| {
            let lines = plural(seen.text, "line");
            format!("{lines} written without `--log-format json`")
        });
        let skipped: Vec<_> = torn.into_iter().chain(text).collect();
        Ok((!skipped.is_empty()).then(|| format!("{name}: skipped {}", skipped.join(", and "))))
    }
}

impl Seen {
    /// Counts a line, and returns the event that it ends with.
    fn take(&mut self, line: &[u8]) -> Option<Record> {
        self.lines += 1;
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let line = line.trim_ascii();
        if let Some(record) = event(line) {
            self.events += 1;
            return Some(record);
        }
        // An event may follow half of another, or output that had no line ending.
        let mut starts = memmem::rfind_iter(line, START).take(MAX_TRIES);
        let record = starts.find_map(|start| event(&line[start..]));
        let rest = record.as_ref().map_or(0, |record| record.line.len());
        let before = &line[..line.len() - rest];
        if before.starts_with(START) || (!before.is_empty() && START.starts_with(before)) {
            self.torn += 1;
            if self.torn == 1 {
                self.first_torn = self.lines;
            }
        } else if is_text(before) {
            self.text += 1;
        } else if !before.is_empty() {
            self.others += 1;
        }
        self.events += u64::from(record.is_some());
        record
    }
}

/// An agent's own JSON may have a `type` too.
fn event(line: &[u8]) -> Option<Record> {
    Record::parse(str::from_utf8(line).ok()?).filter(|record| record.version.is_some())
}

/// Whether it is a line of the text log: a time, and later a mark.
fn is_text(line: &[u8]) -> bool {
    let line = line.strip_prefix(b"\x1b[2m").unwrap_or(line);
    let shape = |byte: &u8| if byte.is_ascii_digit() { b'0' } else { *byte };
    let has = |mark: &&str| memmem::find(line, mark.as_bytes()).is_some();
    line.iter().take(12).map(shape).eq(*b"00:00:00.000")
        && ["* ", "→ ", "← ", "· ", "~ "].iter().any(has)
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::new(format!("cannot read {name}: {error}")).help(match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "a log is private to the user that Weir ran as: use sudo"
        }
        _ => "give --file the path that --log-file had, or `-` for standard input",
    })
}

const START: &[u8] = br#"{"v":"#;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Content may look like the start of an event, and each try reads the rest of the line.
const MAX_TRIES: usize = 16;
const BUFFER: usize = 64 << 10;
const QUIET_MILLISECONDS: u16 = 1000;
