//! Where events go once they have happened.

mod escape;
mod json;
mod log;
mod queue;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod writer;

pub(crate) use escape::Escaped;
pub(crate) use log::{Format, Log, LogOptions};
pub(crate) use target::Destination;
