//! The configured list of plugins, checked at start.

use std::any::Any;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::task::JoinSet;

use super::{Bodies, Exchange, Message, Needs, Plugin, Request, Response, Verdict};
use crate::session::End;
use crate::sync::lock;

/// The plugins that run, in order.
pub(crate) struct Pipeline {
    pub(super) stages: Vec<Stage>,
    /// Whether `--content` is on.
    pub(super) content: bool,
    /// Exchanges that have ended, and wait for verdicts that their traffic did not wait for.
    lingering: Mutex<JoinSet<()>>,
    /// The position after the last parser, where a request's session is settled.
    pub(super) parsed_at: usize,
    /// Whether any plugin needs tool calls whole.
    pub(super) finds_calls: bool,
    /// Whether one of those enforces.
    pub(super) holds_calls: bool,
    bodies: Bodies,
    enforces: bool,
    rewrites: bool,
}

impl Pipeline {
    /// Checks what each plugin needs against the list. The error gives the position of the plugin
    /// at fault, and says what to change.
    pub(crate) fn new(listed: Vec<Stage>, content: bool) -> Result<Self, Misconfigured> {
        let mut stages: Vec<Stage> = Vec::new();
        for (position, stage) in listed.into_iter().enumerate() {
            if stage.mode == Mode::Off {
                continue;
            }
            let is_earlier = |name: &str| stages.iter().any(|earlier| *earlier.name == *name);
            let name = &stage.name;
            if is_earlier(name) {
                return Err(Misconfigured {
                    position,
                    problem: format!("plugin `{name}` is listed twice"),
                    help: "remove one of them".to_owned(),
                });
            }
            if let Some(missing) = stage.needs.after.iter().find(|name| !is_earlier(name)) {
                return Err(Misconfigured {
                    position,
                    problem: format!("plugin `{name}` needs `{missing}` to run before it"),
                    help: format!("list `{missing}` above `{name}`, in a mode other than `off`"),
                });
            }
            // It would judge what the parsers found, and the client would get something else.
            let rewriter = stages.iter().find(|earlier| earlier.rewrites());
            if let Some(rewriter) = rewriter.filter(|_| stage.needs.tool_calls) {
                return Err(Misconfigured {
                    position,
                    problem: format!(
                        "plugin `{name}` cannot judge what `{}` rewrites",
                        rewriter.name
                    ),
                    help: format!("list `{name}` above `{}`", rewriter.name),
                });
            }
            stages.push(stage);
        }

        // Backwards, so that what a vital plugin needs becomes vital before it is visited.
        for index in (0..stages.len()).rev() {
            let (earlier, rest) = stages.split_at_mut(index);
            let stage = &mut rest[0];
            stage.vital |= stage.enforces();
            for needed in earlier.iter_mut().filter(|_| stage.vital) {
                needed.vital |= stage.needs.tool_calls && needed.needs.is_parser;
                needed.vital |= stage.needs.after.iter().any(|name| **name == *needed.name);
            }
        }

        let bodies = stages.iter().map(|stage| stage.needs.bodies).max();
        let last_parser = stages.iter().rposition(|stage| stage.needs.is_parser);
        Ok(Self {
            parsed_at: last_parser.map_or(0, |position| position + 1),
            finds_calls: stages.iter().any(|stage| stage.needs.tool_calls),
            holds_calls: stages
                .iter()
                .any(|stage| stage.needs.tool_calls && stage.enforces()),
            bodies: bodies.unwrap_or_default(),
            enforces: stages.iter().any(Stage::enforces),
            rewrites: stages.iter().any(Stage::rewrites),
            lingering: Mutex::default(),
            stages,
            content,
        })
    }

    /// Resolves when every exchange that has ended has also logged its `response` event.
    pub(crate) async fn settled(&self) {
        while poll_fn(|cx| self.lingering().poll_join_next(cx))
            .await
            .is_some()
        {}
    }

    /// Makes those that have not log it now, without their missing verdicts.
    pub(crate) async fn abandon_verdicts(&self) {
        self.lingering().abort_all();
        self.settled().await;
    }

    pub(super) fn lingering(&self) -> MutexGuard<'_, JoinSet<()>> {
        lock(&self.lingering)
    }

    /// The name, the mode and the needs of each plugin that runs.
    pub(crate) fn plugins(&self) -> impl Iterator<Item = (&str, Mode, &Needs)> {
        (self.stages.iter()).map(|stage| (&*stage.name, stage.mode, &stage.needs))
    }

    /// The plugins that make event streams fall back to buffering.
    pub(crate) fn rewriters(&self) -> impl Iterator<Item = &str> {
        let rewriters = self.stages.iter().filter(|stage| stage.rewrites());
        rewriters.map(|stage| &*stage.name)
    }

    /// The positions of those plugins.
    pub(crate) fn rewriter_positions(&self) -> impl Iterator<Item = usize> {
        (0..self.stages.len()).filter(|&index| self.stages[index].rewrites())
    }

    /// The plugins that warn of their config, and their warnings.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.stages.iter()).filter_map(|stage| Some((&*stage.name, stage.needs.warning?)))
    }

    pub(crate) fn bodies(&self) -> Bodies {
        self.bodies
    }

    /// Whether any plugin can refuse traffic.
    pub(crate) fn enforces(&self) -> bool {
        self.enforces
    }

    /// Whether any plugin could have something to say of a tunnel.
    pub(crate) fn watches_tunnels(&self) -> bool {
        self.stages.iter().any(|stage| !stage.needs.is_parser)
    }

    pub(crate) fn rewrites(&self) -> bool {
        self.rewrites
    }

    /// Whether plugins must have their say before traffic moves on.
    pub(crate) fn holds(&self) -> bool {
        self.enforces || self.rewrites
    }
}

/// Why a list of plugins cannot run.
#[derive(Debug)]
pub(crate) struct Misconfigured {
    pub(crate) position: usize,
    pub(crate) problem: String,
    pub(crate) help: String,
}

/// A plugin, with its name and mode.
pub(crate) struct Stage {
    pub(super) name: Arc<str>,
    pub(super) needs: Needs,
    pub(super) hooks: Box<dyn Hooks>,
    /// It enforces, or an enforcer depends on it: traffic that it cannot see is refused.
    pub(super) vital: bool,
    mode: Mode,
}

impl Stage {
    pub(crate) fn new(name: &str, mode: Mode, plugin: impl Plugin) -> Self {
        Self {
            name: name.into(),
            needs: plugin.needs(),
            hooks: Box::new(plugin),
            vital: false,
            mode,
        }
    }

    pub(super) fn enforces(&self) -> bool {
        self.mode == Mode::Enforce && self.needs.enforcement
    }

    pub(super) fn rewrites(&self) -> bool {
        self.mode == Mode::Enforce && self.needs.rewriting
    }
}

/// What becomes of a plugin's verdicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    /// They are applied.
    #[default]
    Enforce,
    /// They are recorded.
    Observe,
    /// The plugin does not run.
    Off,
}

/// A plugin's [`Plugin::State`], with its type erased.
pub(super) type State = Box<dyn Any + Send>;

/// What a hook is given.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Request(Request<'a>),
    Tunnel,
    Response(Response<'a>),
    Message(Message<'a>),
}

impl<'a> Input<'a> {
    /// Whether it carries a whole body, which a rewrite could replace.
    pub(super) fn is_whole(&self) -> bool {
        match self {
            Self::Request(request) => request.body.is_some(),
            Self::Tunnel | Self::Response(_) => false,
            Self::Message(message) => !message.streamed,
        }
    }

    pub(super) fn with_body(mut self, body: &'a [u8]) -> Self {
        match &mut self {
            Self::Request(request) => request.body = Some(body),
            Self::Tunnel | Self::Response(_) => {}
            Self::Message(message) => message.data = body,
        }
        self
    }
}

/// [`Plugin`], with its state's type erased.
pub(super) trait Hooks: Send + Sync {
    fn start(&self) -> State;
    fn call(&self, state: &mut State, input: &Input<'_>, exchange: &mut Exchange) -> Verdict;
    fn finish(&self, state: State, end: End, exchange: &mut Exchange);
}

impl<P: Plugin> Hooks for P {
    fn start(&self) -> State {
        Box::new(P::State::default())
    }

    fn call(&self, state: &mut State, input: &Input<'_>, exchange: &mut Exchange) -> Verdict {
        let state = state.downcast_mut().expect("`start` made this state");
        match input {
            Input::Request(request) => self.request(state, request, exchange),
            Input::Tunnel => self.tunnel(exchange),
            Input::Response(response) => self.response(state, response, exchange),
            Input::Message(message) => self.message(state, message, exchange),
        }
    }

    fn finish(&self, state: State, end: End, exchange: &mut Exchange) {
        let state = state.downcast().expect("`start` made this state");
        Plugin::finish(self, *state, end, exchange);
    }
}
