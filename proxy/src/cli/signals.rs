//! Signals, read from a descriptor. Unlike a handler, that says who sent each, and leaves their
//! dispositions as a command of `weir exec` should inherit them.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::capture::readiness;
use crate::error::Error;

pub(super) struct Signals {
    descriptor: AsyncFd<SignalFd>,
    /// Those that were blocked when Weir started.
    pub(super) inherited_mask: SigSet,
}

pub(super) struct Received {
    pub(super) signal: Signal,
    /// As one is that the terminal sends for a key.
    pub(super) is_from_kernel: bool,
}

impl Signals {
    /// Takes over `signals`. Call it before starting a thread, which must inherit their blocking.
    pub(super) fn take(signals: &[Signal]) -> Result<Self, Error> {
        let take = || -> io::Result<Self> {
            let signals: SigSet = signals.iter().copied().collect();
            // SIGTTOU would stop Weir, and all traffic, for writing to a terminal from the background.
            let inherited_mask =
                (signals | Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
            let descriptor =
                SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
            Ok(Self {
                descriptor: readiness::register(descriptor, Interest::READABLE)?,
                inherited_mask,
            })
        };
        take().map_err(|error| Error::new(format!("cannot listen for signals: {error}")))
    }

    pub(super) async fn next(&self) -> Received {
        while let Ok(mut ready) = self.descriptor.readable().await {
            let Ok(Some(details)) = self.descriptor.get_ref().read_signal() else {
                ready.clear_ready();
                continue;
            };
            if let Ok(signal) = Signal::try_from(details.ssi_signo.cast_signed()) {
                let is_from_kernel = details.ssi_code == nix::libc::SI_KERNEL;
                return Received {
                    signal,
                    is_from_kernel,
                };
            }
        }
        // The runtime is shutting down.
        std::future::pending().await
    }
}
