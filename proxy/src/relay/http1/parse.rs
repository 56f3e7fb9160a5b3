//! hyper as a parser: it is fed a copy of the bytes, and says what they mean.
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
use http::{HeaderMap, Method, Request, Response, request, response};
use hyper::body::{Body, Frame, Incoming};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::service::service_fn;
use hyper::{client, server};
use memchr::memchr_iter;

/// How a body's end is known.
pub(super) enum Framing {
    /// This much is left.
    Length(u64),
    Chunked(Box<Chunked>),
    UntilClose,
}

/// Parses a whole request head. `None` if hyper rejects it.
pub(super) fn request(head: Bytes) -> Option<(request::Parts, Framing)> {
    let mut builder = server::conn::http1::Builder::new();
    builder
        .half_close(true)
        .auto_date_header(false)
        .header_read_timeout(None);
    builder.allow_multiple_spaces_in_request_line_delimiters(true);
    builder.max_buf_size(head.len() + 2 * READ);
    if let Some(count) = unusual_header_count(&head) {
        builder.max_headers(count);
    }
    let parsed = Rc::new(Cell::new(None));
    let slot = parsed.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        slot.set(Some(request));
        pending::<Result<Response<String>, Infallible>>()
    });
    let feed = Feed::new(head);
    let mut connection = Box::pin(builder.serve_connection(feed.clone(), service));
    let _ = connection.as_mut().poll(&mut unwoken());
    let (parts, body) = parsed.take()?.into_parts();
    let framing = match body.size_hint().exact() {
        Some(length) => Framing::Length(length),
        None => Framing::Chunked(Chunked::new(feed, connection, body)),
    };
    Some((parts, framing))
}

/// Parses the whole head of the final response to `method`. `None` if hyper rejects it.
pub(super) fn response(head: Bytes, method: &Method) -> Option<(response::Parts, Framing)> {
    let mut builder = client::conn::http1::Builder::new();
    // Clients accept these, so they must not cost a stream its inspection.
    builder.allow_spaces_after_header_name_in_responses(true);
    builder.allow_obsolete_multiline_headers_in_responses(true);
    builder.ignore_invalid_headers_in_responses(true);
    builder.max_buf_size(head.len() + 2 * READ);
    if let Some(count) = unusual_header_count(&head) {
        builder.max_headers(count);
    }
    let feed = Feed::new(Bytes::new());
    let (mut sender, connection) = now(builder.handshake(feed.clone()))?.ok()?;
    let mut connection = Box::pin(connection);

    // hyper takes a response only after a request, whose method decides whether there is a body.
    let mut request = Request::new(String::new());
    *request.method_mut() = method.clone();
    let response = sender.send_request(request);
    let _ = connection.as_mut().poll(&mut unwoken());
    feed.0.set(head);
    let finished = connection.as_mut().poll(&mut unwoken()).is_ready();
    let (parts, body) = now(response)?.ok()?.into_parts();
    let framing = match body.size_hint().exact() {
        Some(length) => Framing::Length(length),
        None if is_chunked(&parts.headers) && !finished => {
            Framing::Chunked(Chunked::new(feed, connection, body))
        }
        None => Framing::UntilClose,
    };
    Some((parts, framing))
}

/// Decodes a chunked body.
pub(super) struct Chunked {
    feed: Feed,
    /// `None` once it has run to its end.
    connection: Option<Pin<Box<dyn Future<Output = hyper::Result<()>>>>>,
    body: Incoming,
    /// What came after the data that was last given.
    ahead: Option<Decoded>,
}

impl Chunked {
    fn new(
        feed: Feed,
        connection: Pin<Box<dyn Future<Output = hyper::Result<()>>>>,
        body: Incoming,
    ) -> Box<Self> {
        Box::new(Self {
            feed,
            connection: Some(connection),
            ahead: None,
            body,
        })
    }

    /// Supplies more, after [`next`](Self::next) has asked for it.
    pub(super) fn feed(&mut self, bytes: Bytes) {
        self.feed.0.set(bytes);
        self.ahead = None;
    }

    /// Pending until it is fed. Small chunks that came together are given together.
    pub(super) fn next(&mut self) -> Decoded {
        let first = match self.decode() {
            Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                frame.into_data().unwrap_or_default()
            }
            Poll::Pending => {
                self.ahead = Some(Poll::Pending);
                return Poll::Pending;
            }
            other => return other,
        };
        let mut joined = Vec::new();
        while first.len().max(joined.len()) < READ / 2 {
            let next = self.decode();
            let Poll::Ready(Some(Ok(frame))) = &next else {
                self.ahead = Some(next);
                break;
            };
            let Some(data) = frame.data_ref() else {
                self.ahead = Some(next);
                break;
            };
            if joined.is_empty() {
                joined.reserve(READ);
                joined.extend_from_slice(&first);
            }
            joined.extend_from_slice(data);
        }
        let data = if joined.is_empty() {
            first
        } else {
            joined.into()
        };
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn decode(&mut self) -> Decoded {
        if let Some(ahead) = self.ahead.take() {
            return ahead;
        }
        let cx = &mut unwoken();
        // hyper hands over a frame at a time, so the body is empty until the connection has run.
        let connection = self.connection.as_mut();
        if connection.is_some_and(|connection| connection.as_mut().poll(cx).is_ready()) {
            self.connection = None;
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }
}

type Decoded = Poll<Option<hyper::Result<Frame<Bytes>>>>;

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
        let count = bytes.len().min(buffer.remaining()).min(READ);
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

/// A read that fills hyper's 8 KiB buffer makes it double, and a stream would keep the larger one.
const READ: usize = (8 << 10) - 1;

/// A `HeaderMap` panics past 24,576 entries.
const MOST_HEADERS: usize = 8192;
