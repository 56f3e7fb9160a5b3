//! A Weir that is serving, and how it is taken apart in order.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};
use tokio::time::{sleep, timeout};

use super::captor::Captor;
use super::reload::Reloader;
use super::signals::Signals;
use super::takeover::{Outcome, Succession, Successor, deserted, vacate};
use crate::error::Error;
use crate::explicit::Explicit;
use crate::output::admin::Socket;
use crate::output::metrics::{Metrics, Serving};
use crate::output::{Exporter, Feed, Log, Service};
use crate::relay::Relay;
use crate::session::Events;

pub(super) struct Proxy {
    /// `None` under `weir exec`.
    pub(super) succession: Option<Succession>,
    pub(super) socket: Option<Socket>,
    pub(super) scrapes: Option<Serving>,
    pub(super) captor: Rc<Captor>,
    pub(super) explicit: Explicit,
    pub(super) relay: Rc<Relay>,
    pub(super) outputs: Outputs,
    /// `None` if there is no config file.
    pub(super) reloader: Option<Reloader>,
}

pub(super) struct Outputs {
    /// Leads to all the others.
    pub(super) events: Events,
    pub(super) log: Arc<Log>,
    pub(super) feed: Arc<Feed>,
    pub(super) exporter: Option<Arc<Exporter>>,
    pub(super) metrics: Option<Arc<Metrics>>,
    pub(super) service: Service,
}

impl Proxy {
    /// Serves until there is no more to do, a signal comes or another Weir takes over.
    ///
    /// A kubelet would restart a Weir that exited, and that would take over in turn. So one that
    /// `is_restarted` exits only once it has been signalled, or the node has no other Weir.
    pub(super) async fn serve(mut self, signals: &Signals, is_restarted: bool) {
        let (mut succession, is_signalled) = (self.succession.take(), Cell::new(false));
        let mut successor = None;
        tokio::select! {
            found @ Some(_) = async { succession.as_mut()?.successor().await } => successor = found,
            () = self.ended() => {}
            () = self.interrupted(signals) => is_signalled.set(true),
        }
        let outcome = match (successor, succession) {
            (Some(successor), _) => Outcome::Succeeded(successor),
            (None, Some(succession)) => succession.close().await,
            (None, None) => return self.shut_down(STOPPING, signals).await,
        };
        match outcome {
            Outcome::Succeeded(successor) => {
                let seat = self.socket.as_ref().filter(|_| is_restarted);
                let seat = seat.map(|socket| socket.path().to_owned());
                self.give_way(successor).await;
                self.linger(signals, seat.as_deref(), &is_signalled).await;
                self.close().await;
                if is_restarted && !is_signalled.get() {
                    tracing::info!("drained, and idle until a signal comes");
                    self.dismissed(signals, seat.as_deref()).await;
                }
            }
            Outcome::Vacant(claims) => {
                let socket = self.socket.take();
                tokio::select! {
                    () = self.shut_down(STOPPING, signals) => {}
                    () = vacate(socket, claims) => {}
                }
            }
        }
    }

    pub(super) async fn shut_down(mut self, reason: &str, signals: &Signals) {
        self.stop_taking(reason).await;
        self.drain(Duration::ZERO, self.out_of_time(signals)).await;
        self.close().await;
    }

    /// Does what SIGHUP asks for.
    pub(super) fn hang_up(&self) {
        self.outputs.log.reopen();
        if let Some(reloader) = &self.reloader {
            reloader.ask();
        }
    }

    /// Resolves once no more traffic can come.
    async fn ended(&self) {
        match self.explicit.is_listening() {
            true => std::future::pending().await,
            false => self.captor.ended().await,
        }
    }

    /// Resolves at the next signal to stop, and obeys SIGHUP meanwhile.
    async fn interrupted(&self, signals: &Signals) {
        loop {
            match signals.next().await.signal {
                SIGINT | SIGTERM => return,
                SIGHUP => self.hang_up(),
                _ => {}
            }
        }
    }

    /// Resolves at a signal to stop, or once no Weir serves the admin socket at `seat`. Says whether
    /// it was a signal: otherwise that Weir may yet come back.
    async fn dismissed(&self, signals: &Signals, seat: Option<&Path>) -> bool {
        tokio::select! {
            () = self.interrupted(signals) => true,
            Some(()) = async { deserted(seat?).await; Some(()) } => {
                tracing::warn!("the Weir that took over has gone");
                false
            }
        }
    }

    /// Resolves after `timeouts.drain`, or at another signal.
    async fn out_of_time(&self, signals: &Signals) {
        let drain = self.relay.settings().timeouts.drain;
        let _ = timeout(drain, self.interrupted(signals)).await;
    }

    /// Leaves new connections, the CA and the admin socket to `successor`.
    async fn give_way(&mut self, successor: Successor) {
        let is_passed = |scrapes: &mut Serving| successor.listeners.contains(&scrapes.address);
        if self.scrapes.take_if(is_passed).is_some() {
            // A probe that this Weir has just accepted is meant for the one that is ready.
            self.outputs.metrics = None;
        }
        self.captor.share_trust(successor.ready.trusting.clone());
        self.captor.unpin(&successor.ready.cgroups);
        let reason = format!("the Weir with pid {} has taken over", successor.pid);
        tracing::info!("{reason}");
        self.stop_taking(&reason).await;
        self.explicit.leave(&successor.listeners).await;
        self.relay.give_way();
        successor.release().await;
        // The name is still this Weir's only if the other has died, and then the next one needs it.
        self.socket = None;
        self.outputs.feed.give_way();
    }

    async fn stop_taking(&mut self, reason: &str) {
        self.reloader = None;
        if let Some(metrics) = &self.outputs.metrics {
            metrics.draining();
        }
        self.captor.stop_redirecting(reason);
        self.explicit.close_reverse().await;
    }

    /// Drains after a take-over, which nobody waits for until it is [`dismissed`](Self::dismissed).
    async fn linger(&self, signals: &Signals, seat: Option<&Path>, is_signalled: &Cell<bool>) {
        let timeouts = self.relay.settings().timeouts;
        let longest = timeouts.linger.max(timeouts.drain);
        let deadline = async {
            if !is_signalled.get() {
                is_signalled.set(self.dismissed(signals, seat).await);
            }
            let signalled_twice = async {
                if !is_signalled.get() {
                    self.interrupted(signals).await;
                    is_signalled.set(true);
                }
                tracing::info!("still draining: another signal ends the open connections");
                self.interrupted(signals).await;
            };
            let _ = timeout(self.relay.settings().timeouts.drain, signalled_twice).await;
        };
        let stragglers = HANDSHAKES.min(longest / 2);
        let _ = timeout(longest, self.drain(stragglers, deadline)).await;
    }

    /// Waits until `deadline` for the open connections, and those that arrive within `stragglers`.
    async fn drain(&self, stragglers: Duration, deadline: impl Future<Output = ()>) {
        let drained = async {
            sleep(stragglers).await;
            if let Some(capture) = self.captor.capture() {
                capture.settled().await;
            }
            self.relay.drain().await;
        };
        tokio::select! {
            () = drained => {}
            () = deadline => {}
        }
    }

    async fn close(&mut self) {
        // First, so that nothing is accepted once the relay has stopped.
        self.explicit.close().await;
        self.captor.close();
        self.relay.stop().await;
        self.outputs.feed.close().await;
        self.outputs.log.close();
        if let Some(exporter) = &self.outputs.exporter {
            exporter.close().await;
        }
    }
}

/// Runs `work` on a runtime of the calling thread.
pub(super) fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = crate::runtime::local()
        .map_err(|error| Error::new(format!("cannot start a runtime: {error}")))?;
    runtime.block_on(work)
}

const STOPPING: &str = "Weir is stopping";

/// A caller whose SYN was steered to this Weir arrives a round trip later, and nothing tells of it
/// until then.
const HANDSHAKES: Duration = Duration::from_secs(1);
