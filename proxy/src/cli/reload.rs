//! Reads the config again, when its file changes or on SIGHUP.
//!
//! Files can hang and plugins can be slow to make, so a thread of its own does all but the swap.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

use super::loader::{Loaded, Loader, warn_of_plugins};
use crate::config::{Source, Watch};
use crate::error::Error;
use crate::session::{Event, Events, Reloaded};

/// Follows the config file until it is dropped.
pub(super) struct Reloader {
    asks: SyncSender<()>,
    swapper: JoinHandle<()>,
}

impl Reloader {
    /// `first` is the file that is in force. `swap` puts another in force, on the calling thread.
    pub(super) fn start(
        first: Source,
        loader: Loader,
        events: Events,
        mut swap: impl FnMut(Loaded) + 'static,
    ) -> Result<Self, Error> {
        let (asks, asked) = sync_channel(1);
        let (results, mut inbox) = mpsc::channel(1);
        let watch = Watch::new(first);
        let thread = thread::Builder::new().name("weir-config".to_owned());
        (thread.stack_size(STACK))
            .spawn(move || follow(watch, loader, &asked, &results))
            .map_err(|error| Error::new(format!("cannot follow the config file: {error}")))?;
        let swapper = spawn_local(async move {
            while let Some((loaded, outcome)) = inbox.recv().await {
                if let Some(loaded) = loaded {
                    swap(loaded);
                }
                events.emit(Event::Reload(&outcome));
            }
        });
        Ok(Self { asks, swapper })
    }

    /// Reloads even if the file has not changed, since those that it names may have.
    pub(super) fn ask(&self) {
        // If it is full, a reload is still to begin.
        let _ = self.asks.try_send(());
    }
}

impl Drop for Reloader {
    fn drop(&mut self) {
        self.swapper.abort();
    }
}

/// What is to be put in force, if anything, and what is then to be said.
type Attempt = (Option<Loaded>, Reloaded);

fn follow(
    mut watch: Watch,
    mut loader: Loader,
    asked: &Receiver<()>,
    results: &mpsc::Sender<Attempt>,
) {
    loop {
        match asked.recv_timeout(watch.pause()) {
            Ok(()) => watch.ask(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let attempt = match watch.look() {
            None => continue,
            Some(Ok(source)) => attempt(&mut loader, &source),
            Some(Err(error)) => reject(&error, str::to_owned),
        };
        if results.blocking_send(attempt).is_err() {
            return;
        }
    }
}

fn attempt(loader: &mut Loader, source: &Source) -> Attempt {
    let made = catch_unwind(AssertUnwindSafe(|| loader.reload(source))).unwrap_or_else(|_| {
        Err(Error::new("a plugin panicked while it was being made")
            .help("standard error says where"))
    });
    let (loaded, kept) = match made {
        Ok(made) => made,
        Err(error) => return reject(&error, |text| source.conceal(text)),
    };
    warn_of_plugins(&loaded.pipeline);
    for key in &kept {
        tracing::warn!(
            "`{key}` keeps its old value until a restart; the rest of the config is applied"
        );
    }
    let needs_restart = kept.into_iter().map(str::to_owned).collect();
    (Some(loaded), Reloaded::Applied { needs_restart })
}

/// Events travel further than the file does, so they get what `conceal` leaves of the error.
fn reject(error: &Error, conceal: impl Fn(&str) -> String) -> Attempt {
    tracing::error!("the config is not reloaded, and the old one goes on serving: {error}");
    let (reason, help) = (conceal(error.problem()), error.fix().map(conceal));
    (None, Reloaded::Rejected { reason, help })
}

/// As the main thread's is, so that what could be made at start can be made again.
const STACK: usize = 8 << 20;
