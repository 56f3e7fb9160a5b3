//! What the Kubernetes API says of this node's pods.

mod pod;
mod watch;

pub(crate) use pod::Pod;
pub(crate) use watch::{Listing, Query, Watch};
