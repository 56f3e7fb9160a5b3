//! A stand-in for an agent, whose sockets the test drives itself.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::Mutex;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use socket2::{Domain, Socket, Type};

use crate::{Cgroup, Namespace, PATIENCE};

/// A process in a cgroup that makes sockets and hands them over.
///
/// A thread cannot join a cgroup alone, but a socket stays in the cgroup and the namespace where it
/// was made, whoever uses it. Events name the test's own pid, because the test calls `connect`.
#[derive(Debug)]
pub struct Agent {
    process: Child,
    channel: Mutex<UnixStream>,
}

impl Agent {
    /// Starts the process, and returns once it is in `cgroup` and `namespace`.
    pub fn start(cgroup: &Cgroup, namespace: &Namespace) -> Self {
        let (mut channel, theirs) = UnixStream::pair().expect("make a socket pair");
        let process = cgroup
            .command(namespace, "python3")
            .args(["-I", "-S", "-c", include_str!("agent.py")])
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .expect("start the agent");
        channel.read_exact(&mut [0]).expect("the agent starts");
        Self {
            process,
            channel: Mutex::new(channel),
        }
    }

    /// The pid of its process.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Connects as the agent. Reads and writes time out after [`PATIENCE`].
    pub fn connect(&self, destination: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.socket(Domain::for_address(destination), Type::STREAM);
        socket.connect(&destination.into())?;
        Ok(socket.into())
    }

    /// A new socket of the agent's. Reads and writes time out after [`PATIENCE`].
    pub fn socket(&self, domain: Domain, kind: Type) -> Socket {
        let request = [i32::from(domain) as u8, i32::from(kind) as u8];
        let mut channel = self.channel.lock().expect("no other request has failed");
        channel.write_all(&request).expect("ask for a socket");

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let data = &mut [IoSliceMut::new(&mut byte)];
        recvmsg(&*channel, data, &mut control, RecvFlags::CMSG_CLOEXEC).expect("get a socket");
        // The agent must close its copy first, or closing ours would not end the connection.
        channel.read_exact(&mut [0]).expect("the agent lets go");
        let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = control.drain().next() else {
            panic!("the agent sent no socket");
        };

        let socket = Socket::from(sockets.next().expect("a descriptor is free"));
        socket.set_read_timeout(Some(PATIENCE)).expect("set option");
        socket
            .set_write_timeout(Some(PATIENCE))
            .expect("set option");
        socket
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
