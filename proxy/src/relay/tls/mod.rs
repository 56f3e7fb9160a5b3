//! TLS: reads the name in a client's hello, and steps inside the connection if that is listed.
//!
//! Upstream's handshake comes first, so a client is answered only for a server that has proved its
//! name. After both, the wires carry plain text, and nothing else in the relay knows the difference.

mod configs;
mod failure;
pub(crate) mod hello;
mod session;

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Poll, ready};

use http::StatusCode;
use rustls::pki_types::ServerName;
use tokio::time::timeout;

use self::configs::Configs;
pub(super) use self::configs::LatestConfigs;
use self::failure::Failure;
pub(super) use self::failure::explain;
use self::hello::Hello;
pub(super) use self::session::Session;
use super::backlog::ENOUGH;
use super::link::Legs;
use super::wire::Wire;
use crate::pipeline::Names;
use crate::session::{Carried, Closed};
use crate::tls::Interception;

/// What has become of bytes that are not HTTP.
pub(super) enum Opened {
    /// They are not TLS, or not for a listed host. None of them is lost.
    Untouched,
    /// Both handshakes are done.
    Inside,
    /// The connection has ended, and its event says why.
    Failed,
}

/// Looks for a ClientHello at the start of the client's input.
pub(super) async fn open(legs: &Legs) -> Opened {
    let link = &legs.link;
    // A wire has one session. Upstream alone has one after an upgrade of an `https` URL.
    if legs.client.tls().is_some() || legs.upstream.tls().is_some() {
        return Opened::Untouched;
    }
    let Some(hello) = read_hello(legs).await else {
        // It may be for a listed host, and a server may read what Weir cannot.
        if link.interception().is_some() && Hello::begins(&legs.client.input()) {
            link.note("its TLS hello could not be read, so it was not intercepted");
        }
        return Opened::Untouched;
    };
    link.closed.borrow_mut().sni.clone_from(&hello.name);
    let listed = link.interception().and_then(|interception| {
        let address = link.peers.destination.ip();
        let named = |name| interception.scope.name(name, address);
        // A tunnel to a listed host is intercepted whatever its hello says.
        let asked = link
            .tunnel_host()
            .filter(|host| host.parse::<IpAddr>().is_err());
        let name = named(hello.name.as_deref().or(asked)).or_else(|| named(Some(asked?)))?;
        Some((interception, name))
    });
    let Some((interception, name)) = listed else {
        return Opened::Untouched;
    };
    if legs.client.passed() > 0 {
        link.note("its TLS hello began before its host was listed, so it was not intercepted");
        return Opened::Untouched;
    }
    link.closed.borrow_mut().intercepted = true;
    match intercept(legs, &interception, name, hello.protocols).await {
        Ok(()) => Opened::Inside,
        Err(failure) => {
            link.carried_as(Carried::Failed);
            failure.conclude(legs).await;
            Opened::Failed
        }
    }
}

/// Speaks TLS to `host` for a client that speaks none. The error is the answer for that client.
pub(super) async fn originate(legs: &Legs, host: &str) -> Result<(), (StatusCode, String)> {
    let link = &legs.link;
    let listed = link.interception().and_then(|interception| {
        let name = (interception.scope).name(Some(host), link.peers.destination.ip())?;
        Some((interception, name))
    });
    let Some((interception, name)) = listed else {
        let fix = "an https URL needs CONNECT, unless its host is listed by --intercept";
        return Err((StatusCode::NOT_IMPLEMENTED, fix.to_owned()));
    };
    link.closed.borrow_mut().sni = Some(host.to_owned());
    let secured = secure_upstream(legs, &interception, name, vec![b"http/1.1".to_vec()]).await;
    secured.map(drop).map_err(|failure| {
        let mut closed = Closed::default();
        explain(&legs.client, &legs.upstream, &mut closed);
        let status = match failure {
            Failure::UpstreamSilent => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::BAD_GATEWAY,
        };
        (status, closed.reason.unwrap_or_else(|| failure.reason()))
    })
}

async fn read_hello(legs: &Legs) -> Option<Hello> {
    if legs.client.input().is_empty() {
        read_more(legs).await?;
    }
    let whole = async {
        loop {
            if let Poll::Ready(hello) = Hello::read(&legs.client.input()) {
                return hello;
            }
            read_more(legs).await?;
        }
    };
    // Another protocol may begin as a hello does, and wait for an answer.
    let patience = legs.link.settings().timeouts.connect;
    timeout(patience, whole).await.ok()?
}

/// `None` if upstream speaks first, or either peer closes.
async fn read_more(legs: &Legs) -> Option<usize> {
    poll_fn(|cx| {
        if legs.link.interception().is_none() && !legs.link.settings().pipeline.enforces() {
            legs.forward(cx);
        }
        if !legs.upstream.input().is_empty() || legs.upstream.poll_read(cx, ENOUGH).is_ready() {
            return Poll::Ready(None);
        }
        legs.client.poll_read(cx, ENOUGH).map(Result::ok)
    })
    .await
}

async fn intercept(
    legs: &Legs,
    interception: &Arc<Interception>,
    name: ServerName<'static>,
    protocols: Vec<Vec<u8>>,
) -> Result<(), Failure> {
    let Legs {
        client,
        upstream,
        link,
    } = legs;
    let patience = link.settings().timeouts.connect;
    let configs = secure_upstream(legs, interception, name.clone(), protocols).await?;
    let protocol = upstream.tls().and_then(|session| session.protocol());
    let leaf = interception.authority.leaf(&name)?;
    client.start_tls(configs.towards_client(leaf, protocol)?);
    let done = timeout(patience, handshake(client)).await;
    done.map_err(|_| Failure::ClientSilent)?
        .ok_or(Failure::Client)
}

async fn secure_upstream(
    legs: &Legs,
    interception: &Arc<Interception>,
    name: ServerName<'static>,
    protocols: Vec<Vec<u8>>,
) -> Result<Arc<Configs>, Failure> {
    let Legs {
        client,
        upstream,
        link,
    } = legs;
    let patience = link.settings().timeouts.connect;
    let configs = link.shares.tls.of(interception)?;
    // Kept even if no plugin wants it, since a reload may bring one that does.
    let verified = Some(name.to_str().into_owned());
    upstream.start_tls(configs.towards_upstream(name, protocols)?);
    tokio::select! {
        biased;
        done = timeout(patience, handshake(upstream)) => {
            done.map_err(|_| Failure::UpstreamSilent)?.ok_or(Failure::Upstream)?;
        }
        () = leaves(client) => return Err(Failure::ClientLeft),
    }
    let sni = link.closed.borrow().sni.clone();
    link.names.replace(Some(Arc::new(Names { sni, verified })));
    Ok(configs)
}

/// Resolves if the client gives up. One that is answered after that would seem to reject the answer.
async fn leaves(client: &Wire) {
    while client.input().len() < ENOUGH {
        if poll_fn(|cx| client.poll_read(cx, ENOUGH)).await.is_err() {
            return;
        }
    }
    client.failed().await;
}

/// `None` if it fails. The wire and its session then say how.
async fn handshake(wire: &Wire) -> Option<()> {
    poll_fn(|cx| {
        loop {
            wire.seal();
            ready!(wire.poll_flush(cx));
            if wire.tls().is_some_and(|session| session.is_established()) {
                return Poll::Ready(Some(()));
            } else if ready!(wire.poll_receive(cx, ENOUGH)).is_err() {
                return Poll::Ready(None);
            }
        }
    })
    .await
}
