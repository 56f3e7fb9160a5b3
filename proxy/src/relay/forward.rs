//! A forward proxy's connection: each request says where it goes.
//!
//! After a `CONNECT` it is like one that was captured. Until then it outlives its origins, so only
//! what belongs to an exchange may cross it: a stray byte could be taken for another origin's.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::UPGRADE;
use http::{Method, StatusCode};
use tokio::time::timeout;

use super::backlog::ENOUGH;
use super::exchange::Transit;
use super::http1::proxied::{NOT_FOR_A_PROXY, Origin, Proxied};
use super::http1::{self, Next, Refusal};
use super::link::{HeadMemory, Legs, Link};
use super::sniff::{Sniffed, Sniffer};
use super::tls::{self, Opened};
use super::tunnel::Passage;
use super::watchdog::Watchdog;
use super::wire::{Ending, Wire};
use super::{connection, dial, gate};
use crate::net::Directory;
use crate::pipeline::Head;
use crate::session::{Carried, End};

/// What the rest of the relay knows of a forward proxy's latest request.
pub(super) enum Asked {
    /// A tunnel to this server.
    Tunnel(Origin),
    /// One exchange, after which the client's connection may stay open unless either peer objects.
    Exchange {
        keeps_alive: Cell<bool>,
        offers_upgrade: bool,
    },
}

pub(super) async fn serve(link: Link, client: TcpStream, directory: Arc<dyn Directory>) {
    let listener = link.peers.destination;
    let limits = link.settings().limits;
    // Until there is an origin, a socket that is connected to nothing stands in.
    let wires = Wire::new(client, &limits).and_then(|client| {
        let upstream = Wire::new(link.network.socket(listener)?.into(), &limits)?;
        Ok((client, upstream))
    });
    let (client, upstream) = match wires {
        Ok(wires) => wires,
        Err(error) => return link.note(format!("cannot serve: {error}")),
    };
    client.keep_alive();
    let forwarder = Forwarder {
        legs: Legs {
            client,
            upstream,
            link,
        },
        directory,
        listener,
        origin: None,
        watchdog: Watchdog::default(),
    };
    forwarder.run().await;
}

struct Forwarder {
    legs: Legs,
    directory: Arc<dyn Directory>,
    listener: SocketAddr,
    /// What upstream is connected to, while it can take another request.
    origin: Option<Origin>,
    watchdog: Watchdog,
}

/// What follows a request.
enum Then {
    Request,
    /// Whatever the client and the host that it asked for care to speak.
    Tunnel,
    /// The protocol that both have agreed on.
    Upgrade,
    End,
}

/// Why Weir answers in the origin's place.
struct Failure(StatusCode, String);

impl Forwarder {
    async fn run(mut self) {
        let then = loop {
            let then = match self.next_head().await {
                Some(length) => Box::pin(self.request(length)).await,
                None => Then::End,
            };
            if !matches!(then, Then::Request) {
                break then;
            }
        };
        drop(self.watchdog);
        let legs = Rc::new(self.legs);
        match then {
            Then::Request | Then::End => return,
            Then::Tunnel => {}
            Then::Upgrade => match Box::pin(tls::open(&legs)).await {
                Opened::Inside => {}
                Opened::Untouched => {
                    legs.link.carried_as(Carried::Tunnel);
                    Box::pin(connection::carry_unread(&legs, Passage::Everything)).await;
                    return;
                }
                Opened::Failed => return,
            },
        }
        connection::carry(&legs).await;
    }

    /// The length of the next request's head. Without one, the connection has been ended.
    async fn next_head(&mut self) -> Option<usize> {
        let (legs, origin) = (&self.legs, &mut self.origin);
        let Legs { client, link, .. } = legs;
        let is_first = link.asked.is_none();
        let limit = || link.settings().limits.headers;
        let (mut sniffer, mut memory) = (Sniffer::request(), HeadMemory::default());
        let mut draining = pin!(link.worker.closing_idle());
        let read = poll_fn(|cx| {
            if origin.is_some() && poll_spent(&legs.upstream, cx).is_ready() {
                *origin = None;
                release(&legs.upstream);
            }
            loop {
                let sniffed = sniffer.sniff(&client.input());
                let is_partial = matches!(sniffed, Sniffed::Undecided | Sniffed::PartialHead);
                if !is_partial || !memory.has_room(link, client, limit()) {
                    return Poll::Ready(Some(sniffed));
                }
                match client.poll_read(cx, ENOUGH) {
                    Poll::Ready(Ok(_)) => {}
                    Poll::Ready(Err(_)) => return Poll::Ready(None),
                    Poll::Pending if is_first || !client.input().is_empty() => {
                        return Poll::Pending;
                    }
                    Poll::Pending => return draining.as_mut().poll(cx).map(|()| None),
                }
            }
        });
        let patience = match is_first {
            true => link.settings().timeouts.connect,
            false => link.settings().timeouts.idle,
        };
        let refusal = match timeout(patience, read).await {
            Ok(Some(Sniffed::Head(length))) if length <= limit() => {
                return Some(length);
            }
            Ok(Some(Sniffed::Http2 | Sniffed::Opaque)) => {
                let failure = Failure(StatusCode::BAD_REQUEST, NOT_FOR_A_PROXY.to_owned());
                Box::pin(self.fail(None, failure)).await;
                return None;
            }
            Ok(Some(_)) => Refusal::HeadTooLarge,
            ended => {
                if is_first {
                    link.carried_as(Carried::Refused);
                }
                if is_first || !client.input().trim_ascii().is_empty() {
                    link.note(match ended {
                        Ok(_) => "the client left without a whole request",
                        Err(_) => "the client sent no whole request in time",
                    });
                }
                Box::pin(legs.close()).await;
                return None;
            }
        };
        Box::pin(http1::refuse(legs, refusal)).await;
        None
    }

    /// Serves the request whose head is the first `length` bytes of the client's input.
    async fn request(&mut self, length: usize) -> Then {
        let bytes = Bytes::copy_from_slice(&self.legs.client.input()[..length]);
        let Some(request) = Proxied::parse(&bytes) else {
            http1::refuse(&self.legs, Refusal::Malformed).await;
            return Then::End;
        };
        let prepared = Box::pin(self.prepare(&request, &bytes)).await;
        let (head, asked) = match prepared {
            Ok(prepared) => prepared,
            Err(failure) => {
                Box::pin(self.fail(Some(request.head), failure)).await;
                return Then::End;
            }
        };
        drop((request, bytes));
        self.legs.client.replace(length, &head);
        let length = { head }.len();
        let is_tunnel = matches!(asked, Asked::Tunnel(_));
        self.legs.link.asked = Some(Box::new(asked));
        if !is_tunnel {
            return self.exchange(length).await;
        }
        let Legs { client, link, .. } = &self.legs;
        client.queue(b"HTTP/1.1 200 Connection established\r\n\r\n");
        let flushed = timeout(link.settings().timeouts.stall, client.flush()).await;
        flushed.map_or(Then::End, |()| Then::Tunnel)
    }

    /// Connects upstream to the request's origin, and gives the head that is to go there.
    async fn prepare(
        &mut self,
        request: &Proxied,
        bytes: &[u8],
    ) -> Result<(Vec<u8>, Asked), Failure> {
        let origin = request.origin().map_err(|(status, reason)| {
            self.legs.link.aim_at(self.listener);
            Failure(status, reason.to_owned())
        })?;
        if request.head.method == Method::CONNECT {
            self.reach(&origin, true).await?;
            return Ok((Vec::new(), Asked::Tunnel(origin)));
        }
        let malformed = || Failure(StatusCode::BAD_REQUEST, "the URL is malformed".to_owned());
        let head = request.for_origin(bytes, &origin).ok_or_else(malformed)?;
        if self.origin.as_ref() != Some(&origin) {
            self.reach(&origin, false).await?;
            self.origin = Some(origin);
        }
        let asked = Asked::Exchange {
            keeps_alive: Cell::new(request.keeps_alive),
            offers_upgrade: request.head.headers.contains_key(UPGRADE),
        };
        Ok((head, asked))
    }

    async fn reach(&mut self, origin: &Origin, is_tunnel: bool) -> Result<(), Failure> {
        let Origin { host, port, .. } = origin;
        let failed = |status, cause: &dyn std::fmt::Display| {
            Failure(
                status,
                format!("cannot connect to {host}, port {port}: {cause}"),
            )
        };
        let unreached = |error: io::Error| match error.kind() {
            ErrorKind::TimedOut => failed(StatusCode::GATEWAY_TIMEOUT, &error),
            ErrorKind::PermissionDenied => failed(StatusCode::FORBIDDEN, &error),
            _ => failed(StatusCode::BAD_GATEWAY, &error),
        };
        let legs = &mut self.legs;
        release(&legs.upstream);
        legs.link.aim_at(self.listener);
        let closed = legs.link.closed.get_mut();
        (closed.sni, closed.intercepted) = (None, false);
        legs.link.names.take();

        let patience = legs.link.settings().timeouts.connect;
        let slow = |_| io::Error::new(ErrorKind::TimedOut, "the name did not resolve in time");
        let found = timeout(patience, self.directory.find(host, *port)).await;
        let addresses = found.map_err(slow).flatten().map_err(unreached)?;
        if is_tunnel && let Some(&address) = addresses.first() {
            // Rules may go by the address, so the name is looked up first.
            legs.link.aim_at(address);
            admit_connect(&legs.link, origin).await?;
        }
        let (address, upstream) = dial::any(&legs.link, &legs.client, &addresses).await;
        legs.link.aim_at(address);
        legs.upstream = upstream.map_err(unreached)?;
        legs.upstream.keep_alive();
        if origin.is_secure {
            let secured = tls::originate(legs, host).await;
            secured.map_err(|(status, cause)| failed(status, &cause))?;
        }
        Ok(())
    }

    async fn exchange(&mut self, length: usize) -> Then {
        let legs = &self.legs;
        legs.link.carried_as(Carried::Http);
        let settings = legs.link.settings();
        let next = http1::exchange(legs, &settings, &mut self.watchdog, length).await;
        let keeps_alive = legs.link.keeps_alive().is_some_and(Cell::get);
        match next {
            Next::Exchange if keeps_alive => return Then::Request,
            Next::Opaque => return Then::Upgrade,
            Next::Refuse(refusal) => Box::pin(http1::refuse(legs, refusal)).await,
            Next::Exchange | Next::Close => Box::pin(http1::linger(legs)).await,
            Next::Unparsed if legs.upstream.ending() == Some(Ending::Fin) => {
                Box::pin(http1::linger(legs)).await;
            }
            Next::Unparsed | Next::Cut => Box::pin(legs.cut()).await,
            Next::Abort => {}
        }
        Then::End
    }

    /// Answers in the origin's place, and closes. A request, if there is one, is logged like any.
    async fn fail(&self, request: Option<Head>, Failure(status, reason): Failure) {
        let Legs { client, link, .. } = &self.legs;
        let (outcome, end) = match status {
            StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => {
                (Carried::Failed, End::UpstreamError)
            }
            _ => (Carried::Refused, End::Denied),
        };
        if let Some(head) = request {
            let settings = link.settings();
            let chain = &Transit::new(link, &settings, head).chain;
            chain.record(|outcome| outcome.status = Some(status.as_u16()));
            chain.finish(end);
        }
        client.queue(&http1::reply(
            status,
            "text/plain",
            &format!("Weir: {reason}\n"),
            false,
        ));
        link.carried_as(outcome);
        link.note(reason);
        http1::linger(&self.legs).await;
    }
}

/// Asks the plugins about a `CONNECT`, unless Weir is to step inside it. Whatever follows is judged
/// too, as on a captured connection.
async fn admit_connect(link: &Link, origin: &Origin) -> Result<(), Failure> {
    let address = link.peers.destination.ip();
    let is_listed = (link.interception())
        .is_some_and(|it| it.scope.name(Some(&origin.host), address).is_some());
    if is_listed || !link.settings().pipeline.watches_tunnels() {
        return Ok(());
    }
    let judged = gate::judge_tunnel(link, Some(origin.to_string())).await;
    judged.map_err(|denial| Failure(StatusCode::FORBIDDEN, denial.0))
}

/// Ready when an origin that has no request to answer closes, or speaks out of turn.
fn poll_spent(upstream: &Wire, cx: &mut Context<'_>) -> Poll<()> {
    // Some servers add a line end to a response.
    while upstream.take(usize::MAX).trim_ascii().is_empty() {
        if ready!(upstream.poll_read(cx, ENOUGH)).is_err() {
            break;
        }
    }
    Poll::Ready(())
}

/// Tells an origin that no request will follow.
fn release(upstream: &Wire) {
    upstream.close();
    upstream.send_fin();
}
