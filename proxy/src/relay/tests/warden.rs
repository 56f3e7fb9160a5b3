//! A small enforcer, which notes what it is asked about.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::pipeline::{Exchange, Mode, Needs, Pipeline, Plugin, Request, Stage, Verdict};
use crate::plugins::actions;
use crate::plugins::rig::parsers;
use crate::session::Protocol;

/// Denies the tool `delete` and the model `large`, and tunnels unless it allows them.
#[derive(Clone, Default)]
pub(crate) struct Warden {
    notes: Arc<Mutex<Vec<String>>>,
    /// It then takes ten seconds to say so.
    allows_tunnels: bool,
}

impl Warden {
    pub(crate) fn allowing_tunnels() -> Self {
        Self {
            allows_tunnels: true,
            ..Self::default()
        }
    }

    /// The parsers, and then this.
    pub(crate) fn pipeline(&self, mode: Mode) -> Pipeline {
        let mut stages = parsers();
        stages.push(Stage::new("warden", mode, self.clone()));
        Pipeline::new(stages, false).unwrap()
    }

    /// Takes the notes so far.
    pub(crate) fn seen(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock().unwrap())
    }

    fn note<const N: usize>(&self, words: [Option<&str>; N]) {
        let words = words.map(|word| word.filter(|word| !word.is_empty()).unwrap_or("-"));
        self.notes.lock().unwrap().push(words.join(" "));
    }
}

impl Plugin for Warden {
    type State = ();

    fn needs(&self) -> Needs {
        Needs::new().json_bodies().enforcement()
    }

    fn request(&self, (): &mut (), request: &Request<'_>, exchange: &mut Exchange) -> Verdict {
        if let Some(name) = exchange.verified_name() {
            self.note([Some("verified"), Some(name)]);
        }
        for action in actions(request, exchange) {
            let name = match &action.record {
                Protocol::Inference(inference) => inference.model(),
                _ => action.name.as_deref(),
            };
            let arguments = action.arguments.and_then(|json| str::from_utf8(json).ok());
            self.note([Some(action.record.name()), name, arguments]);
            if matches!(name, Some("delete" | "large")) {
                return Verdict::deny("named", "it is forbidden");
            }
        }
        Verdict::pass()
    }

    fn tunnel(&self, exchange: &mut Exchange) -> Verdict {
        self.note([
            Some(exchange.peers().direction.as_str()),
            exchange.method(),
            exchange.host(),
            Some(exchange.path()),
            exchange.sni(),
            exchange.verified_name(),
        ]);
        if !self.allows_tunnels {
            return Verdict::deny("tunnels", "it is a tunnel");
        }
        Verdict::later(async {
            tokio::time::sleep(Duration::from_secs(10)).await;
            Verdict::pass()
        })
    }
}
