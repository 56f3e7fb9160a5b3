//! What the Kubernetes API says of this node's pods.

mod body;
mod pod;
mod watch;

pub(crate) use pod::{Inbound, Pod};
pub(crate) use watch::{Listing, Query, Watch};
