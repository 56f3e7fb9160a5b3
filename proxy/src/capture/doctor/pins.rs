//! Whether a Weir that failed closed has left workloads without a network.

use std::collections::{BTreeMap, BTreeSet};

use super::Finding;
use crate::capture::Pins;
use crate::error::Error;

/// A warning for each state directory that has pins and no Weir.
pub(super) fn examine() -> Vec<Finding> {
    let leftovers = match Pins::all_leftovers() {
        Ok(leftovers) => leftovers,
        Err(error) => return vec![Finding::Warned(error)],
    };
    let mut by_directory = BTreeMap::<_, BTreeSet<_>>::new();
    for leftover in &leftovers {
        if let Some(directory) = leftover.state_directory() {
            let workload = format!("{} ({})", leftover.name(), leftover.id());
            by_directory.entry(directory).or_default().insert(workload);
        }
    }
    if by_directory.is_empty() {
        return vec![Finding::Passed("none is left without a Weir".to_owned())];
    }
    let warn = |(directory, workloads): (&str, BTreeSet<String>)| {
        let workloads = Vec::from_iter(workloads).join(", ");
        let problem = format!(
            "a Weir with --fail-closed has ended, so connections are refused for {workloads}"
        );
        Finding::Warned(Error::new(problem).help(format!(
            "start it again, or run `weir detach --all --state-dir {directory}`"
        )))
    };
    by_directory.into_iter().map(warn).collect()
}
