//! The thread on which Weir answers its operators, so that none of them takes time from traffic.

use std::pin::Pin;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use crate::error::Error;
use crate::runtime;

/// Runs tasks on that thread. They are dropped, soon after, when this is.
pub(crate) struct Service(UnboundedSender<Job>);

type Job = Box<dyn FnOnce() -> Pin<Box<dyn Future<Output = ()>>> + Send>;

impl Service {
    pub(crate) fn start() -> Result<Self, Error> {
        let (jobs, mut inbox) = unbounded_channel::<Job>();
        let started = runtime::spawn("weir-service", async move || {
            while let Some(job) = inbox.recv().await {
                spawn_local(job());
            }
        });
        started.map_err(|error| {
            Error::new(format!("cannot start a thread: {error}"))
                .help("raise the limits on processes and open files")
        })?;
        Ok(Self(jobs))
    }

    /// `task` is called on the thread, so its future need not be `Send`.
    pub(crate) fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        task: impl FnOnce() -> F + Send + 'static,
    ) {
        // The thread outlives this sender.
        let _ = self.0.send(Box::new(|| Box::pin(task())));
    }
}
