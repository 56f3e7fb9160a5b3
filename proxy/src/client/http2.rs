//! One call at a time in HTTP/2, which is all that a unary gRPC call needs.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use h2::RecvStream;
use h2::client::{Builder, SendRequest};
use http::{HeaderMap, Request, Response, Uri};
use rustls::ClientConfig;
use tokio::time::Instant;

use super::{Answer, BROKE_OFF, Connection, Dialer, IDLE, LARGEST_BODY, during};

/// Like [`Client`](super::Client), for a server that is known to speak HTTP/2.
pub(crate) struct Http2Client {
    dialer: Dialer,
    /// With the time of its last answer. A call takes it, so one that is given up closes it.
    idle: Option<(Http2, Instant)>,
}

type Http2 = Connection<SendRequest<Bytes>>;

impl Http2Client {
    pub(crate) fn new(url: Uri, mut tls: Option<Arc<ClientConfig>>) -> Self {
        if let Some(tls) = &mut tls {
            Arc::make_mut(tls).alpn_protocols = vec![b"h2".to_vec()];
        }
        Self {
            dialer: Dialer::new(url, tls),
            idle: None,
        }
    }

    /// The answer's trailers are among its headers.
    pub(crate) async fn call(&mut self, headers: HeaderMap, body: Bytes) -> io::Result<Answer> {
        let request = Request::post(&self.dialer.url).body(());
        let mut request = request.map_err(io::Error::other)?;
        *request.headers_mut() = headers;
        if let Some((mut connection, since)) = self.idle.take()
            && since.elapsed() < IDLE
            && let Ok(response) = send(&mut connection, request.clone(), body.clone()).await
        {
            return self.receive(response, connection).await;
        }
        let stream = self.dialer.open().await?;
        let mut builder = Builder::new();
        builder
            .enable_push(false)
            .max_header_list_size(LARGEST_HEAD);
        let handshake = builder.handshake(stream).await;
        let mut connection = Connection::start(handshake.map_err(during(SILENT))?);
        let response = send(&mut connection, request, body).await;
        self.receive(response.map_err(during(SILENT))?, connection)
            .await
    }

    async fn receive(
        &mut self,
        response: Response<RecvStream>,
        connection: Http2,
    ) -> io::Result<Answer> {
        let ((mut head, mut incoming), mut body) = (response.into_parts(), Vec::new());
        // A server that answers early resets the stream, which takes nothing from a whole answer.
        while !incoming.is_end_stream()
            && let Some(data) = incoming.data().await
        {
            let data = data.map_err(during(BROKE_OFF))?;
            if body.len() + data.len() > LARGEST_BODY {
                return Ok(Answer::from_parts(head, None));
            }
            body.extend_from_slice(&data);
            let released = incoming.flow_control().release_capacity(data.len());
            released.map_err(during(BROKE_OFF))?;
        }
        if !incoming.is_end_stream() {
            let trailers = incoming.trailers().await.map_err(during(BROKE_OFF))?;
            head.headers.extend(trailers.unwrap_or_default());
        }
        self.idle = Some((connection, Instant::now()));
        Ok(Answer::from_parts(head, Some(body)))
    }
}

async fn send(
    connection: &mut Http2,
    request: Request<()>,
    body: Bytes,
) -> Result<Response<RecvStream>, h2::Error> {
    poll_fn(|cx| connection.sender.poll_ready(cx)).await?;
    let (response, mut stream) = connection.sender.send_request(request, false)?;
    stream.send_data(body, true)?;
    response.await
}

const SILENT: &str = "no answer came in HTTP/2";
const LARGEST_HEAD: u32 = 64 << 10;
