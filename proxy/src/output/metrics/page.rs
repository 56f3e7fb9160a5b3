//! Every metric's name, labels and meaning. They are a promise, and `docs/metrics.md` lists them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeMetric, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::counts::Counts;
use super::histogram::Histogram;
use crate::load::Load;
use crate::output::{FeedCounts, otlp};
use crate::session::Usage;

/// What one scrape shows.
#[derive(Debug)]
pub(super) struct Page {
    pub(super) counts: Counts,
    /// `None` if the relay did not answer.
    pub(super) load: Option<Load>,
    pub(super) dropped_events: u64,
    pub(super) feed: FeedCounts,
    pub(super) spans: otlp::Counts,
}

impl Page {
    pub(super) fn into_text(self) -> String {
        let mut registry = Registry::with_prefix("weir");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        // Writing to a string does not fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }

    fn exchanges(&self, out: &mut Families<'_>) -> fmt::Result {
        let protocols = || self.counts.protocols.iter().map(|(name, of)| (*name, of));
        out.counter(
            "exchanges",
            "Exchanges that have ended.",
            ["protocol", "end"],
            protocols().flat_map(|(protocol, of)| {
                (of.ends.iter()).map(move |(end, count)| ([protocol, end], count))
            }),
        )?;
        out.counter(
            "exchange_errors",
            "Exchanges that failed, even under HTTP 200.",
            ["protocol"],
            protocols().map(|(protocol, of)| ([protocol], of.errors)),
        )?;
        out.histogram(
            "exchange_duration_seconds",
            "Time from a request's head to the end of its exchange.",
            ["protocol"],
            protocols().map(|(protocol, of)| ([protocol], of.duration)),
        )?;
        out.histogram(
            "time_to_first_frame_seconds",
            "Time from a request's head to the first SSE event of its response.",
            ["protocol"],
            protocols().map(|(protocol, of)| ([protocol], of.first_frame)),
        )
    }

    fn tokens(&self, out: &mut Families<'_>) -> fmt::Result {
        let each = |kind: &'static str, count: fn(&Usage) -> Option<u64>| {
            let models = self.counts.models.iter();
            models.filter_map(move |(model, usage)| Some(([model, kind], count(usage)?)))
        };
        out.counter(
            "tokens",
            "Tokens that models have reported.",
            ["model", "type"],
            each("input", Usage::input_tokens).chain(each("output", Usage::output_tokens)),
        )?;
        out.counter(
            "cache_tokens",
            "Input tokens that were read from a prompt cache, or written to it.",
            ["model", "type"],
            each("read", Usage::cache_read_tokens).chain(each("write", Usage::cache_write_tokens)),
        )?;
        out.counter(
            "reasoning_tokens",
            "Tokens that models have reported as reasoning.",
            ["model"],
            (self.counts.models.iter())
                .filter_map(|(model, usage)| Some(([model], usage.reasoning_tokens?))),
        )
    }

    fn actions(&self, out: &mut Families<'_>) -> fmt::Result {
        let Counts { tools, rules, .. } = &self.counts;
        out.counter(
            "tool_calls",
            "MCP tool calls that have ended.",
            ["tool"],
            tools.iter().map(|(tool, of)| ([tool], of.calls)),
        )?;
        out.counter(
            "tool_errors",
            "MCP tool calls that the server answered with an error.",
            ["tool"],
            tools.iter().map(|(tool, of)| ([tool], of.errors)),
        )?;
        out.counter(
            "verdicts",
            "Verdicts of plugins.",
            ["plugin", "action", "rule", "shadow"],
            rules.iter().flat_map(|(rule, verdicts)| {
                verdicts.iter().map(move |(verdict, count)| {
                    let shadow = if verdict.is_shadow { "true" } else { "false" };
                    ([&*verdict.plugin, verdict.action, rule, shadow], *count)
                })
            }),
        )
    }

    fn coverage(&self, out: &mut Families<'_>) -> fmt::Result {
        let counts = &self.counts;
        out.counter(
            "connections",
            "Connections that have ended.",
            ["outcome"],
            (counts.connections.iter()).map(|(outcome, count)| ([outcome], count)),
        )?;
        out.gauge(
            "attached_workloads",
            "Workloads that are captured.",
            counts.workloads.len(),
        )?;
        out.counter(
            "uncovered_reports",
            "Reports that some of a workload's traffic passes unseen.",
            [],
            [([], counts.uncovered)],
        )
    }

    fn relay(&self, out: &mut Families<'_>) -> fmt::Result {
        let Some(load) = self.load else {
            return Ok(());
        };
        out.gauge(
            "open_connections",
            "Connections that Weir is carrying.",
            load.connections,
        )?;
        out.gauge(
            "open_streams",
            "SSE responses that Weir is carrying.",
            load.streams,
        )?;
        out.gauge(
            "pending_events",
            "Frames that wait for a slow client.",
            load.pending_events,
        )?;
        out.gauge(
            "pending_bytes",
            "Bytes that wait for a slow client or server.",
            load.pending_bytes,
        )
    }

    fn feed(&self, out: &mut Families<'_>) -> fmt::Result {
        let feed = &self.feed;
        out.gauge(
            "feed_subscribers",
            "Subscribers to the feed of events.",
            feed.subscribers,
        )?;
        out.gauge(
            "feed_pending_events",
            "Events that wait for a subscriber.",
            feed.pending_events,
        )?;
        out.gauge(
            "feed_pending_bytes",
            "Bytes that wait for a subscriber.",
            feed.pending_bytes,
        )?;
        out.counter(
            "feed_sends",
            "Events that were offered to a subscriber.",
            ["outcome"],
            [
                (["accepted"], feed.accepted),
                (["oversized"], feed.oversized),
                (["overflow"], feed.overflow),
            ],
        )
    }

    fn weir(&self, out: &mut Families<'_>) -> fmt::Result {
        out.counter(
            "reloads",
            "Reloads of the config file.",
            ["outcome"],
            [
                (["applied"], self.counts.applied_reloads),
                (["rejected"], self.counts.rejected_reloads),
            ],
        )?;
        out.counter(
            "log_dropped_events",
            "Events that the log has lost.",
            [],
            [([], self.dropped_events)],
        )?;
        out.counter(
            "spans",
            "Spans that a collector has taken, or that were lost.",
            ["outcome"],
            [
                (["exported"], self.spans.exported),
                (["dropped"], self.spans.dropped),
            ],
        )?;
        out.family(
            MetricType::Info,
            "build",
            "Always 1, with Weir's version.",
            ["version"],
            [([env!("CARGO_PKG_VERSION")], ConstGauge::new(1))],
        )
    }
}

impl Collector for Page {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut Families(encoder);
        self.exchanges(out)?;
        self.tokens(out)?;
        self.actions(out)?;
        self.coverage(out)?;
        self.relay(out)?;
        self.feed(out)?;
        self.weir(out)
    }
}

/// Writes metrics from their labels' names, and a row of values for each series.
struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    /// The encoder adds `_total` to the name.
    fn counter<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) -> fmt::Result {
        let rows = (rows.into_iter()).map(|(values, count)| (values, ConstCounter::new(count)));
        self.family(MetricType::Counter, name, help, labels, rows)
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        let rows = [([], ConstGauge::new(value))];
        self.family(MetricType::Gauge, name, help, [], rows)
    }

    fn histogram<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], Histogram)>,
    ) -> fmt::Result {
        self.family(MetricType::Histogram, name, help, labels, rows)
    }

    fn family<'a, const N: usize>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], impl EncodeMetric)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        rows.into_iter().try_for_each(|(values, metric)| {
            let pairs: [_; N] = std::array::from_fn(|index| (labels[index], values[index]));
            metric.encode(family.encode_family(&pairs)?)
        })
    }
}
