//! `weir run --kubernetes`, against a scripted API server and real cgroups.

mod api;
mod closed;
mod coverage;
mod gaps;
mod names;
mod node;
mod ports;
mod server;
mod upgrade;
