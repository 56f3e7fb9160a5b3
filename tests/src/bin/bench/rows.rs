//! What is measured, and the targets.

use crate::proxies::Layer::{self, Http, Tcp, Unpooled};

/// A workload's name, how the other proxies take it, its arguments to `load`, and its measures.
pub(crate) type Row = (&'static str, Layer, &'static str, &'static [Measure]);

/// Its name, its key among `load`'s figures, and the most that Weir may have.
pub(crate) type Measure = (&'static str, &'static str, Target);

pub(crate) enum Target {
    /// Times the better of nginx and HAProxy.
    Ratio(f64),
    Kibibytes(f64),
    /// The row is there to explain another.
    None,
}

#[rustfmt::skip]
pub(crate) const CLEARTEXT: &[Row] = &[
    ("MCP call, 32 connections", Http, "calls 32 40000", &[("CPU a request, µs", "cpu", Target::Ratio(1.2))]),
    ("MCP call, 1 connection", Http, "calls 1 10000", &[("p50, µs", "p50", Target::Ratio(1.2))]),
    ("MCP call, a new connection each", Http, "calls 32 10000 --reconnect", &[("CPU a request, µs", "cpu", Target::Ratio(1.75))]),
    ("the same, the others as TCP relays, which cannot pool", Tcp, "calls 32 10000 --reconnect", &[("CPU a request, µs", "cpu", Target::None)]),
    ("500 streams at 50 frames/s", Http, "streams 500 --frames=100 --every=20000",
        &[("CPU a frame, µs", "cpu", Target::Ratio(1.2)), ("p99 delay, µs", "p99", Target::Ratio(1.3))]),
    ("16 streams, 64 frames a write", Http, "streams 16 --frames=96000 --burst=64", &[("CPU a frame, µs", "cpu", Target::Ratio(3.0))]),
    ("16 streams, 64 frames a write, of a tool call's arguments", Http, "streams 16 --frames=32000 --burst=64 --tool-call", &[("CPU a frame, µs", "cpu", Target::None)]),
    ("5,000 open streams", Http, "open 5000 --frames=1", &[("memory each, KiB", "memory", Target::Kibibytes(30.0))]),
    ("2,000 open streams, after a 64 KiB prompt and 200 frames", Http, "open 2000 --prompt=65536 --frames=200 --burst=20",
        &[("memory each, KiB", "memory", Target::Kibibytes(40.0))]),
    ("opaque bulk", Tcp, "bulk 2048", &[("CPU a MiB, µs", "cpu", Target::Ratio(1.25))]),
];

/// For HTTPS and for HTTP/2. Each unit of work costs more than in cleartext, so there are fewer.
#[rustfmt::skip]
pub(crate) const TLS: &[Row] = &[
    ("MCP call, 32 in flight", Http, "calls 32 20000", &[("CPU a request, µs", "cpu", Target::Ratio(1.2))]),
    ("MCP call, 1 in flight", Http, "calls 1 4000", &[("p50, µs", "p50", Target::Ratio(1.2))]),
    ("MCP call, a new connection each", Http, "calls 32 640 --reconnect", &[("CPU a request, µs", "cpu", Target::Ratio(1.75))]),
    ("the same, with HAProxy not pooling", Unpooled, "calls 32 320 --reconnect", &[("CPU a request, µs", "cpu", Target::None)]),
    ("500 streams at 50 frames/s", Http, "streams 500 --frames=75 --every=20000",
        &[("CPU a frame, µs", "cpu", Target::Ratio(1.2)), ("p99 delay, µs", "p99", Target::Ratio(1.3))]),
    ("16 streams, 64 frames a write", Http, "streams 16 --frames=48000 --burst=64", &[("CPU a frame, µs", "cpu", Target::Ratio(3.0))]),
    ("5,000 open streams", Http, "open 5000 --frames=1", &[("memory each, KiB", "memory", Target::Kibibytes(30.0))]),
    ("2,000 open streams, after a 64 KiB prompt and 200 frames", Http, "open 2000 --prompt=65536 --frames=200 --burst=20",
        &[("memory each, KiB", "memory", Target::Kibibytes(40.0))]),
    ("bulk download", Http, "download 384", &[("CPU a MiB, µs", "cpu", Target::Ratio(1.25))]),
];

/// What grows, the measure's key, and the workloads at the usual size and at ten times that.
#[rustfmt::skip]
pub(crate) const SCALES: &[(&str, &str, [&str; 2])] = &[
    ("a frame, from 280 B: CPU, µs", "cpu",
        ["streams 16 --frames=32000 --burst=64", "streams 16 --frames=6400 --burst=64 --padding=2540"]),
    ("a frame in 1 KiB pieces, from 100 KiB: CPU, µs", "cpu",
        ["streams 1 --frames=100 --piece=1024 --padding=104600", "streams 1 --frames=10 --piece=1024 --padding=1048300"]),
    ("a prompt, from 64 KiB: CPU, µs", "cpu",
        ["streams 4 --repeat=1000 --frames=1 --prompt=65536", "streams 4 --repeat=100 --frames=1 --prompt=655360"]),
    ("streams at 5 frames/s, from 500: CPU a frame, µs", "cpu",
        ["streams 500 --frames=15 --every=200000", "streams 5000 --frames=15 --every=200000"]),
    ("open streams, from 500: memory each, KiB", "memory", ["open 500 --frames=1", "open 5000 --frames=1"]),
];
