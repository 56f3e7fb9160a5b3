//! An exchange in a few words, which are the same wherever it is shown.

use super::record::{Content, Failure, Mcp, Record, Verdict};
use super::units;
use crate::session::{is_failed_task, is_failure};

/// What a `request`, `message` or `response` comes to. What does not apply is empty.
#[derive(Debug)]
pub(crate) struct Description {
    /// The colour of its protocol.
    pub(crate) protocol_style: Style,
    /// The tool, the model, or the method and URL.
    pub(crate) subject: String,
    pub(crate) outcome: String,
    pub(crate) outcome_style: Style,
    pub(crate) tokens: String,
    pub(crate) duration: String,
}

impl Description {
    pub(crate) fn of(record: &Record) -> Self {
        let (outcome, outcome_style) = match (record.kind.as_str(), record.failure()) {
            ("response", failure) => record.judge(failure),
            ("message", Some(failure)) => (failure, Style::Bad),
            ("message", None) => (record.state().unwrap_or_default().into(), Style::Dim),
            _ => (String::new(), Style::Plain),
        };
        Self {
            protocol_style: match record.protocol.as_str() {
                "mcp" => Style::Mcp,
                "a2a" => Style::A2a,
                "inference" => Style::Inference,
                _ => Style::Plain,
            },
            subject: brief(&record.subject(), MAX_SUBJECT),
            outcome,
            outcome_style,
            tokens: record.usage().map(units::tokens).unwrap_or_default(),
            duration: record.duration.map(units::duration).unwrap_or_default(),
        }
    }
}

/// What a piece of text means, which decides its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Style {
    #[default]
    Plain,
    Dim,
    Bold,
    Good,
    Warning,
    Bad,
    Mcp,
    A2a,
    Inference,
}

impl Record {
    /// Whether totals count this `response` among their errors.
    pub(crate) fn has_failed(&self) -> bool {
        is_failure(self.end(), self.http.status, self.failure().is_some())
    }

    /// Its verdicts, and what plugins could not see.
    pub(crate) fn remarks(&self) -> impl Iterator<Item = (String, Style)> {
        let unseen = self.uninspected.iter();
        let unseen = unseen.map(|why| (format!("uninspected: {}", words(why)), Style::Warning));
        self.verdicts.iter().map(Verdict::describe).chain(unseen)
    }

    /// What was asked, if the event has content.
    pub(crate) fn question(&self) -> Option<&str> {
        text(match (&self.mcp, &self.a2a, &self.inference) {
            (Some(mcp), ..) => &mcp.arguments,
            (_, Some(a2a), _) => &a2a.message,
            (.., inference) => &inference.as_ref()?.messages,
        })
    }

    /// What came back, if the event has content: an error's message, or else the result.
    pub(crate) fn answer(&self) -> Option<&str> {
        let (error, result) = match (&self.mcp, &self.a2a, &self.inference) {
            (Some(mcp), ..) => (&mcp.error, &mcp.result),
            (_, Some(a2a), _) => (&a2a.error, &a2a.artifact),
            (.., Some(inference)) => (&inference.error, &inference.completion),
            _ => return None,
        };
        let message = error.as_ref().and_then(|error| text(&error.message));
        message.or(text(result))
    }

    fn subject(&self) -> String {
        let named = match (&self.mcp, &self.a2a, &self.inference) {
            (Some(mcp), ..) => mcp.subject(),
            (_, Some(a2a), _) => a2a.method.clone(),
            (.., inference) => inference.as_ref().and_then(|it| it.model.clone()),
        };
        named.unwrap_or_else(|| match self.kind.as_str() {
            "message" if self.mcp.is_some() => "result".to_owned(),
            "message" => "update".to_owned(),
            _ => {
                let host = self.http.host.as_ref().unwrap_or(&self.destination);
                format!("{} {host}{}", self.http.method, self.http.path)
            }
        })
    }

    /// The worst news comes first: an HTTP 200 says nothing of the call that it carries.
    fn judge(&self, failure: Option<String>) -> (String, Style) {
        if self.has_failed() {
            let news = match (self.end(), self.http.status, failure) {
                ("denied", ..) => "denied".to_owned(),
                (_, Some(status @ 400..), _) => format!("HTTP {status}"),
                (end, _, failure) => failure.unwrap_or_else(|| words(end)),
            };
            return (news, Style::Bad);
        }
        match (self.end(), self.http.status) {
            ("complete", Some(status)) if self.protocol == "http" || status >= 300 => {
                (format!("HTTP {status}"), Style::Good)
            }
            // Under HTTP+SSE the result comes later, on another connection, and may be a failure.
            ("complete", Some(202)) => ("accepted".to_owned(), Style::Plain),
            ("complete", _) => (self.state().unwrap_or("ok").to_owned(), Style::Good),
            ("client_disconnected", _) => ("client left".to_owned(), Style::Warning),
            (end, _) => (words(end), Style::Warning),
        }
    }

    fn end(&self) -> &str {
        self.end.as_deref().unwrap_or("complete")
    }

    fn failure(&self) -> Option<String> {
        match (&self.mcp, &self.a2a, &self.inference) {
            (Some(mcp), ..) => mcp.failure(),
            (_, Some(a2a), _) => (a2a.error.as_ref().map(Failure::describe))
                .or_else(|| a2a.state.clone().filter(|state| is_failed_task(state))),
            (.., inference) => inference.as_ref()?.error.as_ref().map(Failure::describe),
        }
    }

    /// That the tool succeeded, the task's state, or why the model stopped.
    fn state(&self) -> Option<&str> {
        match (&self.mcp, &self.a2a, &self.inference) {
            (Some(mcp), ..) => (mcp.is_error == Some(false)).then_some("ok"),
            (_, Some(a2a), _) => a2a.state.as_deref(),
            (.., inference) => inference.as_ref()?.finish_reason.as_deref(),
        }
    }
}

impl Mcp {
    fn subject(&self) -> Option<String> {
        if !self.batch.is_empty() {
            let calls: Vec<_> = self.batch.iter().filter_map(Self::subject).collect();
            return Some(format!("batch: {}", calls.join(", ")));
        }
        let method = self.method.as_ref()?;
        let objects = [&self.tool, &self.resource, &self.prompt];
        let object = objects.into_iter().flatten().next();
        Some(object.map_or_else(|| method.clone(), |object| format!("{method} {object}")))
    }

    fn failure(&self) -> Option<String> {
        match &self.error {
            Some(error) => Some(error.describe()),
            None if self.is_error == Some(true) => Some("tool error".to_owned()),
            None => self.batch.iter().find_map(Self::failure),
        }
    }
}

impl Failure {
    fn describe(&self) -> String {
        let code = self.code.as_ref();
        code.map_or_else(|| "error".to_owned(), |code| format!("error {code}"))
    }
}

impl Verdict {
    /// As in `policy: would deny no-delete (it cannot be undone)`.
    pub(crate) fn describe(&self) -> (String, Style) {
        let would = if self.shadow { "would " } else { "" };
        let action = format!("{}: {would}{}", self.plugin, self.action);
        let rule = self.rule.as_ref().map(|rule| format!(" {rule}"));
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})"));
        let text = action + &rule.unwrap_or_default() + &reason.unwrap_or_default();
        match self.action.as_str() {
            "allow" => (text, Style::Dim),
            _ => (text, Style::Warning),
        }
    }
}

/// A session's id, for a column. A long one loses its middle, since ids may differ at either end.
pub(crate) fn label(session: &str) -> String {
    let session = session.strip_prefix("weir-").unwrap_or(session);
    let Some(excess @ 1..) = session.chars().count().checked_sub(MAX_LABEL) else {
        return session.to_owned();
    };
    let start = session.chars().take(MAX_LABEL / 2);
    let end = session.chars().skip(MAX_LABEL / 2 + excess + 1);
    start.chain(['…']).chain(end).collect()
}

/// The first characters of `text`, with an ellipsis if there are more.
pub(crate) fn brief(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// One of the log's names, as in `idle_timeout`, for a person.
pub(crate) fn words(name: &str) -> String {
    name.replace('_', " ")
}

fn text(content: &Option<Content>) -> Option<&str> {
    content.as_ref().map(|content| content.0.as_str())
}

const MAX_LABEL: usize = 19;
const MAX_SUBJECT: usize = 100;
