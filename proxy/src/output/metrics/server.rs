//! The listener. An agent may reach it, so it serves three pages and no client can crowd out another.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::header::ALLOW;
use http::{HeaderValue, Method, StatusCode};
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use socket2::Socket;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

use super::Metrics;
use crate::error::Error;
use crate::listeners::Listening;
use crate::output::Service;
use crate::output::http::{Response, serve, whole};
use crate::port::{Named, Port, Warnings};

/// The socket of `--metrics`, open and not yet served.
pub(crate) struct Listener {
    socket: Socket,
    address: SocketAddr,
    _listening: Listening,
}

impl Listener {
    pub(crate) fn open(address: SocketAddr, named: &mut Named) -> Result<Self, Error> {
        let (socket, address) = named.open(address)?;
        Ok(Self {
            socket,
            address,
            _listening: Listening::on(address),
        })
    }

    pub(crate) fn serve(self, service: &Service, metrics: Arc<Metrics>) -> Serving {
        let (address, (_open, closing)) = (self.address, oneshot::channel());
        tracing::info!("metrics are at http://{address}/metrics");
        service.spawn(async move || {
            tokio::select! {
                Err(error) = self.accept_forever(metrics) => {
                    tracing::error!("cannot serve metrics on {address}: {error}");
                }
                _ = closing => {}
            }
        });
        Serving { address, _open }
    }

    async fn accept_forever(self, metrics: Arc<Metrics>) -> io::Result<()> {
        // Only now, so that it is this thread's runtime that waits on the socket.
        let port = Port::listen(self.socket, false)?;
        let (mut clients, warnings) = (Clients::default(), Warnings::default());
        let accept = async || {
            let (socket, source) = port.accept()?;
            let (stream, metrics) = (TcpStream::from_std(socket.into())?, metrics.clone());
            let task = spawn_local(serve(stream, async move |request| {
                answer(&metrics, request.method(), request.uri().path()).await
            }));
            clients.admit(source.ip(), task);
            // Whoever was shut out gives back its descriptor before another is taken.
            tokio::task::yield_now().await;
            Ok(false)
        };
        let warn = |error: &io::Error| {
            if warnings.is_due() {
                tracing::warn!(
                    "cannot accept on {}, so scrapes wait: {error}",
                    port.address
                );
            }
        };
        port.accept_forever(accept, warn).await;
        Ok(())
    }
}

/// Dropping it stops the accepting. Those who are connected are still answered.
pub(crate) struct Serving {
    pub(crate) address: SocketAddr,
    _open: oneshot::Sender<()>,
}

pub(super) async fn answer(metrics: &Metrics, method: &Method, path: &str) -> Response {
    let say = |status, text: &'static str| whole(status, "text/plain; charset=utf-8", text);
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut refusal = say(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
        let allowed = HeaderValue::from_static("GET, HEAD");
        refusal.headers_mut().insert(ALLOW, allowed);
        return refusal;
    }
    let probe = |passes, failure| match passes {
        true => say(StatusCode::OK, "ok\n"),
        false => say(StatusCode::SERVICE_UNAVAILABLE, failure),
    };
    match path {
        "/metrics" => whole(StatusCode::OK, CONTENT_TYPE, metrics.scrape().await),
        "/healthz" => probe(
            metrics.load().await.is_some(),
            "a thread that carries traffic does not answer\n",
        ),
        "/readyz" => probe(
            metrics.is_ready.load(Ordering::Relaxed),
            "Weir is starting or stopping\n",
        ),
        _ => say(
            StatusCode::NOT_FOUND,
            "there are only /metrics, /healthz and /readyz\n",
        ),
    }
}

/// The open connections, oldest first.
#[derive(Default)]
struct Clients(Vec<(IpAddr, JoinHandle<()>)>);

impl Clients {
    /// At the limit, closes the oldest connection of the address that has most. To refuse the new
    /// one would let an agent fail Weir's liveness probe, just by holding connections.
    fn admit(&mut self, source: IpAddr, task: JoinHandle<()>) {
        self.0.retain(|(_, task)| !task.is_finished());
        self.0.push((source, task));
        if self.0.len() > MAX_CLIENTS {
            let held = |source| self.0.iter().filter(|(other, _)| *other == source).count();
            let greediest = (0..self.0.len()).min_by_key(|index| Reverse(held(self.0[*index].0)));
            if let Some(index) = greediest {
                self.0.remove(index).1.abort();
            }
        }
    }
}

/// Each may hold one page that it does not read.
const MAX_CLIENTS: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "local")]
    async fn a_greedy_address_loses_its_own_oldest_connections() {
        let (scraper, agent) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]));
        let (mut clients, mut ids) = (Clients::default(), Vec::new());
        for source in [scraper].into_iter().chain([agent; 100]) {
            let task = spawn_local(std::future::pending());
            ids.push(task.id());
            clients.admit(source, task);
        }
        ids.drain(1..=ids.len() - MAX_CLIENTS);
        let kept: Vec<_> = clients.0.iter().map(|(_, task)| task.id()).collect();
        assert_eq!(kept, ids);
    }
}
