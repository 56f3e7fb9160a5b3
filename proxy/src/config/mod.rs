//! The config file. Every key is optional, and every mistake is reported with its line and a fix.

mod deserialize;
mod exclusion;
mod host;
mod ibac;
mod mistake;
mod node;
mod plugins;
mod quantity;
mod sessions;
mod source;
#[cfg(test)]
mod tests;
mod tls;
mod watch;
mod yaml;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

pub(crate) use exclusion::Exclusion;
pub(crate) use host::HostPattern;
use mistake::Mistake;
use node::Node;
use plugins::Listed;
pub(crate) use plugins::Registry;
pub(crate) use quantity::parse_time;
pub(crate) use source::Source;
pub(crate) use tls::{CaFiles, TlsConfig, Trust};
pub(crate) use watch::Watch;

use crate::error::Error;
use crate::limits::{Limits, Timeouts};
use crate::pipeline::Pipeline;
use crate::session::SessionSettings;

/// A config file's settings, or the defaults.
#[derive(Debug, Default)]
pub(crate) struct Config {
    pub(crate) timeouts: Timeouts,
    pub(crate) limits: Limits,
    pub(crate) capture: CaptureConfig,
    pub(crate) tls: TlsConfig,
    pub(crate) sessions: SessionSettings,
    /// `None` is the default list.
    plugins: Option<Vec<Listed>>,
    path: PathBuf,
}

impl Config {
    /// Checks everything but the plugins, which [`Self::pipeline`] checks, and the files it names.
    pub(crate) fn load(path: &Path) -> Result<Self, Error> {
        Self::of(&Source::read(path)?)
    }

    /// The same, of a file that has been read.
    pub(crate) fn of(Source { path, bytes }: &Source) -> Result<Self, Error> {
        Self::parse(bytes, path).map_err(|mistake| mistake.in_file(path))
    }

    /// Makes the listed plugins. `content` is whether `--content` is on.
    pub(crate) fn pipeline(&self, registry: &Registry, content: bool) -> Result<Pipeline, Error> {
        let defaults = Listed::defaults();
        registry
            .pipeline(
                self.plugins.as_ref().unwrap_or(&defaults),
                &self.path,
                content,
            )
            .map_err(|mistake| mistake.in_file(&self.path))
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Self, Mistake> {
        let root = yaml::parse(bytes)?;
        let [timeouts, limits, capture, tls, sessions, plugins] = root.fields([
            "timeouts", "limits", "capture", "tls", "sessions", "plugins",
        ])?;
        Ok(Self {
            timeouts: or_default(timeouts, read_timeouts)?,
            limits: or_default(limits, read_limits)?,
            capture: or_default(capture, CaptureConfig::read)?,
            tls: or_default(tls, |tls| TlsConfig::read(tls, path))?,
            sessions: or_default(sessions, sessions::read)?,
            plugins: plugins.map(Listed::read_all).transpose()?,
            path: path.to_owned(),
        })
    }
}

/// The config's `capture`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CaptureConfig {
    /// Destinations that are left alone.
    pub(crate) exclude: Vec<Exclusion>,
    /// The loopback ports that are captured.
    pub(crate) loopback: Vec<u16>,
}

impl CaptureConfig {
    fn read(node: &Node) -> Result<Self, Mistake> {
        let [exclude, loopback] = node.fields(["exclude", "loopback"])?;
        Ok(Self {
            exclude: or_default(exclude, |list| list.each(Exclusion::read))?,
            loopback: or_default(loopback, |list| list.each(exclusion::read_port))?,
        })
    }
}

fn read_timeouts(node: &Node) -> Result<Timeouts, Mistake> {
    let [connect, idle, stall, drain, linger] =
        node.fields(["connect", "idle", "stall", "drain", "linger"])?;
    let default = Timeouts::default();
    let time = |node: Option<&Node>, least, default| {
        node.map_or(Ok(default), |node| quantity::time(node, least..=MONTH))
    };
    Ok(Timeouts {
        connect: time(connect, 1, default.connect)?,
        idle: time(idle, 1, default.idle)?,
        stall: time(stall, 1, default.stall)?,
        drain: time(drain, 0, default.drain)?,
        linger: time(linger, 0, default.linger)?,
    })
}

fn read_limits(node: &Node) -> Result<Limits, Mistake> {
    let [body, frame, headers, events, bytes, memory, connections] = node.fields([
        "body",
        "frame",
        "headers",
        "pending_events",
        "pending_bytes",
        "memory",
        "connections",
    ])?;
    let default = Limits::default();
    let size = |node: Option<&Node>, range: RangeInclusive<u64>, default| {
        node.map_or(Ok(default), |node| quantity::size(node, range))
    };
    let count = |node: Option<&Node>, default| {
        node.map_or(Ok(default), |node| quantity::count(node, 1..=1_000_000))
    };
    Ok(Limits {
        body: size(body, 1..=GIB, default.body)?,
        frame: size(frame, 1..=GIB, default.frame)?,
        // hyper panics on a read buffer under 8 KiB.
        headers: size(headers, 8 << 10..=16 << 20, default.headers)?,
        pending_events: count(events, default.pending_events)?,
        pending_bytes: size(bytes, 1 << 10..=GIB, default.pending_bytes)?,
        memory: size(memory, 1 << 10..=1024 * GIB, default.memory)?,
        connections: count(connections, default.connections)?,
    })
}

fn or_default<T: Default>(
    node: Option<&Node>,
    read: impl FnOnce(&Node) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    node.map_or_else(|| Ok(T::default()), read)
}

/// In milliseconds. As good as never, and far from overflowing a deadline.
const MONTH: u64 = 30 * 24 * 3600 * 1000;
/// What one stream may hold stays within 31 bits, like HTTP/2's windows and socket buffers.
const GIB: u64 = 1 << 30;
