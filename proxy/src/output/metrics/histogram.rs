//! Durations, counted in buckets.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

/// A plain value. A clone of the library's own shares its counts, and its lock, with traffic.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Histogram {
    seconds: f64,
    count: u64,
    /// Each has what is within its bound and over the one before.
    buckets: [u64; BOUNDS.len()],
}

impl Histogram {
    pub(super) fn observe(&mut self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        self.seconds += seconds;
        self.count += 1;
        if let Some(index) = BOUNDS.iter().position(|bound| seconds <= *bound) {
            self.buckets[index] += 1;
        }
    }
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let buckets: Vec<_> = BOUNDS.into_iter().zip(self.buckets).collect();
        encoder.encode_histogram::<NoLabelSet>(self.seconds, self.count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

/// In seconds, from a local tool's call to a model's long thought.
const BOUNDS: [f64; 16] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0,
];
