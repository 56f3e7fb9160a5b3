//! Weir's own messages. A thread writes them to standard error, so a blocked one never blocks traffic.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{SigSet, SigmaskHow};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::error::Error;

/// The queue of lines for standard error.
pub(super) struct Diagnostics {
    lines: SyncSender<Vec<u8>>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    unwritten: AtomicUsize,
    dropped: AtomicUsize,
}

impl Diagnostics {
    /// Sends `tracing`, `log` and panics here. `RUST_LOG` chooses what is shown.
    pub(super) fn start() -> Arc<Self> {
        let (lines, queue) = mpsc::sync_channel(MAX_LINES);
        let counts = Arc::<Counts>::default();
        spawn_writer(queue, Arc::clone(&counts));
        let diagnostics = Arc::new(Self { lines, counts });

        let wanted = env::var("RUST_LOG")
            .ok()
            .filter(|wanted| !wanted.is_empty());
        let filter = wanted.map(|wanted| wanted.parse::<Targets>()).transpose();
        // The Kubernetes client logs each failed attempt, and Weir reports the outage once.
        let quiet = Targets::new().with_target("kube_client", LevelFilter::OFF);
        let default = || quiet.with_default(Level::INFO);
        let subscriber = tracing_subscriber::fmt()
            .with_writer(Arc::clone(&diagnostics))
            .with_max_level(Level::TRACE)
            .finish()
            .with(
                filter
                    .as_ref()
                    .ok()
                    .cloned()
                    .flatten()
                    .unwrap_or_else(default),
            );
        // An embedder's own subscriber stays, and so does its panic hook.
        if subscriber.try_init().is_ok() {
            // The default hook writes from the thread that panicked, which may be carrying traffic.
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
        if let Err(error) = filter {
            tracing::warn!("RUST_LOG is ignored: {error}; try `debug` or `warn,weir_ebpf=debug`");
        }
        diagnostics
    }

    /// Shows the error that ends Weir, whatever `RUST_LOG` says.
    pub(super) fn error(&self, error: &Error) {
        self.send(format!("error: {error}\n").into_bytes());
    }

    /// Waits for the queue to be written, but not for a standard error that nobody reads.
    pub(super) fn finish(&self) {
        let start = Instant::now();
        while self.counts.unwritten.load(Ordering::Acquire) > 0 && start.elapsed() < FLUSH {
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn send(&self, line: Vec<u8>) {
        self.counts.unwritten.fetch_add(1, Ordering::AcqRel);
        if self.lines.try_send(line).is_err() {
            self.counts.unwritten.fetch_sub(1, Ordering::AcqRel);
            self.counts.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// `tracing` writes each message in one call.
impl Write for &Diagnostics {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.send(match line.get(..MAX_LINE) {
            Some(start) => [start, b"...\n"].concat(),
            None => line.to_vec(),
        });
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn spawn_writer(queue: Receiver<Vec<u8>>, counts: Arc<Counts>) {
    let write = move || {
        for line in queue {
            // There is nowhere left to report a failure.
            let _ = io::stderr().write_all(&line);
            let dropped = counts.dropped.swap(0, Ordering::Relaxed);
            if dropped > 0 {
                let _ = writeln!(
                    io::stderr(),
                    "{dropped} messages were dropped: standard error was blocked"
                );
            }
            counts.unwritten.fetch_sub(1, Ordering::AcqRel);
        }
    };
    // The thread inherits a full mask, so that signals wait for the main thread to read them.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    if let Err(error) = thread::Builder::new()
        .name("diagnostics".into())
        .spawn(write)
    {
        eprintln!("error: cannot start a thread, so Weir's messages are lost: {error}");
    }
    let _ = mask.and_then(|mask| mask.thread_set_mask());
}

/// With [`MAX_LINE`], this bounds the queue at 4 MiB.
const MAX_LINES: usize = 1024;
const MAX_LINE: usize = 4096;
const FLUSH: Duration = Duration::from_secs(2);
