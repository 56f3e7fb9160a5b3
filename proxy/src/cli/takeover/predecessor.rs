//! The new Weir's side: it asks, prepares, and retires the old one.
//!
//! It waits without its runtime, since it carries no traffic of the old one's until that is over.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::{Descriptor, MOST_DESCRIPTORS, Offer, PATIENCE, Ready, line};
use crate::capture::{Holding, Inheritance};
use crate::error::Error;
use crate::output::admin::Socket;
use crate::output::admin::client::Refused;
use crate::output::admin::takeover::{Claim, PATH, PROTOCOL};
use crate::port::Named;

/// A live Weir that waits for this one. If this is dropped, it goes on as it was.
pub(in crate::cli) struct Predecessor {
    connection: BufReader<Connection>,
    offer: Offer,
    dials: Option<OwnedFd>,
    /// Its admin socket.
    path: PathBuf,
}

impl Predecessor {
    /// Finds the Weir at `path` that `claim` collides with, and gives its listeners to `named`.
    pub(in crate::cli) fn find(
        path: &Path,
        claim: &Claim,
        named: &mut Named,
    ) -> Result<Option<Self>, Error> {
        // What keeps Weir from that socket is reported when it opens its own.
        let Ok(stream) = Socket::connect(path) else {
            return Ok(None);
        };
        let failed = |error| explain(path, &error);
        let mut connection = BufReader::new(Connection::new(stream).map_err(failed)?);
        let (status, body) = match ask(&mut connection, claim) {
            Ok(answer) => answer,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return go_without(claim, failed(error));
            }
            // It has just exited, or is no Weir.
            Err(_) => return Ok(None),
        };
        if status != 101 {
            return match (status, refusal(&body)) {
                (409, Some(error)) => Err(error),
                (400 | 403, Some(error)) => {
                    go_without(claim, failure(path, error.problem()).help(STOP))
                }
                _ => Ok(None),
            };
        }

        let offer: Offer = serde_json::from_slice(&body).map_err(|error| failed(error.into()))?;
        let descriptors = std::mem::take(&mut connection.get_mut().descriptors);
        // The kernel drops those that a security module forbids, or that there is no room for.
        if descriptors.len() != offer.descriptors.len() {
            return Err(failure(path, "not all its descriptors have arrived").help(STOP));
        }
        let mut dials = None;
        for (kind, descriptor) in offer.descriptors.iter().zip(descriptors) {
            match kind {
                Descriptor::Listener => named.inherit(descriptor.into()).map_err(failed)?,
                Descriptor::Dials => dials = Some(descriptor),
                Descriptor::Unknown => {}
            }
        }
        tracing::info!("taking over from the Weir with pid {}", offer.pid);
        Ok(Some(Self {
            connection,
            offer,
            dials,
            path: path.to_owned(),
        }))
    }

    /// The workloads that pass on without being named.
    pub(in crate::cli) fn added(&self) -> Vec<Holding> {
        let Offer {
            workloads, added, ..
        } = &self.offer;
        Vec::from_iter(
            workloads
                .iter()
                .filter(|it| added.contains(&it.id))
                .cloned(),
        )
    }

    /// The cgroups that it captures.
    pub(in crate::cli) fn held(&self) -> impl Iterator<Item = u64> {
        self.offer.workloads.iter().map(|it| it.id)
    }

    /// What capture must know to work beside it.
    pub(in crate::cli) fn inheritance(&mut self) -> Inheritance {
        let workloads = self.offer.workloads.iter();
        Inheritance {
            pid: self.offer.pid,
            dials: self.dials.take(),
            ports: workloads.map(|it| (it.id, it.inbound.clone())).collect(),
            trusting: self.offer.trusting.clone(),
        }
    }

    /// Has it stop taking connections, and gives its admin socket's name to `socket`. After an error
    /// it has not stopped, and never will on this Weir's account.
    pub(in crate::cli) fn retire(
        mut self,
        ready: &Ready,
        socket: &mut Socket,
    ) -> Result<(), Error> {
        match self.tell(ready).map(|answer| refusal(&answer)) {
            Ok(Some(error)) => return Err(failure(&self.path, error.problem()).help(STOP)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(explain(&self.path, &error));
            }
            // It has agreed, or it has gone, which is as good.
            _ => {}
        }
        // It is too late to give up: traffic has no other Weir.
        if let Err(error) = socket.replace(&self.path) {
            tracing::warn!("{}", error.problem());
        }
        let _ = self.connection.get_ref().stream.shutdown(Shutdown::Write);
        let _ = io::copy(&mut self.connection, &mut io::sink());
        Ok(())
    }

    /// Gives its answer.
    fn tell(&mut self, ready: &Ready) -> io::Result<Vec<u8>> {
        (self.connection.get_mut().stream).write_all(&line(ready)?)?;
        match next_line(&mut self.connection) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                // From now on its write fails, so either that has happened or it never will.
                self.connection.get_ref().stream.shutdown(Shutdown::Read)?;
                next_line(&mut self.connection).or(Err(error))
            }
            answer => answer,
        }
    }
}

/// Goes on beside a Weir that cannot be asked. If the two collide, the kernel says so at the attach or
/// the bind. But a pod that cannot be attached fails no start.
fn go_without(claim: &Claim, error: Error) -> Result<Option<Predecessor>, Error> {
    if claim.kubernetes {
        return Err(error);
    }
    tracing::warn!("{}", error.problem());
    Ok(None)
}

/// The status of the answer, and its first line after the head.
fn ask(connection: &mut BufReader<Connection>, claim: &Claim) -> io::Result<(u16, Vec<u8>)> {
    let body = line(claim)?;
    let head = format!(
        "POST {PATH} HTTP/1.1\r\nhost: weir\r\nconnection: upgrade, close\r\n\
         upgrade: {PROTOCOL}\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    (connection.get_mut().stream).write_all(&[head.as_bytes(), &body].concat())?;

    let first = next_line(connection)?;
    let status = first.split(|&byte| byte == b' ').nth(1);
    let status = status.and_then(|it| str::from_utf8(it).ok()?.parse().ok());
    let status = status.ok_or(ErrorKind::InvalidData)?;
    while !next_line(connection)?.trim_ascii().is_empty() {}
    Ok((status, next_line(connection)?))
}

/// Half a line is no answer: its Weir has died in writing it.
fn next_line(connection: &mut BufReader<Connection>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    connection.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    match line.last() {
        Some(b'\n') => Ok(line),
        _ => Err(ErrorKind::UnexpectedEof.into()),
    }
}

fn refusal(answer: &[u8]) -> Option<Error> {
    serde_json::from_slice(answer).ok().map(Refused::into_error)
}

/// A stream that keeps the descriptors which come with its bytes.
struct Connection {
    stream: UnixStream,
    descriptors: Vec<OwnedFd>,
}

impl Connection {
    fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let descriptors = Vec::new();
        Ok(Self {
            stream,
            descriptors,
        })
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let (data, flags) = (&mut [IoSliceMut::new(buffer)], RecvFlags::CMSG_CLOEXEC);
        // With a timeout set, a read is interrupted even by SIGSTOP and SIGCONT.
        let received =
            rustix::io::retry_on_intr(|| recvmsg(&self.stream, data, &mut control, flags))?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        Ok(received.bytes)
    }
}

fn explain(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock => failure(path, format!("it has not answered in {PATIENCE:?}"))
            .help("if its process is stopped or stuck, continue it or kill it; or use another --state-dir"),
        _ => failure(path, error).help(STOP),
    }
}

fn failure(path: &Path, reason: impl Display) -> Error {
    let path = path.display();
    Error::new(format!(
        "cannot take over from the Weir at {path}: {reason}"
    ))
}

const STOP: &str = "stop that Weir, and then start this one";

/// Room for the most workloads that a Weir holds, with the longest paths.
const LONGEST_LINE: u64 = 64 << 20;
