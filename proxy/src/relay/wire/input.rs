//! Reading a wire, and passing what was read to the other.

use std::cell::{Ref, RefCell};
use std::io::{self, ErrorKind, Read, Write};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use socket2::SockRef;
use tokio::io::Interest;

use super::{Ending, Wire};
use crate::relay::backlog::ENOUGH;

impl Wire {
    pub(in crate::relay) fn received(&self) -> u64 {
        self.received.get()
    }

    /// How the peer stopped sending, once reading has got that far.
    pub(in crate::relay) fn ending(&self) -> Option<Ending> {
        self.ending.get()
    }

    pub(in crate::relay) fn has_left_first(&self) -> bool {
        self.has_left_first.get()
    }

    /// What has been read and not yet taken.
    pub(in crate::relay) fn input(&self) -> Ref<'_, [u8]> {
        Ref::map(self.input.borrow(), |input| &input[..])
    }

    /// Queues up to `most` bytes of the input on `to`, less any that it has been passed already.
    pub(in crate::relay) fn pass(&self, to: &Self, most: usize) {
        let input = self.input();
        let (passed, end) = (self.passed.get(), most.min(input.len()));
        if passed < end {
            to.queue(&input[passed..end]);
            self.passed.set(end);
        }
    }

    /// Like [`pass`](Self::pass), but what `to`'s socket takes at once is neither queued nor copied.
    pub(in crate::relay) fn send_ahead(&self, to: &Self, most: usize) {
        let input = self.input();
        let unsent = input.get(self.passed.get()..most.min(input.len()));
        if let Some(unsent @ [_, ..]) = unsent
            && to.backlog.is_empty()
            && to.tls.get().is_none()
            && !to.is_broken()
        {
            match (&*SockRef::from(&to.socket)).write(unsent) {
                Ok(count) => {
                    to.backlog.add_bytes(count);
                    to.backlog.take(count);
                    self.passed.update(|passed| passed + count);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => to.write_error.set(Some(error.kind())),
            }
        }
        self.pass(to, most);
    }

    pub(in crate::relay) fn passed(&self) -> usize {
        self.passed.get()
    }

    /// Passes on all the input, and takes it.
    pub(in crate::relay) fn hand_over(&self, to: &Self) {
        let passed = self.passed.get();
        let mut input = self.take(usize::MAX);
        input.advance(passed);
        if input.is_empty() || to.is_broken() || !to.backlog.is_empty() {
            return to.queue(&input);
        }
        // This does not copy bytes that nothing else shares.
        to.backlog.add_bytes(input.len());
        *to.output.borrow_mut() = BytesMut::from(input);
    }

    /// Takes up to `most` bytes of the input.
    pub(in crate::relay) fn take(&self, most: usize) -> Bytes {
        self.passed.update(|passed| passed.saturating_sub(most));
        let mut input = self.input.borrow_mut();
        if most >= input.len() {
            return std::mem::take(&mut *input).freeze();
        }
        input.split_to(most).freeze()
    }

    /// Puts `bytes` in place of the first `length` of the input, none of which has been passed.
    pub(in crate::relay) fn replace(&self, length: usize, bytes: &[u8]) {
        let mut input = self.input.borrow_mut();
        *input = Bytes::from([bytes, &input[length..]].concat()).into();
    }

    /// Adds to the input, and says how much. That is up to `most`, which is not zero, and the rest
    /// of a TLS record.
    pub(in crate::relay) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Result<usize, Ending>> {
        loop {
            if let count @ 1.. = ready!(self.poll_receive(cx, most))? {
                return Poll::Ready(Ok(count));
            }
        }
    }

    /// Reads the socket once, which under TLS may add nothing to the input.
    pub(in crate::relay) fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        most: usize,
    ) -> Poll<Result<usize, Ending>> {
        if let Some(ending) = self.tls().and_then(|session| session.ending()) {
            self.end(ending);
        }
        thread_local! {
            static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; ENOUGH]);
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let scratch = &mut scratch[..most.min(ENOUGH)];
            let count = ready!(self.poll_read_into(cx, scratch))?;
            let mut input = self.input.borrow_mut();
            let had = input.len();
            match self.tls.get() {
                Some(session) => session.borrow_mut().open(&scratch[..count], &mut input),
                None if had == 0 => *input = BytesMut::from(&scratch[..count]),
                None => input.extend_from_slice(&scratch[..count]),
            }
            if self.tls().is_some_and(|session| session.owes_refusal()) {
                self.seal();
                // What is left wakes this task, and is flushed by whatever carries the connection.
                let _ = self.poll_flush(cx);
            }
            Poll::Ready(Ok(input.len() - had))
        })
    }

    /// Reads past the input, straight into `buffer`, which is not empty.
    fn poll_read_into(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<usize, Ending>> {
        loop {
            if let Some(ending) = self.ending.get() {
                return Poll::Ready(Err(ending));
            }
            let mut read =
                ready!(self.socket.poll_read_ready(cx)).and(Err(ErrorKind::WouldBlock.into()));
            let _ = self.socket.try_io(Interest::READABLE, || {
                read = (&*SockRef::from(&self.socket)).read(buffer);
                match &read {
                    // A short read has emptied the socket: saying so saves the call that would fail.
                    Ok(count) if *count == buffer.len() => Ok(()),
                    _ => Err(ErrorKind::WouldBlock.into()),
                }
            });
            if let Some(count) = self.account_read(read) {
                return Poll::Ready(Ok(count));
            }
        }
    }

    /// Notes the result of a read, and gives its count if it brought bytes.
    pub(in crate::relay) fn account_read(&self, read: io::Result<usize>) -> Option<usize> {
        // The kernel reports a reset once. If a write got that report, reading sees a plain end.
        let was_reset = self
            .write_error
            .get()
            .is_some_and(|kind| kind != ErrorKind::BrokenPipe);
        match read {
            Ok(0) if !was_reset => self.end(Ending::Fin),
            Ok(count @ 1..) => {
                self.received.update(|total| total + count as u64);
                return Some(count);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.end(Ending::Reset),
        }
        None
    }

    fn end(&self, ending: Ending) {
        if self.ending.replace(Some(ending)).is_none() {
            self.has_left_first.set(!self.fin_sent.get());
        }
    }
}
