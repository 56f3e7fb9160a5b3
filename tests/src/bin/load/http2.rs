//! Both ends of HTTP/2.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use bytes::{Buf, Bytes};
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::header::CONTENT_LENGTH;
use tokio::task::spawn_local;
use weir_tests::Course;

use crate::server::{self, Respond};
use crate::traffic::{Call, Headers, Plan, READ, Request};
use crate::transport::Stream;

pub(crate) struct Client {
    connection: SendRequest<Bytes>,
    body: Option<RecvStream>,
    unread: Bytes,
}

impl Client {
    pub(crate) async fn new(stream: Stream) -> io::Result<Self> {
        let handshake = h2::client::Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(stream);
        let (connection, driver) = handshake.await.map_err(io::Error::other)?;
        // If it fails, so do its streams.
        spawn_local(driver);
        Ok(Self::on(connection))
    }

    /// Another client on the same connection.
    pub(crate) fn share(&self) -> Self {
        Self::on(self.connection.clone())
    }

    fn on(connection: SendRequest<Bytes>) -> Self {
        Self {
            connection,
            body: None,
            unread: Bytes::new(),
        }
    }

    pub(crate) async fn ask(&mut self, request: &Request) -> io::Result<Option<usize>> {
        let Request {
            method,
            path,
            headers,
            body,
        } = request;
        let head = http::Request::builder()
            .method(*method)
            .uri(format!("https://{}{path}", Course::HOST))
            .header(CONTENT_LENGTH, body.len());
        let head = headers
            .iter()
            .fold(head, |head, (name, value)| head.header(*name, &**value));
        let head = head.body(()).expect("the head is valid");
        let exchange = async {
            poll_fn(|context| self.connection.poll_ready(context)).await?;
            let (response, mut stream) = self.connection.send_request(head, body.is_empty())?;
            if !body.is_empty() {
                stream.send_data(body.clone(), true)?;
            }
            response.await
        };
        let (head, body) = exchange.await.map_err(io::Error::other)?.into_parts();
        assert_eq!(head.status, 200);
        self.body = Some(body);
        let length = head.headers.get(CONTENT_LENGTH);
        Ok(length.and_then(|length| length.to_str().ok()?.parse().ok()))
    }

    pub(crate) async fn expect(&mut self, mut expected: &[u8]) -> io::Result<()> {
        let body = self.body.as_mut().expect("a response has begun");
        while !expected.is_empty() {
            if self.unread.is_empty() {
                let data = receive(body).await?;
                self.unread = data.expect("a body that was cut short ended cleanly");
                READ.with(|read| read.notify_waiters());
            }
            let count = self.unread.len().min(expected.len());
            assert!(
                self.unread[..count] == expected[..count],
                "a body was changed"
            );
            expected = &expected[count..];
            self.unread.advance(count);
        }
        Ok(())
    }

    pub(crate) async fn end(&mut self) -> io::Result<()> {
        let rest = receive_all(self.body.take().expect("a response has begun")).await?;
        assert!(
            self.unread.is_empty() && rest.is_empty(),
            "a body has grown"
        );
        Ok(())
    }
}

pub(crate) async fn serve(stream: Stream, call: Rc<Call>) -> io::Result<()> {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MOST_STREAMS)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(stream);
    let mut connection = handshake.await.map_err(io::Error::other)?;
    while let Some(accepted) = connection.accept().await {
        let (request, head) = accepted.map_err(io::Error::other)?;
        let call = call.clone();
        spawn_local(async move {
            let plan = request.headers().get(Plan::HEADER);
            let plan = plan.and_then(|plan| Plan::parse(plan.to_str().ok()?));
            let body = receive_all(request.into_body()).await?;
            server::answer(Responder { head, body: None }, plan, body, &call).await
        });
    }
    Ok(())
}

struct Responder {
    head: SendResponse<Bytes>,
    body: Option<SendStream<Bytes>>,
}

impl Responder {
    fn send_head(&mut self, headers: &Headers, length: Option<usize>) -> io::Result<()> {
        let mut head = http::Response::builder();
        for (name, value) in headers {
            head = head.header(*name, &**value);
        }
        if let Some(length) = length {
            head = head.header(CONTENT_LENGTH, length);
        }
        let head = head.body(()).expect("the head is valid");
        self.body = Some(
            self.head
                .send_response(head, false)
                .map_err(io::Error::other)?,
        );
        Ok(())
    }

    /// Waits for window, as `h2` would queue without limit.
    async fn send(&mut self, mut bytes: Bytes, is_last: bool) -> io::Result<()> {
        let body = self.body.as_mut().expect("the head is sent");
        loop {
            body.reserve_capacity(bytes.len());
            while !bytes.is_empty() && body.capacity() == 0 {
                let granted = poll_fn(|context| body.poll_capacity(context)).await;
                granted
                    .ok_or(ErrorKind::BrokenPipe)?
                    .map_err(io::Error::other)?;
            }
            let part = bytes.split_to(body.capacity().min(bytes.len()));
            body.send_data(part, is_last && bytes.is_empty())
                .map_err(io::Error::other)?;
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }
}

impl Respond for Responder {
    async fn whole(mut self, headers: &Headers, body: &Bytes, times: usize) -> io::Result<()> {
        self.send_head(headers, Some(body.len() * times))?;
        for time in 1..=times {
            self.send(body.clone(), time == times).await?;
        }
        Ok(())
    }

    async fn begin(&mut self, headers: &Headers) -> io::Result<()> {
        self.send_head(headers, None)
    }

    /// The frames of one write share `DATA` frames.
    fn encode(frame: &[u8], bytes: &mut Vec<u8>) -> io::Result<()> {
        bytes.extend_from_slice(frame);
        Ok(())
    }

    async fn write(&mut self, bytes: Bytes) -> io::Result<()> {
        self.send(bytes, false).await
    }

    async fn end(mut self) -> io::Result<()> {
        self.send(Bytes::new(), true).await
    }
}

async fn receive_all(mut body: RecvStream) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(data) = receive(&mut body).await? {
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

async fn receive(body: &mut RecvStream) -> io::Result<Option<Bytes>> {
    let data = body.data().await.transpose().map_err(io::Error::other)?;
    let released = body
        .flow_control()
        .release_capacity(data.as_ref().map_or(0, Bytes::len));
    released.map_err(io::Error::other)?;
    Ok(data)
}

/// What servers commonly allow on a connection. A proxy that pools fills it.
const MOST_STREAMS: u32 = 100;

/// Wide enough that the proxy's own windows set the pace.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * MOST_STREAMS;
