//! The request of `POST /v1/takeover`. The main thread answers it, and has the connection from then on.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;

use http::Request;
use http::header::UPGRADE;
use hyper::body::Incoming;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::{Refusal, Reply, control, workloads};

/// What a `weir run` is started for. Later releases may add fields.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Claim {
    pub(crate) pid: u32,
    /// As its pins name it.
    pub(crate) state_dir: String,
    /// The ids of its targets.
    pub(crate) cgroups: BTreeSet<u64>,
    pub(crate) kubernetes: bool,
    /// It has only an admin socket, and waits for `weir attach`.
    pub(crate) is_waiting: bool,
    /// The inode of its network namespace.
    pub(crate) network: Option<u64>,
    pub(crate) listeners: Vec<SocketAddr>,
}

/// The way to the main thread.
pub(crate) struct Claims(pub(crate) UnboundedSender<(Claim, Reply<Grant>)>);

/// Takes the connection of a claim that is granted.
pub(crate) type Grant = oneshot::Sender<UnixStream>;

impl Claims {
    pub(super) async fn submit(&self, request: Request<Incoming>) -> Result<Grant, Refusal> {
        let lists = request.headers().get_all(UPGRADE).iter();
        let mut offered = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
        if !offered.any(|protocol| protocol.trim_ascii() == PROTOCOL.as_bytes()) {
            let problem = format!("this Weir hands over only by `Upgrade: {PROTOCOL}`");
            return Err(Refusal::bad_request(problem, HELP));
        }
        let claim = workloads::body(request, HELP).await?;
        control::ask(&self.0, |reply| (claim, reply)).await
    }
}

pub(crate) const PATH: &str = "/v1/takeover";

/// Its number changes with anything that an earlier release could not ignore.
pub(crate) const PROTOCOL: &str = "weir-takeover/1";

const HELP: &str =
    "this path is for a new `weir run`; if one cannot take over, stop this Weir first";
