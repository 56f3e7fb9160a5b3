//! Weir on a node: pods from their first connection, through crashes and upgrades.

mod crash;
mod upgrade;
mod wait;
