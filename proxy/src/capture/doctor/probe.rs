//! The process that a trial captures: Weir's own executable, run again.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;

use nix::sched::{CloneFlags, unshare};

/// The argument that makes Weir a probe. It is no part of the command line's interface.
pub(crate) const SUBCOMMAND: &str = "--internal-doctor-probe";
/// Its first line, once it is in a network namespace of its own.
pub(super) const READY: &str = "ready";

/// Connects to each address on standard input, and answers with what `getpeername` says, or an error.
///
/// It ends when its input does, and so with Weir, however Weir ends.
pub(crate) fn main() -> ExitCode {
    let say = |line: &str| drop(writeln!(io::stdout(), "{line}"));
    if let Err(errno) = unshare(CloneFlags::CLONE_NEWNET) {
        say(&io::Error::from(errno).to_string());
        return ExitCode::FAILURE;
    }
    say(READY);
    let mut open = Vec::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        let mut connect = || -> io::Result<SocketAddr> {
            let stream = TcpStream::connect(line.parse::<SocketAddr>().map_err(io::Error::other)?)?;
            let peer = stream.peer_addr();
            open.push(stream);
            peer
        };
        say(&connect().map_or_else(|error| error.to_string(), |peer| peer.to_string()));
    }
    ExitCode::SUCCESS
}
