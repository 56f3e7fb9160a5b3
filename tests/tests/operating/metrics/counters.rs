//! What traffic makes of each metric.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use super::*;

#[test]
fn a_scrape_counts_the_traffic_and_has_just_the_metrics_that_the_docs_list() {
    let scene = Scene::create();
    let rules = r#"rules: [{name: no-delete, deny: 'tool.name == "delete"'}]"#;
    let config = format!("plugins: [mcp, a2a, inference, {{name: policy, config: {{{rules}}}}}]");
    let config = scene.file("weir.yaml", &config);
    let watched = Watched::in_scene(scene, &["--config", &config, "--content"]);

    let usage = json!({
        "prompt_tokens": 30, "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 20},
        "completion_tokens_details": {"reasoning_tokens": 4},
    });
    let chat = json!({"model": "m", "messages": [{"role": "user", "content": "a secret"}]});
    for usage in [&usage, &usage, &Value::Null] {
        let reply = json!({"model": "m", "choices": [], "usage": usage});
        watched.call("/v1/chat/completions", &chat, &reply);
    }
    watched.call("/mcp", &tool_call("add"), &result(false));
    watched.call("/mcp", &tool_call("add"), &result(true));
    let (mut denied, _server) = watched.scene.connect(&watched.server);
    let request = post("/mcp", &tool_call("delete").to_string());
    denied.write_all(request.as_bytes()).unwrap();
    watched.weir.events("response", 6);
    drop((denied, _server));
    watched.weir.events("connection", 6);

    for line in [
        r#"weir_exchanges_total{protocol="inference",end="complete"} 3"#,
        r#"weir_exchanges_total{protocol="mcp",end="complete"} 2"#,
        r#"weir_exchanges_total{protocol="mcp",end="denied"} 1"#,
        r#"weir_exchanges_total{protocol="a2a",end="idle_timeout"} 0"#,
        r#"weir_exchange_errors_total{protocol="mcp"} 2"#,
        r#"weir_exchange_duration_seconds_count{protocol="mcp"} 3"#,
        r#"weir_time_to_first_frame_seconds_count{protocol="mcp"} 0"#,
        r#"weir_tokens_total{model="m",type="input"} 60"#,
        r#"weir_tokens_total{model="m",type="output"} 14"#,
        r#"weir_cache_tokens_total{model="m",type="read"} 40"#,
        r#"weir_reasoning_tokens_total{model="m"} 8"#,
        r#"weir_tool_calls_total{tool="add"} 2"#,
        r#"weir_tool_errors_total{tool="add"} 1"#,
        r#"weir_verdicts_total{plugin="policy",action="deny",rule="no-delete",shadow="false"} 1"#,
        r#"weir_connections_total{outcome="http"} 6"#,
        "weir_attached_workloads 1",
    ] {
        let (series, wanted) = line.split_once(' ').unwrap();
        assert_eq!(watched.value(series), wanted.parse().ok(), "{series}");
    }
    watched.awaits("weir_open_connections", 0.0);
    let (_, page) = watched.get("/metrics");
    assert!(!page.contains("secret") && !page.contains(r#"type="write""#));

    let scraped: BTreeSet<_> = watched.families().iter().map(row).collect();
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs/metrics.md");
    let docs = fs::read_to_string(docs).unwrap();
    let rows = docs.lines().filter(|line| line.starts_with("| `weir_"));
    let cells = |row: &str| Vec::from_iter(row.split('|').skip(1).take(3).map(str::trim)).join(" ");
    let listed: BTreeSet<_> = rows.map(|row| cells(row).replace('`', "")).collect();
    assert_eq!(scraped, listed);
    for released in include_str!("../../../released/0.1/metrics.txt").lines() {
        let is_kept = scraped.iter().any(|row| row.trim_end() == released);
        assert!(is_kept, "{released} is gone");
    }
}

/// A family's name, type and labels.
fn row(family: &Value) -> String {
    let (name, kind) = (family["name"].as_str(), family["type"].as_str().unwrap());
    let suffix = if kind == "counter" { "_total" } else { "" };
    let labels = family["samples"][0]["labels"].as_object().unwrap().keys();
    let labels = Vec::from_iter(labels.map(String::as_str).filter(|label| *label != "le"));
    format!("{}{suffix} {kind} {}", name.unwrap(), labels.join(", "))
}

#[test]
fn odd_and_endless_names_make_a_bounded_scrape_that_parses() {
    let watched = Watched::start(&[]);
    let odd = "a\"} 1\nweir_forged{b=\"\\\r\0é";
    let names = [odd.to_owned(), "long".repeat(1000)];
    for name in names.into_iter().chain((0..140).map(|n| format!("t{n}"))) {
        watched.call("/mcp", &tool_call(&name), &result(false));
    }
    watched.weir.events("response", 142);

    let families = watched.families();
    let named = |name| families.iter().find(|family| family["name"] == name);
    assert!(named("weir_forged").is_none());
    let samples = named("weir_tool_calls").unwrap()["samples"].as_array();
    let count_of = |tool: &str| {
        let mut all = samples.unwrap().iter();
        all.find(|sample| sample["labels"]["tool"] == tool)?["value"].as_f64()
    };
    assert_eq!(count_of(r#"a"} 1\nweir_forged{b="\\r\u{0}é"#), Some(1.0));
    assert_eq!(count_of(&"long".repeat(32)), Some(1.0));
    assert_eq!(count_of("other"), Some(14.0));
    assert_eq!(samples.unwrap().len(), 129);
}

#[test]
fn the_first_frame_is_not_the_head_nor_a_comment_nor_a_later_frame() {
    let watched = Watched::start(&[]);
    let (mut client, mut server) = watched.post("/events", "{}");
    let pause = Duration::from_millis(100);
    for pieces in [[STREAM, ": wait\n\n"], ["data: 1\n\n", "data: 2\n\n"]] {
        for piece in pieces {
            pass(&mut server, &mut client, piece);
        }
        sleep(pause);
    }
    pass(&mut server, &mut client, "data: 3\n\n");
    drop(server);
    watched.weir.event("response");

    let seconds = |name| watched.value(&format!("weir_{name}_seconds_sum{{protocol=\"http\"}}"));
    let first_frame = seconds("time_to_first_frame").unwrap();
    assert!(first_frame >= pause.as_secs_f64());
    assert!(seconds("exchange_duration").unwrap() - first_frame >= pause.as_secs_f64());
}

#[test]
fn gauges_add_up_the_threads_and_return_to_zero_when_clients_leave() {
    let watched = Watched::start(&["--threads", "3"]);
    let mut streams: Vec<_> = (0..4).map(|_| watched.post("/events", "{}")).collect();
    for (client, server) in &mut streams {
        pass(server, client, STREAM);
        server.set_nonblocking(true).unwrap();
    }
    watched.awaits("weir_open_streams", 4.0);
    watched.awaits("weir_open_connections", 4.0);
    watched.awaits("weir_pending_bytes", 0.0);

    // No thread has more than two streams, and no stream holds more than 64 KiB.
    let frames = format!("data: {}\n\n", "x".repeat(1000)).repeat(256);
    wait_until("more is pending than one thread could hold", || {
        for (_, server) in &mut streams {
            let _ = server.write(frames.as_bytes());
        }
        watched.value("weir_pending_bytes") > Some(f64::from(2 << 16))
            && watched.value("weir_pending_events") > Some(0.0)
    });

    let (clients, _servers): (Vec<_>, Vec<_>) = streams.into_iter().unzip();
    drop(clients);
    for gauge in [
        "open_streams",
        "open_connections",
        "pending_events",
        "pending_bytes",
    ] {
        watched.awaits(&format!("weir_{gauge}"), 0.0);
    }
    let cancelled = r#"weir_exchanges_total{protocol="http",end="client_disconnected"}"#;
    watched.awaits(cancelled, 4.0);
}

#[test]
fn workloads_and_what_they_leave_uncovered_are_counted() {
    let scene = Scene::create();
    let server = scene.listen(Network::SERVER_V4);
    let port = server.local_addr().unwrap().port();
    let script = format!("exec cat </dev/tcp/{}/{port}", Network::SERVER_V4);
    let other = weir_tests::Cgroup::create();
    let mut older = other.command(&scene.network.client, "bash");
    let mut older = older.args(["-c", &script]).spawn().unwrap();
    let connection = server.accept().unwrap();

    let watched = Watched::in_scene(scene, &["--cgroup", other.as_str()]);
    watched.awaits("weir_uncovered_reports_total", 1.0);
    watched.awaits("weir_attached_workloads", 2.0);
    drop(connection);
    older.wait().unwrap();
    drop(other);
    watched.awaits("weir_attached_workloads", 1.0);
}

#[test]
fn reloads_are_counted_by_their_outcome() {
    let scene = Scene::create();
    let config = scene.file("weir.yaml", "timeouts: {idle: 1m}");
    let watched = Watched::in_scene(scene, &["--config", &config]);
    for (text, outcome) in [("{idle: 2m}", "applied"), ("{idel: 3m}", "rejected")] {
        let series = format!("weir_reloads_total{{outcome=\"{outcome}\"}}");
        assert_eq!(watched.value(&series), Some(0.0));
        let new = watched.scene.file("new.yaml", &format!("timeouts: {text}"));
        fs::rename(new, &config).unwrap();
        watched.awaits(&series, 1.0);
    }
}
