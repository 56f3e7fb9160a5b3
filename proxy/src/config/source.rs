//! A config file's bytes.

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use nix::libc::{O_NOCTTY, O_NONBLOCK};

use crate::error::Error;

/// A config file, as it was when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub(super) path: PathBuf,
    pub(super) bytes: Vec<u8>,
}

impl Source {
    /// It may be a pipe, and then this waits for its writer.
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let read = File::open(path).and_then(|file| Self::of(path, file));
        read.map_err(|error| unreadable(path, &error).help("give the path of a YAML config file"))
    }

    /// Whether reading the path again could give the config again.
    pub(super) fn is_file(&self) -> bool {
        let is_descriptor = DESCRIPTORS.iter().any(|start| self.path.starts_with(start));
        !is_descriptor && self.path.metadata().map_or(true, |found| found.is_file())
    }

    /// Does not wait, whatever has been put at `path`.
    pub(super) fn read_again(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let file = (options.read(true).custom_flags(O_NONBLOCK | O_NOCTTY)).open(path)?;
        match file.metadata()?.is_file() {
            true => Self::of(path, file),
            false => Err(io::Error::other("it is no longer a regular file")),
        }
    }

    fn of(path: &Path, file: File) -> io::Result<Self> {
        let mut bytes = Vec::new();
        if file.take(MAX_FILE).read_to_end(&mut bytes)? as u64 == MAX_FILE {
            return Err(io::Error::other("it is 1 MiB or larger"));
        }
        let path = path.to_owned();
        Ok(Self { path, bytes })
    }

    /// Whether it has not even a comment, as while it is being saved.
    pub(super) fn is_blank(&self) -> bool {
        let text = String::from_utf8_lossy(&self.bytes);
        text.trim_start_matches('\u{feff}').trim().is_empty()
    }

    /// `message`, less what it quotes of the file, any value of which may be a secret. Keys, and the
    /// short plain words that name plugins and modes, stay.
    pub(crate) fn conceal(&self, message: &str) -> String {
        let message = match message.split_once(FOUND) {
            Some((before, _)) => format!("{before}, but found another value"),
            None => message.to_owned(),
        };
        let path = self.path.to_string_lossy();
        let directory = self.path.with_file_name("");
        let directory = directory.to_string_lossy();
        // By any stretch of it, since a message may have joined a value to a path or to an escape.
        let is_quoted = |word: &str| {
            let mut stretches = word.as_bytes().windows(SHORTEST_SECRET);
            stretches.any(|stretch| memmem::find(&self.bytes, stretch).is_some())
        };
        let is_secret = |whole: &str| {
            let word = whole.strip_prefix(&*directory).unwrap_or(whole);
            let is_name = word.len() <= LONGEST_NAME
                && (word.bytes()).all(|byte| matches!(byte, b'a'..=b'z' | b'_' | b'.'));
            !is_name && whole != path && is_quoted(word)
        };
        let is_break = |character: char| character.is_whitespace() || BREAKS.contains(character);
        let pieces = message.split_inclusive(is_break).flat_map(|piece| {
            let word = piece
                .trim_end_matches(is_break)
                .trim_end_matches([':', '.']);
            [
                if is_secret(word) { "…" } else { word },
                &piece[word.len()..],
            ]
        });
        pieces.collect()
    }
}

pub(super) fn unreadable(path: &Path, cause: &dyn Display) -> Error {
    Error::usage(format!("cannot read {}: {cause}", path.display()))
}

/// Paths that name what the process was started with, even if that is a file.
const DESCRIPTORS: [&str; 3] = ["/dev/stdin", "/dev/fd", "/proc/self/fd"];
/// Ends the reading of something that is no config, such as `/dev/zero`.
const MAX_FILE: u64 = 1 << 20;
/// What comes before a value that [`Node::expected`](super::Node::expected) quotes.
const FOUND: &str = ", but found `";
const BREAKS: &str = "`\"'\\,;()[]{}";
const LONGEST_NAME: usize = 24;
/// Longer than the examples in a fix, such as `8MiB`.
const SHORTEST_SECRET: usize = 7;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Registry};

    fn concealed(text: &str) -> String {
        let (path, bytes) = ("weir.yaml".into(), text.into());
        let source = Source { path, bytes };
        let made = Config::of(&source).and_then(|config| config.pipeline(&Registry::new(), false));
        source.conceal(made.err().unwrap().problem())
    }

    #[test]
    fn a_mistake_keeps_its_line_and_its_key() {
        assert_eq!(
            concealed("\nlimits: {pending_event: 1}"),
            "weir.yaml, line 2: unknown key `pending_event`"
        );
        assert_eq!(
            concealed("timeouts: {idle: opensesame}"),
            "weir.yaml, line 1: `idle` takes a time, but found another value"
        );
    }

    #[test]
    fn a_secret_is_not_quoted_as_part_of_a_longer_word() {
        let conceal = |text: &str| {
            let (path, bytes) = ("/nowhere/weir.yaml".into(), text.into());
            let source = Source { path, bytes };
            let config = Config::of(&source).unwrap();
            let made = config.pipeline(&Registry::new(), false);
            let error = made.and_then(|_| crate::tls::check(&config.tls)).err();
            source.conceal(error.unwrap().problem())
        };
        for text in [
            "tls: {upstream_ca: [sk-4fT9x_Qz7]}",
            "tls: {ca: {certificate: sk-4fT9x_Qz7, key: sk-4fT9x_Qz7}}",
            "plugins:\n- |\n  a\n  sk-4fT9x_Qz7",
        ] {
            let message = conceal(text);
            assert!(!message.contains("4fT9x"), "{message}");
        }
        let message = conceal("tls: {upstream_ca: [roots.pem]}");
        assert!(message.contains("/nowhere/roots.pem"), "{message}");
    }

    #[test]
    fn a_secret_is_not_quoted_wherever_it_was_pasted() {
        let rule = |condition: &str| {
            let rules = format!("{{rules: [{{name: a, deny: '{condition}'}}]}}");
            format!("plugins: [mcp, a2a, inference, {{name: policy, config: {rules}}}]")
        };
        for text in [
            "KEY".to_owned(),
            "KEY: 1".to_owned(),
            "plugins: [KEY]".to_owned(),
            "plugins: [{name: mcp, mode: KEY}]".to_owned(),
            "plugins: [{name: mcp, config: KEY}]".to_owned(),
            "tls: {trust: KEY}".to_owned(),
            "tls: {intercept: ['https://me:KEY@example.com/']}".to_owned(),
            "capture: {exclude: [KEY]}".to_owned(),
            rule(r#"tool.nam == "KEY""#),
            rule(r#"tool.name == == "KEY""#),
            rule(r#"tool.name "KEY""#),
            rule(r#"tool.name.matches("KEY(")"#),
            rule(r#"protocol == "KEY""#),
        ] {
            let message = concealed(&text.replace("KEY", "sk-4fT9x_Qz7"));
            assert!(message.contains("line 1: "), "{message}");
            assert!(!message.to_lowercase().contains("4ft9x"), "{message}");
        }
    }
}
