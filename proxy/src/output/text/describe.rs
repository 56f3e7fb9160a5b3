//! Chooses what a person wants to know about each event.

use super::row::Row;
use crate::view::units::{self, plural};
use crate::view::{Description, Record, Style, brief, words};

impl<'a> Row<'a> {
    pub(super) fn of(record: &'a Record) -> Self {
        let reason = record.reason.as_deref().unwrap_or_default();
        let notice = |text, style| Self::notice(record, &record.kind, text, style);
        match record.kind.as_str() {
            "ready" | "attached" => notice(reason, Style::Good),
            "uncovered" => notice(reason, Style::Warning),
            "reload" => Self::reload(record),
            "dropped" => {
                let events = plural(record.count.unwrap_or_default(), "event");
                let lost = format!("{events} that the log could not take");
                notice(&lost, Style::Warning)
            }
            "session_renamed" => {
                let change = format!("{} is now {}", record.from, record.to);
                Self {
                    session: &record.to,
                    ..Self::notice(record, "renamed", &change, Style::Plain)
                }
            }
            "session_ended" => Self {
                outcome: reason.to_owned(),
                ..Self::totals(record, "ended")
            },
            "workload_totals" => {
                let mut row = Self::totals(record, "totals");
                let count = Some(record.sessions_evicted).filter(|count| *count > 0);
                let evicted = count.map(|count| format!("{} evicted", plural(count, "session")));
                row.note(evicted, Style::Warning);
                row
            }
            "connection" => Self::connection(record),
            "request" => Self::request(record),
            "message" => Self::message(record),
            "response" => Self::response(record),
            _ => notice(reason, Style::Plain),
        }
    }

    /// The columns that say whose event it is.
    fn new(record: &'a Record, mark: char, kind: &'a str) -> Self {
        let (workload, session) = (&record.workload, &record.session);
        Self {
            workload: match workload.id.is_empty() {
                true => "weir",
                false => &workload.name,
            },
            container: workload.container_name.as_deref(),
            session: if *session == workload.id { "" } else { session },
            exchange: record.exchange,
            mark,
            kind,
            ..Self::default()
        }
    }

    fn notice(record: &'a Record, kind: &'a str, text: &str, kind_style: Style) -> Self {
        Self {
            kind_style,
            subject: text.to_owned(),
            ..Self::new(record, '*', kind)
        }
    }

    fn reload(record: &'a Record) -> Self {
        let style = match record.outcome.as_str() {
            "applied" => Style::Good,
            _ => Style::Warning,
        };
        let text = record.reason.as_ref().unwrap_or(&record.outcome);
        let mut row = Self::notice(record, &record.kind, text, style);
        let keys = Some(record.needs_restart.join(", ")).filter(|keys| !keys.is_empty());
        let waiting = keys.map(|keys| format!("needs a restart: {keys}"));
        row.note(waiting, Style::Warning);
        row.help(record);
        row
    }

    fn totals(record: &'a Record, kind: &'a str) -> Self {
        let totals = &record.totals;
        let counts = [plural(totals.calls, "call"), plural(totals.errors, "error")];
        Self {
            amount: units::tokens(totals.usage()),
            ..Self::notice(record, kind, &counts.join(", "), Style::Plain)
        }
    }

    fn connection(record: &'a Record) -> Self {
        let is_tls = record.intercepted || record.sni.is_some();
        let (outcome, outcome_style, subject_style) = match record.outcome.as_str() {
            "http" => ("closed", Style::Dim, Style::Dim),
            "tunnel" => ("tunnelled", Style::Plain, Style::Plain),
            bad @ ("refused" | "failed") => (bad, Style::Bad, Style::Plain),
            unknown => (unknown, Style::Plain, Style::Plain),
        };
        let mut row = Self {
            kind_style: Style::Dim,
            subject: match (&record.sni, record.destination.rsplit_once(':')) {
                (Some(name), Some((_, port))) => format!("{name}:{port}"),
                _ => record.destination.clone(),
            },
            subject_style,
            outcome: outcome.to_owned(),
            outcome_style,
            ..Self::new(record, '~', if is_tls { "tls" } else { "tcp" })
        };
        let (sent, received) = (record.bytes_sent, record.bytes_received);
        if sent > 0 || received > 0 {
            row.amount = format!("↑{} ↓{}", units::bytes(sent), units::bytes(received));
        }
        row.note(record.reason.clone(), Style::Warning);
        // One that was applied is the reason.
        let shadows = record.verdicts.iter().filter(|verdict| verdict.shadow);
        row.notes.extend(shadows.map(|verdict| verdict.describe()));
        row.help(record);
        row
    }

    fn request(record: &'a Record) -> Self {
        let mut row = Self::exchange(record, '→', Style::Plain);
        let why = match record.attribution.as_str() {
            "none" | "" => None,
            "turn" => Some(format!("from {}", record.source)),
            evidence => Some(format!("by {}", words(evidence))),
        };
        row.note(why, Style::Dim);
        row.content(record.question());
        row
    }

    fn message(record: &'a Record) -> Self {
        let mut row = Self::exchange(record, '·', Style::Dim);
        row.content(record.answer().or(record.question()));
        row
    }

    fn response(record: &'a Record) -> Self {
        let mut row = Self::exchange(record, '←', Style::Bold);
        let calls = record.proposals().iter();
        let names: Vec<_> = calls.filter_map(|call| call.name.as_deref()).collect();
        let proposed = (!names.is_empty()).then(|| format!("calls {}", names.join(", ")));
        row.note(proposed, Style::Mcp);
        row.notes.extend(record.remarks());
        row.content(record.answer());
        row
    }

    fn exchange(record: &'a Record, mark: char, subject_style: Style) -> Self {
        let description = Description::of(record);
        Self {
            kind_style: description.protocol_style,
            subject: description.subject,
            subject_style,
            outcome: description.outcome,
            outcome_style: description.outcome_style,
            amount: description.tokens,
            duration: description.duration,
            ..Self::new(record, mark, &record.protocol)
        }
    }

    fn help(&mut self, record: &Record) {
        let help = record.help.as_ref().map(|help| format!("help: {help}"));
        self.note(help, Style::Bold);
    }

    fn content(&mut self, content: Option<&str>) {
        self.note(content.map(|text| brief(text, MAX_CONTENT)), Style::Dim);
    }

    fn note(&mut self, note: Option<String>, style: Style) {
        self.notes.extend(note.map(|note| (note, style)));
    }
}

/// Enough to recognise it. The JSON form has the rest.
const MAX_CONTENT: usize = 80;
