//! What the log, the feed and the exporter report of themselves.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;

use nix::sys::stat::Mode;

use super::*;

#[test]
fn events_that_the_log_cannot_write_are_counted() {
    let scene = Scene::create();
    let path = scene.directory.path().join("pipe");
    nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
    let pipe = File::options().read(true).write(true).open(&path).unwrap();
    let mut command = Weir::command(&scene.host);
    command.args(["run", "--log-format=json", "--metrics", METRICS]);
    command.args(["--cgroup", scene.cgroup.as_str(), "--log-file"]);
    let weir = Weir::spawn(command.arg(path));
    weir.diagnostic("metrics are at");
    wait_until("weir is ready", || ask(&scene, "GET", "/readyz").0 == 200);
    let mut lines = BufReader::new(pipe).lines();
    lines.find(|line| line.as_ref().unwrap().contains(r#""type":"ready""#));
    assert_eq!(value(&scene, "weir_log_dropped_events_total"), Some(0.0));

    drop(lines);
    let server = scene.listen(Network::SERVER_V4);
    // A child of another test may hold the pipe open for a moment, so the first may be written.
    wait_until("a connection's event is lost", || {
        assert!(scene.is_captured(&server));
        value(&scene, "weir_log_dropped_events_total") > Some(0.0)
    });
}

#[test]
fn the_feeds_sends_are_counted_and_its_gauges_return_to_zero() {
    let scene = Scene::create();
    let config = "{limits: {pending_bytes: 48KiB}, timeouts: {stall: 5m}}";
    let config = scene.file("weir.yaml", config);
    let watched = Watched::in_scene(scene, &["--config", &config, "--content"]);
    let mut subscriber = UnixStream::connect(watched.weir.admin_socket()).unwrap();
    let request = b"GET /v1/events?type=request HTTP/1.1\r\n\r\n";
    subscriber.write_all(request).unwrap();
    watched.awaits("weir_feed_subscribers", 1.0);
    let send = |bytes| {
        let mut call = tool_call("echo");
        call["params"]["arguments"]["text"] = "x".repeat(bytes).into();
        watched.call("/mcp", &call, &result(false));
    };
    let sends = |outcome| format!("weir_feed_sends_total{{outcome=\"{outcome}\"}}");

    send(10 << 10);
    watched.awaits(&sends("accepted"), 1.0);
    watched.awaits("weir_feed_pending_events", 1.0);
    assert!(watched.value("weir_feed_pending_bytes") > Some(10_000.0));
    send(50 << 10);
    watched.awaits(&sends("oversized"), 1.0);
    wait_until("the subscriber overflows", || {
        send(10 << 10);
        watched.value(&sends("overflow")) == Some(1.0)
    });
    drop(subscriber);
    for gauge in ["subscribers", "pending_events", "pending_bytes"] {
        watched.awaits(&format!("weir_feed_{gauge}"), 0.0);
    }
}

#[test]
fn spans_are_counted_as_the_collector_takes_or_refuses_them() {
    let scene = Scene::create();
    let collector = scene.host.listen(Ipv4Addr::LOCALHOST.into());
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    let mut command = Weir::command(&scene.host);
    command.args(["run", "--log-format=json", "--metrics", METRICS]);
    command.args(["--cgroup", scene.cgroup.as_str()]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
    let watched = Watched {
        weir: Weir::spawn(command.env("OTEL_BSP_SCHEDULE_DELAY", "10")),
        server: scene.listen(Network::SERVER_V4),
        scene,
    };
    watched.weir.event("ready");
    for (status, outcome) in [("200 OK", "exported"), ("400 Bad Request", "dropped")] {
        watched.call("/mcp", &tool_call("add"), &result(false));
        let (mut export, _) = collector.accept().unwrap();
        export.read_exact(&mut [0]).unwrap();
        let answer = format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        export.write_all(answer.as_bytes()).unwrap();
        watched.awaits(&format!("weir_spans_total{{outcome=\"{outcome}\"}}"), 1.0);
    }
}
