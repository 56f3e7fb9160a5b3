//! A client or a server that a test scripts byte by byte.

use std::io::ErrorKind;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::settle;
use crate::relay::wire::{Ending, reset_on_close};

pub(crate) struct Peer(pub(super) TcpStream);

impl Peer {
    pub(super) fn new(socket: std::net::TcpStream) -> Self {
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(TcpStream::from_std(socket).unwrap())
    }

    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    /// Sends bytes, and checks that `to` gets exactly those before anything more is sent.
    pub(crate) async fn pass(&mut self, to: &mut Self, bytes: impl AsRef<[u8]>) {
        tokio::join!(self.send(bytes.as_ref()), to.expect(bytes.as_ref()));
    }

    pub(crate) async fn expect(&mut self, bytes: impl AsRef<[u8]>) {
        let mut rest = bytes.as_ref();
        let mut buffer = vec![0; rest.len().min(1 << 16)];
        while !rest.is_empty() {
            let most = rest.len().min(buffer.len());
            let count = self.0.read(&mut buffer[..most]).await.unwrap();
            assert!(count > 0, "closed before {:?}", text(rest));
            assert!(
                rest.starts_with(&buffer[..count]),
                "got {:?} for {:?}",
                text(&buffer[..count]),
                text(rest)
            );
            rest = &rest[count..];
        }
    }

    /// Checks that nothing has come, not even a close.
    pub(super) async fn expect_nothing(&mut self) {
        assert_eq!(self.arrived().await, "");
    }

    /// What has come so far, on a connection that is still open.
    pub(super) async fn arrived(&mut self) -> String {
        settle().await;
        let mut buffer = vec![0; 1 << 16];
        match self.0.try_read(&mut buffer) {
            Ok(count @ 1..) => text(&buffer[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => String::new(),
            ended => panic!("the connection has ended: {ended:?}"),
        }
    }

    pub(super) async fn read_to_end(&mut self) -> (Vec<u8>, Ending) {
        let mut bytes = Vec::new();
        let ending = self
            .0
            .read_to_end(&mut bytes)
            .await
            .map_or(Ending::Reset, |_| Ending::Fin);
        (bytes, ending)
    }

    pub(crate) async fn read_all(&mut self) -> Vec<u8> {
        self.read_to_end().await.0
    }

    pub(super) async fn expect_end(&mut self, ending: Ending) {
        let (bytes, actual) = self.read_to_end().await;
        assert_eq!((text(&bytes).as_str(), actual), ("", ending));
    }

    /// Sends `piece` until nothing takes any more, and gives what was sent.
    pub(super) async fn fill(&mut self, piece: &[u8]) -> Vec<u8> {
        // Small, so that what is sent is held by the relay and its sockets rather than by this one.
        socket2::SockRef::from(&self.0)
            .set_tcp_notsent_lowat(16 << 10)
            .unwrap();
        let (mut sent, mut refusals) = (Vec::new(), 0);
        // The kernel's delayed acknowledgements, which open a little more room, run on real time.
        while refusals < 6 {
            assert!(sent.len() < 64 << 20, "nothing pushes back");
            settle().await;
            let rest = &piece[sent.len() % piece.len()..];
            if let Ok(count) = self.0.try_write(rest) {
                sent.extend(&rest[..count]);
                refusals = 0;
            } else {
                std::thread::sleep(std::time::Duration::from_millis(50));
                refusals += 1;
            }
        }
        sent
    }

    pub(crate) async fn half_close(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    pub(super) fn reset(self) {
        reset_on_close(&self.0);
    }
}

/// `data` as one chunk of a chunked body.
pub(crate) fn chunk(data: impl AsRef<[u8]>) -> Vec<u8> {
    let data = data.as_ref();
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(1000)]).into_owned()
}

/// A recorded response, with its body in chunks of `size`.
pub(crate) fn reframed(head: &str, body: &[u8], size: usize) -> Vec<u8> {
    let is_kept = |line: &&str| {
        let name = line.split(':').next().unwrap().to_ascii_lowercase();
        !matches!(&*name, "" | "content-length" | "transfer-encoding")
    };
    let head: String = head
        .lines()
        .filter(is_kept)
        .flat_map(|line| [line, "\r\n"])
        .collect();
    let mut response = (head + "transfer-encoding: chunked\r\n\r\n").into_bytes();
    response.extend(body.chunks(size).flat_map(chunk).chain(chunk("")));
    response
}
