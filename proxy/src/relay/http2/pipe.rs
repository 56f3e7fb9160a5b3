//! One direction of an HTTP/2 stream.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;

use crate::limits::Limits;
use crate::relay::backlog::Backlog;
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
    to: &'a Rc<Outlet>,
}

impl<'a, Open> Message<'a, Open> {
    pub(super) fn new(
        from: RecvStream,
        to: &'a Rc<Outlet>,
        headers: HeaderMap,
        open: Open,
    ) -> Self {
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
        let room = self.to.poll_room(cx);
        while self.ended.is_none()
            && let Poll::Ready(received) = self.from.poll_data(cx)
        {
            match received {
                Some(Ok(data)) if data.is_empty() => {}
                Some(Ok(data))
                    if self.waiting.is_empty()
                        && matches!(room, Poll::Ready(room) if room >= data.len()) =>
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

    async fn start(&mut self, body: Following) -> Result<(), Stop> {
        let (mut headers, open) = self.head.take().ok_or(Stop::Broken)?;
        if let Following::Replacement(length) = body {
            for name in OF_THE_ORIGINAL {
                headers.remove(*name);
            }
            headers.insert(CONTENT_LENGTH, length.into());
            self.is_replaced = true;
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
        self.to.backlog.add_events(events);
    }

    fn room(&mut self) -> impl Future<Output = Result<usize, Stop>> {
        poll_fn(|cx| self.to.poll_room(cx).map(Ok))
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

/// The receiving side of one direction.
pub(super) struct Outlet {
    pub(super) backlog: Backlog,
    /// `None` until the head is sent.
    pub(super) stream: RefCell<Option<SendStream<Chunk>>>,
    /// The code to reset the receiver with, once this direction has failed.
    pub(super) failure: Cell<Option<Reason>>,
    /// A reset has thrown some of the output away.
    is_discarded: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Outlet {
    pub(super) fn new(limits: &Limits) -> Rc<Self> {
        Rc::new(Self {
            backlog: Backlog::new(limits),
            stream: RefCell::new(None),
            failure: Cell::new(None),
            is_discarded: Cell::new(false),
            waker: Cell::new(None),
        })
    }

    /// Notes why this direction failed, as the receiver is to hear it.
    pub(super) fn fail(&self, error: &h2::Error) -> Stop {
        self.failure.set(Some(match error.reason() {
            Some(reason) if error.is_reset() => reason,
            // The peer never took the stream up, so the client may safely send it again.
            Some(Reason::NO_ERROR) if error.is_go_away() && error.is_remote() => {
                Reason::REFUSED_STREAM
            }
            _ => Reason::INTERNAL_ERROR,
        }));
        Stop::Broken
    }

    /// Whether all that was written has been sent.
    pub(super) fn is_delivered(&self) -> bool {
        self.backlog.is_empty() && !self.is_discarded.get()
    }

    /// Ready when `h2` has taken all that was written.
    pub(super) fn poll_drained(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.backlog.is_empty() {
            return Poll::Ready(());
        }
        self.waker.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    fn poll_room(&self, cx: &mut Context<'_>) -> Poll<usize> {
        match self.backlog.room() {
            0 => self.poll_drained(cx).map(|()| self.backlog.room()),
            room => Poll::Ready(room),
        }
    }

    fn take(&self, bytes: usize) {
        self.backlog.take(bytes);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// Output that counts as pending until `h2` has written it, which it does as the window allows.
pub(super) struct Chunk {
    bytes: Bytes,
    outlet: Rc<Outlet>,
}

impl Chunk {
    pub(super) fn of(bytes: Bytes, outlet: &Rc<Outlet>) -> Self {
        outlet.backlog.add_bytes(bytes.len());
        let outlet = outlet.clone();
        Self { bytes, outlet }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.outlet.take(count);
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.outlet.is_discarded.set(true);
            self.outlet.take(self.bytes.len());
        }
    }
}
