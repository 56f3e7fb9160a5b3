//! What the admin API asks of the main thread, which alone knows what is captured.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::Refusal;
use crate::error::Error;
use crate::pipeline::Pipeline;
use crate::session::Captured;

/// The way to the main thread. Each client has at most one question on it.
pub(crate) struct Control(pub(crate) UnboundedSender<Ask>);

impl Control {
    pub(super) async fn ask<T>(
        &self,
        question: impl FnOnce(Reply<T>) -> Ask,
    ) -> Result<T, Refusal> {
        ask(&self.0, question).await
    }
}

pub(super) async fn ask<Q, T>(
    way: &UnboundedSender<Q>,
    question: impl FnOnce(Reply<T>) -> Q,
) -> Result<T, Refusal> {
    let (reply, answer) = oneshot::channel();
    // If it cannot be sent it is dropped, and its `Reply` with it.
    let _ = way.send(question(reply));
    answer.await.unwrap_or_else(|_| {
        let error = Error::new("Weir is stopping").help("ask the next one that runs");
        Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, error))
    })
}

pub(crate) enum Ask {
    /// Refuses the process with this pid if it may be a captured one.
    Vet(u32, Reply<()>),
    Pipeline(Reply<Arc<Pipeline>>),
    Captured(Reply<Vec<Captured>>),
    Attach(Targets, Reply<Vec<Captured>>),
    Detach(Targets, Reply<Vec<Captured>>),
}

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

/// The body of an attach or a detach.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Targets {
    pub(crate) containers: Vec<String>,
    pub(crate) cgroups: Vec<PathBuf>,
    pub(crate) pids: Vec<u32>,
    /// Only for an attach.
    pub(crate) inbound: BTreeSet<NonZeroU16>,
    /// By id or name. Only for a detach.
    pub(crate) workloads: Vec<String>,
}
