//! What Weir's own HTTP servers share.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

pub(super) type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Answers a client's requests until it leaves, or sends none for too long.
pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl AsyncFn(Request<Incoming>) -> Response,
) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request).await) });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(SILENCE);
    // `socat` and `nc` shut their sending side once their input ends, and then await the answer.
    server.max_buf_size(LARGEST_HEAD).half_close(true);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("a client of Weir's own has gone: {error}");
    }
}

/// A response whose body is ready.
pub(super) fn whole(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status;
    let kind = HeaderValue::from_static(kind);
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}

const SILENCE: Duration = Duration::from_secs(30);
const LARGEST_HEAD: usize = 16 << 10;
