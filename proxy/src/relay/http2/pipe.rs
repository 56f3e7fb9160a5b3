//! One direction of an HTTP/2 stream.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use h2::{RecvStream, SendStream};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;

use super::outlet::{Chunk, Outlet};
use crate::relay::exchange::{Following, OF_THE_ORIGINAL, Pipe, Stop};

/// Moves a message from a stream of one connection to a stream of the other.
pub(super) struct Message<'a, Open> {
    from: RecvStream,
    /// Taken from `h2` while the receiver was behind. It still counts against the sender's window.
    waiting: BytesMut,
    /// How `from` ended, which comes after what is waiting.
    ended: Option<Result<(), h2::Error>>,
    trailers: Option<HeaderMap>,
    /// The headers, and what sends them. It is told whether they end the stream.
    head: Option<(HeaderMap, Open)>,
    /// The head ended the stream, as in a gRPC reply that is only trailers.
    is_bare: bool,
    is_replaced: bool,
    to: &'a Outlet,
}

impl<'a, Open> Message<'a, Open> {
    pub(super) fn new(from: RecvStream, to: &'a Outlet, headers: HeaderMap, open: Open) -> Self {
        Self {
            is_bare: from.is_end_stream(),
            from,
            waiting: BytesMut::new(),
            ended: None,
            trailers: None,
            head: Some((headers, open)),
            is_replaced: false,
            to,
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Stop>> {
        let room = self.to.queue.poll_room(cx);
        while self.ended.is_none()
            && let Poll::Ready(received) = self.from.poll_data(cx)
        {
            match received {
                Some(Ok(data)) if data.is_empty() => {}
                // A large frame goes on as it is. Small ones that came together leave as one.
                Some(Ok(data))
                    if self.waiting.is_empty()
                        && matches!(room, Poll::Ready(room) if (LARGE..=room).contains(&data.len())) =>
                {
                    return Poll::Ready(Ok(Some(self.consume(data))));
                }
                Some(Ok(data)) => self.waiting.extend_from_slice(&data),
                Some(Err(error)) => self.ended = Some(Err(error)),
                None => {
                    self.ended = Some(
                        ready!(self.from.poll_trailers(cx))
                            .map(|trailers| self.trailers = trailers),
                    )
                }
            }
        }
        if !self.waiting.is_empty() {
            let data = match ready!(room) {
                room if room < self.waiting.len() => self.waiting.split_to(room),
                _ => std::mem::take(&mut self.waiting),
            };
            return Poll::Ready(Ok(Some(self.consume(data.freeze()))));
        }
        match &self.ended {
            None => Poll::Pending,
            Some(Ok(())) => Poll::Ready(Ok(None)),
            Some(Err(error)) => Poll::Ready(Err(self.to.fail(error))),
        }
    }

    /// Lets the sender send as much again.
    fn consume(&mut self, data: Bytes) -> Bytes {
        // It fails only on a stream that has ended, which reading reports.
        let _ = self.from.flow_control().release_capacity(data.len());
        data
    }
}

impl<Open> Pipe for Message<'_, Open>
where
    Open: AsyncFnOnce(HeaderMap, bool) -> Result<SendStream<Chunk>, h2::Error>,
{
    fn read(&mut self) -> impl Future<Output = Result<Option<Bytes>, Stop>> {
        poll_fn(|cx| self.poll_read(cx))
    }

    fn is_read(&self) -> bool {
        self.waiting.is_empty() && self.from.is_end_stream()
    }

    async fn start(&mut self, body: Following) -> Result<(), Stop> {
        let (mut headers, open) = self.head.take().ok_or(Stop::Broken)?;
        if let Following::Replacement(_) | Following::Reframed = body {
            for name in OF_THE_ORIGINAL {
                headers.remove(*name);
            }
            self.is_replaced = true;
        }
        if let Following::Replacement(length) = body {
            headers.insert(CONTENT_LENGTH, length.into());
        }
        let stream = Box::pin(open(headers, self.is_bare)).await;
        *self.to.stream.borrow_mut() = Some(stream.map_err(|error| self.to.fail(&error))?);
        Ok(())
    }

    fn write(&mut self, data: Bytes, events: usize) {
        if let Some(stream) = self
            .to
            .stream
            .borrow_mut()
            .as_mut()
            .filter(|_| !data.is_empty())
        {
            // If the receiver has reset the stream, the driver learns that from `poll_reset`.
            let _ = stream.send_data(Chunk::of(data, self.to), false);
        }
        self.to.queue.backlog.add_events(events);
    }

    fn room(&mut self) -> impl Future<Output = Result<usize, Stop>> {
        poll_fn(|cx| self.to.queue.poll_room(cx).map(Ok))
    }

    /// The sender's stream is reset when the exchange lets go of it.
    async fn finish_early(&mut self) {
        self.is_replaced = true;
        self.finish();
    }

    fn finish(&mut self) {
        if let Some(stream) = self
            .to
            .stream
            .borrow_mut()
            .as_mut()
            .filter(|_| !self.is_bare)
        {
            let _ = match self.trailers.take().filter(|_| !self.is_replaced) {
                Some(trailers) => stream.send_trailers(trailers),
                None => stream.send_data(Chunk::of(Bytes::new(), self.to), true),
            };
        }
    }
}

/// Copying less than this costs less than `h2` spends on a frame.
const LARGE: usize = 4 << 10;
