//! What events add up to, and what the probes answer.

use http::{Method, StatusCode};
use tokio::task::spawn_local;

use super::server::answer;
use super::*;
use crate::output::tests::{call, feed, peers, success, tool_call};
use crate::output::{Destination, Format, LogOptions};
use crate::session::{Action, Closed, Inference, Mcp, Protocol, Ruling, Usage};

fn metrics() -> Arc<Metrics> {
    let log = Log::open(LogOptions {
        format: Format::Json,
        destination: Destination::Stderr,
    });
    Metrics::new(Outputs {
        log: log.unwrap(),
        feed: feed(),
        exporter: None,
    })
}

/// The series whose lines have `text`.
async fn series(metrics: &Metrics, text: &str) -> Vec<String> {
    let page = metrics.scrape().await;
    let lines = page.lines().filter(|line| !line.starts_with('#'));
    let lines = lines.filter(|line| line.contains(text));
    lines.map(str::to_owned).collect()
}

async fn status(metrics: &Metrics, path: &str) -> StatusCode {
    answer(metrics, &Method::GET, path).await.status()
}

#[tokio::test(start_paused = true)]
async fn usage_that_is_unknown_or_absurd_adds_nothing() {
    let metrics = metrics();
    let input = |tokens| Usage {
        input_tokens: Some(tokens),
        ..Usage::default()
    };
    for (model, usage) in [
        (Some("silent"), None),
        (Some("m"), Some(input(5))),
        (Some("m"), Some(input(u64::MAX))),
        (Some("m"), Some(input(2))),
        (None, Some(input(1))),
        (Some(""), Some(input(3))),
    ] {
        let inference = Inference {
            model: model.map(str::to_owned),
            usage,
            ..Inference::default()
        };
        let call = call(Some(Protocol::Inference(inference)));
        metrics.emit(Event::Response(&call, &success()));
    }
    assert_eq!(
        series(&metrics, "tokens").await,
        [
            r#"weir_tokens_total{model="m",type="input"} 7"#,
            r#"weir_tokens_total{model="other",type="input"} 4"#
        ]
    );
}

#[test]
fn a_page_shares_nothing_with_the_counts_that_traffic_adds_to() {
    let (mut counts, call) = (Counts::new(), call(None));
    counts.count(Event::Response(&call, &success()));
    let page = Page {
        counts: counts.clone(),
        load: None,
        dropped_events: 0,
        feed: metrics().outputs.feed.counts(),
        spans: Default::default(),
    };
    counts.count(Event::Response(&call, &success()));
    let text = page.into_text();
    let line = "weir_exchange_duration_seconds_count{protocol=\"http\"} 1\n";
    assert!(text.contains(line), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_bucket_includes_its_bound_and_the_last_has_none() {
    let metrics = metrics();
    for seconds in [5, 6, 601] {
        let mut outcome = success();
        outcome.duration = Duration::from_secs(seconds);
        metrics.emit(Event::Response(&call(None), &outcome));
    }
    let lines = series(&metrics, "exchange_duration_seconds").await;
    let lines = lines.iter().filter(|line| line.contains("http"));
    let values: Vec<f64> = lines
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
        .collect();
    // From 2.5 s to `+Inf`, then the sum and the count.
    assert_eq!(
        values[8..],
        [0, 1, 2, 2, 2, 2, 2, 2, 3, 612, 3].map(f64::from)
    );
}

#[tokio::test(start_paused = true)]
async fn each_tool_call_of_a_batch_is_counted() {
    let metrics = metrics();
    let failed = Mcp {
        is_error: Some(true),
        ..tool_call()
    };
    let batch = Mcp {
        batch: vec![tool_call(), Mcp::default(), failed],
        ..Mcp::default()
    };
    let call = call(Some(Protocol::Mcp(batch)));
    metrics.emit(Event::Response(&call, &success()));
    assert_eq!(
        series(&metrics, "weir_tool").await,
        [
            r#"weir_tool_calls_total{tool="add"} 2"#,
            r#"weir_tool_errors_total{tool="add"} 1"#
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_verdict_on_a_tunnel_is_counted_too() {
    let metrics = metrics();
    let closed = Closed {
        verdicts: vec![Ruling {
            plugin: "policy".into(),
            action: Action::Deny,
            rule: Some("no-tunnels".into()),
            reason: None,
            shadow: true,
        }],
        ..Closed::default()
    };
    metrics.emit(Event::Connection(&peers(), &closed));
    assert_eq!(
        series(&metrics, "verdicts").await,
        [r#"weir_verdicts_total{plugin="policy",action="deny",rule="no-tunnels",shadow="true"} 1"#]
    );
}

#[tokio::test]
async fn weir_is_ready_only_between_its_ready_event_and_its_drain() {
    let metrics = metrics();
    assert_eq!(status(&metrics, "/readyz").await, 503);
    metrics.emit(Event::Ready);
    assert_eq!(status(&metrics, "/readyz").await, 200);
    metrics.draining();
    assert_eq!(status(&metrics, "/readyz").await, 503);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn questions_do_not_pile_up_while_the_relay_is_silent() {
    let metrics = metrics();
    for _ in 0..100 {
        assert_eq!(status(&metrics, "/healthz").await, 503);
    }
    assert_eq!(lock(&metrics.askers).len(), 1);
    spawn_local(metrics.clone().follow(async || Some(Load::default())));
    assert_eq!(status(&metrics, "/healthz").await, 200);
}
