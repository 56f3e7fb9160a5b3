//! Weir on a node: pods from their first connection, through crashes and upgrades.

mod crash;
mod deploy;
mod misses;
mod pods;
mod upgrade;
mod wait;
