//! A client of the admin API that shares no code with Weir's own.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::PATIENCE;

/// The path of an admin socket.
#[derive(Debug)]
pub(crate) struct Admin(pub(crate) PathBuf);

impl Admin {
    /// That of the Weir that `command` starts, if `state` is its default state directory.
    pub(crate) fn of(command: &Command, state: &Path) -> Self {
        let words = command.get_args().filter_map(|word| word.to_str());
        let words: Vec<_> = words.flat_map(|word| word.splitn(2, '=')).collect();
        let value = |flag| Some(Path::new(words.windows(2).find(|it| it[0] == flag)?[1]));
        let default = value("--state-dir").unwrap_or(state).join("admin.sock");
        Self(value("--admin").map_or(default, Path::to_owned))
    }

    #[track_caller]
    pub(crate) fn request(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let mut stream = UnixStream::connect(&self.0).expect("connect to the admin socket");
        stream.set_read_timeout(Some(PATIENCE)).expect("set it");
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).expect("send");
        // As `socat` does. It fails if Weir has answered and closed already.
        let _ = stream.shutdown(Shutdown::Write);
        let mut response = String::new();
        stream.read_to_string(&mut response).expect("receive");
        let (head, body) = response.split_once("\r\n\r\n").expect("it has a head");
        let status = head[9..12].parse().expect("it has a status");
        (status, serde_json::from_str(body).expect("it is JSON"))
    }
}
