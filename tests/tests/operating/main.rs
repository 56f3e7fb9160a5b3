//! Operating Weir: what it tells people and their tools while it runs.

mod admin;
mod completions;
mod doctor;
mod feed;
mod metrics;
mod otlp;
mod released;
mod reload;
mod saved;
mod top;
mod watching;
