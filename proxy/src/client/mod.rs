//! Weir's own HTTP/1 calls. They leave from Weir's cgroup and network, so they are never captured.

mod key;
#[cfg(test)]
pub(crate) mod tests;

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::uri::Authority;
use http::{Request, Response, Uri};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
pub(crate) use key::Key;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use crate::listeners;
use crate::net::{Post, Reply};
use crate::resolve::Resolver;

/// Posts JSON to one URL, follows no redirect, and uses no proxy. The caller bounds the time that
/// a call takes, and how many there are at once.
pub(crate) struct Client {
    url: Uri,
    /// `None` for cleartext.
    tls: Option<TlsConnector>,
    key: Option<Key>,
    resolver: Resolver,
    /// With the time of each one's last answer, the latest last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

type Connection = SendRequest<String>;

impl Client {
    pub(crate) fn new(url: Uri, tls: Option<Arc<ClientConfig>>, key: Option<Key>) -> Self {
        Self {
            url,
            tls: tls.map(TlsConnector::from),
            key,
            resolver: Resolver::default(),
            idle: Mutex::default(),
        }
    }

    async fn request(&self, json: String) -> io::Result<Request<String>> {
        let mut request = Request::post(self.url.path())
            .header(HOST, self.url.authority().map_or("", Authority::as_str))
            .header(USER_AGENT, "weir")
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            let value = key.header().await.map_err(during("cannot read the key"))?;
            request = request.header(AUTHORIZATION, value);
        }
        request.body(json).map_err(io::Error::other)
    }

    async fn connect(&self) -> io::Result<Connection> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let usual = if self.tls.is_some() { 443 } else { 80 };
        let port = self.url.port_u16().unwrap_or(usual);
        let addresses = self.resolver.resolve(host, port).await?;
        if addresses.iter().copied().any(listeners::is_own) {
            return Err(io::Error::other("it is one of Weir's own listeners"));
        }
        let stream = dial(&addresses).await.map_err(during("cannot connect"))?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else {
            return begin(stream).await;
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let stream = tls.connect(name, stream).await;
        begin(stream.map_err(during("TLS failed"))?).await
    }

    fn reuse(&self) -> Option<Connection> {
        let mut idle = self.idle();
        idle.retain(|(connection, since)| !connection.is_closed() && since.elapsed() < IDLE);
        idle.pop().map(|(connection, _)| connection)
    }

    async fn receive(
        &self,
        response: Response<Incoming>,
        connection: Connection,
    ) -> io::Result<Reply> {
        let (head, mut incoming) = response.into_parts();
        let (status, mut body) = (head.status.as_u16(), Vec::new());
        while let Some(frame) = poll_fn(|cx| Pin::new(&mut incoming).poll_frame(cx)).await {
            let frame = frame.map_err(during("the answer broke off"))?;
            let data = frame.into_data().unwrap_or_default();
            if body.len() + data.len() > LARGEST_BODY {
                return Ok(Reply { status, body: None });
            }
            body.extend_from_slice(&data);
        }
        self.idle().push((connection, Instant::now()));
        let body = Some(body);
        Ok(Reply { status, body })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Connection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Post for Client {
    async fn post(&self, json: String) -> io::Result<Reply> {
        let request = self.request(json).await?;
        // A server may close an idle connection just as it is used, so a failure here says nothing.
        if let Some(mut connection) = self.reuse()
            && let Ok(response) = send(&mut connection, request.clone()).await
        {
            return self.receive(response, connection).await;
        }
        let mut connection = self.connect().await?;
        let response = send(&mut connection, request).await;
        let response = response.map_err(during("no answer came"))?;
        self.receive(response, connection).await
    }
}

async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, earlier) = addresses.split_last().ok_or(io::ErrorKind::NotFound)?;
    for address in earlier {
        if let Ok(Ok(stream)) = timeout(PATIENCE_WITH_ONE, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}

/// The connection's task ends when it is dropped, or when a request on it is.
async fn begin(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<Connection> {
    let handshake = http1::handshake(hyper_util::rt::TokioIo::new(stream)).await;
    let (connection, task) = handshake.map_err(io::Error::other)?;
    tokio::spawn(task);
    Ok(connection)
}

async fn send(
    connection: &mut Connection,
    request: Request<String>,
) -> hyper::Result<Response<Incoming>> {
    connection.ready().await?;
    connection.send_request(request).await
}

fn during<E: Error>(step: &str) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("{step}: {error}"))
}

/// Room for a model's reasoning.
const LARGEST_BODY: usize = 256 << 10;

/// Less than it takes a NAT to forget a connection, after which a request would get no answer.
const IDLE: Duration = Duration::from_secs(30);

/// So that an address which drops packets leaves time for the next.
const PATIENCE_WITH_ONE: Duration = Duration::from_secs(1);
