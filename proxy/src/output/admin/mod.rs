//! The admin API: HTTP on a Unix socket that only Weir's own user can open.

pub(crate) mod client;
mod control;
mod events;
mod page;
mod pipeline;
mod query;
mod refusal;
mod sessions;
mod socket;
pub(crate) mod takeover;
mod workloads;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::header::ALLOW;
use http::{HeaderValue, Request, StatusCode};
use hyper::body::Incoming;
use nix::unistd::geteuid;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{Sender, channel};
use tokio::task::spawn_local;

pub(crate) use self::control::{Ask, Control, Reply, Targets};
pub(crate) use self::query::Query;
pub(crate) use self::refusal::Refusal;
pub(crate) use self::socket::Socket;
use super::feed::Subscriber;
use super::http::{Response, serve};
use super::{Feed, Service};
use crate::error::{Error, nearest};
use crate::session::Sessions;

/// What the routes answer from.
pub(crate) struct Admin {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) control: Control,
    pub(crate) claims: takeover::Claims,
    pub(crate) feed: Arc<Feed>,
}

impl Admin {
    /// Answers on `socket` for as long as `service` runs.
    pub(crate) fn serve(self, socket: &Socket, service: &Service) -> Result<(), Error> {
        let failed = |error| Error::new(format!("cannot serve the admin socket: {error}"));
        let listener = socket.listener.try_clone().map_err(failed)?;
        service.spawn(async move || match UnixListener::from_std(listener) {
            Ok(listener) => Rc::new(self).accept_forever(listener).await,
            Err(error) => tracing::error!("{}", failed(error)),
        });
        Ok(())
    }

    async fn accept_forever(self: Rc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(spawn_local(Rc::clone(&self).converse(stream))),
                Err(error) => {
                    tracing::debug!("cannot accept on the admin socket: {error}");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    async fn converse(self: Rc<Self>, mut stream: UnixStream) {
        let Ok(peer) = stream.peer_cred() else {
            return;
        };
        let (to_sequel, mut sequels) = channel(1);
        let answer = async |request| {
            self.admit(peer).await?;
            self.route(request, &to_sequel).await
        };
        let served = serve(&mut stream, async |request| {
            let answered: Result<Response, Refusal> = answer(request).await;
            answered.unwrap_or_else(|refusal| refusal.response())
        });
        let sequel = tokio::select! {
            () = served => None,
            sequel = sequels.recv() => sequel,
        };
        match sequel {
            Some(Sequel::Feed(subscriber)) => subscriber.serve(stream).await,
            Some(Sequel::TakeOver(grant)) => drop(stream.into_std().map(|it| grant.send(it))),
            None => {}
        }
    }

    /// The file's mode keeps others out already, unless someone has changed it.
    async fn admit(&self, peer: UCred) -> Result<(), Refusal> {
        let owner = geteuid().as_raw();
        if ![0, owner].contains(&peer.uid()) {
            let error = Error::new(format!("this Weir answers only user {owner} and root"));
            return Err(Refusal(StatusCode::FORBIDDEN, error.help("use sudo")));
        }
        // At each request, since its cgroup may have been attached since it connected.
        let pid = peer.pid().unwrap_or_default().cast_unsigned();
        self.control.ask(|reply| Ask::Vet(pid, reply)).await
    }

    async fn route(
        &self,
        request: Request<Incoming>,
        to_sequel: &Sender<Sequel>,
    ) -> Result<Response, Refusal> {
        let path = request.uri().path();
        let method = match path {
            "/v1/attach" | "/v1/detach" | takeover::PATH => "POST",
            _ if PATHS.contains(&path) || path.starts_with(SESSION) => "GET",
            _ => return Err(no_such_path(path)),
        };
        if request.method() != method {
            let error = Error::new(format!("{path} does not take {}", request.method()));
            let error = error.help(format!("use {method}"));
            let mut response = Refusal(StatusCode::METHOD_NOT_ALLOWED, error).response();
            (response.headers_mut()).insert(ALLOW, HeaderValue::from_static(method));
            return Ok(response);
        }
        let query = |known| Query::parse(request.uri(), known);
        if let Some(id) = path.strip_prefix(SESSION) {
            return self.session(&query::decode(id), &query(OF_SESSIONS)?).await;
        }
        match path {
            "/v1/sessions" => self.sessions(&query(OF_SESSIONS)?).await,
            "/v1/workloads" => self.workloads(&query(&["limit", "after"])?).await,
            "/v1/pipeline" => {
                query(&[])?;
                self.pipeline().await
            }
            "/v1/attach" => self.attach(request).await,
            "/v1/detach" => self.detach(request).await,
            "/v1/events" => {
                let subscriber = events::subscribe(&self.feed, &request)?;
                Sequel::Feed(subscriber.into()).begin(to_sequel).await
            }
            takeover::PATH => {
                let grant = self.claims.submit(request).await?;
                Sequel::TakeOver(grant).begin(to_sequel).await
            }
            _ => Err(no_such_path(path)),
        }
    }
}

/// What takes a connection over, and writes the response itself.
enum Sequel {
    Feed(Box<Subscriber>),
    TakeOver(takeover::Grant),
}

impl Sequel {
    /// The future is dropped, with the server that polls it.
    async fn begin<T>(self, to_sequel: &Sender<Self>) -> T {
        let _ = to_sequel.try_send(self);
        std::future::pending().await
    }
}

fn no_such_path(path: &str) -> Refusal {
    // With the `/v1/` that they share, every path would seem near.
    let names: Vec<_> = PATHS.iter().map(|it| &it["/v1/".len()..]).collect();
    let help = match nearest(path.trim_start_matches("/v1").trim_matches('/'), &names) {
        Some(nearest) => format!("did you mean /v1/{nearest}?"),
        None => format!("the paths are {}", PATHS.join(", ")),
    };
    let error = Error::new(format!("there is no path {path}")).help(help);
    Refusal(StatusCode::NOT_FOUND, error)
}

const PATHS: &[&str] = &[
    "/v1/sessions",
    "/v1/workloads",
    "/v1/pipeline",
    "/v1/events",
    "/v1/attach",
    "/v1/detach",
];

const OF_SESSIONS: &[&str] = &["workload", "limit", "after"];

/// What comes before a session's id.
const SESSION: &str = "/v1/sessions/";

/// After a failure to accept, which as a rule means that descriptors have run out.
const PAUSE: Duration = Duration::from_millis(100);
