//! What a running process costs.

use std::fs;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// A process, by its pid.
#[derive(Clone, Copy, Debug)]
pub struct Process(pub u32);

impl Process {
    /// The user and system time of all its threads.
    pub fn cpu(self) -> Duration {
        let clock = clock_getcpuclockid(Pid::from_raw(self.0.cast_signed()));
        clock
            .and_then(|clock| clock.now())
            .expect("read the process's clock")
            .into()
    }

    /// Its resident memory, in bytes.
    pub fn resident(self) -> u64 {
        // `status` has a figure too, but one that lags.
        let summary = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.0));
        let summary = summary.expect("the process is running");
        let line = summary.lines().find_map(|line| line.strip_prefix("Rss:"));
        let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
        kibibytes.expect("the kernel gives `Rss`") << 10
    }
}
