//! Answers a workload that asks whether it is covered.
//!
//! The question is a connection to [`ADDRESS`], which the `connect` hook redirects like any other. So
//! its arrival proves the outbound path. It is no traffic: no plugin sees it, and no event tells of it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::timeout;
use weir_common::Endpoint;

use super::workloads::Workloads;

/// Where a workload asks.
pub(crate) const ADDRESS: SocketAddr = SocketAddr::new(
    IpAddr::V4(Ipv4Addr::from_bits(u32::from_be(
        Endpoint::WAIT.address.0[3],
    ))),
    Endpoint::WAIT.port as u16,
);

/// The first line of a yes. The CA's certificate follows it, if TLS is intercepted.
pub(crate) const COVERED: &str = "covered\n";

/// The start of a no. The reason follows it.
pub(crate) const UNCOVERED: &str = "uncovered: ";

/// A process that has connected to [`ADDRESS`].
pub(super) struct Waiter {
    pub(super) client: std::net::TcpStream,
    pub(super) slot: u32,
    /// The inode of its network namespace.
    pub(super) namespace: u64,
    pub(super) pid: u32,
}

/// Answers each waiter, in a task that ends when this does.
pub(super) async fn answer_all(mut waiters: UnboundedReceiver<Waiter>, workloads: Rc<Workloads>) {
    let mut answers = JoinSet::new();
    while let Some(waiter) = waiters.recv().await {
        while answers.try_join_next().is_some() {}
        let Some(attachment) = workloads.attachment(waiter.slot) else {
            continue;
        };
        let Ok(place) = attachment.waiting_room.clone().try_acquire_owned() else {
            continue;
        };
        let workloads = Rc::clone(&workloads);
        answers.spawn_local(async move {
            let _place = place;
            // One that gets no answer asks again.
            let _ = timeout(PATIENCE, waiter.answer(&workloads)).await;
        });
    }
}

impl Waiter {
    async fn answer(self, workloads: &Workloads) -> io::Result<()> {
        let mut client = TcpStream::from_std(self.client)?;
        let is_head = read_request(&mut client).await?;
        // It is looked up each time, so that a waiter never keeps a detached workload alive.
        let attachment = || workloads.attachment(self.slot).ok_or(DETACHED);
        let judged = async {
            let trust = attachment()?.ask_for_trust(self.pid);
            if let Some(trust) = trust {
                trust.await.map_err(|_| DETACHED)??;
            }
            let attachment = attachment()?;
            attachment.vouch_for(self.namespace)?;
            Ok::<_, &str>((attachment.context.authority)().unwrap_or_default())
        };
        let (status, body) = match judged.await {
            Ok(certificate) => ("200 OK", format!("{COVERED}{certificate}")),
            Err(reason) => ("503 Service Unavailable", format!("{UNCOVERED}{reason}\n")),
        };
        let (length, body) = (body.len(), if is_head { "" } else { &body });
        let response = format!(
            "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {length}\r\n\
             connection: close\r\n\r\n{body}"
        );
        client.write_all(response.as_bytes()).await
    }
}

/// Says whether its method is `HEAD`. The rest is read only because a close would otherwise reset.
async fn read_request(client: &mut TcpStream) -> io::Result<bool> {
    let (mut client, mut head) = (BufReader::new(client.take(MAX_REQUEST)), Vec::new());
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if client.read_until(b'\n', &mut head).await? == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    Ok(head.starts_with(b"HEAD "))
}

pub(super) const DETACHED: &str = "Weir is letting go of it";

/// How many of one workload's processes may wait at once. Others are disconnected.
pub(super) const MAX_WAITERS: usize = 16;

/// Longer than trust takes to be injected, or to fail.
const PATIENCE: Duration = Duration::from_secs(20);

const MAX_REQUEST: u64 = 8 << 10;
