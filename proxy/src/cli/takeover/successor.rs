//! The old Weir's side: it judges claims, and goes on serving until a new one is ready.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use http::StatusCode;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::json;
use socket2::Socket;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::{AGREED, Descriptor, MOST_DESCRIPTORS, Offer, PATIENCE, Ready, line};
use crate::cli::captor::Captor;
use crate::error::Error;
use crate::output::admin::takeover::{Claim, Grant, PROTOCOL};
use crate::output::admin::{self, Refusal, Reply};

/// Answers claims, one at a time, until one succeeds or this is closed.
pub(in crate::cli) struct Succession {
    successors: mpsc::Receiver<Successor>,
    is_claimed: watch::Receiver<bool>,
    captor: Rc<Captor>,
    closing: oneshot::Sender<()>,
    task: JoinHandle<Inbox>,
}

pub(in crate::cli) type Inbox = mpsc::UnboundedReceiver<(Claim, Reply<Grant>)>;

impl Succession {
    /// `own` is what this Weir was started for, and `listeners` are those at its named addresses.
    pub(in crate::cli) fn open(
        mut own: Claim,
        listeners: Vec<(SocketAddr, Socket)>,
        captor: &Rc<Captor>,
        mut claims: Inbox,
    ) -> Self {
        // With the ports that the kernel has chosen.
        own.listeners = listeners.iter().map(|(address, _)| *address).collect();
        let ((found, successors), (claimed, is_claimed)) =
            (mpsc::channel(1), watch::channel(false));
        let estate = Estate {
            own,
            captor: Rc::clone(captor),
            claimed,
            found,
        };
        let (closing, closed) = oneshot::channel();
        let task = spawn_local(async move {
            tokio::select! {
                () = estate.answer(&mut claims, listeners) => {}
                Ok(()) = closed => {}
            }
            claims
        });
        Self {
            successors,
            is_claimed,
            captor: Rc::clone(captor),
            closing,
            task,
        }
    }

    /// Resolves once a new Weir has been told that it has taken over.
    pub(in crate::cli) async fn successor(&mut self) -> Option<Successor> {
        self.successors.recv().await
    }

    /// Takes no more claims. One that is under way has a moment to succeed.
    pub(in crate::cli) async fn close(mut self) -> Outcome {
        tokio::select! {
            biased;
            Some(successor) = self.successors.recv() => return Outcome::Succeeded(successor),
            _ = self.is_claimed.wait_for(|is_claimed| !is_claimed) => {}
            // The claimant has found the CA in place, and counts on its staying.
            () = sleep(LAST_CHANCE) => self.captor.share_trust(self.captor.trusting()),
        }
        let _ = self.closing.send(());
        // Its copies of the listeners go with it.
        let claims = self.task.await.ok();
        (self.successors.try_recv()).map_or(Outcome::Vacant(claims), Outcome::Succeeded)
    }
}

/// How a [`Succession`] has ended.
pub(in crate::cli) enum Outcome {
    Succeeded(Successor),
    /// With the claims that are still to come.
    Vacant(Option<Inbox>),
}

/// Keeps a stopping Weir's admin socket until a new Weir asks. That one would otherwise have none for
/// as long as it ran, and so could not be taken over from. It never resolves.
pub(in crate::cli) async fn vacate(socket: Option<admin::Socket>, claims: Option<Inbox>) {
    if let Some(mut claims) = claims
        && let Some(claim) = claims.recv().await
    {
        drop(socket);
        // Only now is it told that this Weir is stopping.
        drop(claim);
    }
    std::future::pending().await
}

/// Resolves once the admin socket at `path` has had no Weir for [`DESERTED`] seconds.
pub(in crate::cli) async fn deserted(path: &Path) {
    let mut seconds = 0;
    while seconds < DESERTED {
        sleep(Duration::from_secs(1)).await;
        let is_vacant = admin::Socket::is_vacant(path);
        seconds = if is_vacant { seconds + 1 } else { 0 };
    }
}

/// A Weir that has taken over, and waits for this one to stop taking connections.
pub(in crate::cli) struct Successor {
    pub(in crate::cli) pid: u32,
    /// The listeners that it has too.
    pub(in crate::cli) listeners: Vec<SocketAddr>,
    pub(in crate::cli) ready: Ready,
    stream: UnixStream,
}

impl Successor {
    /// Tells it that this Weir has stopped, and resolves once it has the admin socket.
    pub(in crate::cli) async fn release(mut self) {
        let _ = self.stream.shutdown().await;
        let _ = timeout(PATIENCE, self.stream.read(&mut [0])).await;
    }
}

struct Estate {
    own: Claim,
    captor: Rc<Captor>,
    claimed: watch::Sender<bool>,
    found: mpsc::Sender<Successor>,
}

impl Estate {
    async fn answer(self, claims: &mut Inbox, listeners: Vec<(SocketAddr, Socket)>) {
        while let Some((claim, reply)) = self.next_collision(claims).await {
            let pid = claim.pid;
            self.claimed.send_replace(true);
            let attempt = async {
                let frozen = self.captor.freeze().await;
                Ok::<_, io::Error>((self.negotiate(claim, reply, &listeners).await?, frozen))
            };
            let outcome = tokio::select! {
                outcome = attempt => outcome,
                () = self.turn_away(claims, pid) => return,
            };
            match outcome {
                Ok((successor, _frozen)) => {
                    drop(listeners);
                    let _ = self.found.try_send(successor);
                    return self.turn_away(claims, pid).await;
                }
                Err(error) => {
                    self.captor.recover_from(pid);
                    tracing::warn!(
                        "going on, since the Weir with pid {pid} has not taken over: {error}"
                    );
                }
            }
            self.claimed.send_replace(false);
        }
    }

    /// Tells the Weirs that can run beside this one so.
    async fn next_collision(&self, claims: &mut Inbox) -> Option<(Claim, Reply<Grant>)> {
        loop {
            let (claim, reply) = claims.recv().await?;
            if self.collides(&claim) {
                return Some((claim, reply));
            }
            let error = Error::new("this Weir has another --state-dir, or nothing that is claimed");
            let _ = reply.send(Err(Refusal(StatusCode::UNPROCESSABLE_ENTITY, error)));
        }
    }

    async fn turn_away(&self, claims: &mut Inbox, winner: u32) {
        while let Some((_, reply)) = self.next_collision(claims).await {
            let error = Error::new(format!("the Weir with pid {winner} is already taking over"));
            let error = error.help(format!(
                "let it, or stop it with `kill {winner}` and try again"
            ));
            let _ = reply.send(Err(Refusal(StatusCode::CONFLICT, error)));
        }
    }

    fn collides(&self, claim: &Claim) -> bool {
        let own = &self.own;
        own.state_dir == claim.state_dir
            && ((own.kubernetes && claim.kubernetes)
                || (own.is_waiting && claim.is_waiting)
                || !claim.cgroups.is_disjoint(&own.cgroups)
                || !claim.cgroups.is_disjoint(&self.captor.added())
                || own.listeners.iter().any(|&it| self.is_claimed(it, claim)))
    }

    fn is_claimed(&self, listener: SocketAddr, claim: &Claim) -> bool {
        claim.network == self.own.network && claim.listeners.contains(&listener)
    }

    async fn negotiate(
        &self,
        claim: Claim,
        reply: Reply<Grant>,
        listeners: &[(SocketAddr, Socket)],
    ) -> io::Result<Successor> {
        let has_left = || io::Error::other("it has ended");
        let (grant, granted) = oneshot::channel();
        let _ = reply.send(Ok(grant));
        let mut stream = UnixStream::from_std(granted.await.map_err(|_| has_left())?)?;

        let passed = listeners.iter().filter(|it| self.is_claimed(it.0, &claim));
        let (addresses, sockets): (_, Vec<_>) = passed.map(|it| (it.0, it.1.as_fd())).unzip();
        self.offer(&mut stream, sockets).await?;

        // It may wait long, as for an API server. That costs this Weir's traffic nothing.
        let mut message = Vec::new();
        let mut reader = BufReader::new((&mut stream).take(LARGEST_MESSAGE));
        if reader.read_until(b'\n', &mut message).await? == 0 {
            return Err(has_left());
        }
        let ready = match serde_json::from_slice(&message) {
            Ok(ready) => ready,
            Err(error) => {
                // It would take silence for this Weir's end.
                let message = format!("it cannot read this Weir's message: {error}");
                let refusal = line(&json!({"error": {"message": message}}))?;
                stream.write_all(&refusal).await?;
                return Err(error.into());
            }
        };
        stream.write_all(AGREED).await?;
        Ok(Successor {
            pid: claim.pid,
            listeners: addresses,
            ready,
            stream,
        })
    }

    async fn offer(
        &self,
        stream: &mut UnixStream,
        listeners: Vec<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let dials = self.captor.capture().map(|it| it.dials()).transpose()?;
        let listeners = listeners.into_iter().map(|it| (Descriptor::Listener, it));
        let dials = dials.iter().map(|it| (Descriptor::Dials, it.as_fd()));
        let (kinds, descriptors): (_, Vec<_>) = listeners.chain(dials).unzip();
        let offer = line(&Offer {
            pid: std::process::id(),
            workloads: self.captor.holdings(),
            added: self.captor.bequest(),
            trusting: self.captor.trusting(),
            descriptors: kinds,
        })?;
        let head = format!(
            "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: {PROTOCOL}\r\n\r\n"
        );
        let answer = [head.as_bytes(), &offer].concat();
        let first = || send(stream, &answer, &descriptors);
        let sent = stream.async_io(Interest::WRITABLE, first).await?;
        stream.write_all(&answer[sent..]).await
    }
}

fn send(stream: &UnixStream, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("there are too many listeners to pass on"));
    }
    let data = [IoSlice::new(bytes)];
    Ok(sendmsg(stream, &data, &mut control, SendFlags::NOSIGNAL)?)
}

/// Several times what a start takes. With the default `timeouts.drain`, inside Docker's 10 s.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// Longer than a kubelet takes to restart a container that has crashed once.
const DESERTED: u8 = 5;

const LARGEST_MESSAGE: u64 = 1 << 20;
