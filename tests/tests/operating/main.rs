//! Operating Weir: what it tells people and their tools while it runs.

mod completions;
mod metrics;
