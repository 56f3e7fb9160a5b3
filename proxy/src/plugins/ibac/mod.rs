//! Intent-based access control: a model judges whether each action serves the user's message.

mod answers;
mod chat;
mod judge;
mod question;
mod queue;
mod secrets;
#[cfg(test)]
mod tests;
mod urls;

use std::sync::Arc;
use std::time::Duration;

use judge::Judge;
use serde::Deserialize;

use crate::config::HostPattern;
use crate::net::Post;
use crate::pipeline::{Exchange, Needs, Plugin, Request, Verdict};
use crate::session::Direction;

/// Holds each outbound action until the judge at `P` has allowed it.
pub(crate) struct Ibac<P> {
    settings: Arc<Settings>,
    judge: Arc<Judge<P>>,
}

impl<P: Post> Ibac<P> {
    pub(crate) fn new(settings: Settings, server: P) -> Self {
        let settings = Arc::new(settings);
        Self {
            judge: Arc::new(Judge::new(settings.clone(), server)),
            settings,
        }
    }

    /// One for each action of the request that needs the judge's word.
    fn questions(
        &self,
        request: &Request<'_>,
        exchange: &Exchange,
    ) -> Result<Vec<String>, Refusal> {
        // A looped call is logged as inbound, but the agent makes it.
        if exchange.peers().direction == Direction::Inbound
            || self.settings.skip.iter().any(|skip| skip.covers(exchange))
        {
            return Ok(Vec::new());
        }
        let subjects = question::subjects(request, exchange, self.settings.other_http);
        if subjects.is_empty() {
            return Ok(Vec::new());
        }
        match (exchange.user_message(), self.settings.no_intent) {
            (Some(message), _) => question::write(&message, &subjects, request, exchange),
            (None, NoIntent::Allow) => Ok(Vec::new()),
            (None, NoIntent::Deny) => Err(Refusal::NoIntent),
        }
    }
}

impl<P: Post> Plugin for Ibac<P> {
    type State = ();

    /// A call's session is settled only after the last parser, so this follows all three.
    fn needs(&self) -> Needs {
        let needs = Needs::new().enforcement().json_bodies();
        let needs = needs.after("mcp").after("a2a").after("inference");
        if self.settings.other_http {
            needs.bodies()
        } else {
            needs
        }
    }

    fn request(&self, (): &mut (), request: &Request<'_>, exchange: &mut Exchange) -> Verdict {
        let content = exchange.records_content();
        let questions = match self.questions(request, exchange) {
            Ok(questions) if questions.is_empty() => return Verdict::pass(),
            Ok(questions) => questions,
            Err(refusal) => return refusal.verdict(content),
        };
        let (judge, workload) = (self.judge.clone(), exchange.workload_id().to_owned());
        Verdict::later(async move {
            match judge.ask_all(&workload, questions).await {
                Ok(()) => Verdict::allow(vec!["judge-allowed".to_owned()]),
                Err(refusal) => refusal.verdict(content),
            }
        })
    }
}

/// What the config says, but for how to reach the judge.
pub(crate) struct Settings {
    pub(crate) model: String,
    /// How to judge. The forms of the question and the answer are added to it.
    pub(crate) prompt: String,
    /// For waiting in the queue, connecting and answering together.
    pub(crate) timeout: Duration,
    pub(crate) concurrency: usize,
    pub(crate) skip: Vec<Skip>,
    pub(crate) no_intent: NoIntent,
    /// Whether other HTTP is judged too.
    pub(crate) other_http: bool,
}

impl Settings {
    pub(crate) fn new(model: String) -> Self {
        Self {
            model,
            prompt: chat::PROMPT.to_owned(),
            timeout: Duration::from_secs(5),
            concurrency: 32,
            skip: Vec::new(),
            no_intent: NoIntent::default(),
            other_http: false,
        }
    }
}

/// What becomes of an action whose session has no user's message.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NoIntent {
    #[default]
    Deny,
    Allow,
}

/// Destinations whose calls are not judged.
pub(crate) struct Skip {
    pub(crate) host: HostPattern,
    pub(crate) port: Option<u16>,
}

impl Skip {
    /// Host and SNI are not looked at, since the client may write anything there.
    fn covers(&self, exchange: &Exchange) -> bool {
        let destination = exchange.destination();
        let has_host = match &self.host {
            network @ HostPattern::Network(..) => network.has_address(destination.ip()),
            names => exchange
                .verified_name()
                .is_some_and(|name| names.has_name(name)),
        };
        has_host && self.port.is_none_or(|port| port == destination.port())
    }
}

/// Why an action may not go ahead.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Refusal {
    /// The judge said no, in these words. They may echo content.
    Denied(String),
    Unreadable(&'static str),
    Unreachable(String),
    NoIntent,
    /// It cannot be shown to the judge whole.
    Unjudgeable(&'static str),
}

impl Refusal {
    fn verdict(self, content: bool) -> Verdict {
        const NO: &str = "the judge found that this does not serve the user's request";
        let (rule, reason) = match self {
            Self::Denied(words) if content && !words.is_empty() => {
                ("judge-denied", format!("{NO}: {words}"))
            }
            Self::Denied(_) => ("judge-denied", NO.to_owned()),
            Self::Unreadable(why) => ("judge-unreadable", format!("the judge's answer {why}")),
            Self::Unreachable(why) => (
                "judge-unreachable",
                format!("the judge gave no verdict: {why}"),
            ),
            Self::NoIntent => (
                "no-intent",
                "no user's message is known for this call".to_owned(),
            ),
            Self::Unjudgeable(why) => ("unjudgeable", format!("the action {why}")),
        };
        Verdict::deny(rule, reason)
    }
}
