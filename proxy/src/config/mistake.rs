//! What is wrong with a config, where, and how to put it right.

use std::fmt;
use std::path::Path;

use crate::error::{Error, HELP, nearest};
use crate::output::Escaped;

#[derive(Debug)]
pub(super) struct Mistake {
    line: Option<usize>,
    problem: String,
    help: Option<String>,
}

impl Mistake {
    pub(super) fn new(problem: impl Into<String>) -> Self {
        Self {
            line: None,
            problem: problem.into(),
            help: None,
        }
    }

    /// `name` is no `kind` that is `known`.
    pub(super) fn unknown(kind: &str, name: &str, known: &[&str]) -> Self {
        let all = format!("`{}`", known.join("`, `"));
        Self::new(format!("unknown {kind} `{name}`")).help(match nearest(name, known) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None if known.is_empty() => "remove it: none is taken here".to_owned(),
            None => format!("use one of {all}"),
        })
    }

    /// The first line given stands, since it comes from the innermost value.
    #[must_use]
    pub(super) fn at(mut self, line: usize) -> Self {
        self.line.get_or_insert(line);
        self
    }

    #[must_use]
    pub(super) fn help(mut self, fix: impl Into<String>) -> Self {
        self.help = Some(fix.into());
        self
    }

    /// Says what the mistake is a part of.
    #[must_use]
    pub(super) fn within(mut self, whole: &str) -> Self {
        self.problem = format!("{whole}: {}", self.problem);
        self
    }

    pub(super) fn in_file(self, path: &Path) -> Error {
        let (path, problem) = (path.display(), Escaped(&self.problem));
        let error = Error::usage(match self.line {
            Some(line) => format!("{path}, line {line}: {problem}"),
            None => format!("{path}: {problem}"),
        });
        match self.help {
            Some(help) => error.help(Escaped(&help).to_string()),
            None => error,
        }
    }
}

impl serde::de::Error for Mistake {
    /// serde carries an [`Error`] only as its text.
    fn custom<T: fmt::Display>(problem: T) -> Self {
        let text = problem.to_string();
        match text.split_once(HELP) {
            Some((problem, fix)) => Self::new(problem).help(fix),
            None => Self::new(text),
        }
    }

    fn unknown_variant(variant: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("value", variant, known)
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("key", field, known)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("`{field}` is missing")).help(format!("add `{field}:` and its value"))
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)
    }
}

impl std::error::Error for Mistake {}
