//! The client of a running Weir's admin socket.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use clap::Args;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::Socket;
use crate::error::Error;
use crate::output::Escaped;
use crate::state;

/// Where a running Weir is.
#[derive(Args, Clone)]
pub(crate) struct Address {
    /// The --state-dir of the running Weir
    #[arg(long, value_name = "DIR", default_value_os_t = state::directory())]
    pub(crate) state_dir: PathBuf,

    /// The --admin of the running Weir, if it has one
    #[arg(long, value_name = "SOCKET")]
    admin: Option<PathBuf>,
}

impl Address {
    /// A response with a status of success. Its body may last for as long as the runtime does.
    pub(crate) async fn get(
        &self,
        path_and_query: &str,
        headers: HeaderMap,
    ) -> Result<Response<Incoming>, Error> {
        let sent = self.send(Method::GET, path_and_query, headers, Vec::new());
        self.in_time(sent).await
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, path_and_query: &str) -> Result<T, Error> {
        let response = self.get(path_and_query, HeaderMap::new()).await?;
        self.in_time(self.read(response)).await
    }

    /// It has no deadline: giving up would not stop what was asked for.
    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let body = serde_json::to_vec(body).map_err(|error| self.failure(error))?;
        let kind = (CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let sent = self.send(Method::POST, path, HeaderMap::from_iter([kind]), body);
        self.read(sent.await?).await
    }

    /// Whether a Weir listens there, or may: the socket can be closed to this user.
    pub(crate) fn is_served(&self) -> bool {
        !Socket::connect(&self.path()).is_err_and(|error| is_absent(&error))
    }

    async fn in_time<T>(&self, step: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        timeout(PATIENCE, step).await.map_err(|_| {
            self.failure("it does not answer")
                .help("see whether its process is stopped")
        })?
    }

    async fn send(
        &self,
        method: Method,
        path_and_query: &str,
        mut headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>, Error> {
        let stream = Socket::connect(&self.path()).and_then(UnixStream::from_std);
        let stream = stream.map_err(|error| self.unreachable(&error))?;
        let handshake = http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, connection) = handshake.map_err(|error| self.failure(error))?;
        tokio::spawn(connection);

        headers.insert(HOST, HeaderValue::from_static("weir"));
        let mut request = Request::new(Full::new(Bytes::from(body)));
        *request.uri_mut() = path_and_query.parse().map_err(|it| self.failure(it))?;
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        let response = sender.send_request(request).await;
        let response = response.map_err(|error| self.failure(error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(self.read::<Refused>(response).await?.into_error())
    }

    async fn read<T: DeserializeOwned>(&self, response: Response<Incoming>) -> Result<T, Error> {
        let status = response.status();
        let body = response.into_body().collect().await;
        let body = body.map_err(|error| self.failure(error))?.to_bytes();
        serde_json::from_slice(&body).map_err(|error| {
            self.failure(format!("its answer ({status}) cannot be read: {error}"))
                .help("use the same version of `weir` as the one that is running")
        })
    }

    fn path(&self) -> PathBuf {
        (self.admin.clone()).unwrap_or_else(|| Socket::default_path(&self.state_dir))
    }

    fn unreachable(&self, error: &io::Error) -> Error {
        match error.kind() {
            _ if is_absent(error) => self
                .failure("none is running there")
                .help("start one with `weir run`, or give the --state-dir or --admin that it has"),
            ErrorKind::PermissionDenied => self
                .failure(error)
                .help("use sudo, or run this as the user that Weir runs as"),
            _ => (self.failure(error)).help("give the --state-dir or --admin that it has"),
        }
    }

    fn failure(&self, reason: impl Display) -> Error {
        let path = self.path();
        Error::new(format!("cannot ask Weir at {}: {reason}", path.display()))
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused
    )
}

/// `text` as one segment of a path, or as a value in a query.
pub(crate) fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

/// The body of an answer that is not a success.
#[derive(Deserialize)]
pub(crate) struct Refused {
    error: Reason,
}

impl Refused {
    pub(crate) fn into_error(self) -> Error {
        // They may quote names that traffic chose.
        let problem = Error::new(Escaped(&self.error.message).to_string());
        match self.error.help {
            Some(help) => problem.help(Escaped(&help).to_string()),
            None => problem,
        }
    }
}

#[derive(Deserialize)]
struct Reason {
    message: String,
    help: Option<String>,
}

const PATIENCE: Duration = Duration::from_secs(30);
