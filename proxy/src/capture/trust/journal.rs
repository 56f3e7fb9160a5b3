//! Tells the operator what was injected into a workload, and what was not.

use std::collections::HashSet;

use super::job::Report;

/// Gives each warning once. The workload chooses its paths, so they are quoted.
pub(super) struct Journal {
    workload: String,
    warnings: HashSet<String>,
    has_listed: bool,
}

impl Journal {
    pub(super) fn new(workload: &str) -> Self {
        Self {
            workload: workload.to_owned(),
            warnings: HashSet::new(),
            has_listed: false,
        }
    }

    pub(super) fn record(&mut self, reports: &[Report]) {
        let mut paths = Vec::new();
        for report in reports {
            match report {
                Report::Injected(path) => paths.push(path),
                // As it is after a crash.
                Report::Present(path) if !self.has_listed => paths.push(path),
                Report::Shared(path) => self.warn(&format!(
                    "trust is not injected into {path:?}: a mount there {PROPAGATES}; {NO_PROPAGATION}"
                )),
                Report::Skipped(path, reason) => {
                    self.warn(&format!("trust is not injected into {path:?}: {reason}"));
                }
                Report::Failed(reason) => self.warn(&format!("cannot inject trust: {reason}")),
                Report::Present(_) | Report::Fresh | Report::Unready | Report::Done => {}
            }
        }
        if !paths.is_empty() {
            self.has_listed = true;
            let (first, rest) = paths.split_at(paths.len().min(MAX_LISTED));
            let more = match rest.len() {
                0 => String::new(),
                count => format!(", and {count} more that RUST_LOG=debug lists"),
            };
            tracing::info!(workload = self.workload, "Weir's CA is in {first:?}{more}");
            if !rest.is_empty() {
                tracing::debug!(workload = self.workload, "Weir's CA is also in {rest:?}");
            }
        }
    }

    pub(super) fn record_undoing(&mut self, reports: &[Report]) {
        if let Some(Report::Failed(reason)) = reports.last() {
            self.warn(&format!(
                "Weir's CA may still be trusted, until the workload restarts: {reason}"
            ));
        }
    }

    pub(super) fn warn(&mut self, warning: &str) {
        if self.warnings.len() < MAX_WARNINGS && self.warnings.insert(warning.to_owned()) {
            tracing::warn!(workload = self.workload, "{warning}");
        }
    }
}

pub(super) const PROPAGATES: &str = "would propagate out of the workload's mount namespace";
pub(super) const NO_PROPAGATION: &str =
    "make the workload's mounts `rslave` or `rprivate`; in a systemd unit, set MountFlags=slave";

const MAX_LISTED: usize = 8;
const MAX_WARNINGS: usize = 256;
