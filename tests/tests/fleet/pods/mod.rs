//! `weir run --kubernetes`, against a scripted API server and real cgroups.

mod api;
mod closed;
mod coverage;
mod names;
mod node;
mod server;
mod upgrade;
