//! One leg of a connection: a socket, with what has been read from it and is to be written to it.

mod input;
mod output;

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::BytesMut;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::backlog::Backlog;
use super::tls::Session;
use crate::limits::Limits;

/// A socket that both directions of a connection use through a shared reference.
///
/// Its buffers exist only while they hold something. Unless it is [`close`](Self::close)d, dropping
/// it resets the connection: what is cut short must never look complete.
pub(super) struct Wire {
    socket: TcpStream,
    /// With this, the input and what is queued are plain text, and the counts are of records.
    tls: OnceCell<Box<RefCell<Session>>>,
    input: RefCell<BytesMut>,
    /// How much of the input has been passed to the other wire.
    passed: Cell<usize>,
    output: RefCell<BytesMut>,
    pub(super) backlog: Backlog,
    received: Cell<u64>,
    ending: Cell<Option<Ending>>,
    /// The peer stopped sending before it was sent a FIN.
    has_left_first: Cell<bool>,
    /// Why a write failed. What is queued after that is discarded.
    write_error: Cell<Option<ErrorKind>>,
    /// The last write found the socket full.
    blocked: Cell<bool>,
    fin_sent: Cell<bool>,
    orderly: Cell<bool>,
}

/// How a peer stopped sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Fin,
    /// A reset, or any other failure of the connection.
    Reset,
}

impl Wire {
    pub(super) fn new(socket: std::net::TcpStream, limits: &Limits) -> io::Result<Self> {
        Ok(Self {
            socket: TcpStream::from_std(socket)?,
            tls: OnceCell::new(),
            input: RefCell::default(),
            passed: Cell::new(0),
            output: RefCell::default(),
            backlog: Backlog::new(limits),
            received: Cell::new(0),
            ending: Cell::new(None),
            has_left_first: Cell::new(false),
            write_error: Cell::new(None),
            blocked: Cell::new(false),
            fin_sent: Cell::new(false),
            orderly: Cell::new(false),
        })
    }

    pub(super) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub(super) fn tls(&self) -> Option<Ref<'_, Session>> {
        self.tls.get().map(|session| session.borrow())
    }

    /// From here the wire speaks TLS, of which the input is the beginning.
    pub(super) fn start_tls(&self, mut session: Session) {
        session.sealed = self.output.borrow().len();
        session.open(&self.take(usize::MAX), &mut self.input.borrow_mut());
        self.tls.get_or_init(|| Box::new(RefCell::new(session)));
    }

    /// Resolves when the connection fails. It needs no read, so it works while reading is paused.
    pub(super) async fn failed(&self) {
        let _ = self.socket.ready(Interest::ERROR).await;
    }

    /// Makes dropping the wire an orderly close.
    pub(super) fn close(&self) {
        self.orderly.set(true);
    }

    /// Probes a silent peer, which keeps address translation alive and notices a peer that is gone.
    pub(super) fn keep_alive(&self) {
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(60));
        let _ = SockRef::from(&self.socket).set_tcp_keepalive(&probes);
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if !self.orderly.get() {
            reset_on_close(&self.socket);
        }
    }
}

pub(super) fn reset_on_close(socket: &impl AsFd) {
    // A socket that refuses this is closed already.
    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
}
