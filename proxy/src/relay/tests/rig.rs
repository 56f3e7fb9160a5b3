//! A relay on loopback, with its events and what a plugin saw.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::Value;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::sync::Notify;

use super::Peer;
use crate::limits::{Limits, Timeouts};
use crate::net::{Accepted, Directory, Finding, Network, Route};
use crate::pipeline::{Exchange, Message, Mode, Needs, Pipeline, Plugin, Request, Stage, Verdict};
use crate::relay::{Relay, Settings};
use crate::session::{Direction, End, Event, Peers, SessionSettings, Sink, Workload};
use crate::tls::Interception;

/// Use it in a `#[tokio::test(flavor = "local", start_paused = true)]`.
pub(crate) struct Rig {
    pub(crate) relay: Relay,
    pub(crate) workload: Arc<Workload>,
    pub(crate) network: Arc<Loopback>,
    pub(super) probe: Probe,
    events: Arc<Recorder>,
    front: TcpListener,
    back: tokio::net::TcpListener,
    /// While a blocking task lives, tokio does not move a paused clock by itself.
    _clock_holder: mpsc::Sender<()>,
}

impl Rig {
    /// With the probe alone.
    pub(super) fn new() -> Self {
        Self::limited(Limits::default())
    }

    pub(super) fn limited(limits: Limits) -> Self {
        Self::around(Vec::new(), Vec::new(), limits)
    }

    /// With the probe between other plugins.
    pub(super) fn around(mut before: Vec<Stage>, after: Vec<Stage>, limits: Limits) -> Self {
        let probe = Probe::default();
        before.push(Stage::new("probe", Mode::Enforce, probe.clone()));
        before.extend(after);
        Self {
            probe,
            ..Self::with(Pipeline::new(before, false).unwrap(), limits)
        }
    }

    /// With the probe alone, inside TLS too.
    pub(super) fn intercepting(tls: Interception) -> Self {
        let probe = Probe::default();
        let stages = vec![Stage::new("probe", Mode::Enforce, probe.clone())];
        let pipeline = Pipeline::new(stages, false).unwrap();
        Self {
            probe,
            ..Self::start(pipeline, Limits::default(), Some(tls))
        }
    }

    pub(crate) fn with(pipeline: Pipeline, limits: Limits) -> Self {
        Self::start(pipeline, limits, None)
    }

    pub(super) fn start(pipeline: Pipeline, limits: Limits, tls: Option<Interception>) -> Self {
        let (clock_holder, dropped) = mpsc::channel();
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        tokio::task::spawn_blocking(move || {
            if dropped.recv_timeout(Duration::from_secs(120))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                // A panic here would not end the test, and `eprintln` would be captured and lost.
                let _ =
                    io::Write::write_all(&mut io::stderr(), format!("{test} hangs\n").as_bytes());
                std::process::exit(1);
            }
        });
        let events = Arc::new(Recorder::default());
        let settings = Settings {
            pipeline: Arc::new(pipeline),
            timeouts: Timeouts::default(),
            limits,
            sessions: SessionSettings::default(),
            events: events.clone(),
            threads: NonZeroUsize::MIN,
            tls: tls.map(Arc::new),
        };
        let back = TcpListener::bind("127.0.0.1:0").unwrap();
        back.set_nonblocking(true).unwrap();
        Self {
            relay: Relay::start(settings).unwrap(),
            workload: Arc::default(),
            network: Arc::default(),
            probe: Probe::default(),
            events,
            front: TcpListener::bind("127.0.0.1:0").unwrap(),
            back: tokio::net::TcpListener::from_std(back).unwrap(),
            _clock_holder: clock_holder,
        }
    }

    pub(super) fn reload(&self, change: impl FnOnce(&mut Settings)) {
        let mut settings = Settings::clone(&self.relay.settings());
        change(&mut settings);
        self.relay.reload(settings);
    }

    /// A client, and the server that it reaches through the relay.
    pub(crate) async fn connect(&self) -> (Peer, Peer) {
        let client = self.dial(self.back.local_addr().unwrap(), &self.workload);
        (client, self.accept().await)
    }

    /// A caller, and the workload that it reaches through the relay.
    pub(crate) async fn connect_inbound(&self) -> (Peer, Peer) {
        let (network, port) = (self.network.clone(), self.destination());
        let caller = self.dial_in(network, port, &self.workload, Direction::Inbound);
        (caller, self.accept().await)
    }

    /// A client and its server, with no relay between them.
    pub(super) async fn connect_directly(&self) -> (Peer, Peer) {
        let client = TcpStream::connect(self.back.local_addr().unwrap()).unwrap();
        (Peer::new(client), self.accept().await)
    }

    pub(super) fn destination(&self) -> SocketAddr {
        self.back.local_addr().unwrap()
    }

    pub(super) async fn accept(&self) -> Peer {
        Peer::new(self.back.accept().await.unwrap().0.into_std().unwrap())
    }

    /// A client whose connection is handed to the relay, as capture would.
    pub(super) fn dial(&self, destination: SocketAddr, workload: &Arc<Workload>) -> Peer {
        self.dial_in(
            self.network.clone(),
            destination,
            workload,
            Direction::Outbound,
        )
    }

    /// A client of a forward listener at [`LISTENER`], for which these names have these addresses.
    pub(super) fn proxy_client(&self, names: &[(&'static str, &[SocketAddr])]) -> Peer {
        let names = names.iter().map(|(name, to)| (*name, to.to_vec()));
        let network = Arc::new(Names(Arc::new(names.collect())));
        self.dial_in(
            network,
            LISTENER.parse().unwrap(),
            &self.workload,
            Direction::Outbound,
        )
    }

    fn dial_in(
        &self,
        network: Arc<dyn Network>,
        destination: SocketAddr,
        workload: &Arc<Workload>,
        direction: Direction,
    ) -> Peer {
        let client = TcpStream::connect(self.front.local_addr().unwrap()).unwrap();
        let (accepted, source) = self.front.accept().unwrap();
        accepted.set_nonblocking(true).unwrap();
        accepted.set_nodelay(true).unwrap();
        SockRef::from(&accepted)
            .set_tcp_notsent_lowat(32 << 10)
            .unwrap();
        let peers = Peers {
            workload: workload.clone(),
            direction,
            source,
            destination,
            pid: None,
            process: None,
            container: None,
        };
        self.relay.serve(Accepted {
            client: accepted,
            peers,
            network,
        });
        Peer::new(client)
    }

    /// Waits for the next event of this type, and takes it.
    pub(crate) async fn event(&self, kind: &str) -> Value {
        loop {
            let emitted = self.events.emitted.notified();
            if let Some(event) = self.events.take(kind) {
                return event;
            }
            emitted.await;
        }
    }

    /// Takes the events of this type so far.
    pub(crate) fn events(&self, kind: &str) -> Vec<Value> {
        std::iter::from_fn(|| self.events.take(kind)).collect()
    }

    /// Waits for an exchange to end, and gives the reason.
    pub(super) async fn end(&self) -> Value {
        self.event("response").await["end"].take()
    }

    pub(super) fn memory_held(&self) -> usize {
        self.relay
            .shares_of(&self.workload, Direction::Outbound)
            .memory
            .held()
    }
}

/// Moves the clock, after and before everything that can run has run.
pub(crate) async fn advance(seconds: u64) {
    for _ in 0..seconds {
        settle().await;
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    settle().await;
}

/// Lets the relay do all that it can. Loopback delivers as it is written to, so turns are enough.
pub(crate) async fn settle() {
    for _ in 0..20 {
        tokio::task::yield_now().await;
    }
}

#[derive(Default)]
pub(crate) struct Loopback {
    /// What the client's socket is said to hold.
    pub(super) unread: Mutex<Option<u32>>,
}

impl Network for Loopback {
    fn socket(&self, destination: SocketAddr) -> io::Result<Socket> {
        Socket::new(
            Domain::for_address(destination),
            Type::STREAM.nonblocking(),
            None,
        )
    }

    fn unread(&self, _: SocketAddr, _: SocketAddr) -> Option<u32> {
        *self.unread.lock().unwrap()
    }
}

/// It is never dialled.
pub(super) const LISTENER: &str = "127.0.0.1:3128";

/// A forward listener's network. Looking up a name that it lacks takes for ever.
#[derive(Clone)]
struct Names(Arc<HashMap<&'static str, Vec<SocketAddr>>>);

impl Network for Names {
    fn route(&self) -> Route<'_> {
        Route::Asked(Arc::new(self.clone()))
    }

    fn socket(&self, destination: SocketAddr) -> io::Result<Socket> {
        Loopback::default().socket(destination)
    }

    fn unread(&self, _: SocketAddr, _: SocketAddr) -> Option<u32> {
        None
    }
}

impl Directory for Names {
    fn find<'a>(&'a self, host: &'a str, _: u16) -> Finding<'a> {
        match self.0.get(host) {
            Some(addresses) => Box::pin(std::future::ready(Ok(addresses.clone()))),
            None => Box::pin(std::future::pending()),
        }
    }
}

#[derive(Default)]
struct Recorder {
    events: Mutex<Vec<Value>>,
    emitted: Notify,
}

impl Recorder {
    fn take(&self, kind: &str) -> Option<Value> {
        let mut events = self.events.lock().unwrap();
        let position = events.iter().position(|event| event["type"] == kind)?;
        Some(events.remove(position))
    }
}

impl Sink for Recorder {
    fn emit(&self, event: Event<'_>) {
        self.events
            .lock()
            .unwrap()
            .push(crate::output::as_json(event));
        self.emitted.notify_waiters();
    }
}

/// Claims `/claimed`, and notes each call.
#[derive(Clone, Default)]
pub(super) struct Probe(Arc<Mutex<Vec<String>>>);

impl Probe {
    /// Takes the notes so far.
    pub(super) fn seen(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn note(&self, hook: &str, bytes: &[u8]) -> Verdict {
        let text = match bytes.len() {
            ..200 => String::from_utf8_lossy(bytes).into_owned(),
            length => format!("{length} bytes"),
        };
        self.0
            .lock()
            .unwrap()
            .push(format!("{hook} {text}").trim_end().to_owned());
        Verdict::pass()
    }
}

impl Plugin for Probe {
    type State = ();

    fn needs(&self) -> Needs {
        Needs::new().json_bodies()
    }

    fn request(&self, (): &mut (), request: &Request<'_>, exchange: &mut Exchange) -> Verdict {
        if request.path() == "/claimed" {
            exchange.claim();
        }
        self.note("request", request.body().unwrap_or_default())
    }

    fn message(&self, (): &mut (), message: &Message<'_>, _: &mut Exchange) -> Verdict {
        let hook = match (
            message.is_streamed(),
            message.is_terminated(),
            message.event(),
            message.id(),
        ) {
            (false, ..) => "body".to_owned(),
            (_, false, ..) => "unterminated".to_owned(),
            (_, _, Some(event), Some(id)) => format!("frame[{event},{id}]"),
            _ => "frame".to_owned(),
        };
        self.note(&hook, message.data())
    }

    fn finish(&self, (): (), end: End, _: &mut Exchange) {
        let _ = self.note("finish", end.as_str().as_bytes());
    }
}
