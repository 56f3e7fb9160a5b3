//! The `policy` plugin: ordered rules in CEL, of which the first that matches decides.

mod arguments;
mod case;
mod compile;
mod functions;
mod lint;
mod rule;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

use self::case::{Case, Spent, Subject, Tool};
use self::rule::{DEFAULT, Effect, Rule};
use self::variables::{Facts, Topic};
use super::actions;
use crate::pipeline::{Exchange, Message, Needs, Plugin, Request, Verdict};
use crate::session::{Direction, Peers, Protocol};

/// The plugin, which is also its config.
#[derive(Deserialize)]
pub(crate) struct Policy {
    #[serde(default)]
    default: Effect,
    #[serde(default, deserialize_with = "rule::read_all")]
    rules: Vec<Rule>,
}

impl Plugin for Policy {
    /// The totals as the request found them, so that no budget cuts off a reply that is paid for.
    type State = Spent;

    fn needs(&self) -> Needs {
        let mut needs = Needs::new().enforcement().json_bodies();
        needs = needs.after("mcp").after("a2a").after("inference");
        let in_replies = [Topic::Tool, Topic::Method, Topic::Answer];
        if in_replies.into_iter().any(|topic| self.reads(topic)) {
            needs = needs.tool_calls();
        }
        if self.governs_tools() && self.allows_tunnels() {
            needs.warning = Some(OPEN_TUNNELS);
        }
        needs
    }

    fn request(
        &self,
        spent: &mut Spent,
        request: &Request<'_>,
        exchange: &mut Exchange,
    ) -> Verdict {
        *spent = self.spent(exchange);
        // It asks for nothing but a tunnel, whereas a server may ignore an upgrade and act.
        let subject = match request.method() {
            "CONNECT" => Subject::Tunnel,
            _ => Subject::Request,
        };
        let whole = Case::of(subject, exchange, *spent);
        let actions = actions(request, exchange);
        if actions.is_empty() {
            return self.judge([whole]);
        }
        self.judge(actions.iter().map(|action| whole.calling(action)))
    }

    fn tunnel(&self, exchange: &mut Exchange) -> Verdict {
        self.judge([Case::of(Subject::Tunnel, exchange, self.spent(exchange))])
    }

    fn message(&self, spent: &mut Spent, _: &Message<'_>, exchange: &mut Exchange) -> Verdict {
        let proposals = exchange.proposals().iter().map(|proposal| Case {
            record: exchange.protocol(),
            tool: Some(Tool {
                name: &proposal.name,
                arguments: proposal.arguments.as_bytes(),
            }),
            ..Case::of(Subject::Proposal, exchange, *spent)
        });
        let frames = exchange.frame().map(members).unwrap_or_default();
        let frames = frames.iter().map(|frame| {
            let subject = match &**frame {
                Protocol::Mcp(mcp) if mcp.is_answered => Subject::Answer,
                Protocol::Mcp(mcp) if mcp.id.is_some() => Subject::ServerRequest,
                Protocol::Mcp(_) => Subject::Notification,
                _ => Subject::Answer,
            };
            Case {
                record: Some(frame),
                ..Case::of(subject, exchange, *spent)
            }
        });
        self.judge(proposals.chain(frames))
    }
}

impl Policy {
    /// Denies all the cases if it denies one.
    fn judge<'a>(&self, cases: impl IntoIterator<Item = Case<'a>>) -> Verdict {
        let mut allowed_by = Vec::new();
        for case in cases {
            match self.decide(case) {
                Ok(rule) => allowed_by.extend(rule.map(|rule| rule.name.clone())),
                Err((rule, reason)) => return Verdict::deny(rule, reason),
            }
        }
        Verdict::allow(allowed_by)
    }

    /// Gives the rule that allows the case, if one does. The error is a denial's rule and reason.
    fn decide(&self, case: Case<'_>) -> Result<Option<&Rule>, (&str, String)> {
        let (subject, topic) = (case.subject.noun(), case.subject.topic());
        let has_default = self.has_default(case.subject);
        // A rule that let the request pass has no say in what the reply brings, unless it is about
        // that. One that reads nothing, such as `true`, is a default by another name.
        let has_say = |rule: &&Rule| {
            topic.is_none_or(|topic| rule.reads(topic)) || (has_default && rule.is_constant())
        };
        let facts = Facts::new(case);
        for rule in self.rules.iter().filter(has_say) {
            let reason = match (rule.matches(&facts), rule.effect) {
                (Ok(false), _) => continue,
                (Ok(true), Effect::Allow) => return Ok(Some(rule)),
                (Ok(true), Effect::Deny) => format!("the rule forbids this {subject}"),
                (Err(cause), _) => format!("the rule cannot judge this {subject}: {cause}"),
            };
            return Err((&rule.name, reason));
        }
        match self.default {
            Effect::Deny if has_default => Err((DEFAULT, format!("no rule allows this {subject}"))),
            _ => Ok(None),
        }
    }

    /// What a reply brings passes with its request, unless the rules list which of its kind may.
    fn has_default(&self, subject: Subject) -> bool {
        let is_listed = |topic| {
            let mut rules = self.rules.iter();
            rules.any(|rule| rule.effect == Effect::Allow && rule.reads(topic))
        };
        match subject {
            Subject::Request | Subject::Tunnel => true,
            Subject::Proposal | Subject::ServerRequest => subject.topic().is_some_and(is_listed),
            Subject::Notification | Subject::Answer => false,
        }
    }

    fn spent(&self, exchange: &Exchange) -> Spent {
        match self.reads(Topic::Totals) {
            true => Spent::of(exchange),
            false => Spent::default(),
        }
    }

    fn reads(&self, topic: Topic) -> bool {
        self.rules.iter().any(|rule| rule.reads(topic))
    }

    fn governs_tools(&self) -> bool {
        self.reads(Topic::Tool) || self.reads(Topic::McpTool)
    }

    /// Whether a tunnel would pass to a server that no rule has heard of, with TLS or without.
    fn allows_tunnels(&self) -> bool {
        let v4 = IpAddr::from([203, 0, 113, 1]);
        let v6 = IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 1]);
        let on = |address| {
            [
                (address, 443, Some("stranger.invalid")),
                (address, 49151, None),
            ]
        };
        [v4, v6]
            .into_iter()
            .flat_map(on)
            .any(|(address, port, sni)| {
                let peers = Peers {
                    workload: Arc::default(),
                    direction: Direction::Outbound,
                    source: (address, 0).into(),
                    destination: (address, port).into(),
                    pid: None,
                    process: Some(String::new()),
                    container: None,
                };
                let case = Case {
                    sni,
                    ..Case::between(Subject::Tunnel, &peers)
                };
                self.decide(case).is_ok()
            })
    }
}

/// The messages in a frame, which may be a batch.
fn members(frame: &Protocol) -> Vec<Cow<'_, Protocol>> {
    match frame {
        Protocol::Mcp(mcp) if !mcp.batch.is_empty() => {
            let members = mcp.batch.iter().cloned().map(Protocol::Mcp);
            members.map(Cow::Owned).collect()
        }
        _ => vec![Cow::Borrowed(frame)],
    }
}

const OPEN_TUNNELS: &str = "has rules on tools but allows tunnels, and a call inside one, such as \
    TLS that is not intercepted, passes unjudged: list the hosts in tls.intercept, and add a rule \
    with deny: 'protocol == \"tunnel\"'";
