//! hyper as a parser: it is fed a copy of a head, and says what that means and how its body ends.
//!
//! What hyper would write in their place is discarded. It regroups headers, adds some, and drops
//! interim responses, chunk extensions and trailers, so the peers get the original bytes instead.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use http::header::TRANSFER_ENCODING;
use http::{HeaderMap, Method};
use hyper::body::{Body, Incoming};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::service::service_fn;
use hyper::{client, server};
use memchr::memchr_iter;

use super::{Framing, Request, Response};
use crate::pipeline::Head;
use crate::relay::http1::chunked::Chunked;

pub(super) fn request(head: Bytes) -> Option<Request> {
    let mut builder = server::conn::http1::Builder::new();
    builder
        .half_close(true)
        .auto_date_header(false)
        .header_read_timeout(None);
    builder.allow_multiple_spaces_in_request_line_delimiters(true);
    builder.max_buf_size(head.len() + LEAST_BUFFER);
    if let Some(count) = unusual_header_count(&head) {
        builder.max_headers(count);
    }
    let parsed = Cell::new(None);
    let service = service_fn(|request: http::Request<Incoming>| {
        parsed.set(Some(request));
        pending::<Result<http::Response<String>, Infallible>>()
    });
    let connection = pin!(builder.serve_connection(Feed::new(head), service));
    let _ = connection.poll(&mut unwoken());
    let (parts, body) = parsed.take()?.into_parts();
    let length = body.size_hint().exact();
    Some(Request {
        head: Head {
            method: parts.method,
            uri: parts.uri,
            headers: parts.headers,
        },
        version: parts.version,
        framing: length.map_or(Framing::Chunked(Chunked::default()), Framing::Length),
    })
}

pub(super) fn response(head: Bytes, method: &Method) -> Option<Response> {
    let mut builder = client::conn::http1::Builder::new();
    // Clients accept these, so they must not cost a stream its inspection.
    builder.allow_spaces_after_header_name_in_responses(true);
    builder.allow_obsolete_multiline_headers_in_responses(true);
    builder.ignore_invalid_headers_in_responses(true);
    builder.max_buf_size(head.len() + LEAST_BUFFER);
    if let Some(count) = unusual_header_count(&head) {
        builder.max_headers(count);
    }
    let feed = Feed::new(Bytes::new());
    let (mut sender, connection) = now(builder.handshake(feed.clone()))?.ok()?;
    let mut connection = pin!(connection);

    // hyper takes a response only after a request, whose method decides whether there is a body.
    let mut request = http::Request::new(String::new());
    *request.method_mut() = method.clone();
    let response = sender.send_request(request);
    let _ = connection.as_mut().poll(&mut unwoken());
    feed.0.set(head);
    let _ = connection.poll(&mut unwoken());
    let (parts, body) = now(response)?.ok()?.into_parts();
    let framing = match body.size_hint().exact() {
        Some(length) => Framing::Length(length),
        None if is_chunked(&parts.headers) => Framing::Chunked(Chunked::default()),
        None => Framing::UntilClose,
    };
    Some(Response {
        status: parts.status,
        headers: parts.headers,
        framing,
    })
}

/// What hyper has in place of a socket.
#[derive(Clone)]
struct Feed(Rc<Cell<Bytes>>);

impl Feed {
    fn new(bytes: Bytes) -> Self {
        Self(Rc::new(Cell::new(bytes)))
    }
}

impl Read for Feed {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let mut bytes = self.0.take();
        if bytes.is_empty() {
            return Poll::Pending;
        }
        let count = bytes.len().min(buffer.remaining());
        buffer.put_slice(&bytes[..count]);
        if count < bytes.len() {
            bytes.advance(count);
            self.0.set(bytes);
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for Feed {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// hyper never waits for anything but the feed, and the caller knows when that has more.
fn unwoken() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

fn now<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut unwoken()) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Room for the headers, if there are more than the 100 that hyper has room for on the stack.
fn unusual_header_count(head: &[u8]) -> Option<usize> {
    let lines = memchr_iter(b'\n', head).count();
    (lines > 100).then_some(lines.min(MOST_HEADERS))
}

fn is_chunked(headers: &HeaderMap) -> bool {
    let value = headers.get_all(TRANSFER_ENCODING).iter().next_back();
    let last = value.and_then(|value| value.as_bytes().rsplit(|&byte| byte == b',').next());
    last.is_some_and(|coding| coding.trim_ascii().eq_ignore_ascii_case(b"chunked"))
}

/// hyper panics on a smaller limit.
const LEAST_BUFFER: usize = 8 << 10;

/// A `HeaderMap` panics past 24,576 entries.
const MOST_HEADERS: usize = 8192;
