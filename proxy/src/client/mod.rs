//! Weir's own calls. They leave from Weir's cgroup and network, so they are never captured.

mod dial;
mod http2;
mod key;
#[cfg(test)]
pub(crate) mod tests;

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use dial::Dialer;
pub(crate) use dial::is_callable;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
pub(crate) use http2::Http2Client;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
pub(crate) use key::Key;
use rustls::ClientConfig;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::net::{Post, Reply};
use crate::sync::lock;

/// Posts to one URL in HTTP/1, follows no redirect, and uses no proxy. The caller bounds the time
/// that a call takes, and how many there are at once.
pub(crate) struct Client {
    dialer: Dialer,
    key: Option<Key>,
    /// With the time of each one's last answer, the latest last.
    idle: Mutex<Vec<(Http1, Instant)>>,
}

/// A whole response. Its body is `None` if it is too large to keep.
pub(crate) type Answer = Response<Option<Vec<u8>>>;

type Http1 = Connection<SendRequest<Full<Bytes>>>;

impl Client {
    pub(crate) fn new(url: Uri, tls: Option<Arc<ClientConfig>>, key: Option<Key>) -> Self {
        Self {
            dialer: Dialer::new(url, tls),
            key,
            idle: Mutex::default(),
        }
    }

    /// The error says what failed, and has nothing of the request or the answer.
    pub(crate) async fn call(&self, headers: HeaderMap, body: Bytes) -> io::Result<Answer> {
        let request = self.request(headers, body).await?;
        // A server may close an idle connection just as it is used, so a failure here says nothing.
        if let Some(mut connection) = self.reuse()
            && let Ok(response) = send(&mut connection, request.clone()).await
        {
            return self.receive(response, connection).await;
        }
        let handshake = http1::handshake(TokioIo::new(self.dialer.open().await?)).await;
        let mut connection = Connection::start(handshake.map_err(io::Error::other)?);
        let response = send(&mut connection, request).await;
        let response = response.map_err(during("no answer came"))?;
        self.receive(response, connection).await
    }

    async fn request(&self, headers: HeaderMap, body: Bytes) -> io::Result<Request<Full<Bytes>>> {
        let url = &self.dialer.url;
        let mut request = Request::post(url.path_and_query().map_or("/", PathAndQuery::as_str))
            .header(HOST, url.authority().map_or("", Authority::as_str))
            .header(USER_AGENT, "weir");
        if let Some(key) = &self.key {
            let value = key.header().await.map_err(during("cannot read the key"))?;
            request = request.header(AUTHORIZATION, value);
        }
        let mut request = request.body(Full::new(body)).map_err(io::Error::other)?;
        request.headers_mut().extend(headers);
        Ok(request)
    }

    fn reuse(&self) -> Option<Http1> {
        let mut idle = self.idle();
        idle.retain(|(connection, since)| !connection.sender.is_closed() && since.elapsed() < IDLE);
        idle.pop().map(|(connection, _)| connection)
    }

    async fn receive(&self, response: Response<Incoming>, connection: Http1) -> io::Result<Answer> {
        let ((head, mut incoming), mut body) = (response.into_parts(), Vec::new());
        while let Some(frame) = incoming.frame().await {
            let frame = frame.map_err(during(BROKE_OFF))?;
            let data = frame.into_data().unwrap_or_default();
            if body.len() + data.len() > LARGEST_BODY {
                return Ok(Answer::from_parts(head, None));
            }
            body.extend_from_slice(&data);
        }
        self.idle().push((connection, Instant::now()));
        Ok(Answer::from_parts(head, Some(body)))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Http1, Instant)>> {
        lock(&self.idle)
    }
}

impl Post for Client {
    async fn post(&self, json: String) -> io::Result<Reply> {
        let kind = HeaderValue::from_static("application/json");
        let headers = HeaderMap::from_iter([(ACCEPT, kind.clone()), (CONTENT_TYPE, kind)]);
        let (head, body) = self.call(headers, json.into()).await?.into_parts();
        let status = head.status.as_u16();
        Ok(Reply { status, body })
    }
}

/// Dropping it closes the socket, even if the server has stopped reading.
struct Connection<S> {
    sender: S,
    _task: JoinSet<()>,
}

impl<S> Connection<S> {
    fn start((sender, driver): (S, impl Future + Send + 'static)) -> Self {
        let mut task = JoinSet::new();
        task.spawn(async { drop(driver.await) });
        Self {
            sender,
            _task: task,
        }
    }
}

async fn send(
    connection: &mut Http1,
    request: Request<Full<Bytes>>,
) -> hyper::Result<Response<Incoming>> {
    connection.sender.ready().await?;
    connection.sender.send_request(request).await
}

fn during<E: Error>(step: &str) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("{step}: {error}"))
}

const BROKE_OFF: &str = "the answer broke off";

/// Room for a model's reasoning.
const LARGEST_BODY: usize = 256 << 10;

/// Less than it takes a NAT to forget a connection, after which a request would get no answer.
const IDLE: Duration = Duration::from_secs(30);
