//! What is asked of a connection before it carries a tunnel, and of a head while a plugin enforces.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::HOST;
use http::{Method, StatusCode};

use super::link::{Legs, Link};
use super::tunnel::{self, Carriage, Passage};
use crate::pipeline::{Denial, Head, Names, Pipeline, Tunnel};
use crate::session::Carried;

/// Whether the connection goes on as a tunnel. If not, it has been refused or has ended unused.
pub(super) async fn admit_tunnel(legs: &Legs) -> bool {
    // A peer that connects and leaves, as health checks and pools do, has opened no tunnel.
    let is_silent = legs.client.input().is_empty() && legs.upstream.input().is_empty();
    if is_silent && tunnel::carry(legs, Passage::UntilSpoken).await == Carriage::Ended {
        return false;
    }
    let link = &legs.link;
    judge_tunnel(link, link.tunnel_target()).await.is_ok()
}

/// Asks the plugins about a tunnel that is no exchange's, and notes a refusal in its event.
pub(super) async fn judge_tunnel(link: &Link, target: Option<String>) -> Result<(), Denial> {
    let names = link.names().or_else(|| {
        Some(Arc::new(Names {
            sni: Some(link.closed.borrow().sni.clone()?),
            verified: None,
        }))
    });
    let settings = link.settings();
    let tunnel = Tunnel::new(
        settings.pipeline.clone(),
        settings.events.clone(),
        link.shares.ledger.clone(),
        link.peers.clone(),
        names,
        target,
    );
    let judged = tunnel.judge().await;
    link.tunnels.borrow_mut().push(tunnel);
    judged.inspect_err(|denial| {
        link.carried_as(Carried::Refused);
        link.closed.borrow_mut().reason = Some(denial.0.clone());
    })
}

/// Why a head is refused: plugins would judge one request, and the server could serve another.
pub(super) struct Objection(pub(super) StatusCode, pub(super) &'static str);

/// Checks, if a plugin enforces, that the head names one method and one server.
pub(super) fn admit_head(link: &Link, pipeline: &Pipeline, head: &Head) -> Result<(), Objection> {
    if !pipeline.enforces() {
        return Ok(());
    }
    let bad = |reason| Err(Objection(StatusCode::BAD_REQUEST, reason));
    if head.method.as_str().contains(char::is_lowercase) {
        return bad("the request's method is not in upper case");
    }
    let mut hosts = head.headers.get_all(HOST).iter();
    let (host, None) = (hosts.next(), hosts.next()) else {
        return bad("the request has more than one Host");
    };
    // This names the far end of a tunnel, not the server that is asked for it.
    if head.method == Method::CONNECT && head.uri.scheme().is_none() {
        return Ok(());
    }
    let target = head.uri.authority().map(|target| target.as_str());
    let host = host.map(|host| host.to_str().unwrap_or("@"));
    let claims = || [target, host].into_iter().flatten().map(without_port);
    if !claims().all(is_host) {
        return bad("the request's Host is not a host and a port");
    }
    if claims().zip(claims().skip(1)).any(|(a, b)| !is_same(a, b)) {
        return bad("the request's Host disagrees with its target");
    }
    let names = link.names();
    let verified = names.as_ref().and_then(|names| names.verified.as_deref());
    if verified.is_some_and(|verified| !claims().all(|name| is_same(name, verified))) {
        // A client that has reused the connection for another host tries again on a new one.
        let reason = "the request's Host is not the name that the server was verified for";
        return Err(Objection(StatusCode::MISDIRECTED_REQUEST, reason));
    }
    Ok(())
}

fn is_host(name: &str) -> bool {
    let is_bracketed = name.starts_with('[') && name.ends_with(']');
    !name.contains(['@', '/', '\\', ',', ' ', '\t', '?', '#'])
        && (is_bracketed || !name.contains([':', '%']))
}

fn without_port(authority: &str) -> &str {
    let is_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    let split = authority.rsplit_once(':').filter(is_port);
    split.map_or(authority, |(host, _)| host)
}

fn is_same(one: &str, other: &str) -> bool {
    let address = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.ok().map(|address| address.to_canonical())
    };
    let [one, other] = [one, other].map(|host| host.strip_suffix('.').unwrap_or(host));
    one.eq_ignore_ascii_case(other) || address(one).is_some_and(|one| address(other) == Some(one))
}
