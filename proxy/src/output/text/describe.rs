//! Chooses what a person wants to know about each event.

use super::row::{Row, Style, brief};
use super::units;
use crate::session::{
    A2a, Action, Attribution, Call, Carried, Closed, Content, End, Event, Failure, Inference, Mcp,
    Outcome, Peers, Protocol, Reloaded, Ruling, Totals, Usage,
};

impl<'a> Row<'a> {
    pub(super) fn of(event: Event<'a>) -> Self {
        match event {
            Event::Ready => Self::notice("weir", "ready", "", Style::Good),
            Event::Attached(to, why) => Self::notice(&to.name, "attached", why, Style::Good),
            Event::Detached(from, why) => Self::notice(&from.name, "detached", why, Style::Plain),
            Event::Uncovered(of, why) => Self::notice(&of.name, "uncovered", why, Style::Warning),
            Event::Reload(Reloaded::Applied { .. }) => {
                Self::notice("weir", "reload", "applied", Style::Good)
            }
            Event::Reload(Reloaded::Rejected { reason, .. }) => {
                Self::notice("weir", "reload", reason, Style::Warning)
            }
            Event::Dropped(count) => {
                let lost = format!("{} that the log could not take", plural(count, "event"));
                Self::notice("weir", "dropped", &lost, Style::Warning)
            }
            Event::SessionRenamed(workload, from, to) => Self {
                session: to,
                ..Self::notice(
                    &workload.name,
                    "renamed",
                    &format!("{from} is now {to}"),
                    Style::Plain,
                )
            },
            Event::SessionEnded(workload, session, reason, totals) => Self {
                session: if session == workload.id { "" } else { session },
                outcome: reason.as_str().to_owned(),
                ..Self::totals(&workload.name, "ended", totals)
            },
            Event::WorkloadTotals(workload, totals, evicted) => {
                let mut row = Self::totals(&workload.name, "totals", totals);
                let sessions = (evicted.sessions > 0).then(|| plural(evicted.sessions, "session"));
                row.note(
                    sessions.map(|count| format!("{count} evicted")),
                    Style::Warning,
                );
                row
            }
            Event::Connection(peers, closed) => Self::connection(peers, closed),
            Event::Request(call) => Self::request(call),
            Event::Message(call, message) => Self::message(call, message),
            Event::Response(call, outcome) => Self::response(call, outcome),
        }
    }

    fn notice(workload: &'a str, kind: &'static str, text: &str, kind_style: Style) -> Self {
        Self {
            workload,
            mark: '*',
            kind,
            kind_style,
            subject: text.to_owned(),
            ..Self::default()
        }
    }

    fn totals(workload: &'a str, kind: &'static str, totals: &Totals) -> Self {
        let counts = [plural(totals.calls, "call"), plural(totals.errors, "error")];
        Self {
            amount: tokens(totals.usage()),
            ..Self::notice(workload, kind, &counts.join(", "), Style::Plain)
        }
    }

    fn connection(peers: &'a Peers, closed: &Closed) -> Self {
        let is_tls = closed.intercepted || closed.sni.is_some();
        let (outcome, style) = match closed.outcome {
            Carried::Http => ("closed", Style::Dim),
            Carried::Tunnel => ("tunnelled", Style::Plain),
            Carried::Refused | Carried::Failed => (closed.outcome.as_str(), Style::Bad),
        };
        let (sent, received) = (closed.bytes_sent, closed.bytes_received);
        let mut row = Self {
            workload: &peers.workload.name,
            mark: '~',
            kind: if is_tls { "tls" } else { "tcp" },
            kind_style: Style::Dim,
            subject: match &closed.sni {
                Some(name) => format!("{name}:{}", peers.destination.port()),
                None => peers.destination.to_string(),
            },
            subject_style: if style == Style::Dim {
                style
            } else {
                Style::Plain
            },
            outcome: outcome.to_owned(),
            outcome_style: style,
            ..Self::default()
        };
        if sent > 0 || received > 0 {
            row.amount = format!("↑{} ↓{}", units::bytes(sent), units::bytes(received));
        }
        row.note(closed.reason.clone(), Style::Warning);
        // One that was applied is the reason.
        for ruling in closed.verdicts.iter().filter(|ruling| ruling.shadow) {
            row.note(Some(verdict(ruling)), Style::Warning);
        }
        row.note(
            closed.help.as_ref().map(|help| format!("help: {help}")),
            Style::Bold,
        );
        row
    }

    fn request(call: &'a Call) -> Self {
        let mut row = Self::exchange(call, '→', call.protocol.as_ref());
        let why = match call.placement.attribution {
            Attribution::None => None,
            Attribution::Turn => Some(format!("from {}", call.peers.source)),
            evidence => Some(format!("by {}", words(evidence.as_str()))),
        };
        row.note(why, Style::Dim);
        row.content(match &call.protocol {
            Some(Protocol::Mcp(mcp)) => mcp.arguments.as_ref(),
            Some(Protocol::A2a(a2a)) => a2a.message.as_ref(),
            Some(Protocol::Inference(inference)) => inference.messages.as_ref(),
            None => None,
        });
        row
    }

    fn message(call: &'a Call, message: &Protocol) -> Self {
        let mut row = Self::exchange(call, '·', Some(message));
        row.subject_style = Style::Dim;
        (row.outcome, row.outcome_style) = match failure(message) {
            Some(failure) => (failure, Style::Bad),
            None => (state(message).unwrap_or_default(), Style::Dim),
        };
        let said = match message {
            Protocol::Mcp(mcp) => mcp.arguments.as_ref(),
            Protocol::A2a(a2a) => a2a.message.as_ref(),
            Protocol::Inference(_) => None,
        };
        row.content(answer(message).or(said));
        row
    }

    fn response(call: &'a Call, outcome: &Outcome) -> Self {
        let protocol = call.protocol.as_ref();
        let mut row = Self::exchange(call, '←', protocol);
        row.subject_style = Style::Bold;
        (row.outcome, row.outcome_style) = judge(protocol, outcome);
        row.duration = units::duration(outcome.duration);
        if let Some(Protocol::Inference(inference)) = protocol {
            row.amount = tokens(inference.usage.unwrap_or_default());
            let calls = inference.tool_calls.iter();
            let names: Vec<_> = calls.filter_map(|call| call.name.as_deref()).collect();
            let proposed = (!names.is_empty()).then(|| format!("calls {}", names.join(", ")));
            row.note(proposed, Style::Mcp);
        }
        for ruling in &outcome.verdicts {
            let style = match ruling.action {
                Action::Allow => Style::Dim,
                _ => Style::Warning,
            };
            row.note(Some(verdict(ruling)), style);
        }
        let unseen = outcome.uninspected.map(|reason| words(reason.as_str()));
        row.note(
            unseen.map(|why| format!("uninspected: {why}")),
            Style::Warning,
        );
        row.content(protocol.and_then(answer));
        row
    }

    fn exchange(call: &'a Call, mark: char, protocol: Option<&Protocol>) -> Self {
        let (subject, kind_style) = match protocol {
            Some(Protocol::Mcp(mcp)) => (mcp_subject(mcp), Style::Mcp),
            Some(Protocol::A2a(a2a)) => (a2a.method.clone(), Style::A2a),
            Some(Protocol::Inference(inference)) => (inference.model.clone(), Style::Inference),
            None => (None, Style::Plain),
        };
        let subject = subject.unwrap_or_else(|| match (mark, protocol) {
            ('·', Some(Protocol::Mcp(_))) => "result".to_owned(),
            ('·', _) => "update".to_owned(),
            _ => {
                let address = || call.peers.destination.to_string();
                let host = call.host.clone().unwrap_or_else(address);
                format!("{} {host}{}", call.method, call.path)
            }
        });
        Self {
            workload: &call.peers.workload.name,
            session: call.placement.session.as_deref().unwrap_or_default(),
            exchange: Some(call.exchange),
            mark,
            kind: protocol.map_or("http", Protocol::name),
            kind_style,
            subject: brief(&subject, MAX_SUBJECT),
            ..Self::default()
        }
    }

    fn content(&mut self, content: Option<&Content>) {
        let content = content.map(|content| brief(content.as_str(), MAX_CONTENT));
        self.note(content, Style::Dim);
    }

    fn note(&mut self, note: Option<String>, style: Style) {
        self.notes.extend(note.map(|note| (note, style)));
    }
}

fn mcp_subject(mcp: &Mcp) -> Option<String> {
    if !mcp.batch.is_empty() {
        let calls: Vec<_> = mcp.batch.iter().filter_map(mcp_subject).collect();
        return Some(format!("batch: {}", calls.join(", ")));
    }
    let method = mcp.method.as_ref()?;
    let object = [&mcp.tool, &mcp.resource, &mcp.prompt]
        .into_iter()
        .flatten()
        .next();
    Some(object.map_or_else(|| method.clone(), |object| format!("{method} {object}")))
}

/// The worst news comes first: an HTTP 200 says nothing of the call that it carries.
fn judge(protocol: Option<&Protocol>, outcome: &Outcome) -> (String, Style) {
    let failure = protocol.and_then(failure);
    match (outcome.end, outcome.status, failure) {
        (End::Denied, ..) => ("denied".to_owned(), Style::Bad),
        (_, Some(status @ 400..), _) => (format!("HTTP {status}"), Style::Bad),
        (.., Some(failure)) => (failure, Style::Bad),
        // Clients hang up on a stream as a matter of course.
        (End::ClientDisconnected, ..) => ("client left".to_owned(), Style::Warning),
        (End::Shutdown, ..) => ("shutdown".to_owned(), Style::Warning),
        (End::Complete, Some(status), None) if protocol.is_none() || status >= 300 => {
            (format!("HTTP {status}"), Style::Good)
        }
        // Under HTTP+SSE the result comes later, on another connection, and may be a failure.
        (End::Complete, Some(202), _) => ("accepted".to_owned(), Style::Plain),
        (End::Complete, ..) => {
            let state = protocol.and_then(state);
            (state.unwrap_or_else(|| "ok".to_owned()), Style::Good)
        }
        (end, ..) => (words(end.as_str()), Style::Bad),
    }
}

fn failure(protocol: &Protocol) -> Option<String> {
    match protocol {
        Protocol::Mcp(mcp) => mcp_failure(mcp),
        Protocol::A2a(A2a { error: None, .. }) => {
            state(protocol).filter(|state| matches!(state.as_str(), "failed" | "rejected"))
        }
        Protocol::A2a(A2a { error, .. }) | Protocol::Inference(Inference { error, .. }) => {
            error.as_ref().map(error_code)
        }
    }
}

fn mcp_failure(mcp: &Mcp) -> Option<String> {
    match &mcp.error {
        Some(error) => Some(error_code(error)),
        None if mcp.is_error == Some(true) => Some("tool error".to_owned()),
        None => mcp.batch.iter().find_map(mcp_failure),
    }
}

fn error_code(error: &Failure) -> String {
    let code = error.code.as_ref();
    code.map_or_else(|| "error".to_owned(), |code| format!("error {code}"))
}

/// That the tool succeeded, the task's state, or why the model stopped.
fn state(protocol: &Protocol) -> Option<String> {
    match protocol {
        Protocol::Mcp(mcp) => (mcp.is_error == Some(false)).then(|| "ok".to_owned()),
        Protocol::A2a(a2a) => a2a.state.clone(),
        Protocol::Inference(inference) => inference.finish_reason.clone(),
    }
}

/// What came back: an error's message, or else the result.
fn answer(protocol: &Protocol) -> Option<&Content> {
    let (error, result) = match protocol {
        Protocol::Mcp(mcp) => (&mcp.error, &mcp.result),
        Protocol::A2a(a2a) => (&a2a.error, &a2a.artifact),
        Protocol::Inference(inference) => (&inference.error, &inference.completion),
    };
    let message = error.as_ref().and_then(|error| error.message.as_ref());
    message.or(result.as_ref())
}

fn tokens(usage: Usage) -> String {
    let counts = [(usage.input_tokens, "in"), (usage.output_tokens, "out")];
    let known = counts.map(|(count, side)| Some(format!("{} {side}", count?)));
    known.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn verdict(ruling: &Ruling) -> String {
    let would = if ruling.shadow { "would " } else { "" };
    let action = format!("{}: {would}{}", ruling.plugin, ruling.action.as_str());
    let rule = ruling.rule.as_ref().map(|rule| format!(" {rule}"));
    let reason = ruling.reason.as_ref().map(|reason| format!(" ({reason})"));
    action + &rule.unwrap_or_default() + &reason.unwrap_or_default()
}

fn words(name: &str) -> String {
    name.replace('_', " ")
}

fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

const MAX_SUBJECT: usize = 100;
/// Enough to recognise it. The JSON form has the rest.
const MAX_CONTENT: usize = 80;
