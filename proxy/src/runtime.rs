//! A thread with a runtime of its own, whose tasks need not be `Send`.

use std::sync::mpsc::channel;
use std::{io, thread};

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

/// A runtime for the calling thread.
pub(crate) fn local() -> io::Result<LocalRuntime> {
    Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())
}

/// Starts a thread that ends, and drops its other tasks, when `main` has.
pub(crate) fn spawn(name: &str, main: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
    let (report, started) = channel();
    let thread = thread::Builder::new().name(name.to_owned());
    thread.spawn(move || match local() {
        Err(error) => drop(report.send(Err(error))),
        Ok(runtime) => {
            drop(report.send(Ok(())));
            runtime.block_on(main());
        }
    })?;
    started.recv().map_err(io::Error::other)?
}
