//! What a collector's answers, and its silence, cost.

use base64::Engine;
use prost::Message;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout};

use super::collector::{read_grpc, read_http};
use super::*;
use crate::client::Answer;
use crate::client::tests::listen;
use crate::session::Lineage;

#[test]
fn a_workload_has_the_queues_size_and_leaves_room_for_another() {
    let (queue, greedy, outcome) = (Queue::new(64, 10), call(1), Outcome::default());
    for _ in 0..2 {
        (0..100).for_each(|_| queue.push(&greedy, &outcome));
        queue.push(&call(2), &outcome);
        assert_eq!((queue.len(), queue.dropped.swap(0, Relaxed)), (65, 36));
        let sizes = [(); 8].map(|()| queue.take().len());
        assert_eq!(sizes, [10, 10, 10, 10, 10, 10, 5, 0]);
    }
}

#[test]
fn bytes_bound_the_queue_and_the_batch() {
    let queue = Queue::new(usize::MAX, usize::MAX);
    let large = Call {
        path: "a".repeat(600 << 10),
        ..call(1)
    };
    (0..100).for_each(|_| queue.push(&large, &Outcome::default()));
    assert_eq!((queue.len(), queue.take().len()), (23, 2));
}

#[test]
fn only_what_the_protocol_calls_transient_is_tried_again() {
    let answer = |status, headers: &[(&str, &str)]| {
        let builder = http::Response::builder().status(status);
        let builder = headers
            .iter()
            .fold(builder, |it, (name, value)| it.header(*name, *value));
        builder.body(None).unwrap() as Answer
    };
    let is_transient = |status: &u16| read_http(&answer(*status, &[])).unwrap_err().is_transient;
    assert_eq!(
        Vec::from_iter((300..600).filter(is_transient)),
        [429, 502, 503, 504]
    );
    let refusal = read_http(&answer(429, &[("retry-after", "7")])).unwrap_err();
    assert_eq!(refusal.wait, Some(Duration::from_secs(7)));

    let grpc = |code: &u8, details: &str| {
        let headers = [
            ("grpc-status", &*code.to_string()),
            ("grpc-status-details-bin", details),
        ];
        read_grpc(&answer(200, &headers)).unwrap_err()
    };
    let transient = (1..=16).filter(|code| grpc(code, "").is_transient);
    assert_eq!(Vec::from_iter(transient), [1, 4, 10, 11, 14, 15]);
    let status =
        b"\x08\x08\x1a\x30\x0a\x28type.googleapis.com/google.rpc.RetryInfo\x12\x04\x0a\x02\x08\x07";
    let refusal = grpc(&8, &base64::prelude::BASE64_STANDARD.encode(status));
    assert!(refusal.is_transient && refusal.wait == Some(Duration::from_secs(7)));
    // A web server that is no collector.
    assert!(read_grpc(&answer(200, &[])).is_err());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_batch_waits_for_the_delay_unless_it_is_full() {
    let (exporter, _listener) = start("BSP_MAX_EXPORT_BATCH_SIZE=2 ~TIMEOUT=1").await;
    for (spans, delay) in [(1, 5), (2, 0), (1, 5)] {
        let (start, before) = (Instant::now(), exporter.counts().dropped);
        (0..spans).for_each(|_| emit(&exporter, &call(1)));
        while exporter.counts().dropped < before + spans {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(start.elapsed().as_secs(), delay);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_silent_collector_holds_up_the_exit_for_two_seconds_and_every_span_is_counted() {
    for protocol in ["http/protobuf", "grpc"] {
        let environment = format!("~PROTOCOL={protocol} ~TIMEOUT=0 BSP_EXPORT_TIMEOUT=0");
        let (exporter, _listener) = start(&environment).await;
        let call = call(1);
        (0..5000).for_each(|_| emit(&exporter, &call));
        let start = Instant::now();
        exporter.close().await;
        assert_eq!(start.elapsed().as_secs(), 2);
        assert_eq!(
            exporter.counts(),
            Counts {
                exported: 0,
                dropped: 5000
            }
        );
    }
}

#[tokio::test(flavor = "local")]
async fn a_batch_that_is_given_up_closes_its_connection() {
    for protocol in ["http/protobuf", "grpc"] {
        let environment = format!("~PROTOCOL={protocol} ~TIMEOUT=1000 BSP_SCHEDULE_DELAY=0");
        let (exporter, listener) = start(&environment).await;
        emit(&exporter, &call(1));
        let mut stream = listener.accept().await.unwrap().0;
        let ended = timeout(Duration::from_secs(60), stream.read_to_end(&mut Vec::new())).await;
        assert!(ended.is_ok());
        assert_eq!(exporter.counts().dropped, 1);
    }
}

#[tokio::test(flavor = "local")]
async fn a_conversations_root_is_sent_until_it_has_arrived() {
    let (exporter, listener) = start("BSP_SCHEDULE_DELAY=0 ~TIMEOUT=0").await;
    let mut call = call(1);
    call.placement.lineage = Lineage::Conversation;
    let mut stream = None;
    for (status, spans) in [(400, 2), (200, 2), (200, 1)] {
        emit(&exporter, &call);
        let stream = match &mut stream {
            Some(stream) => stream,
            None => stream.insert(listener.accept().await.unwrap().0),
        };
        let response = format!("HTTP/1.1 {status} \r\ncontent-length: 0\r\n\r\n");
        let (_, body) = crate::client::tests::exchange(stream, response.as_bytes()).await;
        let request = proto::ExportRequest::decode(&*body).unwrap();
        assert_eq!(request.resource_spans[0].scope_spans.spans.len(), spans);
    }
    exporter.close().await;
    assert_eq!(
        exporter.counts(),
        Counts {
            exported: 3,
            dropped: 2
        }
    );
}

#[test]
fn a_workloads_own_export_to_the_same_collector_is_no_span() {
    let (exporter, _) = Exporter::new(settings("~ENDPOINT=http://c:4318"));
    for (host, path, spans) in [
        ("c:4318", "/v1/logs", 0),
        ("d:4318", "/v1/logs", 1),
        ("c:4318", "/", 1),
    ] {
        emit(
            &exporter,
            &Call {
                host: Some(host.into()),
                path: path.into(),
                ..call(1)
            },
        );
        assert_eq!(exporter.queue.take().len(), spans, "{host}{path}");
    }
}

/// An exporter, and where its collector would accept connections.
async fn start(environment: &str) -> (Exporter, TcpListener) {
    let (listener, url) = listen("http://127.0.0.1").await;
    let (exporter, batcher) = Exporter::new(settings(&format!("~ENDPOINT={url} {environment}")));
    tokio::task::spawn_local(batcher.run());
    (exporter, listener)
}

fn emit(exporter: &Exporter, call: &Call) {
    exporter.emit(Event::Response(call, &Outcome::default()));
}
