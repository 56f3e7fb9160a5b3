//! An error for a person: what failed, on what, and what to do about it.

use std::fmt;
use std::process::ExitCode;

/// Why Weir cannot do what it was asked.
#[derive(Debug)]
pub(crate) struct Error {
    problem: String,
    help: Option<String>,
    status: u8,
}

impl Error {
    pub(crate) fn new(problem: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            help: None,
            status: 1,
        }
    }

    /// A mistake in the command line or the config file.
    pub(crate) fn usage(problem: impl Into<String>) -> Self {
        Self::new(problem).status(2)
    }

    /// Sets the status that Weir exits with.
    #[must_use]
    pub(crate) fn status(mut self, status: u8) -> Self {
        self.status = status;
        self
    }

    #[must_use]
    pub(crate) fn help(mut self, fix: impl Into<String>) -> Self {
        self.help = Some(fix.into());
        self
    }

    pub(crate) fn problem(&self) -> &str {
        &self.problem
    }

    pub(crate) fn fix(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// Gives it a fix, unless it has one.
    #[must_use]
    pub(crate) fn or_help(mut self, fix: &str) -> Self {
        self.help.get_or_insert_with(|| fix.to_owned());
        self
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(self.status)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        match &self.help {
            Some(help) => write!(f, "{HELP}{help}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// The known name that `name` is most likely a slip for.
pub(crate) fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    // Jaro's measure makes little of a slip in a short name.
    let is_one_slip = |known: &&&str| strsim::osa_distance(&name, known) <= 1;
    let scored = known
        .iter()
        .map(|known| (strsim::jaro(&name, known), *known));
    let (score, nearest) = scored.max_by(|left, right| left.0.total_cmp(&right.0))?;
    // A wilder guess misleads.
    let likely = (score > 0.7).then_some(nearest);
    likely.or_else(|| known.iter().find(is_one_slip).copied())
}

/// What comes between an error's problem and its fix.
pub(crate) const HELP: &str = "\n  help: ";
