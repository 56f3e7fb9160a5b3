//! One leg's TLS: records in and plain text out, and the reverse. No I/O.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use bytes::{BufMut, BytesMut};
use rustls::{Connection, Error, HandshakeKind};

use super::configs::WAS_ASKED_FOR_IDENTITY;
use crate::relay::wire::Ending;

/// What stands between a wire's buffers and its socket.
pub(in crate::relay) struct Session {
    connection: Connection,
    /// How much of the wire's output is records. What follows is still plain text.
    pub(in crate::relay) sealed: usize,
    /// Why records can be read no further: an alert, or a breach of the protocol.
    pub(super) error: Option<Error>,
    /// The peer has sent `close_notify`.
    pub(in crate::relay) is_closed: bool,
    /// The peer has sent plain text.
    pub(super) has_spoken: bool,
    pub(super) was_asked_for_identity: bool,
    pub(super) was_asked_to_renegotiate: bool,
}

impl Session {
    pub(super) fn new(mut connection: Connection) -> Self {
        // The wire's backlog is the bound, and nothing stays in rustls.
        connection.set_buffer_limit(None);
        Self {
            connection,
            sealed: 0,
            error: None,
            is_closed: false,
            has_spoken: false,
            was_asked_for_identity: false,
            was_asked_to_renegotiate: false,
        }
    }

    pub(super) fn is_established(&self) -> bool {
        !self.connection.is_handshaking()
    }

    /// The peer was sent no certificate.
    pub(super) fn is_resumed(&self) -> bool {
        self.connection.handshake_kind() == Some(HandshakeKind::Resumed)
    }

    /// Whether the peer is waiting for a refusal that is not yet sealed.
    pub(in crate::relay) fn owes_refusal(&self) -> bool {
        self.was_asked_to_renegotiate && self.connection.wants_write()
    }

    /// The outcome of ALPN.
    pub(in crate::relay) fn protocol(&self) -> Option<Vec<u8>> {
        self.connection.alpn_protocol().map(Vec::from)
    }

    /// How the records themselves say that the peer has stopped sending.
    pub(in crate::relay) fn ending(&self) -> Option<Ending> {
        let failed = self.error.as_ref().map(|_| Ending::Reset);
        failed.or(self.is_closed.then_some(Ending::Fin))
    }

    /// Takes bytes from the socket, and adds what they complete to `input`.
    pub(in crate::relay) fn open(&mut self, mut records: &[u8], input: &mut BytesMut) {
        let had = input.len();
        let was_at_rest = self.is_established() && !self.connection.wants_write();
        while !records.is_empty() && self.ending().is_none() {
            let processed = match self.connection.read_tls(&mut records) {
                Ok(_) => self.connection.process_new_packets(),
                Err(error) => Err(Error::General(error.to_string())),
            };
            match processed {
                Ok(state) => self.is_closed = state.peer_has_closed(),
                Err(error) => self.error = Some(error),
            }
            // What came before an error is as good as any.
            let mut reader = self.connection.reader();
            while let Ok(text @ [_, ..]) = reader.fill_buf() {
                let length = text.len();
                if input.capacity() - input.len() < length {
                    input.reserve(length + records.len());
                }
                input.extend_from_slice(text);
                reader.consume(length);
            }
        }
        self.has_spoken |= input.len() > had;
        self.was_asked_for_identity |= WAS_ASKED_FOR_IDENTITY.take();
        // After the handshake, that is all that rustls answers by itself, short of an error.
        self.was_asked_to_renegotiate |=
            was_at_rest && self.connection.wants_write() && self.error.is_none();
        // rustls gives back the room for a large record only as it begins another read.
        let _ = self.connection.read_tls(&mut Nothing);
    }

    /// Turns the plain text in `output` into records, after any that rustls has of its own.
    pub(in crate::relay) fn seal(&mut self, output: &mut BytesMut) -> io::Result<()> {
        let text = &output[self.sealed..];
        let written = match text {
            [] => Ok(()),
            _ => self.connection.writer().write_all(text),
        };
        let room = text.len() + (1 + text.len() / RECORD) * OVERHEAD;
        output.truncate(self.sealed);
        output.reserve(room);
        while self.connection.wants_write() {
            self.connection.write_tls(&mut output.writer())?;
        }
        self.sealed = output.len();
        written
    }

    /// Adds `close_notify` to what is sealed next, once.
    pub(in crate::relay) fn close(&mut self) {
        self.connection.send_close_notify();
    }
}

/// A reader that has nothing yet.
struct Nothing;

impl Read for Nothing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}

const RECORD: usize = 16 << 10;

/// The most that a record adds to its text: a header, a nonce and a tag.
const OVERHEAD: usize = 29;
