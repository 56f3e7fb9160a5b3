//! What went wrong with an intercepted connection: what its peers are told, and what the log is.

use rustls::{AlertDescription as Alert, CertificateError, Error};
use tokio::time::timeout;

use super::Session;
use crate::relay::link::Legs;
use crate::relay::wire::{Ending, Wire};
use crate::session::{Carried, Closed};

/// Why the handshakes did not both finish.
pub(super) enum Failure {
    /// The leg's session has the error, unless the peer only closed.
    Upstream,
    Client,
    UpstreamSilent,
    ClientSilent,
    /// Before it was answered.
    ClientLeft,
    Own(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

impl Failure {
    pub(super) fn reason(&self) -> String {
        match self {
            Self::Upstream => "upstream closed during the TLS handshake".to_owned(),
            Self::Client => "the client closed during the TLS handshake".to_owned(),
            Self::UpstreamSilent => "upstream's TLS handshake timed out".to_owned(),
            Self::ClientSilent => "the client's TLS handshake timed out".to_owned(),
            Self::ClientLeft => {
                "the client left while upstream's TLS handshake was awaited".to_owned()
            }
            Self::Own(error) => format!("cannot intercept: {error}"),
        }
    }

    /// Ends the connection as nearly as possible in the way that it would have ended without Weir.
    pub(super) async fn conclude(self, legs: &Legs) {
        let Legs {
            client,
            upstream,
            link,
        } = legs;
        let error = upstream.tls().and_then(|session| session.error.clone());
        let alert = match &self {
            Self::Upstream => error.as_ref().map(alert_for),
            Self::Own(_) => Some(Alert::InternalError),
            _ => None,
        };
        link.note(self.reason());
        if let Some(alert) = alert {
            client.queue(&[ALERT, 3, 3, 0, 2, FATAL, alert.into()]);
            let _ = timeout(link.settings().timeouts.stall, client.flush()).await;
        }
        // A reset could overtake an alert.
        let has_alert = |wire: &Wire| wire.tls().is_some_and(|session| session.error.is_some());
        if alert.is_some() || has_alert(client) || upstream.ending() == Some(Ending::Fin) {
            client.close();
            upstream.close();
        }
    }
}

/// Gives a connection that has ended the reason and the fix that its TLS shows, if it shows one.
/// That is the cause of whatever else was noted.
pub(in crate::relay) fn explain(client: &Wire, upstream: &Wire, closed: &mut Closed) {
    let Some(to_upstream) = upstream.tls() else {
        return;
    };
    let of_client = || blame_client(&*client.tls()?, client.has_left_first());
    // A server that has gone on to speak may only have offered to take a certificate.
    let is_unexplained = closed.reason.is_none() || !to_upstream.has_spoken;
    let of_request = || (to_upstream.was_asked_for_identity && is_unexplained).then(wants_identity);
    let blame = blame_upstream(&to_upstream).or_else(of_client);
    if let Some((reason, help)) = blame.or_else(of_request) {
        if help == Some(TRUST) {
            closed.outcome = Carried::Failed;
        }
        closed.reason = Some(reason);
        closed.help = help.map(str::to_owned);
    }
}

/// A reason, and the fix if there is one.
type Blame = (String, Option<&'static str>);

fn blame_upstream(session: &Session) -> Option<Blame> {
    if session.was_asked_to_renegotiate {
        return Some(renegotiates("upstream"));
    }
    Some(match session.error.as_ref()? {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => (
            "upstream's certificate is from a CA that Weir does not trust".to_owned(),
            Some("add that CA to tls.upstream_ca, or the host to tls.bypass"),
        ),
        Error::InvalidCertificate(error) => (
            format!("upstream's certificate is not valid: {error}"),
            Some("fix the server's certificate, or add the host to tls.bypass"),
        ),
        Error::AlertReceived(_) if session.was_asked_for_identity && !session.has_spoken => {
            wants_identity()
        }
        error => (
            format!("TLS with upstream failed: {error}"),
            (!session.is_established()).then_some(BYPASS),
        ),
    })
}

fn renegotiates(peer: &str) -> Blame {
    let reason = format!("{peer} asked to renegotiate TLS, which Weir refuses");
    (reason, Some(BYPASS))
}

fn wants_identity() -> Blame {
    let reason = "upstream asked for a client certificate, which Weir cannot present";
    let help = "if the client has one, add the host to tls.bypass";
    (reason.to_owned(), Some(help))
}

fn blame_client(session: &Session, has_left_first: bool) -> Option<Blame> {
    let is_wordless = !session.has_spoken && !session.is_closed;
    match &session.error {
        _ if session.was_asked_to_renegotiate => Some(renegotiates("the client")),
        Some(Error::AlertReceived(alert)) if REJECTIONS.contains(alert) && !session.has_spoken => {
            let reason = format!("the client rejected our certificate ({alert:?})");
            Some((reason, Some(TRUST)))
        }
        Some(error) => Some((
            format!("TLS with the client failed: {error}"),
            (!session.is_established()).then_some(BYPASS),
        )),
        // Some clients, such as Node, verify after the handshake, and send no alert.
        None if has_left_first && is_wordless && !session.is_resumed() => {
            let reason = "the client rejected our certificate, it seems: it left without a word";
            Some((reason.to_owned(), Some(TRUST)))
        }
        None => None,
    }
}

/// What the client is told of upstream's failed handshake.
fn alert_for(error: &Error) -> Alert {
    match error {
        Error::AlertReceived(alert) => *alert,
        Error::InvalidCertificate(error) => error.clone().into(),
        _ => Alert::HandshakeFailure,
    }
}

const REJECTIONS: &[Alert] = &[
    Alert::BadCertificate,
    Alert::CertificateExpired,
    Alert::CertificateUnknown,
    Alert::DecryptError,
    Alert::UnknownCA,
    Alert::UnsupportedCertificate,
];

const TRUST: &str = "have it trust `weir ca` (--inject-trust, then restart it; NODE_EXTRA_CA_CERTS \
                     for Node; keytool for Java), or add the host to tls.bypass";
const BYPASS: &str = "if it works without Weir, add the host to tls.bypass";

const ALERT: u8 = 21;
const FATAL: u8 = 2;
