//! One end of the exchange, which shares no code with Weir's.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde_json::Value;
use weir_tests::{PATIENCE, wait_until};

pub(crate) struct Peer {
    pub(crate) stream: UnixStream,
    /// Those that have come so far.
    pub(crate) descriptors: Vec<OwnedFd>,
}

impl Peer {
    pub(crate) fn connect(path: &Path) -> Self {
        Self::on(UnixStream::connect(path).unwrap())
    }

    pub(crate) fn accept(listener: &UnixListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        let mut accepted = None;
        wait_until("a new Weir calls", || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        Self::on(accepted.unwrap().0)
    }

    fn on(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            stream,
            descriptors: Vec::new(),
        }
    }

    pub(crate) fn send(&self, text: &str, descriptors: &[OwnedFd]) {
        let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
        let data = [IoSlice::new(text.as_bytes())];
        let sent = sendmsg(&self.stream, &data, &mut control, SendFlags::empty());
        assert_eq!(sent, Ok(text.len()));
    }

    /// Up to and with an empty line.
    pub(crate) fn head(&mut self) -> String {
        self.until("\r\n\r\n")
    }

    /// It is empty once the other end has closed.
    pub(crate) fn line(&mut self) -> String {
        self.until("\n")
    }

    pub(crate) fn message(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    fn until(&mut self, end: &str) -> String {
        let mut text = Vec::new();
        while !text.ends_with(end.as_bytes()) {
            let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); SPACE]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let data = &mut [IoSliceMut::new(&mut byte)];
            let received = recvmsg(&self.stream, data, &mut control, RecvFlags::CMSG_CLOEXEC);
            if received.unwrap().bytes == 0 {
                break;
            }
            text.extend(byte);
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    self.descriptors.extend(descriptors);
                }
            }
        }
        String::from_utf8(text).unwrap()
    }
}

const SPACE: usize = rustix::cmsg_space!(ScmRights(8));
