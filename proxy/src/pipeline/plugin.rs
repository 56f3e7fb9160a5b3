//! The trait that plugins implement, and what they declare.

use super::{Exchange, Message, Request, Response, Verdict};
use crate::session::End;

/// Watches, and perhaps governs, HTTP exchanges.
///
/// Hooks run in the order of the config's plugin list, in both directions, so a plugin sees in
/// [`Exchange`] what earlier ones parsed. The first denial stops the chain.
///
/// Hooks run on the thread that carries the traffic, and must not block: one that has to wait
/// returns [`Verdict::later`]. A hook that panics gets no more calls in that exchange but
/// [`finish`](Self::finish). The exchange goes on, unless an enforcing plugin depends on it.
pub trait Plugin: Send + Sync + 'static {
    /// What the plugin keeps for one exchange.
    type State: Default + Send + 'static;

    /// What the plugin needs. It is asked once of each value that the factory makes.
    fn needs(&self) -> Needs {
        Needs::new()
    }

    /// A request has been read, with its body if [`Needs`] asked for it.
    fn request(
        &self,
        _state: &mut Self::State,
        _request: &Request<'_>,
        _exchange: &mut Exchange,
    ) -> Verdict {
        Verdict::pass()
    }

    /// Bytes that no plugin can read are about to flow, and wait for an enforcer's verdict.
    ///
    /// A `CONNECT` or an upgrade comes here after [`request`](Self::request). For a tunnel with no
    /// exchange, such as TLS that is not intercepted, this is the only hook that is called.
    fn tunnel(&self, _exchange: &mut Exchange) -> Verdict {
        Verdict::pass()
    }

    /// The response's head has arrived.
    fn response(
        &self,
        _state: &mut Self::State,
        _response: &Response<'_>,
        _exchange: &mut Exchange,
    ) -> Verdict {
        Verdict::pass()
    }

    /// A frame of an event stream has arrived, or the whole of a claimed JSON body.
    ///
    /// It is called only if [`Needs`] asked for bodies.
    fn message(
        &self,
        _state: &mut Self::State,
        _message: &Message<'_>,
        _exchange: &mut Exchange,
    ) -> Verdict {
        Verdict::pass()
    }

    /// The exchange has ended. This runs exactly once if [`request`](Self::request) ran.
    fn finish(&self, _state: Self::State, _end: End, _exchange: &mut Exchange) {}
}

/// What a plugin needs from Weir. By default it observes heads, which costs the traffic nothing.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub(crate) bodies: Bodies,
    pub(crate) enforcement: bool,
    pub(crate) rewriting: bool,
    pub(crate) after: Vec<String>,
    /// It gives clues, so the session is settled only after its request hook.
    pub(crate) is_parser: bool,
    pub(crate) tool_calls: bool,
    /// What the operator should know of its config. It continues "the plugin `name` ".
    pub(crate) warning: Option<&'static str>,
}

impl Needs {
    /// Heads only.
    pub fn new() -> Self {
        Self::default()
    }

    /// What the built-in parsers need.
    pub(crate) fn parser() -> Self {
        let mut needs = Self::new().json_bodies();
        needs.is_parser = true;
        needs
    }

    /// [`Exchange::proposals`] and [`Exchange::frame`], in the message hook. If the plugin enforces,
    /// the frames of a tool call are held until it has seen the call whole.
    pub(crate) fn tool_calls(mut self) -> Self {
        self.tool_calls = true;
        self.json_bodies()
    }

    /// Response messages, and request bodies that begin as a JSON object or array does.
    #[must_use]
    pub fn json_bodies(mut self) -> Self {
        self.bodies = self.bodies.max(Bodies::Json);
        self
    }

    /// Response messages, and every request body.
    #[must_use]
    pub fn bodies(mut self) -> Self {
        self.bodies = Bodies::All;
        self
    }

    /// To have its denials applied. Traffic is then held until the plugin has judged it, and what
    /// it needs to see but cannot is refused. Without this its denials are only recorded.
    #[must_use]
    pub fn enforcement(mut self) -> Self {
        self.enforcement = true;
        self
    }

    /// To replace whole bodies with [`Verdict::rewrite`]. This implies
    /// [`json_bodies`](Self::json_bodies).
    ///
    /// Event streams are then buffered to their end, up to `limits.body`. This plugin gets each
    /// as one message, and the others still get its frames.
    #[must_use]
    pub fn rewriting(mut self) -> Self {
        self.rewriting = true;
        self.json_bodies()
    }

    /// To run after the plugin of this name, which must be listed and not be `off`.
    #[must_use]
    pub fn after(mut self, plugin: impl Into<String>) -> Self {
        self.after.push(plugin.into());
        self
    }
}

/// Which request bodies are wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bodies {
    #[default]
    None,
    Json,
    All,
}
