//! Plays one exchange through the real relay, on loopback.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::runtime::LocalRuntime;

use super::*;
use crate::limits::{Limits, Timeouts};
use crate::net::{Accepted, Network};
use crate::plugins::rig::peers;
use crate::relay::{Relay, Settings};

impl Rig {
    /// The `message` events and the `response` event, when upstream sends `body` in chunks of `size`.
    pub(super) fn replay(&self, request: &[u8], head: &str, body: &[u8], size: usize) -> Value {
        let response = chunked(head, body, size);
        let [weir, upstream] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let mut client = TcpStream::connect(weir.local_addr().unwrap()).unwrap();
        let accepted = Accepted {
            client: weir.accept().unwrap().0,
            peers: peers("workload", upstream.local_addr().unwrap()),
            network: Arc::new(Loopback),
        };
        accepted.client.set_nonblocking(true).unwrap();

        let request = request.to_vec();
        let talk = move || -> io::Result<()> {
            client.write_all(&request)?;
            socket2::SockRef::from(&upstream).set_read_timeout(PATIENCE)?;
            let (mut server, _) = upstream.accept()?;
            server.read_exact(&mut vec![0; request.len()])?;
            server.write_all(&response)?;
            server.shutdown(Shutdown::Write)?;
            client.set_read_timeout(PATIENCE)?;
            client.read_to_end(&mut Vec::new()).map(drop)
        };
        LocalRuntime::new().unwrap().block_on(async {
            let relay = Relay::start(Settings {
                pipeline: self.pipeline.clone(),
                timeouts: Timeouts::default(),
                limits: Limits::default(),
                events: self.records.clone(),
                threads: NonZeroUsize::MIN,
            });
            let relay = relay.unwrap();
            relay.serve(accepted);
            tokio::task::spawn_blocking(talk).await.unwrap().unwrap();
            relay.stop().await;
        });
        self.events().into_iter().skip(1).collect()
    }
}

fn chunked(head: &str, body: &[u8], size: usize) -> Vec<u8> {
    let is_kept = |line: &&str| {
        let line = line.to_ascii_lowercase();
        !line.is_empty()
            && !line.starts_with("content-length:")
            && !line.starts_with("transfer-encoding:")
    };
    let head: String = head
        .lines()
        .filter(is_kept)
        .flat_map(|line| [line, "\r\n"])
        .collect();
    let mut response = (head + "transfer-encoding: chunked\r\n\r\n").into_bytes();
    for chunk in body.chunks(size).chain([&[][..]]) {
        response.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    response
}

struct Loopback;

impl Network for Loopback {
    fn socket(&self, _: SocketAddr) -> io::Result<Socket> {
        Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)
    }

    fn unread(&self, _: SocketAddr, _: SocketAddr) -> Option<u32> {
        None
    }
}

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
